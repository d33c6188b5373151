// Gives graphs that mean the same one spelling, so that rewrites can match on meaning.
//
//   before:  %k3 = reshape %k : [2,12,S,64] -> [24,S,64]
//            %s = dot_general(%q3, transpose(%k3)) * 1.0
//            %s4 = reshape %s : [24,S,S] -> [2,12,S,S]
//   after:   %s4 = gemmsmith.gemm "abcd,abed->abce" %q, %k
//
// Afterwards:
// - Dots are gemms or loops, and no value is empty unless it is returned or carried.
// - Elementwise ops, reductions and gemms have no dimension of size 1, and a dimension that some
//   reshape divides is divided everywhere.
// - Broadcasts and transposes come as late as they can, and a gemm holds its transposes in its
//   equation. A splat is a rank-0 constant under a broadcast.
// - A loop captures what it does not change, and computes none of that in its body but gemms and
//   what follows from them.

#ifndef GEMMSMITH_PASSES_NORMALISE_NORMALISE_H_
#define GEMMSMITH_PASSES_NORMALISE_NORMALISE_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace gemmsmith {

// Turns each floating-point dot with a contraction into a gemm, and any other into loops.
void FormGemms(mlir::func::FuncOp function, bool tf32);

void Normalise(mlir::func::FuncOp function);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_NORMALISE_NORMALISE_H_
