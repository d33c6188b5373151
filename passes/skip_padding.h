// Marks the parts of each GEMM's, attention's and fusion's results that are padding, so that they
// need not be computed.
//
//   before:  %y = gemmsmith.gemm "abk,kn->abn" %x, %w      where %x has padding along a and b
//   after:   %y = gemmsmith.gemm "abk,kn->abn" %x, %w {gemmsmith.limits = ...}
//
// An element is padding if it is made from padding, or if only padding is made from it. Both are
// read off the final graph, so no rewrite has to keep track of them. An op that the analysis does
// not know only costs work.

#ifndef GEMMSMITH_PASSES_SKIP_PADDING_H_
#define GEMMSMITH_PASSES_SKIP_PADDING_H_

#include "passes/environment.h"

namespace gemmsmith {

void SkipPadding(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_SKIP_PADDING_H_
