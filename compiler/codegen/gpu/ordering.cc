#include <algorithm>
#include <bit>

#include "compiler/codegen/gpu/schedules.h"
#include "compiler/codegen/storage.h"

namespace gemmsmith::gpu {
namespace {

using llvm::divideCeilSigned;

// Sorts the positions of each row's elements, never the elements, so any comparator and any number
// of operands cost the same memory. Between phases, a row's runs of `width` positions are each in
// order, and only the first `kept` of a run are there.
class Sorter {
 public:
  Sorter(const Nest& nest, const Resources& resources, ScratchSpace& scratch)
      : nest_(&nest),
        threads_(resources.usual_threads()),
        rows_(PointCount(nest.rows)),
        length_(nest.ordering->left->extent),
        kept_(nest.ordering->position->extent),
        run_(std::clamp<int64_t>(static_cast<int64_t>(std::bit_ceil<uint64_t>(length_)), 2,
                                 int64_t{2} * resources.most_threads)) {
    for (int64_t side = 0; side < 2 && (run_ << side) < length_; ++side) {
      sides_[side] = scratch.Take(rows_ * length_ * int64_t{sizeof(int32_t)});
    }
  }

  Schedule Phases() const {
    const int threads = std::max(threads_, static_cast<int>(run_ / 2));
    Schedule schedule = {{divideCeilSigned(rows_ * RunsOf(run_) * (run_ / 2), threads), threads,
                          [*this, threads](Block& block) { SortRuns(block, threads); }}};
    for (int64_t width = run_; width < length_; width *= 2) {
      const int64_t count = rows_ * RunsOf(2 * width) * std::min(2 * width, kept_);
      schedule.push_back({.blocks = divideCeilSigned(count, threads_),
                          .threads = threads_,
                          .emit = [*this, width, count](Block& block) {
                            block.code().If(block.thread_in_grid() < count,
                                            [&] { Merge(block, width, count); });
                          }});
    }
    return schedule;
  }

 private:
  int64_t RunsOf(int64_t width) const { return divideCeilSigned(length_, width); }

  // The two sides of scratch memory take turns.
  Array SideFor(Block& block, int64_t width) const {
    const int side = std::countr_zero(static_cast<uint64_t>(width / run_)) % 2;
    return block.ScratchArray(block.code().Int(32), sides_[side]);
  }

  static Val Read(const Array& positions, Val index) {
    const Val position = positions.Get(index);
    return Cast(position, position.code().Int(64), /*is_signed=*/false);
  }

  static void Write(const Array& positions, Val index, Val position) {
    positions.Set(index, Cast(position, position.code().Int(32)));
  }

  // Whether the element at `left` must come before the one at `right`.
  Val Before(Emitter& emitter, Val left, Val right) const {
    const Ordering& ordering = *nest_->ordering;
    const auto value = [&](const Node* node, Val first, Val second) {
      const Emitter::Scope scope(emitter);
      emitter.Bind(ordering.left, first);
      emitter.Bind(ordering.right, second);
      return emitter.Emit(node);
    };
    if (ordering.before != nullptr) return value(ordering.before, left, right);
    return TotalOrderKey(value(ordering.key, left, left), ordering.key->type) >
           TotalOrderKey(value(ordering.key, right, right), ordering.key->type);
  }

  // Puts the element at `source` in place `place` of the row, whose runs now have `width`.
  void Put(Block& block, int64_t width, Val row, Val place, Val source) const {
    if (width < length_) return Write(SideFor(block, width), row * length_ + place, source);
    const Emitter::Scope scope(block.emitter());
    block.emitter().Bind(nest_->ordering->left, source);
    block.emitter().Bind(nest_->ordering->position, place);
    block.emitter().EmitStores(nest_->stores);
  }

