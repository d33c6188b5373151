// How often each value changes.

#ifndef GEMMSMITH_IR_STAGES_H_
#define GEMMSMITH_IR_STAGES_H_

#include "llvm/ADT/DenseMap.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "runtime/signature.h"

namespace gemmsmith {

// Stored as the argument attribute `gemmsmith.stage = "weight"` or `"context"`.
Stage ArgumentStage(mlir::func::FuncOp function, unsigned index);
void SetArgumentStage(mlir::func::FuncOp function, unsigned index, Stage stage);

// Keeps an op, and the fusion that it joins, from running in a slower stage than this one.
void DelayToStage(mlir::Operation* op, Stage stage);

// For an op whose result only a reduction in this stage reads, and so is never stored: it runs
// there whatever its size.
void PinToStage(mlir::Operation* op, Stage stage);

// The op's operands, and the outer values that its regions use.
llvm::SmallVector<mlir::Value> InputsOf(mlir::Operation* op);

// Whether keeping the op's results would store far more than recomputing them reads.
bool ExpandsGreatly(mlir::Operation* op);

// An op runs in the slowest stage that its operands allow, unless its result would be far larger
// than what it is made from. Everything inside a region runs with the op that owns the region, and
// counts as the call stage. Answers are remembered, so an analysis must not outlive a change to the
// ops that it has seen.
class StageAnalysis {
 public:
  Stage Of(mlir::Value value);
  Stage Of(mlir::Operation* op);

  // The stage in which `op` runs: that of the function's own op around it, or its own.
  Stage Enclosing(mlir::Operation* op);

  // To be called before an op is erased, if the analysis lives on.
  void Forget(mlir::Operation* op) { stages_.erase(op); }

 private:
  llvm::DenseMap<mlir::Operation*, Stage> stages_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_STAGES_H_
