// Computes only the row that is picked, as a classifier picks its first token and a prefill its
// last.
//
//   before:  %h = gemm %x, %w;  %y = tanh(%h);  %r = slice %y [0:1, :]
//   after:   %x0 = slice %x [0:1, :];  %h = gemm %x0, %w;  %r = tanh(%h)
//
// The pick moves up past every op whose results nothing else needs, as far as the last attention.

#ifndef GEMMSMITH_PASSES_PICK_ROWS_H_
#define GEMMSMITH_PASSES_PICK_ROWS_H_

#include "passes/environment.h"

namespace gemmsmith {

void PickRows(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_PICK_ROWS_H_
