#include "ir/types.h"

#include "mlir/IR/Builders.h"

namespace gemmsmith {

int64_t BytesOf(mlir::Value value) {
  return CountOf(value) * ByteWidth(ToElementType(ElementOf(value)));
}

ElementType ToElementType(mlir::Type element) {
  if (element.isF32()) return proto::F32;
  if (element.isF16()) return proto::F16;
  if (element.isBF16()) return proto::BF16;
  if (element.isF64()) return proto::F64;
  auto integer = mlir::dyn_cast<mlir::IntegerType>(element);
  if (!integer || integer.isSigned()) return proto::ELEMENT_TYPE_UNSPECIFIED;
  const bool is_unsigned = integer.isUnsigned();
  switch (integer.getWidth()) {
    case 1:
      return is_unsigned ? proto::ELEMENT_TYPE_UNSPECIFIED : proto::I1;
    case 8:
      return is_unsigned ? proto::U8 : proto::I8;
    case 16:
      return is_unsigned ? proto::U16 : proto::I16;
    case 32:
      return is_unsigned ? proto::U32 : proto::I32;
    case 64:
      return is_unsigned ? proto::U64 : proto::I64;
    default:
      return proto::ELEMENT_TYPE_UNSPECIFIED;
  }
}

mlir::Type FromElementType(mlir::MLIRContext* context, ElementType type) {
  mlir::Builder builder(context);
  const auto bits = static_cast<unsigned>(8 * ByteWidth(type));
  switch (type) {
    case proto::F16:
      return builder.getF16Type();
    case proto::BF16:
      return builder.getBF16Type();
    case proto::F32:
      return builder.getF32Type();
    case proto::F64:
      return builder.getF64Type();
    case proto::I1:
      return builder.getI1Type();
    case proto::U8:
    case proto::U16:
    case proto::U32:
    case proto::U64:
      return builder.getIntegerType(bits, /*isSigned=*/false);
    default:
      return builder.getIntegerType(bits);
  }
}

TensorSpec ToTensorSpec(mlir::RankedTensorType type) {
  return {ToElementType(type.getElementType()), type.getShape().vec()};
}

}  // namespace gemmsmith
