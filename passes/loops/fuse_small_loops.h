// Runs a loop that does little on each trip inside one kernel (ir/small_loops.h), where a trip
// costs nanoseconds instead of several launches.
//
//   before:  while (cond) { fusion; fusion }
//   after:   while (cond) { fusion { while (cond) { fusion; fusion } } }
//
// Holds back if the loop has an inner loop, an assertion, an attention, a grouped GEMM or linear
// algebra.

#ifndef GEMMSMITH_PASSES_LOOPS_FUSE_SMALL_LOOPS_H_
#define GEMMSMITH_PASSES_LOOPS_FUSE_SMALL_LOOPS_H_

#include "passes/environment.h"

namespace gemmsmith {

inline constexpr llvm::StringLiteral kFuseSmallLoops = "fuse-small-loops";

// Before fusions are formed: writes the gemms of such loops as products and sums.
void ExpandGemmsOfSmallLoops(mlir::func::FuncOp function, const PassEnvironment& environment);

// After they are.
void FuseSmallLoops(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_LOOPS_FUSE_SMALL_LOOPS_H_
