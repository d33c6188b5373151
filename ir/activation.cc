#include "ir/activation.h"

#include <bit>
#include <cmath>
#include <numbers>
#include <optional>

#include "ir/evaluator/scalar.h"
#include "ir/stablehlo/elementwise.h"
#include "ir/stablehlo/ops.h"
#include "ir/types.h"

namespace gemmsmith {
namespace {

using Kind = Elementwise;

mlir::Value SkipConverts(mlir::Value value) {
  while (ElementwiseKind(value.getDefiningOp()) == Kind::kConvert &&
         mlir::isa<mlir::FloatType>(ElementOf(value))) {
    value = value.getDefiningOp()->getOperand(0);
  }
  return value;
}

std::optional<double> FloatConstant(mlir::Operation* op) {
  auto constant = mlir::dyn_cast_or_null<stablehlo::ConstantOp>(op);
  if (!constant || !mlir::isa<mlir::FloatType>(ElementOf(constant))) return std::nullopt;
  return constant.getValue().getSplatValue<mlir::FloatAttr>().getValueAsDouble();
}

bool IsRelu(mlir::Block& body) {
  mlir::Operation* op = SkipConverts(body.back().getOperand(0)).getDefiningOp();
  if (ElementwiseKind(op) != Kind::kMaximum) return false;
  return llvm::any_of(llvm::seq(2), [&](int i) {
    return SkipConverts(op->getOperand(i)) == body.getArgument(0) &&
           FloatConstant(op->getOperand(1 - i).getDefiningOp()) == 0.0;
  });
}

// Only smooth ops are known here: two smooth functions of a few ops that agree at many points
// agree everywhere, which is not so for ones that clamp or select.
std::optional<double> ApplySmooth(mlir::Operation* op, double x, double y) {
  const std::optional<Kind> kind = ElementwiseKind(op);
  if (!kind || !mlir::isa<mlir::FloatType>(ElementOf(op->getResult(0)))) return FloatConstant(op);
  using enum Elementwise;
  constexpr Kind kSmooth[] = {kAdd,      kConvert, kDivide, kErf,      kErfc,
                              kMultiply, kNegate,  kSquare, kSubtract, kTanh};
  if (!llvm::is_contained(kSmooth, *kind)) return std::nullopt;
  const evaluator::ScalarOp wide = {.kind = *kind, .type = proto::F64, .result = proto::F64};
  return std::bit_cast<double>(
      wide.Apply(std::bit_cast<uint64_t>(x), std::bit_cast<uint64_t>(y), 0));
}

std::optional<double> Evaluate(mlir::Block& body, double x) {
  llvm::SmallDenseMap<mlir::Value, double, 32> values = {{body.getArgument(0), x}};
  for (mlir::Operation& op : body.without_terminator()) {
    const auto operand = [&](unsigned i) {
      return i < op.getNumOperands() ? values.lookup(op.getOperand(i)) : 0.0;
    };
    const std::optional<double> result = ApplySmooth(&op, operand(0), operand(1));
    if (!result) return std::nullopt;
    values[op.getResult(0)] = *result;
  }
  return values.lookup(body.back().getOperand(0));
}

// Whether `body` is x * gate(x), up to the rounding of its constants, and uses `kind` for that.
bool IsGated(mlir::Block& body, llvm::ArrayRef<Kind> kinds, double (*gate)(double)) {
  const bool has_kind = llvm::any_of(
      body, [&](mlir::Operation& op) { return llvm::is_contained(kinds, ElementwiseKind(&op)); });
  const double epsilon = Epsilon(ToElementType(ElementOf(body.back().getOperand(0))));
  return has_kind && llvm::all_of(llvm::seq(-40, 40), [&](int step) {
           const double x = std::sinh((step + 0.5) / 4);  // Dense near 0, and out to 10^4.
           const std::optional<double> y = Evaluate(body, x);
           return y && std::abs(*y / x - gate(x)) <= epsilon;
         });
}

double TanhGate(double x) {
  return (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

double ErfGate(double x) { return std::erfc(-x / std::numbers::sqrt2) / 2; }

}  // namespace

proto::GemmProblem::Activation RecogniseActivation(mlir::Block& epilogue) {
  if (epilogue.getNumArguments() != 1) return proto::GemmProblem::UNRECOGNISED;
  if (IsRelu(epilogue)) return proto::GemmProblem::RELU;
  if (IsGated(epilogue, {Kind::kTanh}, TanhGate)) return proto::GemmProblem::GELU_TANH;
  if (IsGated(epilogue, {Kind::kErf, Kind::kErfc}, ErfGate)) return proto::GemmProblem::GELU_ERF;
  return proto::GemmProblem::UNRECOGNISED;
}

}  // namespace gemmsmith
