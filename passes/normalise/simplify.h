// The steps of normalisation. Each returns whether it changed anything.

#ifndef GEMMSMITH_PASSES_NORMALISE_SIMPLIFY_H_
#define GEMMSMITH_PASSES_NORMALISE_SIMPLIFY_H_

#include "passes/rewriting/rewriter.h"

namespace gemmsmith {

// Replaces empty results, and ops that read empty operands.
bool RemoveEmpty(mlir::Operation* op, Rewriter& rewriter);

// Computes scalars and small tables of indices. It comes after SimplifyViews, so that no broadcast
// is spelled out.
bool FoldConstants(mlir::Operation* op, Rewriter& rewriter);

// Removes identities such as `x * 1`.
bool SimplifyArithmetic(mlir::Operation* op, Rewriter& rewriter);

// Merges chains of views, and moves broadcasts and transposes past their users.
bool SimplifyViews(mlir::Operation* op, Rewriter& rewriter);

// Turns `exp(x - logsumexp(x))` into a division.
bool SimplifySoftmax(mlir::Operation* op, Rewriter& rewriter);

// Stops carrying what a loop never changes, and inlines a case that has no choice to make.
bool SimplifyControlFlow(mlir::Operation* op, Rewriter& rewriter);

// Moves ops that give the same on every trip out of their loops. `movable` picks among them.
bool HoistInvariants(mlir::func::FuncOp function,
                     llvm::function_ref<bool(mlir::Operation*)> movable);

// Divides dimensions as the reshapes around them do, and drops those of size 1, so that the
// reshapes cancel.
bool SplitDimensions(mlir::func::FuncOp function);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_NORMALISE_SIMPLIFY_H_
