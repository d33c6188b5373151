// Sort and top-k. Both work out the order of a row's positions, and then store its elements once.

#include <limits>
#include <vector>

#include "compiler/backends/cpu/schedules/loops.h"
#include "compiler/codegen/storage.h"

namespace gemmsmith {
namespace {

// An ascending row moves the whole list for each element, which beyond this is slower than sorting.
constexpr int64_t kLongestList = 128;

// Each step of a merge waits for the comparison before it, so several run side by side. More than
// these would not fit the registers.
constexpr int kMergesAtOnce = 3;

struct Array {
  Val Get(Val index) const { return start.code().Load(element, Address(index)); }
  void Set(Val index, Val value) const {
    start.code().Store(Cast(start.code().Constant(element, value), element), Address(index));
  }
  Val Address(Val index) const { return start.code().Address(start, element, index); }

  Val start;
  mlir::Type element;
};

class OrderEmitter {
 public:
  OrderEmitter(Emitter& emitter, Workspace& workspace, const Nest& nest)
      : emitter_(emitter),
        code_(emitter.code()),
        workspace_(workspace),
        nest_(nest),
        ordering_(*nest.ordering),
        length_(ordering_.left->extent),
        kept_(ordering_.position->extent) {}

  void Run(int lanes) {
    emitter_.Hoist(nest_.Roots());
    const Array order =
        ordering_.key != nullptr && kept_ <= kLongestList ? KeepGreatest(lanes) : MergeSort();
    code_.For(0, kept_, 1, [&](Val position) {
      const Emitter::Scope scope(emitter_);
      emitter_.Bind(ordering_.position, position);
      emitter_.Bind(ordering_.left, Cast(order.Get(position), code_.Int(64)));
      emitter_.EmitStores(nest_.stores);
    });
  }

 private:
  // The row-major number of the point that the variables are bound to.
  Val NumberOf(llvm::ArrayRef<const Node*> variables) {
    Val number = 0;
    for (const Node* variable : variables)
      number = number * variable->extent + emitter_.Emit(variable);
    return number;
  }

  Val Key(const Node* key, const Node* variable, Val first, int lanes = 1) {
    const Emitter::Scope scope(emitter_);
    emitter_.Bind(variable, first, lanes);
    return TotalOrderKey(emitter_.Emit(key), key->type);
  }

  Val Before(Val left, Val right) {
    if (const Node* key = ordering_.key) {
      return Key(key, ordering_.left, left) > Key(key, ordering_.left, right);
    }
    const Emitter::Scope scope(emitter_);
    emitter_.Bind(ordering_.left, left);
    emitter_.Bind(ordering_.right, right);
    return emitter_.Emit(ordering_.before);
  }

  // Keeps a sorted list of the best so far. Only about k ln(length / k) elements of a random row
  // enter it, so nearly all vectors are passed over after one comparison.
  Array KeepGreatest(int lanes) {
    const mlir::Type key_type = Key(ordering_.key, ordering_.left, 0).element();
    // Both count from 1. No key is greater than the one at 0.
    const Array order = {workspace_.Stack(), code_.Int(64)};
    const Array keys = {order.Address(kept_ + 1), key_type};
    keys.Set(0, ~uint64_t{0} >> (65 - key_type.getIntOrFloatBitWidth()));
    keys.Set(kept_, 0);
    const auto consider = [&](Val position, Val key) {
      code_.If((position < kept_) | (key > keys.Get(kept_)), [&] {
        const Cell place(Min(position + 1, kept_));
        code_.While([&] { return keys.Get(place.Get() - 1) < key; },
                    [&] {
                      const Val previous = place.Get() - 1;
                      keys.Set(place.Get(), keys.Get(previous));
                      order.Set(place.Get(), order.Get(previous));
                      place.Set(previous);
                    });
        keys.Set(place.Get(), key);
        order.Set(place.Get(), position);
      });
    };
    const Node* inner = ordering_.scan.back();
    const llvm::ArrayRef<const Node*> outer = llvm::ArrayRef(ordering_.scan).drop_back();
    emitter_.ForEachPoint(outer, [&] {
      emitter_.Hoist(ordering_.scanned_key);
      const Val start = NumberOf(outer) * inner->extent;
      code_.For(0, inner->extent, lanes, [&](Val i) {
        const Val next = Key(ordering_.scanned_key, inner, Min(i, inner->extent - lanes), lanes);
        code_.If((start + i < kept_) | AnyLane(next > keys.Get(kept_)), [&] {
          code_.For(i, Min(i + lanes, inner->extent), 1,
                    [&](Val j) { consider(start + j, Key(ordering_.scanned_key, inner, j)); });
        });
      });
    });
    return {order.Address(1), order.element};
  }

