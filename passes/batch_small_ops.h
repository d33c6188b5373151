// Makes one batched call of small products or factorisations that are alike and independent.
//
//   before:  %s0 = gemm "qd,kd->qk" %q[0], %k[0];   %s1 = gemm "qd,kd->qk" %q[1], %k[1]
//   after:   %s = gemm "bqd,bkd->bqk" %q, %k;   %s0 = %s[0];   %s1 = %s[1]
//
// Operands that are evenly spaced parts of one tensor are read in place. Others are concatenated,
// if that costs little beside the calls that it saves.

#ifndef GEMMSMITH_PASSES_BATCH_SMALL_OPS_H_
#define GEMMSMITH_PASSES_BATCH_SMALL_OPS_H_

#include "passes/environment.h"

namespace gemmsmith {

void BatchSmallOps(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_BATCH_SMALL_OPS_H_
