// Lets a device leave out the work on a padded function's padding.

#ifndef GEMMSMITH_PASSES_PADDING_SKIP_PADDING_H_
#define GEMMSMITH_PASSES_PADDING_SKIP_PADDING_H_

#include "passes/environment.h"

namespace gemmsmith {

// Makes padding of the tokens that the caller padded a batch with, where they cannot reach a
// result. That is so if attention masks them as keys, and a mask or a slice drops their rows.
//
//   before:  %o = gemmsmith.attention %q, %k, %v key_mask(%size) inputs(%mask)
//            %y = multiply(f(%o), %mask)
//   after:   %rows = gemmsmith.true_rows %lengths, %size     where %lengths follow from %mask
//            %o = gemmsmith.attention %q, %k, %v key_mask(%rows) inputs(%mask)
//            %y = multiply(select(%rows, f(%o), 0), %mask)
//
// The graph works each sequence's length out from the very masks that drop its tokens, so nothing
// is assumed of their values.
void FindTrueRows(mlir::func::FuncOp function, const PassEnvironment& environment);

// Marks the parts of each GEMM's, attention's and fusion's results that need not be computed.
//
//   before:  %y = gemmsmith.gemm "abk,kn->abn" %x, %w      where %x has padding along a and b
//   after:   %y = gemmsmith.gemm "abk,kn->abn" %x, %w {gemmsmith.limits = ...}
void SkipPadding(mlir::func::FuncOp function, const PassEnvironment& environment);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_PADDING_SKIP_PADDING_H_
