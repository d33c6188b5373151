#include <algorithm>
#include <bit>

#include "compiler/codegen/gpu/schedules.h"

namespace gemmsmith::gpu {
namespace {

using llvm::divideCeilSigned;

// About 256 for each multiprocessor of a large GPU. Rows get more threads until there are so many.
constexpr int64_t kEnoughThreads = 32768;

// Up to this many steps along a row are unrolled, and their values stay in registers from one
// reduction to the next.
constexpr int64_t kMostUnrolledSteps = 4;
constexpr int64_t kMostKeptElements = 48;

// Sharing a row between blocks costs a launch for each reduction, which is about the time of this
// many steps.
constexpr int64_t kStepsWorthALaunch = 32;
constexpr int64_t kMostSplits = 128;

// Who works on a row: `members` threads in each of `splits` blocks.
struct Team {
  int64_t size() const { return members * splits; }
  int64_t steps() const { return divideCeilSigned(pieces, size()); }
  int rows_per_block() const { return threads / members; }

  // The members that one warp holds, and the warps that hold the rest.
  int members_in_warp() const { return rows_first || !shuffles ? 1 : std::min(members, kWarpSize); }
  int warps() const { return members / members_in_warp(); }

  int64_t rows = 1;
  int lanes = 1;
  int64_t pieces = 1;  // The vectors in a row.
  int members = 1;
  int64_t splits = 1;
  int threads = 0;
  // Whether neighbouring threads take neighbouring rows, because those are neighbours in memory.
  bool rows_first = false;
  bool shuffles = true;
};

bool KeepsOrder(const Reduction* reduction) { return reduction->identities.empty(); }

bool RowsAreContiguous(const Nest& nest) {
  if (nest.rows.empty() || nest.rows.back()->extent < kWarpSize / 4) return false;
  int balance = 0;
  for (const Node* load : UnconditionalLoads(nest.reductions.front()->inputs)) {
    if (!load->DependsOn(nest.columns.back()) || !load->DependsOn(nest.rows.back())) continue;
    if (load->index.StrideAlong(nest.columns.back()) == 1) {
      --balance;
    } else if (load->index.StrideAlong(nest.rows.back()) == 1) {
      ++balance;
    }
  }
  return balance > 0;
}

Team ChooseTeam(const Nest& nest, const Resources& resources) {
  // Any thread may have to put all its values in shared memory.
  int64_t bytes = 0;
  for (const Reduction* reduction : nest.reductions) {
    for (const Node* result : reduction->results) bytes += Array::ElementBytes(result->type);
  }
  const bool across_warps = bytes * resources.most_threads <= resources.shared_bytes;
  Team team = {.rows = PointCount(nest.rows),
               .rows_first = across_warps && RowsAreContiguous(nest),
               .shuffles = resources.has_shuffles};
  const int64_t length = PointCount(nest.columns);
  if (!team.rows_first && length >= 2 * kWarpSize && llvm::none_of(nest.reductions, KeepsOrder)) {
    team.lanes = UsefulLanes(nest.Roots(), nest.stores, nest.columns.back());
    while (nest.columns.back()->extent % team.lanes != 0) team.lanes /= 2;
  }
  team.pieces = length / team.lanes;

  int64_t most =
      across_warps ? resources.most_threads / (team.rows_first ? kWarpSize : 1) : kWarpSize;
  // Without shuffles, each member reads the parts of all the others.
  if (!team.shuffles) most = std::min<int64_t>(most, across_warps ? kWarpSize : 1);
  // To keep the order, each member folds a stretch of the row, which must not be empty.
  if (llvm::any_of(nest.reductions, KeepsOrder)) {
    most = std::min(most, static_cast<int64_t>(std::bit_floor<uint64_t>(length)));
  }
  const auto starved = [&] { return team.rows * team.size() < kEnoughThreads; };
  const int64_t longest = team.rows_first ? kStepsWorthALaunch : kMostUnrolledSteps;
  while (team.members < most && team.steps() > (starved() ? 1 : longest)) team.members *= 2;
  if (team.steps() > 2 * kStepsWorthALaunch * std::ssize(nest.reductions)) {
    while (team.splits < kMostSplits && team.steps() > kStepsWorthALaunch &&
           team.rows * team.size() < 4 * kEnoughThreads) {
      team.splits *= 2;
    }
  }
  team.threads =
      std::max(resources.usual_threads(), team.members * (team.rows_first ? kWarpSize : 1));
  return team;
}

// For each value of each reduction, the offset in scratch memory of its part from each split.
using PartOffsets = std::vector<std::vector<int64_t>>;

// The code of one block.
class RowWriter {
 public:
  RowWriter(const Nest& nest, const Team& team, Block& block)
      : nest_(nest), team_(team), block_(block), emitter_(block.emitter()), code_(block.code()) {
    Digits thread(block.thread(), team.threads);
    if (team.rows_first) {
      row_in_block_ = thread.Take(team.rows_per_block());
      member_ = thread.rest();
    } else {
      member_ = thread.Take(team.members);
      row_in_block_ = thread.rest();
    }
    Digits number(block.number(), divideCeilSigned(team.rows, team.rows_per_block()) * team.splits);
    split_ = number.Take(team.splits);
    const Val row = number.rest() * team.rows_per_block() + row_in_block_;
    // Threads past the last row repeat it, since barriers and shuffles need them all.
    row_ = Min(row, team.rows - 1);
    has_row_ = row < team.rows;
    Digits(row_, team.rows).Bind(emitter_, nest.rows);
  }

