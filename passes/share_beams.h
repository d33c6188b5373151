// Computes once what beams, or the query heads of one group, have in common.
//
//   before:  %e4 = gather %e, [0, 0, 0, 0, 1, 1, 1, 1]
//            %k = gemm "asD,Dd->asd" %e4, %w;   %s = gemm "ad,asd->as" %q, %k
//   after:   %k = gemm "bsD,Dd->bsd" %e, %w;    %s = gemm "bxd,bsd->bxs" %q, %k
//
// Each way to repeat a value becomes a broadcast, which then moves past its users. A gemm with one
// repeated operand has the repeats as rows or columns.

#ifndef GEMMSMITH_PASSES_SHARE_BEAMS_H_
#define GEMMSMITH_PASSES_SHARE_BEAMS_H_

#include "passes/environment.h"

namespace gemmsmith {

void ShareBeams(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_SHARE_BEAMS_H_
