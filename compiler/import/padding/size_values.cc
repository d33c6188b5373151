#include "compiler/import/padding/size_values.h"

#include <utility>
#include <vector>

#include "compiler/import/limits.h"
#include "compiler/import/result_types.h"
#include "ir/evaluator/evaluator.h"

namespace gemmsmith::padding {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;
using enum Elementwise;

// Repeated squaring would otherwise fill the memory. Real sizes have a few terms of a few factors.
constexpr size_t kMostFactors = 64;

size_t CountFactors(const Size& size) {
  size_t count = 0;
  for (const auto& [monomial, coefficient] : size.terms) count += monomial.size();
  return count;
}

// For an op that only moves elements: the evaluator moves their numbers.
std::optional<Sizes> Move(Operation* op, llvm::ArrayRef<Sizes> operands) {
  Sizes all;
  std::vector<Tensor> numbers;
  for (auto [operand, elements] : llvm::zip(op->getOperands(), operands)) {
    absl::StatusOr<Tensor> tensor = Tensor::Allocate(ToTensorSpec(TypeOf(operand)));
    if (!tensor.ok()) return std::nullopt;
    for (auto [i, element] : llvm::enumerate(elements)) {
      tensor->Set(static_cast<int64_t>(i), static_cast<double>(all.size()));
      all.push_back(element);
    }
    numbers.push_back(*std::move(tensor));
  }
  if (mlir::isa<hlo::ReshapeOp>(op)) return all;
  if (ElementOf(op->getResult(0)).isInteger(1) && all.size() > 2) return std::nullopt;
  const absl::StatusOr<std::vector<Tensor>> moved = EvaluateOp(op, numbers);
  if (!moved.ok()) return std::nullopt;
  Sizes result;
  for (int64_t i = 0; i < CountOf(op->getResult(0)); ++i)
    result.push_back(all[static_cast<size_t>(moved->front().Get(i))]);
  return result;
}

Size Compare(Formulas& formulas, hlo::ComparisonDirection direction, const Size& a, const Size& b) {
  using enum hlo::ComparisonDirection;
  const bool is_order = direction != EQ && direction != NE;
  const Size plain = !is_order                            ? formulas.Equal(a, b)
                     : direction == LT || direction == GE ? formulas.Less(a, b)
                                                          : formulas.Less(b, a);
  return direction == NE || direction == GE || direction == LE ? 1 - plain : plain;
}

}  // namespace

std::optional<Sizes> SizeValues::Of(Value value) const {
  if (Varies(value)) return known_.at(value);
  const std::optional<llvm::SmallVector<int64_t>> constants = KnownIntegers(value);
  if (!constants) return std::nullopt;
  return Sizes(constants->begin(), constants->end());
}

bool SizeValues::Fit(const Sizes& elements, mlir::Type type) const {
  const unsigned width = type.getIntOrFloatBitWidth();
  const bool is_signed = IsSigned(type);
  const int64_t most = INT64_MAX >> (64 - std::min(width + (is_signed ? 0 : 1), 64U));
  return llvm::all_of(elements, [&](const Size& element) {
    const Range range = graph_.formulas().RangeOf(element);
    return range.least >= (is_signed ? -most - 1 : 0) && range.most <= most &&
           CountFactors(element) <= kMostFactors;
  });
}

Value SizeValues::Create(const Sizes& elements, mlir::RankedTensorType type) {
  if (!Fit(elements, type.getElementType())) return nullptr;
  llvm::SmallVector<llvm::APInt> constants;
  for (const Size& element : elements) {
    const Range range = graph_.formulas().RangeOf(element);
    if (range.least != range.most) break;
    constants.push_back(
        llvm::APInt(64, range.least, /*isSigned=*/true).trunc(type.getElementTypeBitWidth()));
  }
  GraphBuilder& builder = graph_.builder();
  if (constants.size() == elements.size())
    return builder.Create<hlo::ConstantOp>(mlir::DenseElementsAttr::get(type, constants));
  if (type.getRank() != 0) return nullptr;
  const Value value = builder.Convert(graph_.Scalar(elements[0]), type.getElementType());
  known_[value] = elements;
  return value;
}

