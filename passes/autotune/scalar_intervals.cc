#include "passes/autotune/scalar_intervals.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "ir/evaluator/evaluator.h"
#include "ir/evaluator/operations.h"
#include "ir/stablehlo/elementwise.h"
#include "ir/types.h"
#include "mlir/Parser/Parser.h"
#include "passes/autotune/reference.h"

namespace gemmsmith {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// From here on a double may not hold an integer exactly.
constexpr double kInexactInteger = 0x1p53;

// A value of NaN means that nothing is known.
struct Interval {
  static Interval Exactly(double value) { return {value, value, value}; }
  bool exact() const { return low == high; }
  bool unknown() const { return std::isnan(value); }

  double value = kNan;
  double low = kNan;
  double high = kNan;
};

// One value of the function, at every point.
using Column = std::vector<Interval>;

bool Rounds(Elementwise kind) {
  using enum Elementwise;
  return !llvm::is_contained({kAbs, kBitcastConvert, kCeil, kClamp, kFloor, kMaximum, kMinimum,
                              kNegate, kRoundNearestAfz, kRoundNearestEven, kSelect, kSign},
                             kind);
}

// Functions are good to 4 ULP of f32 or f64, and a narrower type rounds that once more.
void AddRounding(ElementType type, Column& column) {
  const bool narrow = ByteWidth(type) < 4;
  const double relative =
      (narrow ? Epsilon(type) / 2 : 0) + 5 * Epsilon(narrow ? proto::F32 : type);
  const double underflow = type == proto::F16 ? 0x1p-25 : type == proto::F64 ? 0x1p-1022 : 0x1p-126;
  constexpr double kNoOverflow = 65504;  // In any type.
  const auto widen = [&](double end, double direction) {
    if (std::isinf(end)) return end;
    const bool overflows = end * direction > kNoOverflow && std::isinf(RoundTo(type, end));
    return overflows ? direction * kInfinity
                     : end + direction * (std::abs(end) * relative + underflow);
  };
  for (Interval& interval : column) {
    interval.low = widen(interval.low, -1);
    interval.high = widen(interval.high, 1);
  }
}

// Whether the corners say nothing about what lies between them.
bool Unbounded(const evaluator::ScalarOp& op, llvm::ArrayRef<Interval> operands) {
  const Interval& last = operands.back();
  // An unknown float is NaN, and so stays unknown if it is the one selected.
  if (op.kind == Elementwise::kSelect && IsFloat(op.type)) return operands[0].unknown();
  if (op.kind == Elementwise::kBitcastConvert) return !last.exact();
  if (op.kind == Elementwise::kDivide && !last.exact() && last.low <= 0 && last.high >= 0)
    return true;
  return llvm::any_of(operands, std::mem_fn(&Interval::unknown));
}

// Evaluates `op` on the operands' values, and at each corner of the box that they span.
Interval ApplyAtCorners(const evaluator::ScalarOp& op, llvm::ArrayRef<Interval> operands) {
  if (Unbounded(op, operands)) return {};
  const auto evaluate = [&](auto pick) {
    std::array<evaluator::Bits, 3> bits = {};
    for (size_t i = 0; i < operands.size(); ++i) {
      StoreElement(op.kind == Elementwise::kSelect && i == 0 ? proto::I1 : op.type, &bits[i], 0,
                   pick(i));
    }
    const evaluator::Bits result = op.Apply(bits[0], bits[1], bits[2]);
    return LoadElement(op.result, &result, 0);
  };
  const double largest = IsFloat(op.result) ? kInfinity : kInexactInteger;
  Interval result = Interval::Exactly(evaluate([&](size_t i) { return operands[i].value; }));
  if (!(std::abs(result.value) <= largest)) return {};
  for (unsigned corner = 0; corner < 1U << operands.size(); ++corner) {
    const double value = evaluate(
        [&](size_t i) { return (corner >> i & 1) != 0 ? operands[i].high : operands[i].low; });
    if (!(std::abs(value) <= largest)) return {};
    result.low = std::min(result.low, value);
    result.high = std::max(result.high, value);
  }
  return result;
}

Column ApplyElementwise(evaluator::ScalarOp op, llvm::ArrayRef<const Column*> operands) {
  const ElementType type = op.result;
  for (ElementType* working : {&op.type, &op.result}) {
    if (IsFloat(*working) && op.kind != Elementwise::kBitcastConvert) *working = proto::F64;
  }
  Column column;
  for (size_t point = 0; point < operands[0]->size(); ++point) {
    const auto at_point = [&](const Column* operand) { return (*operand)[point]; };
    column.push_back(ApplyAtCorners(op, llvm::map_to_vector<3>(operands, at_point)));
  }
  if (IsFloat(type) && Rounds(op.kind)) AddRounding(type, column);
  return column;
}

absl::StatusOr<Column> Apply(mlir::Operation& op, llvm::ArrayRef<const Column*> operands,
                             size_t points) {
  if (const std::optional<Elementwise> kind = ElementwiseKind(&op)) {
    return ApplyElementwise(evaluator::ToScalarOp(&op, *kind), operands);
  }
  if (!operands.empty() || op.getNumResults() != 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        op.getName().getStringRef().str(), " cannot stand in an epilogue or a score function"));
  }
  GS_ASSIGN_OR_RETURN(const std::vector<Tensor> constant, EvaluateOp(&op, {}));
  const double value = constant[0].Get(0);
  const bool known = IsFloat(constant[0].spec().type) || std::abs(value) <= kInexactInteger;
  return Column(points, known ? Interval::Exactly(value) : Interval());
}

