#include "ir/ops.h"

#include <algorithm>
#include <array>

#include "ir/equation.h"
#include "ir/types.h"
#include "llvm/ADT/StringExtras.h"

// Generated.
#include "ir/dialect.cc.inc"
#define GET_OP_CLASSES
#include "ir/ops.cc.inc"

namespace gemmsmith {
namespace {

using mlir::failure;
using mlir::LogicalResult;
using mlir::success;

bool AreDistinctLetters(llvm::StringRef labels) {
  return llvm::all_of(labels, [&](char c) { return llvm::isAlpha(c) && labels.count(c) == 1; });
}

bool IsGated(mlir::Operation* op) {
  auto gemm = mlir::dyn_cast<GemmOp>(op);
  return gemm && gemm.getGated();
}

// Checks the equation against the op's first `count` operands and its result.
LogicalResult VerifyEquation(mlir::Operation* op, const Equation& equation, size_t count,
                             LabelSizes& sizes) {
  if (equation.operands.size() != count) {
    return op->emitOpError() << "needs an equation with " << count << " operands";
  }
  for (size_t i = 0; i <= count; ++i) {
    const mlir::Value value = i < count ? op->getOperand(i) : op->getResult(0);
    const Labels& labels = i < count ? equation.operands[i] : equation.result;
    llvm::SmallVector<int64_t> shape(ShapeOf(value));
    if (i == count && IsGated(op) && !shape.empty()) shape.back() *= 2;
    if (!AreDistinctLetters(labels) || std::ssize(labels) != RankOf(value) ||
        !sizes.Add(labels, shape)) {
      return op->emitOpError() << "has the letters \"" << labels << "\" for " << value.getType()
                               << "; each dimension needs its own letter, and each letter one size";
    }
    const bool is_float = IsFloat(ToElementType(ElementOf(value)));
    if ((!is_float && !(count == 2 && ElementOf(op->getOperand(1)).isInteger())) ||
        CountOf(value) == 0) {
      return op->emitOpError() << "needs floating-point tensors with elements, but has "
                               << value.getType();
    }
  }
  return success();
}

LogicalResult VerifyShapes(mlir::Operation* op, mlir::ValueRange values,
                           llvm::ArrayRef<int64_t> shape) {
  for (mlir::Value value : values) {
    if (ShapeOf(value) != shape) {
      return op->emitOpError() << "has an operand of " << value.getType()
                               << " where it needs shape [" << shape << "]";
    }
  }
  return success();
}

LogicalResult VerifyBody(mlir::Operation* op, mlir::Block& body, mlir::TypeRange arguments,
                         mlir::TypeRange results) {
  auto yield = body.empty() ? nullptr : mlir::dyn_cast<YieldOp>(body.back());
  if (!yield || !llvm::equal(body.getArgumentTypes(), arguments) ||
      !llvm::equal(yield.getOperandTypes(), results)) {
    return op->emitOpError() << "needs a region that takes (" << arguments << ") and yields ("
                             << results << ")";
  }
  return success();
}

LogicalResult VerifyScalarFunction(mlir::Operation* op, mlir::ValueRange inputs,
                                   mlir::Type result) {
  mlir::Region& region = op->getRegion(0);
  if (region.empty()) {
    return inputs.empty() ? success() : op->emitOpError("has inputs but no region to read them");
  }
  const auto scalar = [](mlir::Type type) { return mlir::RankedTensorType::get({}, type); };
  llvm::SmallVector<mlir::Type> arguments(IsGated(op) ? 2 : 1, scalar(AccumulatorType(op)));
  for (mlir::Value input : inputs) arguments.push_back(scalar(ElementOf(input)));
  for (mlir::Operation& inner : region.front()) {
    const bool on_scalars = llvm::all_of(inner.getResultTypes(), [](mlir::Type type) {
      auto tensor = mlir::dyn_cast<mlir::RankedTensorType>(type);
      return tensor && tensor.getRank() == 0;
    });
    if (!on_scalars || inner.getNumRegions() != 0) {
      return inner.emitOpError("is not an elementwise op on rank-0 tensors");
    }
  }
  return VerifyBody(op, region.front(), arguments, mlir::Type(scalar(result)));
}

LogicalResult VerifyEncoding(GemmOp gemm, const Equation& equation, const LabelSizes& sizes) {
  const Labels& b = equation.operands[1];
  const Labels kept = Intersect(b, gemm.getGroupLabel() + equation.result);
  const auto group = static_cast<int64_t>(gemm.getGroupSize().value_or(0));
  const mlir::Type rounded = gemm.getRoundsTo().value_or(mlir::Type());
  if (!ElementOf(gemm.getRhs()).isInteger(8) || !b.starts_with(kept) || group < 1 ||
      (gemm.getCodeBits() != 4U && gemm.getCodeBits() != 8U) ||
      (rounded && !rounded.isF16() && !rounded.isBF16()) || !ElementOf(gemm.getLhs()).isFloat() ||
      !ElementOf(gemm).isFloat() || !AccumulatorType(gemm).isF32()) {
    return gemm.emitOpError(
        "needs 4-bit or 8-bit codes whose summed dimensions come last, a group size, and sums in "
        "f32");
  }
  llvm::SmallVector<int64_t> shape = sizes.Shape(kept);
  shape.push_back((sizes.Product(Without(b, kept)) - 1) / group + 1);
  return VerifyShapes(gemm, gemm.getParameters(), shape);
}

LogicalResult VerifyUnencoded(GemmOp gemm) {
  if (!gemm.getParameters().empty() || gemm.getQuantizesLhs())
    return gemm.emitOpError("needs code_bits for its encoding");
  if (!ElementOf(gemm.getRhs()).isInteger()) return success();
  const bool plain = !gemm.getC() && !gemm.getBias() && gemm.getAlpha().isExactlyValue(1);
  if (plain && ElementOf(gemm.getLhs()).isInteger() &&
      (!gemm.getEpilogue().empty() || ElementOf(gemm) == AccumulatorType(gemm))) {
    return success();
  }
  return gemm.emitOpError(
      "needs floating-point tensors, or else integers with no alpha, C or bias and sums in i32 or "
      "i64");
}

LogicalResult VerifyGroupEnds(mlir::Operation* op, mlir::Value ends) {
  const auto type = mlir::RankedTensorType::get(ShapeOf(op->getOperand(1)).take_front(),
                                                mlir::Builder(op).getI32Type());
  if (ends.getType() == type && RankOf(op->getOperand(0)) == 2 && RankOf(op->getOperand(1)) == 3 &&
      RankOf(op->getResult(0)) == 2 && ElementOf(op->getOperand(0)).isFloat() &&
      CountOf(ends) > 0 && llvm::isInt<32>(ShapeOf(op->getOperand(0))[0])) {
    return success();
  }
  return op->emitOpError(
      "needs a floating-point matrix of under 2^31 rows, a stack of matrices, and an i32 for each "
      "of those");
}

LogicalResult VerifyMatrices(mlir::Operation* op, bool square) {
  const mlir::RankedTensorType type = TypeOf(op->getOperand(0));
  const llvm::ArrayRef<int64_t> shape = type.getShape();
  if (shape.size() >= 2 && (!square || shape.back() == shape[shape.size() - 2]) &&
      (type.getElementType().isF32() || type.getElementType().isF64())) {
    return success();
  }
  return op->emitOpError() << "needs " << (square ? "square " : "")
                           << "matrices of f32 or f64, but has " << type;
}

}  // namespace

void GemmsmithDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "ir/ops.cc.inc"
      >();
}

