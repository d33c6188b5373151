#include "compiler/codegen/storage.h"

#include "ir/types.h"
#include "mlir/IR/BuiltinTypes.h"

namespace gemmsmith {
namespace {

bool IsHalf(mlir::Type element) { return element.isF16() || element.isBF16(); }

mlir::Type IntegerOfWidth(mlir::Type element) {
  return mlir::IntegerType::get(element.getContext(), element.getIntOrFloatBitWidth());
}

// An f32's bits, whose upper half is the nearest bf16.
Val RoundBitsToBfloat(Val x) {
  const Val bits = Bitcast(x, x.code().Int(32));
  return Select(x != x, bits | 0x00400000, bits + ((bits >> 16) & 1) + 0x7FFF);
}

// An f32 that rounds to f16 or bf16 as the f64 or the integer would: an inexact one is truncated
// and made odd.
Val NarrowToOdd(Val x, bool is_signed) {
  Code& code = x.code();
  const Val nearest = Cast(x, code.F32(), is_signed);
  const Val back =
      x.is_float() ? Cast(nearest, x.element()) : CastSaturating(nearest, x.element(), is_signed);
  const Val has_grown = is_signed ? Select(x < 0, (back < x), (back > x)) : LessUnsigned(x, back);
  const Val bits = Bitcast(nearest, code.Int(32));
  return Bitcast(Select(back == x, bits, Select(has_grown, bits - 1, bits) | 1), code.F32());
}

}  // namespace

mlir::Type ComputeType(mlir::Type element) {
  if (IsHalf(element)) return mlir::Float32Type::get(element.getContext());
  return element.isInteger() ? IntegerOfWidth(element) : element;
}

mlir::Type StorageType(mlir::Type element) {
  if (element.isInteger(1)) return mlir::IntegerType::get(element.getContext(), 8);
  return IsHalf(element) || element.isInteger() ? IntegerOfWidth(element) : element;
}

Val FromStorage(Val stored, mlir::Type element) {
  Code& code = stored.code();
  if (element.isInteger(1)) return stored != 0;
  if (element.isF16()) return Cast(Bitcast(stored, element), code.F32());
  if (!element.isBF16()) return stored;
  return Bitcast(Cast(stored, code.Int(32), /*is_signed=*/false) << 16, code.F32());
}

Val ToStorage(Val computed, mlir::Type element) {
  Code& code = computed.code();
  if (element.isInteger(1)) return Cast(computed, code.Int(8), /*is_signed=*/false);
  if (element.isF16()) return Bitcast(Cast(computed, element), code.Int(16));
  return element.isBF16() ? Cast(RoundBitsToBfloat(computed) >> 16, code.Int(16)) : computed;
}

Val RoundTo(Val computed, mlir::Type element) {
  if (element.isBF16()) return Bitcast(RoundBitsToBfloat(computed) & -65536, computed.element());
  return element.isF16() ? FromStorage(ToStorage(computed, element), element) : computed;
}

Val Convert(Val computed, mlir::Type from, mlir::Type to) {
  const mlir::Type type = ComputeType(to);
  if (computed.is_float() && to.isInteger()) {
    const Val rounded = RoundTo(computed, from);
    return to.isInteger(1) ? rounded != 0 : CastSaturating(rounded, type, !to.isUnsignedInteger());
  }
  if (to.isInteger(1)) return computed != 0;
  const bool is_signed = IsSigned(from);
  if (IsHalf(to) && (from.isF64() || (from.isInteger() && computed.bits() > 16))) {
    return RoundTo(NarrowToOdd(computed, is_signed), to);
  }
  return RoundTo(Cast(computed, type, is_signed), to);
}

Val TotalOrderKey(Val computed, mlir::Type element) {
  Code& code = computed.code();
  if (element.isInteger(1)) return Cast(computed, code.Int(8), /*is_signed=*/false);
  const int bits = computed.bits();
  if (element.isUnsignedInteger()) return computed ^ (uint64_t{1} << (bits - 1));
  if (!computed.is_float()) return computed;
  const Val pattern = Bitcast(RoundTo(computed, element), code.Int(bits));
  return pattern ^ (ShiftRightSigned(pattern, bits - 1) >> 1);
}

}  // namespace gemmsmith