  // A bitonic network whose comparators all point the same way, so that those which reach past the
  // row's end can be left out.
  void SortRuns(Block& block, int threads) const {
    Code& code = block.code();
    const int64_t pairs = run_ / 2;
    const int64_t runs = rows_ * RunsOf(run_);
    const Val pair = block.thread() & (pairs - 1);
    const Val number = DivideUnsigned(block.thread_in_grid(), pairs);
    Digits digits(Min(number, runs - 1), runs);
    const Val start = digits.Take(RunsOf(run_)) * run_;
    const Val row = digits.rest();
    digits.Bind(block.emitter(), nest_->rows);
    const Val size = Select(number < runs, Min(length_ - start, run_), 0);

    const Array positions = block.SharedArray(code.Int(32), int64_t{2} * threads);
    const Val base = (block.thread() - pair) * 2;
    for (const Val& place : {pair, pair + pairs}) Write(positions, base + place, start + place);
    block.Barrier();
    code.For(0, std::countr_zero(static_cast<uint64_t>(run_)), 1, [&](Val stage) {
      code.For(0, stage + 1, 1, [&](Val step) {
        const Val distance = 1 << (stage - step);
        const Val low = pair * 2 - (pair & (distance - 1));
        const Val high = low ^ Select(step == 0, distance * 2 - 1, distance);
        code.If(high < size, [&] { Compare(block, positions, base + low, base + high); });
        block.Barrier();
      });
    });
    code.For(pair, Min(size, kept_), pairs, [&](Val place) {
      Put(block, run_, row, start + place, Read(positions, base + place));
    });
  }

  // Of two elements that tie, the earlier stays first.
  void Compare(Block& block, const Array& positions, Val low, Val high) const {
    const Val a = Read(positions, low);
    const Val b = Read(positions, high);
    const Val later_first = Before(block.emitter(), Max(a, b), Min(a, b));
    block.code().If(later_first == (a < b), [&] {
      Write(positions, low, b);
      Write(positions, high, a);
    });
  }

  // Each thread finds one place of a merged pair of runs, by bisecting how many of the places
  // before it come from the first run. Whatever the comparator does, it stays within the runs.
  void Merge(Block& block, int64_t width, int64_t count) const {
    Code& code = block.code();
    Digits digits(block.thread_in_grid(), count);
    const Val place = digits.Take(std::min(2 * width, kept_));
    const Val start = digits.Take(RunsOf(2 * width)) * (2 * width);
    const Val row = digits.rest();
    digits.Bind(block.emitter(), nest_->rows);
    const Val first_size = Min(length_ - start, std::min(width, kept_));
    const Val second_size = Max(Min(length_ - start - width, std::min(width, kept_)), 0);

    const Array runs = SideFor(block, width);
    const auto first = [&](Val i) { return Read(runs, row * length_ + start + i); };
    const auto second = [&](Val i) { return first(i + width); };
    code.If(place < first_size + second_size, [&] {
      const Cell low(Max(place - second_size, 0));
      const Cell high(Min(place, first_size));
      code.While([&] { return low.Get() < high.Get(); },
                 [&] {
                   const Val middle = (low.Get() + high.Get()) >> 1;
                   const Val fewer =
                       Before(block.emitter(), second(place - 1 - middle), first(middle));
                   high.Set(Select(fewer, middle, high.Get()));
                   low.Set(Select(fewer, low.Get(), middle + 1));
                 });
      const Val i = low.Get();
      const Val j = place - i;
      const Cell from_second(i >= first_size);
      code.If((i < first_size) & (j < second_size),
              [&] { from_second.Set(Before(block.emitter(), second(j), first(i))); });
      Put(block, 2 * width, row, start + place, first(Select(from_second.Get(), j + width, i)));
    });
  }

  const Nest* nest_;
  int threads_;
  int64_t rows_;
  int64_t length_;
  int64_t kept_;
  int64_t run_;  // What a block sorts, with one thread for each pair.
  std::array<int64_t, 2> sides_ = {};
};

}  // namespace

Schedule ScheduleOrdering(const Nest& nest, const Resources& resources, ScratchSpace& scratch) {
  return Sorter(nest, resources, scratch).Phases();
}

}  // namespace gemmsmith::gpu
