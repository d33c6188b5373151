#include "passes/rewriting/scalar_function.h"

#include "mlir/IR/IRMapping.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {

using mlir::Operation;
using mlir::Value;

llvm::SmallVector<Value> OutlineScalarFunction(mlir::Region& region, llvm::ArrayRef<Value> sources,
                                               llvm::ArrayRef<Operation*> ops, mlir::Type argument,
                                               mlir::Type result) {
  const auto scalar = [](mlir::Type element) { return mlir::RankedTensorType::get({}, element); };
  GraphBuilder builder(region.getParentOp());
  mlir::Block* body = builder.createBlock(&region, {}, scalar(argument), builder.location());
  while (body->getNumArguments() < sources.size())
    body->addArgument(scalar(argument), builder.location());
  llvm::SmallVector<Value> inputs;
  mlir::IRMapping mapping;
  const auto lookup = [&](Value value) {
    if (mapping.contains(value)) return mapping.lookup(value);
    const mlir::RankedTensorType type = scalar(ElementOf(value));
    if (const auto* source = llvm::find(sources, value); source != sources.end()) {
      const Value computed = body->getArgument(source - sources.begin());
      mapping.map(value, builder.Convert(computed, type.getElementType()));
    } else if (const mlir::TypedAttr element = SplatElement(value)) {
      mapping.map(value, builder.Splat(type, element));
    } else {
      mapping.map(value, body->addArgument(type, value.getLoc()));
      inputs.push_back(value);
    }
    return mapping.lookup(value);
  };
  for (Operation* op : ops) {
    const auto operands = llvm::map_to_vector(op->getOperands(), lookup);
    mapping.map(op->getResult(0), builder.CloneWith(op, operands, {})->getResult(0));
  }
  const Value last = ops.empty() ? body->getArgument(0) : lookup(ops.back()->getResult(0));
  builder.Create<YieldOp>(builder.Convert(last, result));
  return inputs;
}

Value InlineScalarFunction(GraphBuilder& builder, mlir::Region& region, Value first,
                           mlir::ValueRange inputs) {
  if (region.empty()) return first;
  mlir::Block& body = region.front();
  const llvm::ArrayRef<int64_t> shape = ShapeOf(first);
  mlir::IRMapping mapping;
  mapping.map(body.getArgument(0), first);
  mapping.map(body.getArguments().drop_front(), inputs);
  for (Operation& op : body.without_terminator()) {
    Value result;
    if (IsElementwise(&op)) {
      const auto operands =
          llvm::map_to_vector(op.getOperands(), [&](Value value) { return mapping.lookup(value); });
      result = builder.CloneWith(&op, operands, shape)->getResult(0);
    } else {
      result = builder.Broadcast(builder.clone(op)->getResult(0), shape, {});  // A constant.
    }
    mapping.map(op.getResult(0), result);
  }
  return mapping.lookup(body.back().getOperand(0));
}

Value FinishGemm(GraphBuilder& builder, GemmOp gemm, Value sum, bool add_c, bool add_bias) {
  const mlir::Type accumulator = AccumulatorType(gemm);
  const auto add = [&](Value addend, double factor) {
    sum = builder.Apply(Elementwise::kAdd,
                        {builder.Convert(sum, accumulator),
                         builder.Scale(builder.Convert(addend, accumulator), factor)});
  };
  const double beta = gemm.getBeta().convertToDouble();
  if (add_c && gemm.getC() && beta != 0) add(gemm.getC(), beta);
  if (add_bias && gemm.getBias()) add(gemm.getBias(), 1);
  if (!gemm.getEpilogue().empty()) {
    sum = InlineScalarFunction(builder, gemm.getEpilogue(), builder.Convert(sum, accumulator),
                               gemm.getInputs());
  }
  return builder.Convert(sum, ElementOf(gemm));
}

}  // namespace gemmsmith