mlir::Type AccumulatorType(mlir::Operation* op) {
  if (const mlir::Type left = ElementOf(op->getOperand(0)); left.isInteger())
    return mlir::IntegerType::get(op->getContext(), left.isInteger(64) ? 64 : 32);
  const auto wide = [](mlir::Value value) { return ElementOf(value).isF64(); };
  const size_t factors = mlir::isa<AttentionOp>(op) ? 3 : 2;
  mlir::Builder builder(op->getContext());
  return llvm::any_of(op->getOperands().take_front(factors), wide) || wide(op->getResult(0))
             ? builder.getF64Type()
             : builder.getF32Type();
}

proto::LinalgProblem LinalgProblemOf(mlir::Operation* op) {
  const llvm::ArrayRef<int64_t> shape = ShapeOf(op->getResult(0));
  proto::LinalgProblem problem;
  problem.set_type(ToElementType(ElementOf(op->getResult(0))));
  problem.set_batch(mlir::ShapedType::getNumElements(shape.drop_back(2)));
  problem.set_rows(shape[shape.size() - 2]);
  problem.set_columns(shape.back());
  if (mlir::isa<LuOp>(op)) problem.set_kind(proto::LinalgProblem::LU);
  if (auto solve = mlir::dyn_cast<TriangularSolveOp>(op)) {
    problem.set_kind(proto::LinalgProblem::TRIANGULAR_SOLVE);
    problem.set_lower(solve.getLower());
    problem.set_transposed(solve.getTransposed());
    problem.set_unit_diagonal(solve.getUnitDiagonal());
  }
  return problem;
}

bool IsUnused(mlir::Operation* op) {
  return op->use_empty() && !op->hasTrait<mlir::OpTrait::IsTerminator>() &&
         !op->walk([](AssertOp) { return mlir::WalkResult::interrupt(); }).wasInterrupted();
}

