#include "passes/autotune/scalar_intervals.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "ir/evaluator/evaluator.h"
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

ElementType TypeOfElement(mlir::Value value) { return ToElementType(ElementOf(value)); }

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

// Evaluates a rank-0 op on vectors.
absl::StatusOr<Tensor> EvaluateOnVectors(mlir::Operation& op, llvm::ArrayRef<Tensor> operands,
                                         ElementType result) {
  const auto vector_of = [&](ElementType type) {
    return mlir::RankedTensorType::get({operands[0].spec().elements()},
                                       FromElementType(op.getContext(), type));
  };
  mlir::Block block;
  mlir::Operation* copy = op.clone();
  block.push_back(copy);
  for (unsigned i = 0; i < operands.size(); ++i) {
    copy->setOperand(i, block.addArgument(vector_of(operands[i].spec().type), op.getLoc()));
  }
  copy->getResult(0).setType(vector_of(result));
  GS_ASSIGN_OR_RETURN(const std::vector<Tensor> results, EvaluateOp(copy, operands));
  return results[0];
}

// The first run of points takes the operands' values. Each further run takes one corner of the
// box that their intervals span.
absl::StatusOr<Tensor> EvaluateAtCorners(mlir::Operation& op, bool widen,
                                         llvm::ArrayRef<const Column*> operands) {
  const auto working_type = [&](mlir::Value value) {
    return widen && IsFloat(TypeOfElement(value)) ? proto::F64 : TypeOfElement(value);
  };
  std::vector<int64_t> bits;  // That choose each operand's end.
  int64_t corners = 1;
  for (const Column* column : operands) {
    bits.push_back(std::ranges::all_of(*column, &Interval::exact) ? 0 : corners);
    if (bits.back() != 0) corners *= 2;
  }
  const int64_t points = std::ssize(*operands[0]);
  const int64_t runs = corners == 1 ? 1 : 1 + corners;
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < operands.size(); ++i) {
    const ElementType type = working_type(op.getOperand(i));
    GS_ASSIGN_OR_RETURN(tensors.emplace_back(), Tensor::Allocate({type, {runs * points}}));
    void* const data = tensors.back().data();
    const Interval* const column = operands[i]->data();
    for (int64_t run = 0; run < runs; ++run) {
      const double Interval::* end = run == 0                     ? &Interval::value
                                     : ((run - 1) & bits[i]) == 0 ? &Interval::low
                                                                  : &Interval::high;
      for (int64_t p = 0; p < points; ++p)
        StoreElement(type, data, run * points + p, column[p].*end);
    }
  }
  return EvaluateOnVectors(op, tensors, working_type(op.getResult(0)));
}

// Whether the corners say nothing about what lies between them.
bool Unbounded(Elementwise kind, llvm::ArrayRef<const Column*> operands, int64_t point) {
  const Interval& first = (*operands.front())[point];
  const Interval& last = (*operands.back())[point];
  if (kind == Elementwise::kSelect) return first.unknown();
  if (kind == Elementwise::kBitcastConvert) return !first.exact();
  if (kind == Elementwise::kDivide && !last.exact() && last.low <= 0 && last.high >= 0) return true;
  for (const Column* column : operands) {
    if ((*column)[point].unknown()) return true;
  }
  return false;
}

absl::StatusOr<Column> ApplyElementwise(mlir::Operation& op, Elementwise kind,
                                        llvm::ArrayRef<const Column*> operands) {
  GS_ASSIGN_OR_RETURN(const Tensor corners,
                      EvaluateAtCorners(op, kind != Elementwise::kBitcastConvert, operands));
  const ElementType type = TypeOfElement(op.getResult(0));
  const int64_t points = std::ssize(*operands[0]);
  const int64_t count = corners.spec().elements();
  const double largest = IsFloat(type) ? kInfinity : kInexactInteger;
  Column column(points);
  for (int64_t p = 0; p < points; ++p) {
    if (Unbounded(kind, operands, p)) continue;
    Interval interval = Interval::Exactly(corners.Get(p));
    bool known = true;
    for (int64_t i = p; i < count; i += points) {
      const double corner = corners.Get(i);
      known &= std::abs(corner) <= largest;
      interval.low = std::min(interval.low, corner);
      interval.high = std::max(interval.high, corner);
    }
    if (known) column[p] = interval;
  }
  if (IsFloat(type) && Rounds(kind)) AddRounding(type, column);
  return column;
}

absl::StatusOr<Column> Apply(mlir::Operation& op, llvm::ArrayRef<const Column*> operands,
                             size_t points) {
  if (const std::optional<Elementwise> kind = ElementwiseKind(&op)) {
    return ApplyElementwise(op, *kind, operands);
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
  mlir::Block* body = ScalarBody(module.get(), 1 + inputs.size());
  if (body == nullptr) {
    return absl::InvalidArgumentError("the epilogue or score function is no function of scalars");
  }
  llvm::DenseMap<mlir::Value, Column> columns;
  Column& first = columns[body->getArgument(0)];
  for (const auto& [value, error] : values) first.push_back({value, value - error, value + error});
  for (size_t i = 0; i < inputs.size(); ++i) {
    Column& column = columns[body->getArgument(1 + i)];
    for (const double value : inputs[i]) column.push_back(Interval::Exactly(value));
  }
  for (mlir::Operation& op : body->without_terminator()) {
    std::vector<const Column*> operands;
    for (const mlir::Value operand : op.getOperands()) operands.push_back(&columns.at(operand));
    GS_ASSIGN_OR_RETURN(Column column, Apply(op, operands, values.size()));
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