  void WriteAll() {
    if (team_.steps() <= kMostUnrolledSteps) kept_.resize(team_.steps());
    for (auto [number, reduction] : llvm::enumerate(nest_.reductions)) {
      Conclude(*reduction, AcrossBlock(*reduction, Fold(number)));
    }
    WriteStores();
  }

  // With splits, phase `number` gathers the reductions before that one, and then does its own.
  void WriteSplit(size_t number, const PartOffsets& offsets) {
    const auto parts_of = [&](size_t earlier) {
      std::vector<Array> parts;
      for (auto [result, offset] :
           llvm::zip(nest_.reductions[earlier]->results, offsets[earlier])) {
        parts.push_back(block_.ScratchArray(result->type, offset));
      }
      return parts;
    };
    for (size_t earlier = 0; earlier < number; ++earlier) {
      const Reduction& reduction = *nest_.reductions[earlier];
      Conclude(reduction,
               Gather(reduction, parts_of(earlier), row_ * team_.splits, 1, team_.splits));
    }
    if (number == nest_.reductions.size()) return WriteStores();
    const Vals values = AcrossBlock(*nest_.reductions[number], Fold(number));
    code_.If(has_row_ & (member_ == 0), [&] {
      for (auto [part, value] : llvm::zip(parts_of(number), values)) {
        part.Set(row_ * team_.splits + split_, value);
      }
    });
  }

 private:
  Val Rank() const { return split_ * team_.members + member_; }

  void BindPiece(Val piece) {
    Digits(piece, team_.pieces).Bind(emitter_, nest_.columns, team_.lanes);
  }

  void Hoist(llvm::ArrayRef<const Node*> roots) {
    emitter_.Hoist(roots, VariablesOf(nest_.columns));
  }

  // Runs `body` for this thread's pieces. Unrolled steps have no branch, so that their values can
  // be kept: past the row's end they repeat its last piece, and `body` is told so.
  void ForEachPiece(llvm::function_ref<void(Val is_real, int64_t step)> body) {
    if (kept_.empty()) {
      return code_.For(Rank(), team_.pieces, team_.size(), [&](Val piece) {
        const Emitter::Scope scope(emitter_);
        BindPiece(piece);
        body(code_.Constant(code_.Int(1), 1), 0);
      });
    }
    for (int64_t step = 0; step < team_.steps(); ++step) {
      const Emitter::Scope scope(emitter_);
      const Val piece = Rank() + step * team_.size();
      const bool full = (step + 1) * team_.size() <= team_.pieces;
      BindPiece(full ? piece : Min(piece, team_.pieces - 1));
      for (const auto& [node, value] : kept_[step]) emitter_.Provide(node, value);
      body(full ? code_.Constant(code_.Int(1), 1) : piece < team_.pieces, step);
    }
  }

