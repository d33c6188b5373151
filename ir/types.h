// Small questions about tensor types, and their runtime equivalents.

#ifndef GEMMSMITH_IR_TYPES_H_
#define GEMMSMITH_IR_TYPES_H_

#include <cstdint>

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Value.h"
#include "runtime/tensor.h"

namespace gemmsmith {

// Rewrites split dimensions and add views of windows, so their tensors may have a higher rank than
// a model's own.
inline constexpr int kMaxAnnotatedRank = 24;

inline mlir::RankedTensorType TypeOf(mlir::Value value) {
  return mlir::cast<mlir::RankedTensorType>(value.getType());
}
inline llvm::ArrayRef<int64_t> ShapeOf(mlir::Value value) { return TypeOf(value).getShape(); }
inline int64_t RankOf(mlir::Value value) { return TypeOf(value).getRank(); }
inline int64_t CountOf(mlir::Value value) { return TypeOf(value).getNumElements(); }
inline mlir::Type ElementOf(mlir::Value value) { return TypeOf(value).getElementType(); }
int64_t BytesOf(mlir::Value value);

// Whether an integer type is neither unsigned nor i1.
inline bool IsSigned(mlir::Type type) { return !type.isUnsignedInteger() && !type.isInteger(1); }

// ELEMENT_TYPE_UNSPECIFIED for a type that the runtime does not have.
ElementType ToElementType(mlir::Type element);
mlir::Type FromElementType(mlir::MLIRContext* context, ElementType type);
TensorSpec ToTensorSpec(mlir::RankedTensorType type);

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_TYPES_H_
