// Unrolls a loop over stacked layers, as `lax.scan` writes it, so that each layer's weights are a
// view that can be merged, quantised and packed like any other.
//
//   before:  while (%i < 2) { %x = gemm %x, dynamic_slice(%w, %i);  %i = %i + 1 }
//   after:   %y = gemm %x, slice(%w, 0);  %z = gemm %y, slice(%w, 1)
//
// Holds back if the number of trips is not known, or the graph would become too large.

#ifndef GEMMSMITH_PASSES_LOOPS_UNROLL_LAYERS_H_
#define GEMMSMITH_PASSES_LOOPS_UNROLL_LAYERS_H_

#include "passes/environment.h"

namespace gemmsmith {

inline constexpr llvm::StringLiteral kUnrollLayers = "unroll-layers";

void UnrollLayers(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_LOOPS_UNROLL_LAYERS_H_
