// Applies the elementwise ops that follow a gemm to each finished tile.
//
//   before:  %h = gemm %x, %w bias(%b);   %y = maximum %h, 0.0
//   after:   %y = gemm %x, %w bias(%b) epilogue { maximum %sum, 0.0 }
//
// The CPU takes any such ops that end in one value. CUDA takes what cuBLASLt has built in.

#ifndef GEMMSMITH_PASSES_FUSE_EPILOGUES_H_
#define GEMMSMITH_PASSES_FUSE_EPILOGUES_H_

#include "passes/environment.h"

namespace gemmsmith {

void FuseEpilogues(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_FUSE_EPILOGUES_H_
