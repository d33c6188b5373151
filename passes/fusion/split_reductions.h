// A kernel shares out the rows of a reduction, so one with few long rows would leave most threads
// idle. This gives it many rows, and then combines their results.
//
//   before:  %s = reduce(%x : 1048576, %init) add
//   after:   %p = reduce(reshape %x : 256x4096, 0) add across [1]
//            %s = reduce(%p : 256, %init) add
//
// Holds back for other functions than a sum, a maximum, a minimum, `and` and `or`; for sums of f16
// or bf16, whose parts would be rounded; and if no small number divides the row.

#ifndef GEMMSMITH_PASSES_FUSION_SPLIT_REDUCTIONS_H_
#define GEMMSMITH_PASSES_FUSION_SPLIT_REDUCTIONS_H_

#include "mlir/IR/Block.h"

namespace gemmsmith {

void SplitLongReductions(mlir::Block& block);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_FUSION_SPLIT_REDUCTIONS_H_
