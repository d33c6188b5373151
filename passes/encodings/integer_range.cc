#include "passes/encodings/integer_range.h"

#include <algorithm>
#include <cmath>

#include "ir/views.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using Range = std::optional<IntegerRange>;
using enum Elementwise;

constexpr IntegerRange kUnsignedByte = {0, 255};

// Unpacking nibbles takes about ten. The bound keeps a search linear.
constexpr int kMostOps = 256;

Range Find(Value value, int& budget);

Range Hull(mlir::ValueRange values, int& budget) {
  Range hull = Find(values.front(), budget);
  for (const Value value : values.drop_front()) {
    const Range next = Find(value, budget);
    if (!hull || !next) return std::nullopt;
    hull = {std::min(hull->low, next->low), std::max(hull->high, next->high)};
  }
  return hull;
}

Range OfBits(Elementwise kind, mlir::Type type, IntegerRange a, IntegerRange b) {
  const auto shifted = [](double x, double by) { return std::floor(x * std::exp2(-by)); };
  const double width = type.getIntOrFloatBitWidth();
  if (kind == kAnd && (a.low >= 0 || b.low >= 0))
    return {{0, a.low < 0 ? b.high : b.low < 0 ? a.high : std::min(a.high, b.high)}};
  if (b.low < 0) return std::nullopt;
  if (kind == kShiftRightLogical)
    return {{0, shifted(a.low < 0 ? std::exp2(width) - 1 : a.high, b.low)}};
  if (kind == kShiftRightArithmetic && !type.isUnsignedInteger())
    return {{shifted(std::min(a.low, 0.0), b.low), shifted(std::max(a.high, 0.0), b.low)}};
  if (a.low < 0) return std::nullopt;
  if (kind == kXor || kind == kOr)
    return {{0, std::exp2(std::ceil(std::log2(std::max(a.high, b.high) + 1))) - 1}};
  if (kind == kRemainder && b.low > 0) return {{0, b.high - 1}};
  if (kind == kDivide && b.low > 0) return {{0, std::floor(a.high / b.low)}};
  return std::nullopt;
}

// As if nothing wrapped or rounded.
Range OfOp(Operation* op, int& budget) {
  const Value result = op->getResult(0);
  if (const std::optional<double> number = SplatNumber(result))
    return *number == std::trunc(*number) ? Range({*number, *number}) : std::nullopt;
  const std::optional<Elementwise> kind = ElementwiseKind(op);
  if (IsViewOp(op) || kind == kConvert || mlir::isa<stablehlo::GatherOp>(op))
    return Find(op->getOperand(0), budget);
  if (mlir::isa<stablehlo::ConcatenateOp, stablehlo::PadOp>(op))
    return Hull(op->getOperands(), budget);
  if (kind == kSelect) return Hull(op->getOperands().drop_front(), budget);
  const bool is_integer = ElementOf(result).isInteger();
  if (kind == kClamp && is_integer) return Hull({op->getOperand(0), op->getOperand(2)}, budget);
  if (!kind || op->getNumOperands() != 2) return std::nullopt;
  const Range a = Find(op->getOperand(0), budget);
  const Range b = a ? Find(op->getOperand(1), budget) : std::nullopt;
  if (!a || !b) return std::nullopt;
  if (kind == kAdd) return {{a->low + b->low, a->high + b->high}};
  if (kind == kSubtract) return {{a->low - b->high, a->high - b->low}};
  return is_integer ? OfBits(*kind, ElementOf(result), *a, *b) : std::nullopt;
}

Range Find(Value value, int& budget) {
  const IntegerRange all = RangeOfType(ElementOf(value));
  Operation* op = value.getDefiningOp();
  const Range range = op != nullptr && --budget >= 0 ? OfOp(op, budget) : std::nullopt;
  if (range && range->Within(all)) return range;
  return ElementOf(value).isInteger() ? Range(all) : std::nullopt;
}

}  // namespace

IntegerRange RangeOfType(mlir::Type element) {
  if (auto real = mlir::dyn_cast<mlir::FloatType>(element)) {
    const double most = std::exp2(real.getFPMantissaWidth());
    return {-most, most};
  }
  const double count = std::exp2(element.getIntOrFloatBitWidth());
  if (!IsSigned(element)) return {0, count - 1};
  return {-count / 2, count / 2 - 1};
}

Range RangeOf(Value value) {
  int budget = kMostOps;
  return Find(value, budget);
}

Value ConvertIntegers(GraphBuilder& builder, Value value, mlir::Type element) {
  while (Operation* convert = DefinedBy(value, kConvert)) {
    const Range source = RangeOf(convert->getOperand(0));
    if (!source || !source->Within(RangeOfType(ElementOf(value)))) break;
    value = convert->getOperand(0);
  }
  return builder.Convert(value, element);
}

Value AsBytes(GraphBuilder& builder, Value value) {
  const Range range = RangeOf(value);
  if (!range || (!range->Within(kSignedByte) && !range->Within(kUnsignedByte))) return {};
  return ConvertIntegers(builder, value,
                         range->low < 0 ? builder.getI8Type() : builder.getIntegerType(8, false));
}

}  // namespace gemmsmith
