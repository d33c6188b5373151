// Checks that several verifiers share. Each reports on `op` what it found and what it needs.

#ifndef GEMMSMITH_IR_STABLEHLO_VERIFY_H_
#define GEMMSMITH_IR_STABLEHLO_VERIFY_H_

#include <cstdint>

#include "ir/stablehlo/ops.h"

namespace gemmsmith::stablehlo {

using Shape = llvm::SmallVector<int64_t>;

// Wide enough for any sum or product of two attributes or sizes.
using Wide = __int128;

// `size` if a dimension can have it, and otherwise one that no supported tensor has.
int64_t ClampSize(Wide size);

// `what` names the value in the message, as in "a result".
mlir::LogicalResult CheckType(mlir::Operation* op, llvm::StringRef what, mlir::Value value,
                              llvm::ArrayRef<int64_t> shape, mlir::Type element);

mlir::LogicalResult CheckCount(mlir::Operation* op, llvm::StringRef what, size_t count,
                               size_t expected);

// The operands, whose initial values follow `inputs`, and the body of a reduce or a reduce_window.
// Each result must have `shape`.
mlir::LogicalResult CheckReduction(mlir::Operation* op, mlir::ValueRange inputs,
                                   llvm::ArrayRef<int64_t> shape);

}  // namespace gemmsmith::stablehlo

#endif  // GEMMSMITH_IR_STABLEHLO_VERIFY_H_