std::string GemmOp::getGroupLabel() {
  return getGroupEnds() ? Equation::Parse(getEquation()).operands[1].substr(0, 1) : "";
}

LogicalResult GemmOp::verify() {
  const Equation equation = Equation::Parse(getEquation());
  LabelSizes sizes;
  if (failed(VerifyEquation(*this, equation, 2, sizes))) return failure();
  const Labels& a = equation.operands[0];
  if (getGroupEnds() && failed(VerifyGroupEnds(*this, getGroupEnds()))) return failure();
  const Labels b = Without(equation.operands[1], getGroupLabel());
  if (!Without(equation.result, a + b).empty() ||
      !Intersect(getGroupLabel(), a + equation.result).empty() ||
      (getGroupEnds() && Intersect(a, b).size() != 1) ||
      !Without(Without(a + b, equation.result), Intersect(a, b)).empty()) {
    return emitOpError("has a letter that is in only one of its three tensors");
  }
  if (getGated() &&
      (equation.result.empty() || Has(a, equation.result.back()) || !getAddends().empty() ||
       getGroupEnds() || getEpilogue().empty() || !ElementOf(getLhs()).isFloat())) {
    return emitOpError(
        "is gated, and so needs floats, a last letter of B's, an epilogue and no addends or "
        "groups");
  }
  for (mlir::Value addend : {mlir::Value(getC()), mlir::Value(getBias())}) {
    if (addend && !IsFloat(ToElementType(ElementOf(addend)))) {
      return emitOpError() << "needs a floating-point C and bias, but has " << addend.getType();
    }
  }
  if (failed(VerifyShapes(*this, getAddends(), ShapeOf(getResult()))) ||
      failed(getCodeBits() ? VerifyEncoding(*this, equation, sizes) : VerifyUnencoded(*this))) {
    return failure();
  }
  return VerifyScalarFunction(*this, getInputs(), ElementOf(getResult()));
}

LogicalResult RaggedDotOp::verify() {
  if (failed(VerifyGroupEnds(*this, getGroupEnds()))) return failure();
  const llvm::ArrayRef<int64_t> a = ShapeOf(getLhs());
  const llvm::ArrayRef<int64_t> b = ShapeOf(getRhs());
  if (a[1] == b[1] && llvm::equal(ShapeOf(getResult()), std::array{a[0], b[2]}) &&
      ElementOf(getLhs()) == ElementOf(getRhs()) && ElementOf(getResult()).isFloat()) {
    return success();
  }
  return emitOpError("needs M x K and G x K x N of one floating-point type, and gives M x N");
}

LogicalResult AttentionOp::verify() {
  const Equation equation = Equation::Parse(getEquation());
  LabelSizes sizes;
  if (failed(VerifyEquation(*this, equation, 3, sizes))) return failure();
  const Labels& q = equation.operands[0];
  const Labels& k = equation.operands[1];
  const Labels& v = equation.operands[2];
  const Labels scores = getScores().str();
  const Labels keys = Without(scores, equation.result);
  const Labels summed = Without(q + k, scores);
  const Labels features = Without(v, scores);
  const bool consistent =
      AreDistinctLetters(scores) && Without(scores, q + k).empty() &&
      Without(keys, Intersect(k, v)).empty() && Intersect(keys, q).empty() &&
      Without(summed, Intersect(q, k)).empty() && Intersect(summed, v + equation.result).empty() &&
      Without(features, equation.result).empty() && Without(equation.result, scores + v).empty();
  if (!consistent) {
    return emitOpError() << "has an equation that is not Q.K to \"" << scores << "\" and then P.V";
  }
  if (getKeyStart() && !getKeyLimit()) return emitOpError("needs a key_limit beside its key_start");
  for (mlir::Value limit : {mlir::Value(getKeyLimit()), mlir::Value(getKeyStart())}) {
    if (!limit) continue;
    if (!ElementOf(limit).isSignlessInteger(32))
      return emitOpError("needs an i32 key_limit and key_start");
    if (failed(VerifyShapes(*this, limit, sizes.Shape(Without(scores, keys))))) return failure();
  }
  if (mlir::Value mask = getKeyMask()) {
    if (!ElementOf(mask).isInteger(1)) return emitOpError("needs an i1 key_mask");
    if (failed(VerifyShapes(*this, mask, sizes.Shape(scores)))) return failure();
  }
  if (failed(VerifyShapes(*this, getInputs(), sizes.Shape(scores)))) return failure();
  return VerifyScalarFunction(*this, getInputs(), AccumulatorType(*this));
}

