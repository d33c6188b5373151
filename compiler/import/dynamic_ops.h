// Replaces the ops that take sizes as operands, once those operands are constants.
//
//   before:  %y = stablehlo.dynamic_pad %x, %zero, %low, %high, %interior
//   after:   %y = stablehlo.pad %x, %zero, low = [0], high = [3], interior = [0]

#ifndef GEMMSMITH_COMPILER_IMPORT_DYNAMIC_OPS_H_
#define GEMMSMITH_COMPILER_IMPORT_DYNAMIC_OPS_H_

#include "mlir/IR/Operation.h"

namespace gemmsmith {

// Whether only refinement can remove the op, whatever its types.
bool IsDynamicOp(mlir::Operation* op);

// The op's name, or a custom call's target.
llvm::StringRef SpellingOf(mlir::Operation* op);

// How many of the op's last operands are sizes. 0 for any but a dynamic op.
unsigned CountSizeOperands(mlir::Operation* op);

// JAX writes a dynamic_slice of symbolic sizes as one from `starts` to `starts + sizes`. Returns
// those sizes, or null for any other real_dynamic_slice.
mlir::Value SizesOfMovingSlice(mlir::Operation* op);

// Puts the static form before such an op, with the op's own result types, and returns it
// unverified. It is null for a shape assertion that holds. A window's reduction gets no body.
mlir::FailureOr<mlir::Operation*> CreateStaticOp(mlir::Operation* op);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_DYNAMIC_OPS_H_
