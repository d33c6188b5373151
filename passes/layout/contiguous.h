// Decides which views become copies.

#ifndef GEMMSMITH_PASSES_LAYOUT_CONTIGUOUS_H_
#define GEMMSMITH_PASSES_LAYOUT_CONTIGUOUS_H_

#include "passes/environment.h"

namespace gemmsmith {

// Copies every view, as an eager framework would, and gives every product dense row-major
// operands and a result to match. What the target still refuses of a gemm (its epilogue, C, bias
// or mixed types) moves out into ops of its own, and an attention that it refuses is decomposed.
//
//   before:  %s = gemm "bqd,bkd->bqk" %q, %k
//   after:   %kt = contiguous(transpose %k)
//            %s = gemm "bqd,bdk->bqk" %q, %kt
//
// Splats, C, the bias, the inputs of a scalar function, and windows that the target gathers stay
// views.
mlir::LogicalResult InsertContiguous(mlir::func::FuncOp function,
                                     const PassEnvironment& environment);

// Removes a copy where the view is dense already, its user can read the strides, or the product
// behind it can write them.
//
//   before:  %s = gemm "bqd,bdk->bqk" %q, contiguous(transpose %k)
//   after:   %s = gemm "bqd,bdk->bqk" %q, transpose %k
void DropContiguous(mlir::func::FuncOp function, const PassEnvironment& environment);

// Removes every copy, so that those of the input cannot hide a pattern from the rewrites.
// InsertContiguous must follow.
void StripContiguous(mlir::func::FuncOp function);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_LAYOUT_CONTIGUOUS_H_
