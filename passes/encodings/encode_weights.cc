#include "passes/encodings/encode_weights.h"

#include "ir/problem_info.h"
#include "ir/views.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/rewriter.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;

// Merging the K and V of 100 layers takes under this many. The bound keeps the pass linear.
constexpr int kMostOps = 1024;

// The 16-bit tensor that `value` is the widening of, if there is one.
Value Narrow(Value value, GraphBuilder& builder, int& budget) {
  Operation* op = value.getDefiningOp();
  if (ElementOf(value).isF16() || ElementOf(value).isBF16()) return value;
  if (op == nullptr || --budget < 0 || !ElementOf(value).isF32()) return {};
  if (ElementwiseKind(op) == Elementwise::kConvert)
    return Narrow(op->getOperand(0), builder, budget);
  if (!IsViewOp(op) && !mlir::isa<stablehlo::ConcatenateOp>(op)) return {};
  llvm::SmallVector<Value> parts;
  for (const Value operand : op->getOperands()) {
    parts.push_back(Narrow(operand, builder, budget));
    if (!parts.back() || ElementOf(parts.back()) != ElementOf(parts.front())) return {};
  }
  if (mlir::isa<stablehlo::ReshapeOp>(op)) return builder.Reshape(parts[0], ShapeOf(value));
  Value copy = builder.CloneWith(op, parts, ShapeOf(value))->getResult(0);
  copy.setType(TypeOf(value).clone(ElementOf(parts[0])));
  return copy;
}

}  // namespace

void EncodeWeights(mlir::func::FuncOp function, const PassEnvironment& environment) {
  proto::Problem mixed = PlainGemm(proto::F32, {});
  mixed.mutable_gemm()->mutable_b()->set_type(proto::BF16);
  if (!environment.target->Accepts(mixed).ok()) return;
  Rewriter rewriter(function);
  StageAnalysis& stages = rewriter.stages();
  const auto narrow = [&](Operation* op, Value weight) -> Value {
    if (!ElementOf(weight).isF32() || stages.Of(weight) != proto::WEIGHT_STAGE ||
        stages.Enclosing(op) == proto::WEIGHT_STAGE) {
      return {};
    }
    while (op->getParentOp() != function) op = op->getParentOp();
    GraphBuilder builder = rewriter.Before(op);
    int budget = kMostOps;
    return Narrow(weight, builder, budget);
  };
  const bool changed = rewriter.Sweep([&](Operation* op) {
    if (mlir::isa<stablehlo::GatherOp, stablehlo::DynamicSliceOp>(op)) {
      llvm::SmallVector<Value> operands = op->getOperands();
      operands[0] = narrow(op, operands[0]);
      if (!operands[0]) return false;
      GraphBuilder builder = rewriter.Before(op);
      const Value wide = op->getResult(0);
      Value rows = builder.CloneWith(op, operands, ShapeOf(wide))->getResult(0);
      rows.setType(TypeOf(wide).clone(ElementOf(operands[0])));
      return rewriter.Replace(op, builder.Convert(rows, ElementOf(wide)));
    }
    if (!mlir::isa<GemmOp>(op)) return false;
    for (mlir::OpOperand& factor : op->getOpOperands().take_front(2)) {
      if (const Value stored = narrow(op, factor.get())) {
        environment.Explain(kEncodeWeights, op->getLoc(), "the weight stays in 16 bits");
        rewriter.SetOperand(factor, stored);
        return true;
      }
    }
    return false;
  });
  if (changed) MergeEqualOps(function);
}

}  // namespace gemmsmith
