#include "passes/legalize/legalize.h"

#include "ir/ops.h"
#include "ir/types.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "passes/legalize/steps.h"

namespace gemmsmith {
namespace legalize {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;

Value Builder::Apply(Elementwise kind, mlir::ValueRange operands) {
  return CreateElementwise(*this, getLoc(), kind, operands);
}

Value Builder::Convert(Value value, mlir::Type element) {
  if (ElementOf(value) == element) return value;
  return CreateElementwise(*this, getLoc(), Elementwise::kConvert, value, element);
}

Value Builder::Bitcast(Value value, mlir::Type element) {
  if (ElementOf(value) == element) return value;
  return CreateElementwise(*this, getLoc(), Elementwise::kBitcastConvert, value, element);
}

Value Builder::Scalar(mlir::Type element, int64_t value) {
  const mlir::Attribute number = element.isInteger()
                                     ? mlir::Attribute(getIntegerAttr(element, value))
                                     : getFloatAttr(element, static_cast<double>(value));
  return hlo::ConstantOp::create(
      *this, mlir::DenseElementsAttr::get(mlir::RankedTensorType::get({}, element), number));
}

Value Builder::Reshape(Value value, llvm::ArrayRef<int64_t> shape) {
  if (ShapeOf(value) == shape) return value;
  return hlo::ReshapeOp::create(*this, TypeOf(value).clone(shape), value);
}

Value Builder::Broadcast(Value value, llvm::ArrayRef<int64_t> shape,
                         llvm::ArrayRef<int64_t> dimensions) {
  if (ShapeOf(value) == shape) return value;
  return hlo::BroadcastInDimOp::create(*this, TypeOf(value).clone(shape), value, dimensions);
}

Value Builder::Reverse(Value value, llvm::ArrayRef<int64_t> dimensions) {
  if (dimensions.empty()) return value;
  return hlo::ReverseOp::create(*this, value, dimensions);
}

hlo::ReduceOp Builder::Reduce(mlir::ValueRange inputs, mlir::ValueRange initial,
                              llvm::ArrayRef<int64_t> dimensions) {
  Dimensions shape;
  for (auto [d, size] : llvm::enumerate(ShapeOf(inputs[0]))) {
    if (!llvm::is_contained(dimensions, d)) shape.push_back(size);
  }
  llvm::SmallVector<mlir::Type> types;
  for (Value input : inputs) types.push_back(TypeOf(input).clone(shape));
  return hlo::ReduceOp::create(*this, types, inputs, initial, dimensions);
}

Value Builder::Reduce(Elementwise kind, Value input, Value initial,
                      llvm::ArrayRef<int64_t> dimensions) {
  hlo::ReduceOp reduce = Reduce(input, initial, dimensions);
  const InsertionGuard guard(*this);
  mlir::Block* body = createBlock(&reduce.getBody(), {}, {initial.getType(), initial.getType()},
                                  {getLoc(), getLoc()});
  hlo::ReturnOp::create(*this, Apply(kind, body->getArguments()));
  return reduce.getResult(0);
}

namespace {

void Replace(Operation* op, mlir::ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
}

// Between elements of different widths. The narrow tensor's last dimension holds the parts of a
// wide element, the lowest first.
Value ExpandBitcast(Operation* op) {
  Builder builder(op);
  const Value input = op->getOperand(0);
  const Value result = op->getResult(0);
  const bool splits = RankOf(result) > RankOf(input);
  const auto bits_of = [&](Value value) {
    const unsigned width = ElementOf(value).getIntOrFloatBitWidth();
    return width == 1 ? builder.getI1Type() : builder.getIntegerType(width, /*isSigned=*/false);
  };
  const mlir::IntegerType wide = bits_of(splits ? input : result);
  const mlir::IntegerType narrow = bits_of(splits ? result : input);
  const llvm::ArrayRef<int64_t> shape = ShapeOf(splits ? result : input);
  const int64_t last = std::ssize(shape) - 1;
  const auto splat = [&](int64_t n) { return builder.Broadcast(builder.Scalar(wide, n), shape); };
  const Value index = hlo::IotaOp::create(builder, mlir::RankedTensorType::get(shape, wide), last);
  const Value shifts = builder.Apply(Elementwise::kMultiply, {index, splat(narrow.getWidth())});

  Value bits = builder.Bitcast(input, bits_of(input));
  if (splits) {
    bits = builder.Broadcast(bits, shape, llvm::to_vector(llvm::seq(last)));
    bits = builder.Apply(Elementwise::kShiftRightLogical, {bits, shifts});
    if (narrow.getWidth() == 1) bits = builder.Apply(Elementwise::kAnd, {bits, splat(1)});
    bits = builder.Convert(bits, narrow);
  } else {
    bits = builder.Apply(Elementwise::kShiftLeft, {builder.Convert(bits, wide), shifts});
    bits = builder.Reduce(Elementwise::kOr, bits, builder.Scalar(wide, 0), last);
  }
  return builder.Bitcast(bits, ElementOf(result));
}

void LegalizeElementwise(Operation* op, Elementwise kind) {
  const Value result = op->getResult(0);
  if (kind == Elementwise::kBitcastConvert && RankOf(result) != RankOf(op->getOperand(0))) {
    return Replace(op, ExpandBitcast(op));
  }
  if (op->hasAttr("result_accuracy"))
    return Replace(op, Builder(op).Apply(kind, op->getOperands()));
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    operand.set(Builder(op).Broadcast(operand.get(), ShapeOf(result)));
  }
}

// For a dot or a convolution.
void PromoteFactors(Operation* op) {
  Builder builder(op);
  const auto convert = [&](unsigned side, mlir::Type element) {
    op->setOperand(side, builder.Convert(op->getOperand(side), element));
  };
  const auto element = [&](unsigned side) { return ElementOf(op->getOperand(side)); };
  const mlir::Type result = ElementOf(op->getResult(0));
  for (unsigned side : {0, 1}) {
    if (result.isInteger() || element(side).isInteger()) convert(side, result);
  }
  if (result.isInteger()) return;

  // An algorithm of several products imitates f32, and one of a type that we lack is met by f32.
  auto algorithm = op->getAttrOfType<hlo::DotAlgorithmAttr>("algorithm");
  if (algorithm && algorithm.getNumPrimitiveOperations() == 1 &&
      IsFloat(ToElementType(algorithm.getLhsPrecisionType())) &&
      IsFloat(ToElementType(algorithm.getRhsPrecisionType()))) {
    convert(0, algorithm.getLhsPrecisionType());
    convert(1, algorithm.getRhsPrecisionType());
  }
  const bool wide = element(0).isF64() || element(1).isF64() ||
                    (algorithm && algorithm.getAccumulationType().isF64());
  if (!wide && element(0) == element(1)) return;
  for (unsigned side : {0, 1}) convert(side, wide ? builder.getF64Type() : builder.getF32Type());
}

// The first and the last operands of a reduction or a scatter pair with its results.
void PromoteToCombiner(Operation* op) {
  Builder builder(op);
  for (mlir::OpResult result : op->getResults()) {
    const unsigned first = result.getResultNumber();
    for (unsigned index : {first, op->getNumOperands() - op->getNumResults() + first}) {
      op->setOperand(index, builder.Convert(op->getOperand(index), ElementOf(result)));
    }
  }
}

mlir::LogicalResult LegalizeScalarRegion(Operation* op) {
  mlir::Block& body = op->getRegion(0).front();
  for (Operation& inner : llvm::make_early_inc_range(llvm::reverse(body.without_terminator()))) {
    if (IsUnused(&inner)) {
      inner.erase();
    } else if (mlir::isa<hlo::ReshapeOp, hlo::BroadcastInDimOp, hlo::TransposeOp>(inner) &&
               RankOf(inner.getOperand(0)) == 0 && RankOf(inner.getResult(0)) == 0) {
      Replace(&inner, inner.getOperand(0));
    } else if ((!ElementwiseKind(&inner) && !mlir::isa<hlo::ConstantOp>(inner)) ||
               RankOf(inner.getResult(0)) != 0) {
      return inner.emitOpError() << "cannot stand in the region of " << op->getName()
                                 << ", which may hold only elementwise ops on single elements. "
                                    "Use select in place of control flow";
    }
  }
  return mlir::success();
}

mlir::LogicalResult LegalizeOp(Operation* op) {
  if (const std::optional<Elementwise> kind = ElementwiseKind(op)) {
    LegalizeElementwise(op, *kind);
    return mlir::success();
  }
  if (mlir::isa<hlo::DotGeneralOp, hlo::ConvolutionOp>(op)) PromoteFactors(op);
  const bool combines = mlir::isa<hlo::ReduceOp, hlo::ReduceWindowOp, hlo::ScatterOp>(op);
  if (combines) PromoteToCombiner(op);
  auto sort = mlir::dyn_cast<hlo::SortOp>(op);
  if (sort && sort.getDimension() < 0) {
    sort.setDimension(sort.getDimension() + RankOf(op->getOperand(0)));
  }
  if ((combines || sort) && failed(LegalizeScalarRegion(op))) return mlir::failure();

  if (!mlir::isa<hlo::ConvolutionOp, hlo::ReduceWindowOp>(op)) return mlir::success();
  if (RankOf(op->getOperand(0)) > kMaxWindowedRank) {
    return op->emitOpError() << "has a rank past the limit of " << kMaxWindowedRank
                             << " for windows. Merge the dimensions that no window spans";
  }
  auto convolution = mlir::dyn_cast<hlo::ConvolutionOp>(op);
  if (CountOf(op->getResult(0)) == 0) {
    Builder builder(op);
    Replace(op, llvm::map_to_vector(op->getResults(), [&](Value result) {
              return builder.Broadcast(builder.Scalar(ElementOf(result), 0), ShapeOf(result));
            }));
  } else {
    Replace(op, convolution ? ExpandConvolution(convolution)
                            : ExpandReduceWindow(mlir::cast<hlo::ReduceWindowOp>(op)));
  }
  return mlir::success();
}

// From the last op to the first, so that one walk removes whole chains.
void EraseUnused(mlir::ModuleOp module) {
  module.walk<mlir::WalkOrder::PostOrder, mlir::ReverseIterator>([](Operation* op) {
    if (mlir::isOpTriviallyDead(op)) op->erase();
  });
}

class LegalizePass : public mlir::PassWrapper<LegalizePass, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LegalizePass)

  llvm::StringRef getArgument() const override { return "legalize"; }
  llvm::StringRef getName() const override { return "legalize"; }

  void runOnOperation() override {
    InlineAndFlatten(getOperation());
    const mlir::WalkResult walk =
        getOperation().walk([](Operation* op) { return mlir::WalkResult(LegalizeOp(op)); });
    if (walk.wasInterrupted()) return signalPassFailure();
    EraseUnused(getOperation());
  }
};

}  // namespace
}  // namespace legalize

std::unique_ptr<mlir::Pass> CreateLegalizePass() {
  return std::make_unique<legalize::LegalizePass>();
}

}  // namespace gemmsmith