  // The last values along the row that reduction `number` computes and later code needs again.
  Nodes WorthKeeping(size_t number) const {
    const auto along_row = [&](const Node* node) {
      return (node->variables & VariablesOf(nest_.columns)) != 0;
    };
    llvm::DenseSet<const Node*> computed;
    WalkCertain(nest_.reductions[number]->inputs, [&](const Node* node) {
      if (node->kind == Node::Kind::kLoad || node->kind == Node::Kind::kElementwise ||
          node->kind == Node::Kind::kChoose || node->kind == Node::Kind::kReduced) {
        computed.insert(node);
      }
      return along_row(node) && node->reduction == nullptr;
    });
    Nodes later = RootsOf(nest_.stores);
    for (const Reduction* reduction : llvm::drop_begin(nest_.reductions, number + 1)) {
      llvm::append_range(later, reduction->inputs);
    }
    Nodes worth;
    Walk(later, [&](const Node* node) {
      if (!along_row(node)) return false;
      if (computed.contains(node)) worth.push_back(node);
      return !computed.contains(node) && node->reduction == nullptr;
    });
    worth.resize(std::min<size_t>(worth.size(), kMostKeptElements / (team_.steps() * team_.lanes)));
    return worth;
  }

  // This thread's share of the row.
  Vals Fold(size_t number) {
    const Reduction& reduction = *nest_.reductions[number];
    Hoist(reduction.inputs);
    if (KeepsOrder(&reduction)) return FoldStretch(reduction);

    const Nodes worth = kept_.empty() ? Nodes() : WorthKeeping(number);
    const Vals identities = emitter_.Emit(reduction.identities);
    const Cells total(identities, team_.lanes);
    ForEachPiece([&](Val is_real, int64_t step) {
      Vals values = emitter_.Emit(reduction.inputs);
      for (auto [value, identity] : llvm::zip(values, identities)) {
        value = Select(is_real, value, identity);
      }
      total.Set(emitter_.Combine(reduction, total.Get(), values));
      for (const Node* node : worth) kept_[step][node] = emitter_.Emit(node);
    });
    Vals values = total.Get();
    for (int half = team_.lanes / 2; half > 0; half /= 2) {
      Vals upper;
      for (Val& value : values) {
        upper.push_back(Lanes(value, half, half));
        value = Lanes(value, 0, half);
      }
      values = emitter_.Combine(reduction, values, upper);
    }
    return values;
  }

  // Without an identity, a stretch starts from its first element.
  Vals FoldStretch(const Reduction& reduction) {
    const auto bound = [&](Val rank) { return DivideUnsigned(rank * team_.pieces, team_.size()); };
    const Val begin = bound(Rank());
    const Cells total(emitter_.Emit(reduction.initial), 1);
    code_.For(begin, bound(Rank() + 1), 1, [&](Val piece) {
      const Emitter::Scope scope(emitter_);
      BindPiece(piece);
      const Vals values = emitter_.Emit(reduction.inputs);
      total.Set(Choose(piece == begin, values, emitter_.Combine(reduction, total.Get(), values)));
    });
    return total.Get();
  }

  static Vals Choose(Val condition, llvm::ArrayRef<Val> yes, llvm::ArrayRef<Val> no) {
    Vals chosen;
    for (auto [a, b] : llvm::zip(yes, no)) chosen.push_back(Select(condition, a, b));
    return chosen;
  }