  // Room for two orders of the row.
  Array AllocateOrders() {
    const int bytes = length_ <= std::numeric_limits<int32_t>::max() ? 4 : 8;
    const mlir::Type element = code_.Int(8 * bytes);
    if (2 * length_ * bytes <= Workspace::kStackBytes) return {workspace_.Stack(), element};
    const Array all = {workspace_.Scratch(PointCount(nest_.rows) * 2 * length_ * bytes), element};
    return {all.Address(NumberOf(nest_.rows) * (2 * length_)), element};
  }

  // Stable, and free of branches that depend on the data. Whatever the comparator says, the result
  // is a permutation.
  Array MergeSort() {
    const Array orders = AllocateOrders();
    code_.For(0, length_, 1, [&](Val i) { orders.Set(i, i); });
    const int rounds = static_cast<int>(llvm::Log2_64_Ceil(length_));
    code_.For(0, rounds, 1, [&](Val round) {
      const Val width = code_.I64(1) << round;
      const Array from = {orders.Address((round & 1) * length_), orders.element};
      const Array to = {orders.Address((~round & 1) * length_), orders.element};
      const Val group = width * (2 * kMergesAtOnce);
      const Val grouped = length_ / group * group;
      code_.For(0, grouped, group,
                [&](Val begin) { Merge(from, to, begin, width, width * 2, kMergesAtOnce); });
      code_.For(grouped, length_, width * 2, [&](Val begin) {
        Merge(from, to, begin, Min(width, length_ - begin), Min(width * 2, length_ - begin), 1);
      });
    });
    return {orders.Address(rounds % 2 * length_), orders.element};
  }

  // Merges `count` neighbouring pairs of runs. A pair has `size` elements, of which its first run
  // has `width`.
  void Merge(const Array& from, const Array& to, Val begin, Val width, Val size, int count) {
    std::vector<Cell> taken;  // From the second run.
    for (int pair = 0; pair < count; ++pair) taken.emplace_back(code_.I64(0));
    code_.For(0, size, 1, [&](Val i) {
      for (int pair = 0; pair < count; ++pair) {
        const Val first = begin + size * pair;
        const Val left = i - taken[pair].Get();
        const Val right = width + taken[pair].Get();
        const Val a = Cast(from.Get(first + left), code_.Int(64));
        const Val b = Cast(from.Get(first + Min(right, size - 1)), code_.Int(64));
        const Val takes_b = (left >= width) | ((right < size) & Before(b, a));
        to.Set(first + i, Select(takes_b, b, a));
        taken[pair].Set(taken[pair].Get() + Cast(takes_b, code_.Int(64), /*is_signed=*/false));
      }
    });
  }

  Emitter& emitter_;
  Code& code_;
  Workspace& workspace_;
  const Nest& nest_;
  const Ordering& ordering_;
  const int64_t length_;
  const int64_t kept_;
};

}  // namespace

void EmitOrderedRow(Emitter& emitter, Workspace& workspace, const Nest& nest, int lanes) {
  OrderEmitter(emitter, workspace, nest).Run(lanes);
}

}  // namespace gemmsmith
