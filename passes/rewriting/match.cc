#include "passes/rewriting/match.h"

#include <utility>
#include <vector>

#include "ir/evaluator/evaluator.h"
#include "ir/views.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;

// Index arithmetic is short. The bound keeps a search that fails from costing more than this.
constexpr size_t kMostConstantOps = 128;

// Appends the ops behind `value`, operands first. False if it reaches an argument or a bound.
bool CollectConstantOps(Value value, int64_t& elements, llvm::DenseSet<Operation*>& seen,
                        std::vector<Operation*>& order) {
  Operation* op = value.getDefiningOp();
  if (op == nullptr || stablehlo::IsControlFlow(op)) return false;
  if (!seen.insert(op).second) return true;
  for (Value result : op->getResults()) elements -= CountOf(result);
  if (elements < 0 || seen.size() > kMostConstantOps) return false;
  for (Value operand : op->getOperands()) {
    if (!CollectConstantOps(operand, elements, seen, order)) return false;
  }
  order.push_back(op);
  return true;
}

}  // namespace

bool IsElementwise(Operation* op) {
  return ElementwiseKind(op) && llvm::all_of(op->getOperands(), [&](Value operand) {
           return ShapeOf(operand) == ShapeOf(op->getResult(0));
         });
}

Operation* DefinedBy(Value value, Elementwise kind) {
  Operation* op = value.getDefiningOp();
  return ElementwiseKind(op) == kind ? op : nullptr;
}

mlir::TypedAttr SplatElement(Value value) {
  auto constant = ViewBase(value).getDefiningOp<stablehlo::ConstantOp>();
  if (!constant || constant.getValue().empty() || !constant.getValue().isSplat()) return {};
  return mlir::cast<mlir::TypedAttr>(constant.getValue().getSplatValue<mlir::Attribute>());
}

std::optional<double> SplatNumber(Value value) {
  const mlir::TypedAttr element = SplatElement(value);
  if (!element) return std::nullopt;
  if (auto real = mlir::dyn_cast<mlir::FloatAttr>(element)) return real.getValueAsDouble();
  return mlir::cast<mlir::IntegerAttr>(element).getValue().roundToDouble(
      IsSigned(element.getType()));
}

bool Widens(mlir::Type from, mlir::Type to) {
  return from.isFloat() && to.isFloat() &&
         (from == to || from.getIntOrFloatBitWidth() < to.getIntOrFloatBitWidth());
}

std::optional<Elementwise> CombinerKind(mlir::Block& body) {
  using enum Elementwise;
  Operation* op = body.back().getOperand(0).getDefiningOp();
  const std::optional<Elementwise> kind = ElementwiseKind(op);
  if (body.getNumArguments() != 2 || !kind ||
      !llvm::is_contained({kAdd, kAnd, kMaximum, kMinimum, kMultiply, kOr, kXor}, *kind)) {
    return std::nullopt;
  }
  const auto is_operand = [&](Value value) { return llvm::is_contained(op->getOperands(), value); };
  return llvm::all_of(body.getArguments(), is_operand) ? kind : std::nullopt;
}

std::optional<Elementwise> ReductionKind(stablehlo::ReduceOp reduce) {
  const std::optional<Elementwise> kind = CombinerKind(reduce.getBody().front());
  return kind == Elementwise::kXor ? std::nullopt : kind;
}

bool IsPlainProduct(GemmOp gemm) {
  return gemm && gemm.getNumOperands() == 2 && gemm.getEpilogue().empty();
}

GemmTensors::GemmTensors(GemmOp gemm) {
  const Equation equation = Equation::Parse(gemm.getEquation());
  lhs = {gemm.getLhs(), equation.operands[0]};
  rhs = {gemm.getRhs(), equation.operands[1]};
  result = {gemm.getResult(), equation.result};
}

bool GemmTensors::Rename(const Labels& labels, const Labels& taken) {
  const Labels from = result.labels + summed();
  const Labels to = labels + Without(kLetters, labels + taken);
  if (to.size() < from.size()) return false;
  for (Labeled* tensor : {&lhs, &rhs, &result}) {
    for (char& label : tensor->labels) label = to[from.find(label)];
  }
  return true;
}

std::optional<Tensor> ConstantValue(Value value, int64_t max_elements) {
  llvm::DenseSet<Operation*> seen;
  std::vector<Operation*> order;
  if (!CollectConstantOps(value, max_elements, seen, order)) return std::nullopt;
  llvm::DenseMap<Value, Tensor> known;
  for (Operation* op : order) {
    std::vector<Tensor> operands;
    for (Value operand : op->getOperands()) operands.push_back(known.at(operand));
    absl::StatusOr<std::vector<Tensor>> results = EvaluateOp(op, operands);
    if (!results.ok()) return std::nullopt;
    for (auto [result, tensor] : llvm::zip(op->getResults(), *results)) {
      known.try_emplace(result, std::move(tensor));
    }
  }
  return known.at(value);
}

}  // namespace gemmsmith