  // Combines the members' values in their order. Every member gets the result.
  Vals AcrossBlock(const Reduction& reduction, Vals values) {
    for (int mask = 1; mask < team_.members_in_warp(); mask *= 2) {
      Vals others;
      for (const Val& value : values) others.push_back(block_.Exchange(value, mask));
      if (KeepsOrder(&reduction)) {
        const Val is_first = (member_ & mask) == 0;
        values = emitter_.Combine(reduction, Choose(is_first, values, others),
                                  Choose(is_first, others, values));
      } else {
        values = emitter_.Combine(reduction, values, others);
      }
    }
    if (team_.warps() == 1) return values;

    const int rows = team_.rows_per_block();
    std::vector<Array> parts;
    for (const Node* result : reduction.results) {
      parts.push_back(block_.SharedArray(result->type, int64_t{team_.warps()} * rows));
    }
    Digits member(member_, team_.members);
    code_.If(member.Take(team_.members_in_warp()) == 0, [&] {
      for (auto [part, value] : llvm::zip(parts, values)) {
        part.Set(member.rest() * rows + row_in_block_, value);
      }
    });
    block_.Barrier();
    return Gather(reduction, parts, row_in_block_, rows, team_.warps());
  }

  // Combines `count` parts in their order.
  Vals Gather(const Reduction& reduction, llvm::ArrayRef<Array> parts, Val first, int64_t stride,
              int64_t count) {
    const auto read = [&](Val number) {
      Vals values;
      for (const Array& part : parts) values.push_back(part.Get(first + number * stride));
      return values;
    };
    const Cells total(read(code_.I64(0)), 1);
    code_.For(1, count, 1, [&](Val number) {
      total.Set(emitter_.Combine(reduction, total.Get(), read(number)));
    });
    return total.Get();
  }

  void Conclude(const Reduction& reduction, llvm::ArrayRef<Val> folded) {
    const Vals values = emitter_.Combine(reduction, emitter_.Emit(reduction.initial), folded);
    for (auto [result, value] : llvm::zip(reduction.results, values))
      emitter_.Provide(result, value);
  }

  void WriteStores() {
    const auto store_if = [&](Val condition, llvm::ArrayRef<Store> stores) {
      code_.If(condition, [&] {
        const Emitter::Scope scope(emitter_);
        emitter_.EmitStores(stores);
      });
    };
    if (!nest_.stores.empty()) {
      Hoist(RootsOf(nest_.stores));
      ForEachPiece([&](Val is_real, int64_t) { store_if(has_row_ & is_real, nest_.stores); });
    }
    if (!nest_.row_stores.empty()) store_if(has_row_ & (Rank() == 0), nest_.row_stores);
  }

  const Nest& nest_;
  const Team& team_;
  Block& block_;
  Emitter& emitter_;
  Code& code_;
  Val member_;
  Val split_;
  Val row_in_block_;
  Val row_;
  Val has_row_;
  // For each unrolled step. Empty if the steps are a loop.
  std::vector<llvm::DenseMap<const Node*, Val>> kept_;
};

}  // namespace

Schedule ScheduleRows(const Nest& nest, const Resources& resources, ScratchSpace& scratch) {
  const Team team = ChooseTeam(nest, resources);
  const int64_t blocks = divideCeilSigned(team.rows, team.rows_per_block()) * team.splits;
  if (team.splits == 1) {
    return {{blocks, team.threads,
             [team, &nest](Block& block) { RowWriter(nest, team, block).WriteAll(); }}};
  }
  PartOffsets offsets;
  for (const Reduction* reduction : nest.reductions) {
    offsets.emplace_back();
    for (const Node* result : reduction->results) {
      offsets.back().push_back(
          scratch.Take(team.rows * team.splits * Array::ElementBytes(result->type)));
    }
  }
  Schedule schedule;
  for (size_t number = 0; number <= nest.reductions.size(); ++number) {
    schedule.push_back({blocks, team.threads, [=, &nest](Block& block) {
                          RowWriter(nest, team, block).WriteSplit(number, offsets);
                        }});
  }
  return schedule;
}

}  // namespace gemmsmith::gpu
