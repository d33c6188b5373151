// A row with reductions is swept several times. Reductions that do not depend on each other share a
// sweep, and the last one stores. Costly values, such as a softmax's exponentials, are kept on the
// stack from the first sweep that needs them.

#include <algorithm>
#include <vector>

#include "compiler/backends/cpu/schedules/loops.h"
#include "compiler/codegen/storage.h"
#include "llvm/Support/MathExtras.h"

namespace gemmsmith {
namespace {

// Reading a kept value back costs as much as one load, and keeping it as much again.
constexpr int kWorthKeeping = 7;
// A lane's sum starts afresh after this many terms, so that its error grows with their root.
constexpr int64_t kBlockSteps = 1024;

struct Sweep {
  std::vector<const Reduction*> reductions;  // None in the sweep that stores.
  Nodes roots;
  Nodes keeps;
  Nodes reuses;
};

class RowEmitter {
 public:
  RowEmitter(Emitter& emitter, Workspace& workspace, const Nest& nest, int lanes)
      : emitter_(emitter),
        code_(emitter.code()),
        workspace_(workspace),
        nest_(nest),
        lanes_(lanes),
        column_(nest.columns.back()),
        whole_(column_->extent - column_->extent % lanes) {}

  void Run() {
    GroupIntoSweeps();
    ChooseKeptValues();
    for (const Sweep& sweep : sweeps_) {
      emitter_.Hoist(sweep.roots);
      if (sweep.reductions.empty()) {
        EmitStoringSweep(sweep);
      } else if (sweep.reductions[0]->identities.empty()) {
        EmitOrderedSweep(sweep);
      } else {
        EmitUnorderedSweep(sweep);
      }
    }
    emitter_.EmitStores(nest_.row_stores);
  }

 private:
  void GroupIntoSweeps() {
    llvm::DenseMap<const Reduction*, size_t> sweep_of;
    for (const Reduction* reduction : nest_.reductions) {
      size_t first = 0;
      Walk(reduction->results[0]->Inputs(), [&](const Node* node) {
        if (sweep_of.contains(node->reduction))
          first = std::max(first, sweep_of[node->reduction] + 1);
        return true;
      });
      const auto shares = [&](const Sweep& sweep) {
        return !reduction->identities.empty() && !sweep.reductions[0]->identities.empty();
      };
      while (first < sweeps_.size() && !shares(sweeps_[first])) ++first;
      if (first == sweeps_.size()) sweeps_.emplace_back();
      sweeps_[first].reductions.push_back(reduction);
      llvm::append_range(sweeps_[first].roots, reduction->inputs);
      sweep_of[reduction] = first;
    }
    if (!nest_.stores.empty()) sweeps_.push_back({.roots = RootsOf(nest_.stores)});
  }

  int CostToRepeat(const Node* value) const {
    int cost = 0;
    Walk(value, [&](const Node* node) {
      if (!node->DependsOn(column_)) return false;
      const bool gathers = node->kind == Node::Kind::kLoad && node->index.StrideAlong(column_) != 1;
      cost += gathers ? kWorthKeeping : CostOf(node);
      return !kept_.contains(node);
    });
    return cost;
  }

  void ChooseKeptValues() {
    llvm::DenseMap<const Node*, Sweep*> computed_in;
    int64_t used = 0;
    for (Sweep& sweep : sweeps_) {
      WalkCertain(sweep.roots, [&](const Node* node) {
        if (!node->DependsOn(column_) || node->reduction != nullptr) return false;
        const auto [earlier, is_new] = computed_in.try_emplace(node, &sweep);
        if (is_new || node->type.isInteger(1)) return true;
        if (!kept_.contains(node)) {
          const int64_t bytes = static_cast<int64_t>(llvm::alignTo(
              PointCount(nest_.columns) * ComputeType(node->type).getIntOrFloatBitWidth() / 8, 64));
          if (used + bytes > Workspace::kStackBytes || CostToRepeat(node) < kWorthKeeping)
            return true;
          kept_[node] = code_.Address(workspace_.Stack(), code_.Int(8), used);
          used += bytes;
          earlier->second->keeps.push_back(node);
        }
        sweep.reuses.push_back(node);
        return false;
      });
    }
  }

  // Runs `body` for the vector of columns that starts at `first`.
  void Step(const Sweep& sweep, Val first, int lanes, llvm::function_ref<void()> body) {
    const Emitter::Scope scope(emitter_);
    emitter_.Bind(column_, first, lanes);
    Val offset = 0;
    for (const Node* column : nest_.columns) {
      offset = offset * column->extent + (column == column_ ? first : emitter_.Emit(column));
    }
    const auto address = [&](const Node* node) {
      return code_.Address(kept_[node], ComputeType(node->type), offset);
    };
    for (const Node* node : sweep.reuses) {
      emitter_.Provide(node, code_.Load(ComputeType(node->type), address(node), lanes));
    }
    body();
    for (const Node* node : sweep.keeps) code_.Store(emitter_.Emit(node), address(node));
  }

  void ForOuterColumns(const Sweep& sweep, llvm::function_ref<void()> body) {
    emitter_.ForEachPoint(llvm::ArrayRef(nest_.columns).drop_back(), [&] {
      if (nest_.columns.size() > 1) emitter_.Hoist(sweep.roots);
      body();
    });
  }

