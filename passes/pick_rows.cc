#include "passes/pick_rows.h"

#include <optional>
#include <queue>
#include <vector>

#include "llvm/ADT/MapVector.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/rewriter.h"
#include "passes/rewriting/ties.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;
using Shape = llvm::SmallVector<int64_t>;

Shape OneRow(Value value, int64_t dimension) {
  Shape shape(ShapeOf(value));
  shape[dimension] = 1;
  return shape;
}

// The dimension of which the op takes one index, if it takes all of every other.
std::optional<int64_t> PickedDimension(Operation* op) {
  auto gather = mlir::dyn_cast<hlo::GatherOp>(op);
  if (gather ? CountOf(gather.getStartIndices()) != 1 : !mlir::isa<hlo::SliceOp>(op))
    return std::nullopt;
  const llvm::ArrayRef<int64_t> sizes = gather ? gather.getSliceSizes() : ShapeOf(op->getResult(0));
  for (int64_t d = 0; d < std::ssize(sizes); ++d) {
    if (ShapeOf(op->getOperand(0))[d] > 1 &&
        sizes == llvm::ArrayRef(OneRow(op->getOperand(0), d)) &&
        (!gather || gather.getDimensionNumbers().getStartIndexMap() == llvm::ArrayRef(d))) {
      return d;
    }
  }
  return std::nullopt;
}

// The dimension of the operand that gives this one of the result, if any does.
std::optional<int64_t> SourceOf(mlir::OpOperand& use, int64_t dimension) {
  const llvm::ArrayRef<int64_t> from = ShapeOf(use.get());
  const llvm::ArrayRef<int64_t> to = ShapeOf(use.getOwner()->getResult(0));
  const auto before = [](llvm::ArrayRef<int64_t> shape, int64_t d) {
    return mlir::ShapedType::getNumElements(shape.take_front(d));
  };
  const Ties ties = TiesOf(use);
  for (int64_t d = 0; d < std::ssize(from); ++d) {
    const bool is_tied = mlir::isa<hlo::ReshapeOp>(use.getOwner())
                             ? before(from, d) == before(to, dimension)
                             : ties[d] == dimension;
    if (is_tied && from[d] == to[dimension]) return d;
  }
  return std::nullopt;
}

bool CanComputeRow(Operation* op, int64_t dimension) {
  if (op->getNumResults() != 1) return false;
  if (mlir::isa<hlo::ReshapeOp, hlo::SliceOp, hlo::ConcatenateOp>(op))
    return SourceOf(op->getOpOperand(0), dimension).has_value();
  return IsElementwise(op) ||
         mlir::isa<GemmOp, hlo::BroadcastInDimOp, hlo::ReduceOp, hlo::TransposeOp>(op);
}

class RowPicker {
 public:
  // Finds the ops of which only the picked row is needed, from the last one back.
  RowPicker(Operation* pick, int64_t dimension, StageAnalysis& stages)
      : pick_(pick), dimension_(dimension), builder_(pick) {
    llvm::DenseMap<mlir::OpOperand*, int64_t> picked;
    const auto earlier = [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); };
    std::priority_queue<Operation*, std::vector<Operation*>, decltype(earlier)> waiting;
    const auto add = [&](mlir::OpOperand& use, int64_t d) {
      picked[&use] = d;
      Operation* source = use.get().getDefiningOp();
      if (source != nullptr && source->getBlock() == pick->getBlock() &&
          stages.Of(source) == stages.Of(pick))
        waiting.push(source);
    };
    for (add(pick->getOpOperand(0), dimension); !waiting.empty();) {
      Operation* op = waiting.top();
      waiting.pop();
      const auto picked_from = [&](mlir::OpOperand& use) {
        return picked.lookup_or(&use, kUntied);
      };
      const int64_t d = picked_from(*op->use_begin());
      if (d == kUntied || !llvm::all_equal(llvm::map_range(op->getUses(), picked_from)) ||
          !CanComputeRow(op, d) || !narrowed_.insert({op, d}).second) {
        continue;
      }
      for (mlir::OpOperand& use : op->getOpOperands()) {
        if (const std::optional<int64_t> source = SourceOf(use, d)) add(use, *source);
      }
    }
  }

  // Fusion already computes only the picked elements of anything else.
  bool SavesGemm() const { return llvm::any_of(narrowed_.keys(), llvm::IsaPred<GemmOp>); }

  void Apply() {
    for (auto [op, d] : llvm::reverse(narrowed_)) {
      llvm::SmallVector<Value> operands;
      for (mlir::OpOperand& use : op->getOpOperands()) {
        const std::optional<int64_t> source = SourceOf(use, d);
        operands.push_back(source ? RowOf(use.get(), *source) : use.get());
      }
      builder_.set_location(op->getLoc());
      Operation* row = builder_.CloneWith(op, operands, OneRow(op->getResult(0), d));
      if (auto slice = mlir::dyn_cast<hlo::SliceOp>(row)) {
        Shape limits(slice.getLimitIndices());
        limits[d] = 1;
        slice.setLimitIndices(limits);
      }
      rows_[op->getResult(0)] = row->getResult(0);
    }
    Value result = pick_->getResult(0);
    result.replaceAllUsesWith(
        builder_.Reshape(RowOf(pick_->getOperand(0), dimension_), ShapeOf(result)));
  }

 private:
  Value RowOf(Value value, int64_t d) {
    if (const Value row = rows_.lookup(value)) return row;
    if (auto slice = mlir::dyn_cast<hlo::SliceOp>(pick_)) {
      const int64_t start = slice.getStartIndices()[dimension_];
      return builder_.Slice(value, d, start, start + 1);
    }
    Shape others = llvm::to_vector(llvm::seq(RankOf(value)));
    llvm::erase(others, d);
    const auto numbers = hlo::GatherDimensionNumbersAttr::get(builder_.getContext(), others, d, {},
                                                              {}, d, /*index_vector_dim=*/1);
    return builder_.Create<hlo::GatherOp>(TypeOf(value).clone(OneRow(value, d)), value,
                                          builder_.Reshape(pick_->getOperand(1), 1), numbers,
                                          OneRow(value, d));
  }

  Operation* pick_;
  int64_t dimension_;
  GraphBuilder builder_;
  llvm::MapVector<Operation*, int64_t> narrowed_;  // With its picked dimension. The last is first.
  llvm::DenseMap<Value, Value> rows_;
};

}  // namespace

void PickRows(mlir::func::FuncOp function, const PassEnvironment& environment) {
  StageAnalysis stages;
  for (Operation* op : GraphOps(function)) {
    const std::optional<int64_t> dimension = PickedDimension(op);
    if (!dimension) continue;
    RowPicker picker(op, *dimension, stages);
    if (!picker.SavesGemm()) continue;
    picker.Apply();
    environment.Explain("pick-rows", op->getLoc(), "the products before this compute only its row");
  }
  EraseUnusedOps(function);
}

}  // namespace gemmsmith
