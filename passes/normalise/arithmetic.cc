// Constants, empty values and arithmetic identities.

#include <limits>

#include "ir/evaluator/evaluator.h"
#include "passes/normalise/simplify.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using enum Elementwise;

// Larger or floating-point tables are left to the weight stage, whose kernels are far faster.
constexpr int64_t kMostIndicesFolded = 256;

bool IsEmpty(Value value) { return CountOf(value) == 0; }

Value EmptyLike(GraphBuilder& builder, Value value) {
  return builder.Create<stablehlo::ConstantOp>(
      mlir::DenseElementsAttr::get(TypeOf(value), llvm::ArrayRef<mlir::Attribute>()));
}

// Whether `element` leaves the other operand of `kind` as it is.
bool IsIdentity(Elementwise kind, mlir::TypedAttr element) {
  if (auto real = mlir::dyn_cast_or_null<mlir::FloatAttr>(element)) {
    const double number = real.getValueAsDouble();
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    return (number == 0 && (kind == kAdd || kind == kSubtract)) ||
           (number == 1 && (kind == kMultiply || kind == kDivide || kind == kPower)) ||
           (number == -kInfinity && kind == kMaximum) || (number == kInfinity && kind == kMinimum);
  }
  auto integer = mlir::dyn_cast_or_null<mlir::IntegerAttr>(element);
  if (!integer) return false;
  const llvm::APInt bits = integer.getValue();
  return (bits.isZero() && llvm::is_contained({kAdd, kSubtract, kOr, kXor}, kind)) ||
         (bits.isOne() && (kind == kMultiply || kind == kDivide)) ||
         (bits.isAllOnes() && kind == kAnd);
}

Value SimplifyConvert(Operation* op, GraphBuilder& builder) {
  const Value operand = op->getOperand(0);
  const mlir::Type to = ElementOf(op->getResult(0));
  if (ElementOf(operand) == to) return operand;
  Operation* earlier = DefinedBy(operand, kConvert);
  if (earlier != nullptr && Widens(ElementOf(earlier->getOperand(0)), ElementOf(operand))) {
    return builder.Convert(earlier->getOperand(0), to);
  }
  return {};
}

Value SimplifySelect(Operation* op, GraphBuilder& builder) {
  if (const std::optional<double> choice = SplatNumber(op->getOperand(0))) {
    return op->getOperand(*choice != 0 ? 1 : 2);
  }
  if (op->getOperand(1) == op->getOperand(2)) return op->getOperand(1);
  if (Operation* negation = DefinedBy(op->getOperand(0), kNot)) {
    return builder.Apply(kSelect, {negation->getOperand(0), op->getOperand(2), op->getOperand(1)});
  }
  return {};
}

Value SimplifyPower(Operation* op, GraphBuilder& builder) {
  const Value base = op->getOperand(0);
  const std::optional<double> exponent = SplatNumber(op->getOperand(1));
  if (!ElementOf(base).isFloat() || (exponent != 2 && exponent != 3)) return {};
  const Value square = builder.Apply(kMultiply, {base, base});
  return exponent == 2 ? square : builder.Apply(kMultiply, {square, base});
}

Value SimplifyElementwise(Operation* op, Elementwise kind, GraphBuilder& builder) {
  const Value x = op->getOperand(0);
  if (op->getNumOperands() == 2) {
    const Value y = op->getOperand(1);
    if (IsIdentity(kind, SplatElement(y))) return x;
    const bool commutes = kind != kSubtract && kind != kDivide && kind != kPower;
    if (commutes && IsIdentity(kind, SplatElement(x))) return y;
  }
  switch (kind) {
    case kConvert:
      return SimplifyConvert(op, builder);
    case kSelect:
      return SimplifySelect(op, builder);
    case kPower:
      return SimplifyPower(op, builder);
    case kNot:
    case kNegate: {
      Operation* earlier = DefinedBy(x, kind);
      return earlier != nullptr ? earlier->getOperand(0) : Value();
    }
    default:
      return {};
  }
}

// A gemm reads narrow operands as they are stored, and multiplies them in f32 all the same.
bool ReadNarrowOperands(GemmOp gemm, Rewriter& rewriter) {
  Operation* left = DefinedBy(gemm.getLhs(), kConvert);
  Operation* right = DefinedBy(gemm.getRhs(), kConvert);
  if (left == nullptr || right == nullptr) return false;
  const Value lhs = left->getOperand(0);
  const Value rhs = right->getOperand(0);
  if (ElementOf(lhs) != ElementOf(rhs) || !ElementOf(gemm.getLhs()).isF32() ||
      !ElementOf(gemm.getRhs()).isF32() || !Widens(ElementOf(lhs), ElementOf(gemm.getLhs()))) {
    return false;
  }
  llvm::SmallVector<Value> operands = gemm->getOperands();
  operands[0] = lhs;
  operands[1] = rhs;
  return rewriter.Replace(
      gemm, rewriter.Before(gemm).CloneWith(gemm, operands, ShapeOf(gemm))->getResults());
}

// Gives splats and iotas their normal form: as few elements as possible, under a broadcast.
Value ShrinkSource(Operation* op, GraphBuilder& builder) {
  const Value result = op->getResult(0);
  if (RankOf(result) == 0 || IsEmpty(result)) return {};
  if (auto iota = mlir::dyn_cast<stablehlo::IotaOp>(op)) {
    const int64_t dimension = iota.getIotaDimension();
    const int64_t size = ShapeOf(result)[dimension];
    if (size == 1) return builder.Splat(TypeOf(result), 0.0);
    if (RankOf(result) == 1) return {};
    const Value line = builder.Create<stablehlo::IotaOp>(TypeOf(result).clone({size}), 0);
    return builder.Broadcast(line, ShapeOf(result), dimension);
  }
  const mlir::TypedAttr element = SplatElement(result);
  return element ? builder.Splat(TypeOf(result), element) : Value();
}

}  // namespace

