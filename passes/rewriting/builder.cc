#include "passes/rewriting/builder.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "ir/dimensions.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

namespace gemmsmith {

using llvm::ArrayRef;
using mlir::Operation;
using mlir::RankedTensorType;
using mlir::Value;

LabelSizes SizesOf(ArrayRef<Labeled> tensors) {
  LabelSizes sizes;
  for (const Labeled& tensor : tensors) sizes.Add(tensor.labels, ShapeOf(tensor.value));
  return sizes;
}

std::optional<Labeled> PeelOnce(const Labeled& tensor) {
  if (auto transpose = tensor.value.getDefiningOp<stablehlo::TransposeOp>()) {
    Labeled source{transpose.getOperand(), tensor.labels};
    for (auto [label, from] : llvm::zip(tensor.labels, transpose.getPermutation())) {
      source.labels[from] = label;
    }
    return source;
  }
  auto broadcast = tensor.value.getDefiningOp<stablehlo::BroadcastInDimOp>();
  if (!broadcast) return std::nullopt;
  Labeled source{.value = broadcast.getOperand()};
  for (auto [size, to] : llvm::zip(ShapeOf(source.value), broadcast.getBroadcastDimensions())) {
    if (size != ShapeOf(tensor.value)[to]) return std::nullopt;
    source.labels += tensor.labels[to];
  }
  return source;
}

Labeled Peel(Labeled tensor) {
  while (std::optional<Labeled> source = PeelOnce(tensor)) tensor = *std::move(source);
  return tensor;
}

Labeled PeeledOperand(const Labeled& result, unsigned index) {
  return Peel({result.value.getDefiningOp()->getOperand(index), result.labels});
}

Value GraphBuilder::Splat(RankedTensorType type, mlir::Attribute element) {
  const auto scalar = RankedTensorType::get({}, type.getElementType());
  return Broadcast(Create<stablehlo::ConstantOp>(mlir::DenseElementsAttr::get(scalar, element)),
                   type.getShape(), {});
}

Value GraphBuilder::Splat(RankedTensorType type, double number) {
  const mlir::Type element = type.getElementType();
  if (element.isFloat()) return Splat(type, getFloatAttr(element, number));
  return Splat(type, getIntegerAttr(element, static_cast<int64_t>(number)));
}

Value GraphBuilder::Broadcast(Value value, ArrayRef<int64_t> shape, ArrayRef<int64_t> dimensions) {
  const auto keeps_size = [&](int64_t size, int64_t to) { return size == shape[to]; };
  const bool permutes = shape.size() == dimensions.size() &&
                        std::ranges::equal(ShapeOf(value), dimensions, keeps_size);
  if (!permutes) {
    return Create<stablehlo::BroadcastInDimOp>(TypeOf(value).clone(shape), value, dimensions);
  }
  if (llvm::is_sorted(dimensions)) return value;
  return Create<stablehlo::TransposeOp>(value, mlir::invertPermutationVector(dimensions));
}

Value GraphBuilder::Reshape(Value value, ArrayRef<int64_t> shape) {
  while (auto reshape = value.getDefiningOp<stablehlo::ReshapeOp>()) {
    if (ShapeOf(value) == shape) break;
    value = reshape.getOperand();
  }
  if (ShapeOf(value) == shape) return value;
  return Create<stablehlo::ReshapeOp>(TypeOf(value).clone(shape), value);
}

Value GraphBuilder::Slice(Value value, int64_t dimension, int64_t start, int64_t limit,
                          int64_t stride) {
  if (start == 0 && limit == ShapeOf(value)[dimension] && stride == 1) return value;
  llvm::SmallVector<int64_t> starts(RankOf(value), 0);
  llvm::SmallVector<int64_t> limits(ShapeOf(value));
  llvm::SmallVector<int64_t> strides(RankOf(value), 1);
  starts[dimension] = start;
  limits[dimension] = limit;
  strides[dimension] = stride;
  return Create<stablehlo::SliceOp>(value, starts, limits, strides);
}

Value GraphBuilder::Concatenate(mlir::ValueRange values, int64_t dimension) {
  if (values.size() == 1) return values.front();
  return Create<stablehlo::ConcatenateOp>(values, dimension);
}

Value GraphBuilder::Arrange(const Labeled& tensor, const Labels& to, const LabelSizes& sizes) {
  return Broadcast(tensor.value, sizes.Shape(to), Positions(tensor.labels, to));
}

Value GraphBuilder::Apply(Elementwise kind, mlir::ValueRange operands) {
  return CreateElementwise(*this, location_, kind, operands);
}

Value GraphBuilder::Scale(Value value, double factor) {
  return factor == 1 ? value : Apply(Elementwise::kMultiply, {value, Splat(TypeOf(value), factor)});
}

Value GraphBuilder::Mask(const Labeled& tensor, const Labeled& mask, double filler) {
  return Apply(Elementwise::kSelect, {Arrange(mask, tensor.labels, SizesOf(tensor)), tensor.value,
                                      Splat(TypeOf(tensor.value), filler)});
}

Value GraphBuilder::Convert(Value value, mlir::Type element) {
  if (ElementOf(value) == element) return value;
  if (auto broadcast = value.getDefiningOp<stablehlo::BroadcastInDimOp>()) {
    return Broadcast(Convert(broadcast.getOperand(), element), ShapeOf(value),
                     broadcast.getBroadcastDimensions());
  }
  return CreateElementwise(*this, location_, Elementwise::kConvert, value, element);
}

stablehlo::ReduceOp GraphBuilder::Reduce(mlir::ValueRange inputs, mlir::ValueRange initial,
                                         ArrayRef<int64_t> dimensions) {
  const llvm::SmallVector<int64_t> shape = Omit(ShapeOf(inputs[0]), dimensions);
  llvm::SmallVector<mlir::Type> types;
  for (Value input : inputs) types.push_back(TypeOf(input).clone(shape));
  return Create<stablehlo::ReduceOp>(types, inputs, initial, dimensions);
}

Value GraphBuilder::Reduce(Elementwise kind, Value input, Value initial,
                           ArrayRef<int64_t> dimensions) {
  stablehlo::ReduceOp reduce = Reduce(input, initial, dimensions);
  const mlir::Type scalar = initial.getType();
  const InsertionGuard guard(*this);
  mlir::Block* body = createBlock(&reduce.getBody(), {}, {scalar, scalar}, {location_, location_});
  Create<stablehlo::ReturnOp>(Apply(kind, body->getArguments()));
  return reduce.getResult(0);
}

Labeled GraphBuilder::Reduce(const Labeled& tensor, const Labels& over, Elementwise kind) {
  if (over.empty()) return tensor;
  const mlir::Type element = ElementOf(tensor.value);
  const Value identity = kind == Elementwise::kMaximum && element.isFloat()
                             ? Scalar(element, -std::numeric_limits<double>::infinity())
                             : Scalar(element, kind == Elementwise::kAnd ? 1 : 0);
  const auto dimensions = Positions(Intersect(tensor.labels, over), tensor.labels);
  return {Reduce(kind, tensor.value, identity, dimensions), Without(tensor.labels, over)};
}

GemmOp GraphBuilder::Gemm(const Labeled& lhs, const Labeled& rhs, const Labels& result,
                          mlir::Type element, bool fast_math) {
  const Equation equation{.operands = {lhs.labels, rhs.labels}, .result = result};
  const auto type = RankedTensorType::get(SizesOf({lhs, rhs}).Shape(result), element);
  return Create<GemmOp>(type, lhs.value, rhs.value, /*c=*/Value(), /*bias=*/Value(),
                        mlir::ValueRange(), /*scales=*/Value(), /*zero_points=*/Value(),
                        /*offsets=*/Value(), /*group_ends=*/Value(),
                        getStringAttr(equation.Canonical().ToString()),
                        /*alpha=*/mlir::FloatAttr(), /*beta=*/mlir::FloatAttr(),
                        fast_math ? getUnitAttr() : mlir::UnitAttr(),
                        /*code_bits=*/mlir::IntegerAttr(), /*group_size=*/mlir::IntegerAttr(),
                        /*rounds_to=*/mlir::TypeAttr(), /*quantizes_lhs=*/mlir::UnitAttr(),
                        /*exact=*/mlir::UnitAttr(), /*gated=*/mlir::UnitAttr(),
                        /*backend_config=*/mlir::StringAttr());
}

Operation* GraphBuilder::CloneWith(Operation* op, mlir::ValueRange operands,
                                   ArrayRef<int64_t> shape) {
  Operation* copy = op->clone();
  copy->setOperands(operands);
  copy->getResult(0).setType(TypeOf(op->getResult(0)).clone(shape));
  return insert(copy);
}

Operation* Rearranged(GraphBuilder& builder, Operation* product, llvm::ArrayRef<Labeled> factors,
                      const Labels& result) {
  const LabelSizes sizes = SizesOf(factors);
  Equation equation{.result = result};
  llvm::SmallVector<Value> operands = product->getOperands();
  for (auto [operand, factor] : llvm::zip(operands, factors)) {
    operand = factor.value;
    equation.operands.push_back(factor.labels);
  }
  if (auto gemm = mlir::dyn_cast<GemmOp>(product)) {
    const Labels previous = EquationOf(product).result;
    for (Value& addend : llvm::MutableArrayRef(operands).slice(2, gemm.getAddends().size())) {
      if (previous != result) addend = builder.Arrange(Peel({addend, previous}), result, sizes);
    }
    equation = equation.Canonical();
  }
  Operation* copy = builder.CloneWith(product, operands, sizes.Shape(result));
  copy->setAttr("equation", builder.getStringAttr(equation.ToString()));
  return copy;
}

Value TanhGelu(GraphBuilder& builder, Value x) {
  using enum Elementwise;
  const auto times = [&](Value a, Value b) { return builder.Apply(kMultiply, {a, b}); };
  const Value inner = builder.Apply(kAdd, {x, builder.Scale(times(times(x, x), x), 0.044715)});
  const Value gate = builder.Apply(kTanh, builder.Scale(inner, std::sqrt(2 / std::numbers::pi)));
  const Value half = builder.Scale(x, 0.5);
  return times(half, builder.Apply(kAdd, {gate, builder.Splat(TypeOf(x), 1.0)}));
}

}  // namespace gemmsmith
