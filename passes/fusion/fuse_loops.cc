#include "passes/fusion/fuse_loops.h"

#include <memory>

#include "ir/ops.h"
#include "ir/stablehlo/ops.h"
#include "ir/views.h"
#include "mlir/IR/IRMapping.h"
#include "passes/fusion/grouping.h"
#include "passes/fusion/order_updates.h"
#include "passes/fusion/split_reductions.h"

namespace gemmsmith {
namespace {

// A kernel changes its result in place, so what that starts as must be a whole buffer.
void CopyUpdatedViews(mlir::Block& block) {
  for (mlir::Operation& op : block) {
    for (mlir::OpOperand& operand : op.getOpOperands().take_front(UpdatedOperands(&op).size())) {
      const std::optional<View> view = ResolveView(operand.get());
      if (view && view->IsWholeBase()) continue;
      mlir::OpBuilder builder(&op);
      operand.set(
          ContiguousOp::create(builder, op.getLoc(), operand.get().getType(), operand.get()));
    }
  }
}

// Makes a tree of each concatenate that has too many parts for one kernel.
void SplitWideConcatenates(mlir::Block& block) {
  for (auto op : block.getOps<stablehlo::ConcatenateOp>()) {
    mlir::OpBuilder builder(op);
    while (op->getNumOperands() > kMaxBranches) {
      llvm::SmallVector<mlir::Value> joined;
      for (mlir::ValueRange rest = op.getInputs(); !rest.empty();) {
        const mlir::ValueRange parts = rest.take_front(kMaxBranches);
        joined.push_back(
            stablehlo::ConcatenateOp::create(builder, op.getLoc(), parts, op.getDimension()));
        rest = rest.drop_front(parts.size());
      }
      op->setOperands(joined);
    }
  }
}

class FusionBuilder {
 public:
  explicit FusionBuilder(const FusionGroup& group)
      : group_(group), last_(group.ops.front()), builder_(last_->getContext()) {
    builder_.setInsertionPointToEnd(body_.get());
  }

  FusionOp Build() {
    // Each has an argument to itself, even if the fusion also reads it.
    for (mlir::Value updated : UpdatedOperands(last_)) AddOperand(updated);
    const size_t updated_count = operands_.size();
    for (mlir::Operation* op : llvm::reverse(group_.ops)) {
      const size_t skipped = op == last_ ? updated_count : 0;
      for (mlir::Value operand : op->getOperands().drop_front(skipped)) Import(operand);
      mlir::Operation* clone = builder_.clone(*op, mapping_);
      for (unsigned i = 0; i < skipped; ++i) clone->setOperand(i, body_->getArgument(i));
    }
    llvm::SmallVector<mlir::Value> yielded;
    for (mlir::Value result : group_.results) yielded.push_back(mapping_.lookup(result));
    YieldOp::create(builder_, last_->getLoc(), yielded);

    builder_.setInsertionPointAfter(last_);
    const auto in_place = llvm::to_vector(llvm::seq<int64_t>(static_cast<int64_t>(updated_count)));
    auto fusion =
        FusionOp::create(builder_, last_->getLoc(), mlir::ValueRange(yielded).getTypes(), operands_,
                         in_place.empty() ? nullptr : builder_.getDenseI64ArrayAttr(in_place));
    fusion.getBody().push_back(body_.release());
    return fusion;
  }

 private:
  mlir::Value AddOperand(mlir::Value value) {
    operands_.push_back(value);
    return body_->addArgument(value.getType(), value.getLoc());
  }

  void Import(mlir::Value value) {
    llvm::SmallVector<mlir::Operation*> chain;
    while (!mapping_.contains(value)) {
      mlir::Operation* op = value.getDefiningOp();
      if (!IsClonedIntoFusions(op)) {
        mapping_.map(value, AddOperand(value));
        break;
      }
      chain.push_back(op);
      if (op->getNumOperands() == 0) break;
      value = op->getOperand(0);
    }
    for (mlir::Operation* op : llvm::reverse(chain)) builder_.clone(*op, mapping_);
  }

  const FusionGroup& group_;
  mlir::Operation* last_;
  std::unique_ptr<mlir::Block> body_ = std::make_unique<mlir::Block>();
  mlir::OpBuilder builder_;
  mlir::IRMapping mapping_;
  llvm::SmallVector<mlir::Value> operands_;
};

// A result that was computed earlier may have views that stand before the fusion.
void MoveViewsAfter(FusionOp fusion) {
  llvm::SmallVector<mlir::Operation*> pending = {fusion};
  while (!pending.empty()) {
    mlir::Operation* op = pending.pop_back_val();
    for (mlir::Operation* user : op->getUsers()) {
      if (!IsViewOp(user) || user->getBlock() != op->getBlock()) continue;
      user->moveAfter(op);
      pending.push_back(user);
    }
  }
}

void FuseBlock(mlir::Block& block, const PassEnvironment& environment) {
  for (mlir::Operation& op : block) {
    if (!stablehlo::IsControlFlow(&op)) continue;
    for (mlir::Region& region : op.getRegions()) FuseBlock(region.front(), environment);
  }
  SplitLongReductions(block);
  SplitWideConcatenates(block);
  CopyUpdatedViews(block);
  ReadBeforeUpdates(block);
  for (const FusionGroup& group : GroupForFusion(block, environment)) {
    FusionOp fusion = FusionBuilder(group).Build();
    for (auto [old, fused] : llvm::zip(group.results, fusion.getResults())) {
      mlir::Value(old).replaceAllUsesWith(fused);
    }
    for (mlir::Operation* op : group.ops) op->dropAllReferences();
    MoveViewsAfter(fusion);
  }
  for (mlir::Operation& op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (IsUnused(&op)) op.erase();
  }
}

}  // namespace

std::unique_ptr<mlir::Pass> CreateFuseLoopsPass(const PassEnvironment& environment) {
  return CreateFunctionPass(kFuseLoops, [environment](mlir::func::FuncOp function) {
    FuseBlock(function.getBody().front(), environment);
    return mlir::success();
  });
}

}  // namespace gemmsmith