bool RemoveEmpty(Operation* op, Rewriter& rewriter) {
  if (mlir::isa<stablehlo::ConstantOp, stablehlo::WhileOp, stablehlo::CaseOp>(op) ||
      op->getNumResults() == 0) {
    return false;
  }
  GraphBuilder builder = rewriter.Before(op);
  const auto replace_each = [&](auto make) {
    return rewriter.Replace(op, llvm::map_to_vector(op->getResults(), make));
  };
  if (llvm::all_of(op->getResults(), IsEmpty)) {
    return replace_each([&](mlir::OpResult result) { return EmptyLike(builder, result); });
  }
  if (llvm::none_of(op->getOperands(), IsEmpty)) return false;
  const Value result = op->getResult(0);
  if (auto concatenate = mlir::dyn_cast<stablehlo::ConcatenateOp>(op)) {
    llvm::SmallVector<Value> parts = op->getOperands();
    llvm::erase_if(parts, IsEmpty);
    return rewriter.Replace(op, builder.Concatenate(parts, concatenate.getDimension()));
  }
  if (mlir::isa<RaggedDotOp>(op)) return rewriter.Replace(op, builder.Splat(TypeOf(result), 0.0));
  if (auto pad = mlir::dyn_cast<stablehlo::PadOp>(op)) {
    return rewriter.Replace(op, builder.Broadcast(pad.getPaddingValue(), ShapeOf(result), {}));
  }
  if (auto reduce = mlir::dyn_cast<stablehlo::ReduceOp>(op)) {
    return replace_each([&](mlir::OpResult each) {
      return builder.Broadcast(reduce.getInitValues()[each.getResultNumber()], ShapeOf(each), {});
    });
  }
  if (mlir::isa<stablehlo::DynamicUpdateSliceOp>(op))
    return rewriter.Replace(op, op->getOperand(0));
  if (auto gather = mlir::dyn_cast<stablehlo::GatherOp>(op);
      gather && IsEmpty(gather.getOperand())) {
    return rewriter.Replace(op, builder.Splat(TypeOf(result), 0.0));
  }
  if (auto scatter = mlir::dyn_cast<stablehlo::ScatterOp>(op)) {
    const Value updates = scatter.getUpdates().front();
    if (IsEmpty(updates)) return rewriter.Replace(op, scatter.getInputs());
    // With an empty index vector, the one window starts at the origin.
    mlir::Block& body = scatter.getUpdateComputation().front();
    const bool overwrites =
        llvm::equal(body.back().getOperands(), body.getArguments().take_back(op->getNumResults()));
    if (overwrites && RankOf(scatter.getScatterIndices()) == 1 &&
        ShapeOf(updates) == ShapeOf(result)) {
      return rewriter.Replace(op, scatter.getUpdates());
    }
  }
  return false;
}

bool FoldConstants(Operation* op, Rewriter& rewriter) {
  if (op->getNumResults() != 1 || op->getNumRegions() > 1 || mlir::isa<stablehlo::CaseOp>(op) ||
      mlir::isa<stablehlo::ConstantOp, stablehlo::IotaOp, stablehlo::BroadcastInDimOp>(op)) {
    return false;
  }
  const Value result = op->getResult(0);
  if (CountOf(result) > (ElementOf(result).isFloat() ? 1 : kMostIndicesFolded)) return false;
  const bool small_constants = llvm::all_of(op->getOperands(), [&](Value operand) {
    auto broadcast = operand.getDefiningOp<stablehlo::BroadcastInDimOp>();
    if (broadcast && !mlir::isa<stablehlo::ReshapeOp>(op)) operand = broadcast.getOperand();
    return mlir::isa_and_nonnull<stablehlo::ConstantOp, stablehlo::IotaOp>(operand.getDefiningOp());
  });
  if (!small_constants) return false;
  const std::optional<Tensor> value = ConstantValue(result, 8 * kMostIndicesFolded);
  if (!value) return false;
  const Value constant =
      rewriter.Before(op).Create<stablehlo::ConstantOp>(ToAttribute(op->getContext(), *value));
  return rewriter.Replace(op, constant);
}

bool SimplifyArithmetic(Operation* op, Rewriter& rewriter) {
  if (auto gemm = mlir::dyn_cast<GemmOp>(op)) return ReadNarrowOperands(gemm, rewriter);
  GraphBuilder builder = rewriter.Before(op);
  Value simpler;
  if (IsElementwise(op)) {
    simpler = SimplifyElementwise(op, *ElementwiseKind(op), builder);
  } else if (mlir::isa<stablehlo::ConstantOp, stablehlo::IotaOp, stablehlo::ReshapeOp,
                       stablehlo::SliceOp, WindowsOp>(op)) {
    simpler = ShrinkSource(op, builder);
  } else if (auto reduce = mlir::dyn_cast<stablehlo::ReduceOp>(op)) {
    const std::optional<Elementwise> kind = ReductionKind(reduce);
    if (kind && reduce.getDimensions().empty()) {
      const Value input = op->getOperand(0);
      simpler =
          builder.Apply(*kind, {input, builder.Broadcast(op->getOperand(1), ShapeOf(input), {})});
    }
  }
  return simpler && rewriter.Replace(op, simpler);
}

}  // namespace gemmsmith
