// Moves small reads of a tensor ahead of an update of it, so that the update can be made in place
// and costs only its slice.
//
//   before:  %b = dynamic_update_slice %a, ...;  %x = dynamic_slice %a, %i
//   after:   %x = dynamic_slice %a, %i;  %b = dynamic_update_slice %a, ...
//
// Holds back if the place that is read depends on the update.

#ifndef GEMMSMITH_PASSES_FUSION_ORDER_UPDATES_H_
#define GEMMSMITH_PASSES_FUSION_ORDER_UPDATES_H_

#include "mlir/IR/Block.h"

namespace gemmsmith {

void ReadBeforeUpdates(mlir::Block& block);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_FUSION_ORDER_UPDATES_H_
