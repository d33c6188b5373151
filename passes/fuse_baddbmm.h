// Moves scales and addends into gemms.
//
//   before:  %s = gemm (%q / 8.0), %k;   %t = %s + broadcast(%mask)
//   after:   %t = gemm %q, %k c(broadcast(%mask)) {alpha = 0.125, beta = 1.0}
//
// A scale counts on either operand or on the result. An addend becomes the bias if it is one row
// of an unbatched product, and C otherwise. A scale of 0 stays, since `0 * NaN` is NaN.

#ifndef GEMMSMITH_PASSES_FUSE_BADDBMM_H_
#define GEMMSMITH_PASSES_FUSE_BADDBMM_H_

#include "passes/environment.h"

namespace gemmsmith {

void FuseBaddbmm(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_FUSE_BADDBMM_H_