std::optional<Size> SizeValues::Compute(Operation* op, Elementwise kind, const Sizes& operands) {
  Formulas& formulas = graph_.formulas();
  const Size& a = operands.front();
  const Size& b = operands.back();
  if (ElementOf(op->getResult(0)).isInteger(1)) {
    if (kind == kConvert) return 1 - formulas.Equal(a, 0);
    if (kind == kAnd) return formulas.Minimum(a, b);
    if (kind == kOr) return formulas.Maximum(a, b);
    if (kind == kNot) return 1 - a;
    if (kind == kXor) return 1 - formulas.Equal(a, b);
    if (kind != kCompare && kind != kSelect) return std::nullopt;
  }
  switch (kind) {
    case kAbs:
      return formulas.Maximum(a, 0 - a);
    case kAdd:
      return a + b;
    case kClamp:
      return formulas.Minimum(formulas.Maximum(a, operands[1]), b);
    case kCompare:
      return Compare(formulas, mlir::cast<hlo::CompareOp>(op).getComparisonDirection(), a, b);
    case kConvert:
      return a;
    case kDivide:
      return formulas.Quotient(a, b);
    case kMaximum:
      return formulas.Maximum(a, b);
    case kMinimum:
      return formulas.Minimum(a, b);
    case kMultiply:
      return a * b;
    case kNegate:
      return 0 - a;
    case kRemainder:
      return formulas.Remainder(a, b);
    case kSelect:
      return formulas.Select(a, operands[1], b);
    case kSign:
      return formulas.Less(0, a) - formulas.Less(a, 0);
    case kSubtract:
      return a - b;
    default:
      return std::nullopt;
  }
}

std::optional<Sizes> SizeValues::Compute(Operation* op, llvm::ArrayRef<Sizes> operands) {
  if (mlir::isa<hlo::BroadcastInDimOp, hlo::ConcatenateOp, hlo::ReshapeOp, hlo::ReverseOp,
                hlo::SliceOp, hlo::TransposeOp>(op)) {
    return Move(op, operands);
  }
  const std::optional<Elementwise> kind = ElementwiseKind(op);
  if (!kind || kind == kBitcastConvert) return std::nullopt;
  Sizes results;
  for (size_t i = 0; std::cmp_less(i, CountOf(op->getResult(0))); ++i) {
    Sizes at;
    for (const Sizes& operand : operands) at.push_back(operand[operand.size() == 1 ? 0 : i]);
    std::optional<Size> result = Compute(op, *kind, at);
    if (!result) return std::nullopt;
    results.push_back(*std::move(result));
  }
  return results;
}

Value SizeValues::Follow(Operation* op) {
  if (op->getNumResults() != 1 ||
      llvm::none_of(op->getOperands(), [&](Value operand) { return Varies(operand); })) {
    return nullptr;
  }
  const Value result = op->getResult(0);
  auto type = mlir::dyn_cast<mlir::RankedTensorType>(result.getType());
  if (!type || !type.getElementType().isInteger() || CountOf(result) > kMaxShapeElements)
    return nullptr;
  std::vector<Sizes> operands;
  for (Value operand : op->getOperands()) {
    std::optional<Sizes> elements = Of(operand);
    if (!elements || !Fit(*elements, ElementOf(operand))) return nullptr;
    operands.push_back(*std::move(elements));
  }
  const std::optional<Sizes> elements = Compute(op, operands);
  if (!elements || !Fit(*elements, type.getElementType())) return nullptr;
  graph_.MoveTo(op);
  const Value simpler = Create(*elements, type);
  if (!simpler) known_[result] = *elements;
  return simpler;
}

}  // namespace gemmsmith::padding