  // Combines the lanes of `values`. Neighbours go first if their order matters.
  Vals FoldLanes(const Reduction& reduction, Vals values) {
    const bool in_order = reduction.identities.empty();
    for (int half = lanes_ / 2; half > 0; half /= 2) {
      llvm::SmallVector<int> first;
      llvm::SmallVector<int> second;
      for (int lane = 0; lane < half; ++lane) {
        first.push_back(in_order ? 2 * lane : lane);
        second.push_back(first.back() + (in_order ? 1 : half));
      }
      Vals left;
      Vals right;
      for (Val value : values) {
        value = Widen(value, 2 * half);
        left.push_back(Shuffle(value, value, first));
        right.push_back(Shuffle(value, value, second));
      }
      values = emitter_.Combine(reduction, left, right);
    }
    return values;
  }

  void ProvideResults(const Reduction& reduction, const Vals& values) {
    for (auto [result, value] : llvm::zip(reduction.results, values))
      emitter_.Provide(result, value);
  }

  std::vector<Cells> StartSums(const Sweep& sweep) {
    std::vector<Cells> sums;
    for (const Reduction* reduction : sweep.reductions) {
      sums.emplace_back(emitter_.Emit(reduction->identities), lanes_);
    }
    return sums;
  }

  // Adds one vector to the sums, except for its first `skipped` lanes.
  void Accumulate(const Sweep& sweep, llvm::ArrayRef<Cells> sums, Val first, int64_t skipped) {
    Step(sweep, first, lanes_, [&] {
      for (auto [reduction, sum] : llvm::zip(sweep.reductions, sums)) {
        Vals terms = emitter_.Emit(reduction->inputs);
        for (size_t i = 0; i < terms.size() && skipped > 0; ++i) {
          terms[i] = Select(code_.LaneNumbers(code_.Int(32), lanes_) < skipped,
                            emitter_.Emit(reduction->identities[i]), terms[i]);
        }
        sum.Set(emitter_.Combine(*reduction, sum.Get(), terms));
      }
    });
  }

  void EmitUnorderedSweep(const Sweep& sweep) {
    const std::vector<Cells> totals = StartSums(sweep);
    const auto accumulate = [&](llvm::ArrayRef<Cells> sums, Val begin, Val end) {
      code_.For(begin, end, lanes_, [&](Val i) { Accumulate(sweep, sums, i, /*skipped=*/0); });
    };
    const int64_t block = kBlockSteps * lanes_;
    ForOuterColumns(sweep, [&] {
      if (PointCount(nest_.columns) <= block) {
        accumulate(totals, 0, whole_);
      } else {
        code_.For(0, whole_, block, [&](Val begin) {
          const Emitter::Scope scope(emitter_);
          const std::vector<Cells> parts = StartSums(sweep);
          accumulate(parts, begin, Min(begin + block, whole_));
          for (auto [reduction, total, part] : llvm::zip(sweep.reductions, totals, parts)) {
            total.Set(emitter_.Combine(*reduction, total.Get(), part.Get()));
          }
        });
      }
      const int64_t last = column_->extent - lanes_;
      if (whole_ < column_->extent) Accumulate(sweep, totals, last, /*skipped=*/whole_ - last);
    });
    for (auto [reduction, total] : llvm::zip(sweep.reductions, totals)) {
      const Vals folded = FoldLanes(*reduction, total.Get());
      ProvideResults(*reduction,
                     emitter_.Combine(*reduction, emitter_.Emit(reduction->initial), folded));
    }
  }

  void EmitOrderedSweep(const Sweep& sweep) {
    const Reduction& reduction = *sweep.reductions[0];
    const Cells total(emitter_.Emit(reduction.initial), 1);
    const auto accumulate = [&](int64_t begin, int64_t end, int lanes) {
      code_.For(begin, end, lanes, [&](Val i) {
        Step(sweep, i, lanes, [&] {
          const Vals terms = emitter_.Emit(reduction.inputs);
          total.Set(emitter_.Combine(reduction, total.Get(),
                                     lanes == 1 ? terms : FoldLanes(reduction, terms)));
        });
      });
    };
    ForOuterColumns(sweep, [&] {
      accumulate(0, whole_, lanes_);
      accumulate(whole_, column_->extent, 1);
    });
    ProvideResults(reduction, total.Get());
  }

  void EmitStoringSweep(const Sweep& sweep) {
    ForOuterColumns(sweep, [&] {
      code_.For(0, column_->extent, lanes_, [&](Val i) {
        const Val first = whole_ == column_->extent ? i : Min(i, column_->extent - lanes_);
        Step(sweep, first, lanes_, [&] { emitter_.EmitStores(nest_.stores); });
      });
    });
  }

  Emitter& emitter_;
  Code& code_;
  Workspace& workspace_;
  const Nest& nest_;
  const int lanes_;
  const Node* column_;   // The one with lanes.
  const int64_t whole_;  // Its values that fill whole vectors.
  std::vector<Sweep> sweeps_;
  llvm::DenseMap<const Node*, Val> kept_;
};

}  // namespace

void EmitReducedRow(Emitter& emitter, Workspace& workspace, const Nest& nest, int lanes) {
  RowEmitter(emitter, workspace, nest, lanes).Run();
}

}  // namespace gemmsmith