Estimate ToEstimate(const Interval& interval) {
  if (interval.unknown()) return {kNan, kInfinity};
  if (interval.exact()) return {interval.value, 0};
  return {interval.value, std::max(interval.high - interval.value, interval.value - interval.low)};
}

bool IsScalar(mlir::Type type) {
  const auto tensor = mlir::dyn_cast<mlir::RankedTensorType>(type);
  return tensor && tensor.getRank() == 0 && ByteWidth(ToElementType(tensor.getElementType())) > 0;
}

// The body of a function from `arguments` scalars to one, or null.
mlir::Block* ScalarBody(mlir::ModuleOp module, size_t arguments) {
  auto function = module ? module.lookupSymbol<mlir::func::FuncOp>("main") : nullptr;
  if (!function || !function.getBody().hasOneBlock() || function.getNumResults() != 1 ||
      function.getNumArguments() != arguments ||
      !llvm::all_of(function.getArgumentTypes(), IsScalar)) {
    return nullptr;
  }
  for (mlir::Operation& op : function.front()) {
    if (!llvm::all_of(op.getResultTypes(), IsScalar)) return nullptr;
  }
  return &function.front();
}

absl::StatusOr<std::vector<Estimate>> ApplyFunction(
    mlir::MLIRContext& context, const proto::ScalarFunction& function,
    const std::vector<Estimate>& values, const std::vector<std::vector<double>>& inputs) {
  const auto module = mlir::parseSourceString<mlir::ModuleOp>(function.mlir(), &context);
  const size_t computed = function.gated() ? 2 : 1;
  mlir::Block* body = ScalarBody(module.get(), computed + inputs.size());
  if (body == nullptr) {
    return absl::InvalidArgumentError("the epilogue or score function is no function of scalars");
  }
  llvm::DenseMap<mlir::Value, Column> columns;
  for (size_t i = 0; const auto& [value, error] : values)
    columns[body->getArgument(i++ % computed)].push_back({value, value - error, value + error});
  for (size_t i = 0; i < inputs.size(); ++i) {
    Column& column = columns[body->getArgument(computed + i)];
    for (const double value : inputs[i]) column.push_back(Interval::Exactly(value));
  }
  for (mlir::Operation& op : body->without_terminator()) {
    std::vector<const Column*> operands;
    for (const mlir::Value operand : op.getOperands()) operands.push_back(&columns.at(operand));
    GS_ASSIGN_OR_RETURN(Column column, Apply(op, operands, values.size() / computed));
    columns[op.getResult(0)] = std::move(column);
  }
  std::vector<Estimate> results;
  for (const Interval& interval : columns.at(body->getTerminator()->getOperand(0))) {
    results.push_back(ToEstimate(interval));
  }
  return results;
}

}  // namespace

ScalarReference CreateScalarReference(mlir::MLIRContext& context) {
  return [&context](const auto&... arguments) { return ApplyFunction(context, arguments...); };
}

}  // namespace gemmsmith
