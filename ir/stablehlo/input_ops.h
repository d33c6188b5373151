// The StableHLO ops that import or legalization replaces. input_ops.td describes them.

#ifndef GEMMSMITH_IR_STABLEHLO_INPUT_OPS_H_
#define GEMMSMITH_IR_STABLEHLO_INPUT_OPS_H_

#include <cstdint>

#include "ir/stablehlo/ops.h"

namespace gemmsmith::stablehlo {

// How a window moves along one dimension of an input, which is first dilated and then padded.
struct WindowDimension {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t low = 0;
  int64_t high = 0;
  int64_t base_dilation = 1;
  int64_t window_dilation = 1;
  bool reversed = false;
};

// The tensor types in `types` and inside its tuples, in order.
llvm::SmallVector<mlir::Type> FlattenTuples(mlir::TypeRange types);

}  // namespace gemmsmith::stablehlo

// Generated.
#define GET_OP_CLASSES
#include "ir/stablehlo/input_ops.h.inc"

#endif  // GEMMSMITH_IR_STABLEHLO_INPUT_OPS_H_