LogicalResult TrueRowsOp::verify() {
  const auto type = TypeOf(getSizeMask()).clone({CountOf(getLengths()), CountOf(getSizeMask())});
  return getType() == type ? success() : emitOpError() << "needs the result " << type;
}

LogicalResult EighOp::verify() {
  const mlir::RankedTensorType type = TypeOf(getMatrices());
  const llvm::ArrayRef<int64_t> shape = type.getShape();
  if (failed(VerifyMatrices(*this, /*square=*/true))) return failure();
  if (getVectors().getType() != type || getValues().getType() != type.clone(shape.drop_back())) {
    return emitOpError() << "needs the results " << type << " and "
                         << type.clone(shape.drop_back());
  }
  return success();
}

LogicalResult CholeskyOp::verify() { return VerifyMatrices(*this, /*square=*/true); }

LogicalResult LuOp::verify() {
  if (failed(VerifyMatrices(*this, /*square=*/false))) return failure();
  const mlir::RankedTensorType type = TypeOf(getMatrices());
  const auto rows = type.clone(type.getShape().drop_back(), mlir::Builder(*this).getI32Type());
  llvm::SmallVector<int64_t> steps(rows.getShape());
  steps.back() = std::min(steps.back(), type.getShape().back());
  const std::array<mlir::Type, 3> results = {type, rows.clone(steps), rows};
  if (llvm::equal(getResultTypes(), results) && llvm::isInt<32>(rows.getShape().back()))
    return success();
  return emitOpError() << "needs under 2^31 rows, and the results " << mlir::TypeRange(results);
}

LogicalResult TriangularSolveOp::verify() {
  if (failed(VerifyMatrices(*this, /*square=*/true))) return failure();
  if (RankOf(getB()) == RankOf(getA()) && ElementOf(getB()) == ElementOf(getA()) &&
      ShapeOf(getB()).drop_back() == ShapeOf(getA()).drop_back()) {
    return success();
  }
  return emitOpError() << "needs a B with the type, the batch and the rows of " << getA().getType()
                       << ", but has " << getB().getType();
}

LogicalResult WindowsOp::verify() {
  const llvm::ArrayRef<int64_t> from = ShapeOf(getInput());
  const llvm::ArrayRef<int64_t> to = ShapeOf(getResult());
  const size_t rank = from.size();
  if (to.size() != 2 * rank || getStrides().size() != rank || getDilations().size() != rank ||
      ElementOf(getInput()) != ElementOf(getResult())) {
    return emitOpError("needs a stride, a dilation and two result dimensions for each dimension");
  }
  for (size_t d = 0; d < rank && CountOf(getResult()) != 0; ++d) {
    const __int128 stride = getStrides()[d];
    const __int128 dilation = getDilations()[d];
    if (stride < 1 || dilation < 1 ||
        (to[d] - 1) * stride + (to[rank + d] - 1) * dilation >= from[d]) {
      return emitOpError() << "has windows that leave the input in dimension " << d;
    }
  }
  return success();
}

LogicalResult ScanOp::verify() {
  if (getInputs().empty() || !llvm::equal(getOperandTypes(), getResultTypes()) ||
      getDimension() >= ShapeOf(getInputs()[0]).size()) {
    return emitOpError("needs results like its inputs, and one of their dimensions");
  }
  if (failed(VerifyShapes(*this, getInputs(), ShapeOf(getInputs()[0])))) return failure();
  llvm::SmallVector<mlir::Type> scalars;
  for (mlir::Value input : getInputs())
    scalars.push_back(mlir::RankedTensorType::get({}, ElementOf(input)));
  mlir::Block& body = getBody().front();
  if (body.empty() || !llvm::equal(body.back().getOperandTypes(), scalars) ||
      !llvm::equal(body.getArgumentTypes(), llvm::concat<mlir::Type>(scalars, scalars))) {
    return emitOpError() << "needs a region that combines two of (" << scalars << ")";
  }
  return success();
}

LogicalResult FusionOp::verify() {
  if (std::optional<llvm::ArrayRef<int64_t>> in_place = getInPlace()) {
    if (in_place->size() != getNumResults()) {
      return emitOpError("needs one in_place entry for each result");
    }
    for (auto [operand, result] : llvm::zip(*in_place, getResults())) {
      if (operand == -1) continue;
      if (operand < 0 || operand >= getNumOperands() ||
          BytesOf(getOperand(operand)) != BytesOf(result)) {
        return emitOpError() << "cannot start a result of " << result.getType() << " as operand "
                             << operand;
      }
    }
  }
  return VerifyBody(*this, getBody().front(), getOperandTypes(), getResultTypes());
}

}  // namespace gemmsmith
