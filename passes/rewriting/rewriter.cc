#include "passes/rewriting/rewriter.h"

#include <utility>

#include "ir/ops.h"
#include "ir/stablehlo/ops.h"
#include "llvm/ADT/SetVector.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/Transforms/CSE.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using stablehlo::IsControlFlow;

void Collect(Operation* parent, std::vector<Operation*>& ops) {
  for (mlir::Region& region : parent->getRegions()) {
    for (Operation& op : region.getOps()) {
      if (IsControlFlow(&op)) Collect(&op, ops);
      ops.push_back(&op);
    }
  }
}

bool IsGraphBlock(mlir::Block* block) {
  while (block != nullptr && IsControlFlow(block->getParentOp())) {
    block = block->getParentOp()->getBlock();
  }
  return block != nullptr && mlir::isa_and_nonnull<mlir::func::FuncOp>(block->getParentOp());
}

}  // namespace

Operation* Outermost(Operation* op) {
  while (!mlir::isa<mlir::func::FuncOp>(op->getParentOp())) op = op->getParentOp();
  return op;
}

std::vector<Operation*> GraphOps(mlir::func::FuncOp function) {
  std::vector<Operation*> ops;
  Collect(function, ops);
  return ops;
}

bool Rewriter::Sweep(llvm::function_ref<bool(Operation*)> rewrite) {
  bool changed = false;
  Schedule(GraphOps(function_));
  while (!pending_.empty()) {
    Operation* op = pending_.back();
    pending_.pop_back();
    const auto entry = scheduled_.find(op);
    if (entry == scheduled_.end() || entry->second != pending_.size()) continue;
    scheduled_.erase(entry);
    if (IsUnused(op)) {
      EraseIfUnused(op);
      continue;
    }
    changed |= rewrite(op);
    std::erase_if(created_, [&](Operation* created) { return !alive_.erase(created); });
    Schedule(std::exchange(created_, {}));
  }
  return changed;
}

void Rewriter::Schedule(llvm::ArrayRef<Operation*> ops) {
  for (Operation* op : llvm::reverse(ops)) {
    scheduled_[op] = pending_.size();
    pending_.push_back(op);
  }
}

void Rewriter::notifyOperationInserted(Operation* op, mlir::OpBuilder::InsertPoint) {
  if (!IsGraphBlock(op->getBlock())) return;
  created_.push_back(op);
  alive_.insert(op);
}

bool Rewriter::Replace(Operation* op, mlir::ValueRange values) {
  op->replaceAllUsesWith(values);
  Erase(op);
  return true;
}

void Rewriter::SetOperand(mlir::OpOperand& operand, mlir::Value value) {
  Operation* previous = operand.get().getDefiningOp();
  operand.set(value);
  EraseIfUnused(previous);
}

void Rewriter::EraseIfUnused(Operation* op) {
  if (op != nullptr && IsUnused(op)) Erase(op);
}

void Rewriter::Erase(Operation* op) {
  llvm::SmallSetVector<Operation*, 8> candidates;
  candidates.insert(op);
  for (bool first = true; !candidates.empty(); first = false) {
    Operation* next = candidates.pop_back_val();
    if (!first && !IsUnused(next)) continue;
    for (mlir::Value input : InputsOf(next)) {
      if (Operation* producer = input.getDefiningOp()) candidates.insert(producer);
    }
    next->walk([&](Operation* erased) {
      stages_.Forget(erased);
      scheduled_.erase(erased);
      alive_.erase(erased);
    });
    next->erase();
  }
}

bool Rewriter::RunTogether(Operation* a, Operation* b) {
  return a->getBlock() == b->getBlock() && stages_.Of(a) == stages_.Of(b);
}

void EraseUnusedOps(mlir::func::FuncOp function) {
  Rewriter(function).Sweep([](Operation*) { return false; });
}

void MergeEqualOps(mlir::func::FuncOp function) {
  mlir::IRRewriter rewriter(function.getContext());
  mlir::DominanceInfo dominance;
  mlir::eliminateCommonSubExpressions(rewriter, dominance, function);
}

}  // namespace gemmsmith
