#include "ir/stages.h"
#include "passes/encodings/encoded.h"

namespace gemmsmith {
namespace {

using mlir::Value;
using enum Elementwise;

Value With(GraphBuilder& builder, Elementwise kind, Value value, double number) {
  return builder.Apply(kind, {value, builder.Splat(TypeOf(value), number)});
}

// The first half of a row lies in the low nibbles.
Value UnpackNibbles(GraphBuilder& builder, Value bytes, int64_t columns) {
  const Elementwise down =
      ElementOf(bytes).isUnsignedInteger() ? kShiftRightLogical : kShiftRightArithmetic;
  const Value low = With(builder, down, With(builder, kShiftLeft, bytes, 4), 4);
  return builder.Slice(builder.Concatenate({low, With(builder, down, bytes, 4)}, 1), 1, 0, columns);
}

}  // namespace

Value Materialize(GraphBuilder& builder, Value value, mlir::Type element) {
  return CreateElementwise(builder, builder.location(), kConvert, value, element);
}

Value PadToMultiple(GraphBuilder& builder, Value value, int64_t dimension, int64_t unit) {
  llvm::SmallVector<int64_t> shape(ShapeOf(value));
  const llvm::SmallVector<int64_t> none(shape.size(), 0);
  llvm::SmallVector<int64_t> high = none;
  high[dimension] = (unit - shape[dimension] % unit) % unit;
  if (high == none) return value;
  shape[dimension] += high[dimension];
  const Value zero = builder.Scalar(ElementOf(value), 0);
  return builder.Create<stablehlo::PadOp>(TypeOf(value).clone(shape), value, zero, none, high,
                                          none);
}

Encoded PackNibbles(GraphBuilder& builder, Encoded matrix) {
  if (matrix.bits != 4) return matrix;
  const Value even = PadToMultiple(builder, matrix.codes, 1, 2);
  const int64_t half = ShapeOf(even)[1] / 2;
  matrix.codes =
      builder.Apply(kOr, {With(builder, kAnd, builder.Slice(even, 1, 0, half), 15),
                          With(builder, kShiftLeft, builder.Slice(even, 1, half, 2 * half), 4)});
  return matrix;
}

Value DecodeRows(GraphBuilder& builder, const Encoded& packed, int64_t columns, Stage stage,
                 llvm::function_ref<Value(Value)> take) {
  const mlir::Type f32 = builder.getF32Type();
  const auto read = [&](Value stored, mlir::Type element) {
    const Value rows = Materialize(builder, take(stored), element);
    DelayToStage(rows.getDefiningOp(), stage);
    return rows;
  };
  Value codes = read(packed.codes, ElementOf(packed.codes));
  if (packed.bits == 4) codes = UnpackNibbles(builder, codes, columns);
  codes = PadToMultiple(builder, codes, 1, packed.group_size);
  const std::array shape = {ShapeOf(codes)[0], ShapeOf(codes)[1] / packed.group_size,
                            packed.group_size};
  Value numbers = builder.Convert(builder.Reshape(codes, shape), f32);
  for (const auto [kind, index] :
       {std::pair(kSubtract, Encoded::kZeroPoints), std::pair(kMultiply, Encoded::kScales),
        std::pair(kAdd, Encoded::kOffsets)}) {
    if (const Value parameter = packed.parameters[index])
      numbers =
          builder.Apply(kind, {numbers, builder.Broadcast(read(parameter, f32), shape, {0, 1})});
  }
  if (packed.rounds_to) numbers = builder.Convert(builder.Convert(numbers, packed.rounds_to), f32);
  return builder.Slice(builder.Reshape(numbers, ShapeOf(codes)), 1, 0, columns);
}

}  // namespace gemmsmith
