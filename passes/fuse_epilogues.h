// Applies the elementwise ops that follow a gemm to each finished tile.
//
//   before:  %h = gemm %x, %w bias(%b);   %y = maximum %h, 0.0
//   after:   %y = gemm %x, %w bias(%b) epilogue { maximum %sum, 0.0 }
//
// The CPU takes any such ops that end in one value. So does CUDA for a few rows, and otherwise
// what cuBLASLt has built in.

#ifndef GEMMSMITH_PASSES_FUSE_EPILOGUES_H_
#define GEMMSMITH_PASSES_FUSE_EPILOGUES_H_

#include "passes/environment.h"

namespace gemmsmith {

void FuseEpilogues(mlir::func::FuncOp function, const PassEnvironment& environment);

// On a GPU, does the same for the gate of an MLP whose two products have been merged. It runs once
// layouts are settled, since no other pass knows a gated gemm.
//
//   before:  %h = gemm %x, %w;   %y = multiply silu(%h[:, :n]), %h[:, n:]
//   after:   %y = gemm %x, %w {gated} epilogue { multiply silu(%first), %second }
void FuseGates(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_FUSE_EPILOGUES_H_
