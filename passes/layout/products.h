// What the layout passes do to gemm and attention ops alike.

#ifndef GEMMSMITH_PASSES_LAYOUT_PRODUCTS_H_
#define GEMMSMITH_PASSES_LAYOUT_PRODUCTS_H_

#include "absl/status/statusor.h"
#include "passes/environment.h"
#include "passes/rewriting/rewriter.h"

namespace gemmsmith {

inline bool IsProduct(mlir::Operation* op) {
  return mlir::isa_and_nonnull<GemmOp, AttentionOp>(op);
}

// Whether the op's operands must each be all of a buffer, in row-major order.
bool NeedsDenseOperands(mlir::Operation* op);

// The problem that the op poses, if the target accepts it.
absl::StatusOr<proto::Problem> AcceptedProblem(mlir::Operation* op, StageAnalysis& stages,
                                               const PassEnvironment& environment);

// Takes copies and views that a loop would repeat out of it, and merges equal ones.
void ShareCopies(mlir::func::FuncOp function);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_LAYOUT_PRODUCTS_H_
