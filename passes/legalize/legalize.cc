#include "passes/legalize/legalize.h"

#include "ir/ops.h"
#include "ir/types.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "passes/legalize/steps.h"

namespace gemmsmith {
namespace legalize {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;

void Replace(Operation* op, mlir::ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
}

// Between elements of different widths. The narrow tensor's last dimension holds the parts of a
// wide element, the lowest first.
Value ExpandBitcast(Operation* op) {
  GraphBuilder builder(op);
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
  const Value index = builder.Create<hlo::IotaOp>(mlir::RankedTensorType::get(shape, wide), last);
  const auto splat = [&](double number) { return builder.Splat(TypeOf(index), number); };
  const auto bitcast = [&](Value value, mlir::Type to) {
    if (ElementOf(value) == to) return value;
    return CreateElementwise(builder, op->getLoc(), Elementwise::kBitcastConvert, value, to);
  };
  const Value shifts = builder.Apply(Elementwise::kMultiply, {index, splat(narrow.getWidth())});

  Value bits = bitcast(input, bits_of(input));
  if (splits) {
    bits = builder.Broadcast(bits, shape, llvm::to_vector(llvm::seq(last)));
    bits = builder.Apply(Elementwise::kShiftRightLogical, {bits, shifts});
    if (narrow.getWidth() == 1) bits = builder.Apply(Elementwise::kAnd, {bits, splat(1)});
    bits = builder.Convert(bits, narrow);
  } else {
    bits = builder.Apply(Elementwise::kShiftLeft, {builder.Convert(bits, wide), shifts});
    bits = builder.Reduce(Elementwise::kOr, bits, builder.Scalar(wide, 0), last);
  }
  return bitcast(bits, ElementOf(result));
}

void LegalizeElementwise(Operation* op, Elementwise kind) {
  const Value result = op->getResult(0);
  if (kind == Elementwise::kBitcastConvert && RankOf(result) != RankOf(op->getOperand(0))) {
    return Replace(op, ExpandBitcast(op));
  }
  if (op->hasAttr("result_accuracy"))
    return Replace(op, GraphBuilder(op).Apply(kind, op->getOperands()));
  for (mlir::OpOperand& operand : op->getOpOperands()) {
    if (RankOf(operand.get()) != 0) continue;
    operand.set(GraphBuilder(op).Broadcast(operand.get(), ShapeOf(result), {}));
  }
}

// For a dot or a convolution.
void PromoteFactors(Operation* op) {
  GraphBuilder builder(op);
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
  GraphBuilder builder(op);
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
  if (auto gemm = mlir::dyn_cast<GemmOp>(op);
      gemm && (ElementOf(gemm.getRhs()).isInteger() || gemm.getGroupEnds() || gemm.getGated()))
    return op->emitOpError(
        "has integers, groups or a gate, and so cannot be rewritten; compile the original model");
  if (mlir::isa<hlo::DotGeneralOp, hlo::ConvolutionOp>(op)) PromoteFactors(op);
  const bool combines = mlir::isa<hlo::ReduceOp, hlo::ReduceWindowOp, hlo::ScatterOp>(op);
  if (combines) PromoteToCombiner(op);
  auto sort = mlir::dyn_cast<hlo::SortOp>(op);
  if (sort && sort.getDimension() < 0) {
    sort.setDimension(sort.getDimension() + RankOf(op->getOperand(0)));
  }
  const bool has_function = mlir::isa<GemmOp, AttentionOp, ScanOp>(op) && !op->getRegion(0).empty();
  if ((combines || sort || has_function) && failed(LegalizeScalarRegion(op)))
    return mlir::failure();

  if (mlir::isa<hlo::ConvolutionOp, hlo::ReduceWindowOp>(op) &&
      RankOf(op->getOperand(0)) > kMaxWindowedRank) {
    return op->emitOpError() << "has a rank past the limit of " << kMaxWindowedRank
                             << " for windows. Merge the dimensions that no window spans";
  }
  return mlir::success();
}

void ExpandWindows(Operation* op) {
  if (!mlir::isa<hlo::ConvolutionOp, hlo::ReduceWindowOp>(op)) return;
  auto convolution = mlir::dyn_cast<hlo::ConvolutionOp>(op);
  if (CountOf(op->getResult(0)) == 0) {
    GraphBuilder builder(op);
    Replace(op, llvm::map_to_vector(op->getResults(), [&](Value result) {
              return builder.Splat(TypeOf(result), 0.0);
            }));
  } else {
    Replace(op, convolution ? ExpandConvolution(convolution)
                            : ExpandReduceWindow(mlir::cast<hlo::ReduceWindowOp>(op)));
  }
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
    for (auto function : getOperation().getOps<mlir::func::FuncOp>()) PutChannelsLast(function);
    getOperation().walk(ExpandWindows);
    getOperation().walk([](Operation* op) {
      if (const Values blocks = ExpandLargeMatrices(op); !blocks.empty()) Replace(op, blocks);
    });
    EraseUnused(getOperation());
  }
};

}  // namespace
}  // namespace legalize

std::unique_ptr<mlir::Pass> CreateLegalizePass() {
  return std::make_unique<legalize::LegalizePass>();
}

}  // namespace gemmsmith
