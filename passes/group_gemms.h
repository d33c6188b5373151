// Multiplies each row by the one matrix that it is meant for, as a mixture of experts needs.

#ifndef GEMMSMITH_PASSES_GROUP_GEMMS_H_
#define GEMMSMITH_PASSES_GROUP_GEMMS_H_

#include "passes/environment.h"

namespace gemmsmith {

inline constexpr llvm::StringLiteral kFindRaggedDots = "find-ragged-dots";

// For the CPU, JAX spells `ragged_dot` as a product with every matrix, of rows that are masked.
//
//   before:  %own = select (%starts[g] <= m && m < %ends[g]), %x[m, k], 0
//            %y = gemm "gmk,gkn->mn" %own, %w
//   after:   %y = ragged_dot %x, %w, %ends
//
// As written, a matrix that is not finite makes NaNs in the other groups' rows, and it still does.
// Ends that do not ascend, which would put a row in two groups, end the run with an error. Holds
// back unless each group starts where the one before it ends.
void FindRaggedDots(mlir::func::FuncOp function, const PassEnvironment& environment);

// Makes a gemm of each `ragged_dot`.
void FormGroupedGemms(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_GROUP_GEMMS_H_
