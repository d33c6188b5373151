// The verifiers of the ops in ops.td. They follow the constraints in the StableHLO specification.

#include "ir/stablehlo/verify.h"

#include "ir/dimensions.h"
#include "ir/types.h"

namespace gemmsmith::stablehlo {
namespace {

using mlir::failure;
using mlir::LogicalResult;
using mlir::Operation;
using mlir::success;
using mlir::Value;
using Dimensions = llvm::ArrayRef<int64_t>;

Shape Join(Dimensions a, Dimensions b) {
  Shape both(a);
  llvm::append_range(both, b);
  return both;
}

Shape Pick(Dimensions values, Dimensions positions) {
  return llvm::map_to_vector(positions, [&](int64_t position) { return values[position]; });
}

LogicalResult CheckDimensions(Operation* op, llvm::StringRef what, Dimensions dimensions,
                              int64_t rank) {
  llvm::SmallVector<bool> seen(rank);
  for (int64_t dimension : dimensions) {
    if (dimension < 0 || dimension >= rank || std::exchange(seen[dimension], true)) {
      return op->emitOpError() << "has " << what << " [" << dimensions
                               << "], but needs distinct dimensions of a rank-" << rank
                               << " tensor";
    }
  }
  return success();
}

LogicalResult CheckResult(Operation* op, Dimensions shape, Value like) {
  return CheckType(op, "a result", op->getResult(0), shape, ElementOf(like));
}

bool IsIndex(Value value) { return ElementOf(value).isInteger() && !ElementOf(value).isInteger(1); }

LogicalResult CheckSliceSizes(Operation* op, Dimensions sizes, Value operand) {
  if (failed(CheckCount(op, "slice sizes", sizes.size(), RankOf(operand)))) return failure();
  for (auto [size, limit] : llvm::zip(sizes, ShapeOf(operand))) {
    if (size < 0 || size > limit) {
      return op->emitOpError() << "has a slice of [" << sizes << "], which does not fit in "
                               << operand.getType();
    }
  }
  return success();
}

LogicalResult CheckStartIndices(Operation* op, mlir::ValueRange indices, Value operand) {
  if (failed(CheckCount(op, "start indices", indices.size(), RankOf(operand)))) return failure();
  for (Value index : indices) {
    if (RankOf(index) != 0 || !IsIndex(index) || index.getType() != indices[0].getType()) {
      return op->emitOpError() << "needs rank-0 start indices of one integer type, but has "
                               << indices.getTypes();
    }
  }
  return success();
}

LogicalResult CheckRegion(Operation* op, mlir::Region& region, mlir::TypeRange arguments,
                          mlir::TypeRange results) {
  mlir::Block& block = region.front();
  auto end = block.empty() ? nullptr : mlir::dyn_cast<ReturnOp>(block.back());
  if (!end || !llvm::equal(block.getArgumentTypes(), arguments) ||
      !llvm::equal(end.getOperandTypes(), results)) {
    return op->emitOpError() << "needs a region that takes (" << arguments
                             << ") and ends in a stablehlo.return of (" << results << ")";
  }
  return success();
}

LogicalResult CheckOneShape(Operation* op, mlir::ValueRange values) {
  if (values.empty()) return op->emitOpError("needs at least one input");
  for (Value value : values) {
    if (ShapeOf(value) != ShapeOf(values[0])) {
      return op->emitOpError() << "needs tensors of one shape, but has " << values.getTypes();
    }
  }
  return success();
}

mlir::Type ScalarOf(Value value) { return mlir::RankedTensorType::get({}, ElementOf(value)); }

bool IsPromotable(mlir::Type from, mlir::Type to) {
  return from.isInteger() == to.isInteger() && from.isInteger(1) == to.isInteger(1) &&
         from.getIntOrFloatBitWidth() <= to.getIntOrFloatBitWidth();
}

// The region combines two elements of each result's type, which may be wider than its input's.
LogicalResult CheckCombiner(Operation* op, mlir::ValueRange inputs, Dimensions shape) {
  if (failed(CheckCount(op, "results", op->getNumResults(), inputs.size()))) return failure();
  llvm::SmallVector<mlir::Type> scalars;
  for (auto [input, result] : llvm::zip(inputs, op->getResults())) {
    const bool promoted = IsPromotable(ElementOf(input), ElementOf(result));
    if (failed(CheckType(op, "a result", result, shape, ElementOf(promoted ? result : input)))) {
      return failure();
    }
    scalars.push_back(ScalarOf(result));
  }
  llvm::SmallVector<mlir::Type> arguments = scalars;
  arguments.append(scalars);
  return CheckRegion(op, op->getRegion(0), arguments, scalars);
}

LogicalResult CheckIndexing(Operation* op, const Indexing& indexing, Value operand, Value indices,
                            Value slices) {
  const int64_t rank = RankOf(operand);
  const int64_t vector = indexing.index_vector;
  if (!IsIndex(indices) || vector < 0 || vector > RankOf(indices) ||
      llvm::is_contained(indexing.index_batching, vector)) {
    return op->emitOpError() << "needs integer indices with a dimension of their own for the index "
                             << "vector, but has " << indices.getType() << " and " << vector;
  }
  const Shape unsliced = Join(indexing.collapsed, indexing.batching);
  const int64_t components = vector < RankOf(indices) ? ShapeOf(indices)[vector] : 1;
  const size_t positions = Omit(ShapeOf(indices), vector).size();
  if (failed(CheckDimensions(op, "window dimensions", indexing.window, RankOf(slices))) ||
      failed(CheckDimensions(op, "collapsed and batching dimensions", unsliced, rank)) ||
      failed(CheckDimensions(op, "indexed and batching dimensions",
                             Join(indexing.index_map, indexing.batching), rank)) ||
      failed(CheckDimensions(op, "index batching dimensions", indexing.index_batching,
                             RankOf(indices))) ||
      failed(CheckCount(op, "indexed dimensions", indexing.index_map.size(), components)) ||
      failed(CheckCount(op, "window dimensions", indexing.window.size(), rank - unsliced.size())) ||
      failed(CheckCount(op, "dimensions in its slices", RankOf(slices),
                        positions + indexing.window.size()))) {
    return failure();
  }
  if (!llvm::is_sorted(indexing.window)) return op->emitOpError("needs sorted window dimensions");
  if (Pick(ShapeOf(operand), indexing.batching) !=
      Pick(ShapeOf(indices), indexing.index_batching)) {
    return op->emitOpError("needs batching dimensions of equal sizes in its operand and indices");
  }
  if (Omit(ShapeOf(slices), indexing.window) != Omit(ShapeOf(indices), vector)) {
    return op->emitOpError() << "has slices of " << slices.getType()
                             << ", which is not one for each index of " << indices.getType();
  }
  return success();
}

}  // namespace

int64_t ClampSize(Wide size) {
  return size < 0 ? -1 : static_cast<int64_t>(std::min<Wide>(size, kMaxElements + 1));
}

LogicalResult CheckType(Operation* op, llvm::StringRef what, Value value, Dimensions shape,
                        mlir::Type element) {
  if (ShapeOf(value) == shape && ElementOf(value) == element) return success();
  return op->emitOpError() << "has " << what << " of " << value.getType() << ", but needs shape ["
                           << shape << "] and elements of " << element;
}

LogicalResult CheckCount(Operation* op, llvm::StringRef what, size_t count, size_t expected) {
  if (count == expected) return success();
  return op->emitOpError() << "has " << count << " " << what << ", but needs " << expected;
}

LogicalResult CheckReduction(Operation* op, mlir::ValueRange inputs, Dimensions shape) {
  if (failed(CheckOneShape(op, inputs)) ||
      failed(CheckCount(op, "operands", op->getNumOperands(), 2 * inputs.size()))) {
    return failure();
  }
  for (auto [input, initial] : llvm::zip(inputs, op->getOperands().drop_front(inputs.size()))) {
    if (failed(CheckType(op, "an initial value", initial, {}, ElementOf(input)))) return failure();
  }
  return CheckCombiner(op, inputs, shape);
}

LogicalResult ConstantOp::verify() {
  if (getValue().getType() == getType()) return success();
  return emitOpError() << "has a value of " << getValue().getType() << " but a result of "
                       << getType();
}

LogicalResult IotaOp::verify() {
  return CheckDimensions(*this, "the dimension", getIotaDimension(), RankOf(getOutput()));
}

LogicalResult CompareOp::verify() {
  const mlir::Type element = ElementOf(getLhs());
  const ComparisonType order = getCompareType().value_or(ComparisonType::NOTYPE);
  const bool on_floats = order == ComparisonType::FLOAT || order == ComparisonType::TOTALORDER;
  if (order != ComparisonType::NOTYPE && on_floats == element.isInteger()) {
    return emitOpError() << "cannot compare " << element << " as " << stringifyEnum(order);
  }
  return failure(failed(CheckType(*this, "an operand", getRhs(), ShapeOf(getLhs()), element)) ||
                 failed(CheckType(*this, "a result", getResult(), ShapeOf(getLhs()),
                                  mlir::IntegerType::get(getContext(), 1))));
}

LogicalResult ReducePrecisionOp::verify() {
  if (ElementOf(getOperand()).isInteger() || getExponentBitsAttr().getInt() < 1 ||
      getMantissaBitsAttr().getInt() < 0) {
    return emitOpError("needs floating-point elements and at least one exponent bit");
  }
  return CheckResult(*this, ShapeOf(getOperand()), getOperand());
}

LogicalResult BroadcastInDimOp::verify() {
  const Dimensions dimensions = getBroadcastDimensions();
  const Dimensions shape = ShapeOf(getResult());
  if (failed(CheckCount(*this, "dimensions", dimensions.size(), RankOf(getOperand()))) ||
      failed(CheckDimensions(*this, "dims", dimensions, std::ssize(shape)))) {
    return failure();
  }
  for (auto [size, dimension] : llvm::zip(ShapeOf(getOperand()), dimensions)) {
    if (size != 1 && size != shape[dimension]) {
      return emitOpError() << "cannot broadcast a dimension of size " << size << " to size "
                           << shape[dimension];
    }
  }
  return CheckResult(*this, shape, getOperand());
}

LogicalResult TransposeOp::verify() {
  const int64_t rank = RankOf(getOperand());
  if (failed(CheckCount(*this, "dimensions", getPermutation().size(), rank)) ||
      failed(CheckDimensions(*this, "dims", getPermutation(), rank))) {
    return failure();
  }
  return CheckResult(*this, Pick(ShapeOf(getOperand()), getPermutation()), getOperand());
}

LogicalResult ReshapeOp::verify() {
  if (CountOf(getOperand()) != CountOf(getResult())) {
    return emitOpError() << "cannot turn " << CountOf(getOperand()) << " elements into "
                         << CountOf(getResult());
  }
  return CheckResult(*this, ShapeOf(getResult()), getOperand());
}

LogicalResult SliceOp::verify() {
  const Dimensions from = ShapeOf(getOperand());
  for (Dimensions list : {getStartIndices(), getLimitIndices(), getStrides()}) {
    if (failed(CheckCount(*this, "ranges", list.size(), from.size()))) return failure();
  }
  Shape shape;
  for (auto [start, limit, stride, size] :
       llvm::zip(getStartIndices(), getLimitIndices(), getStrides(), from)) {
    if (start < 0 || start > limit || limit > size || stride < 1) {
      return emitOpError() << "has the range " << start << ":" << limit << ":" << stride
                           << " for a dimension of size " << size;
    }
    shape.push_back(ClampSize((Wide{limit} - start + stride - 1) / stride));
  }
  return CheckResult(*this, shape, getOperand());
}

LogicalResult ReverseOp::verify() {
  if (failed(CheckDimensions(*this, "dims", getDimensions(), RankOf(getOperand())))) {
    return failure();
  }
  return CheckResult(*this, ShapeOf(getOperand()), getOperand());
}

LogicalResult PadOp::verify() {
  const Dimensions from = ShapeOf(getOperand());
  for (Dimensions list : {getEdgePaddingLow(), getEdgePaddingHigh(), getInteriorPadding()}) {
    if (failed(CheckCount(*this, "paddings", list.size(), from.size()))) return failure();
    if (llvm::any_of(list, [](int64_t n) { return n < -kMaxElements || n > kMaxElements; })) {
      return emitOpError() << "has paddings of [" << list << "], which no tensor can hold";
    }
  }
  Shape shape;
  for (auto [low, high, interior, size] :
       llvm::zip(getEdgePaddingLow(), getEdgePaddingHigh(), getInteriorPadding(), from)) {
    if (interior < 0) return emitOpError("cannot have negative interior padding");
    shape.push_back(ClampSize(Wide{interior} * std::max<int64_t>(size - 1, 0) + size + low + high));
  }
  if (failed(CheckType(*this, "a padding value", getPaddingValue(), {}, ElementOf(getOperand())))) {
    return failure();
  }
  return CheckResult(*this, shape, getOperand());
}

LogicalResult ConcatenateOp::verify() {
  if (getInputs().empty()) return emitOpError("needs at least one input");
  const Value first = getInputs().front();
  const int64_t dimension = getDimension();
  if (failed(CheckDimensions(*this, "the dimension", dimension, RankOf(first)))) return failure();
  Shape shape(ShapeOf(first));
  Wide total = 0;
  for (Value input : getInputs()) {
    if (RankOf(input) == RankOf(first)) shape[dimension] = ShapeOf(input)[dimension];
    if (failed(CheckType(*this, "an input", input, shape, ElementOf(first)))) return failure();
    total += shape[dimension];
  }
  shape[dimension] = ClampSize(total);
  return CheckResult(*this, shape, first);
}

LogicalResult DynamicSliceOp::verify() {
  return failure(failed(CheckStartIndices(*this, getStartIndices(), getOperand())) ||
                 failed(CheckSliceSizes(*this, getSliceSizes(), getOperand())) ||
                 failed(CheckResult(*this, getSliceSizes(), getOperand())));
}

LogicalResult DynamicUpdateSliceOp::verify() {
  const Dimensions update = ShapeOf(getUpdate());
  return failure(
      failed(CheckStartIndices(*this, getStartIndices(), getOperand())) ||
      failed(CheckSliceSizes(*this, update, getOperand())) ||
      failed(CheckType(*this, "an update", getUpdate(), update, ElementOf(getOperand()))) ||
      failed(CheckResult(*this, ShapeOf(getOperand()), getOperand())));
}

LogicalResult GatherOp::verify() {
  const Indexing indexing = Indexing::Of(*this);
  if (failed(CheckIndexing(*this, indexing, getOperand(), getStartIndices(), getResult())) ||
      failed(CheckSliceSizes(*this, getSliceSizes(), getOperand()))) {
    return failure();
  }
  const Shape unsliced = Join(indexing.collapsed, indexing.batching);
  if (llvm::any_of(unsliced, [&](int64_t d) { return getSliceSizes()[d] > 1; })) {
    return emitOpError("needs a slice size of at most 1 in each collapsed or batching dimension");
  }
  Shape shape(ShapeOf(getResult()));
  for (auto [d, size] : llvm::zip(indexing.window, Omit(getSliceSizes(), unsliced)))
    shape[d] = size;
  return CheckResult(*this, shape, getOperand());
}

LogicalResult ScatterOp::verify() {
  if (getNumOperands() % 2 == 0) return emitOpError("needs one update for each input");
  if (failed(CheckOneShape(*this, getInputs())) || failed(CheckOneShape(*this, getUpdates()))) {
    return failure();
  }
  const Indexing indexing = Indexing::Of(*this);
  const Value first = getInputs().front();
  const Value updates = getUpdates().front();
  if (failed(CheckIndexing(*this, indexing, first, getScatterIndices(), updates))) return failure();
  const Shape limits = Omit(ShapeOf(first), Join(indexing.collapsed, indexing.batching));
  for (auto [d, limit] : llvm::zip(indexing.window, limits)) {
    if (ShapeOf(updates)[d] > limit) {
      return emitOpError() << "has windows in " << updates.getType() << " that do not fit in "
                           << first.getType();
    }
  }
  for (auto [input, update] : llvm::zip(getInputs(), getUpdates())) {
    if (failed(CheckType(*this, "an update", update, ShapeOf(update), ElementOf(input)))) {
      return failure();
    }
  }
  return CheckCombiner(*this, getInputs(), ShapeOf(first));
}

LogicalResult ReduceOp::verify() {
  if (getInputs().empty()) return emitOpError("needs at least one input");
  const Dimensions from = ShapeOf(getInputs().front());
  if (failed(CheckDimensions(*this, "dimensions", getDimensions(), std::ssize(from)))) {
    return failure();
  }
  return CheckReduction(*this, getInputs(), Omit(from, getDimensions()));
}

LogicalResult SortOp::verify() {
  if (failed(CheckOneShape(*this, getInputs()))) return failure();
  const int64_t rank = RankOf(getInputs().front());
  if (getDimension() < -rank || getDimension() >= rank) {
    return emitOpError() << "cannot sort dimension " << getDimension() << " of a rank-" << rank
                         << " tensor";
  }
  if (!llvm::equal(getOperandTypes(), getResultTypes())) {
    return emitOpError("needs results of its inputs' types");
  }
  llvm::SmallVector<mlir::Type> arguments;
  for (Value input : getInputs()) arguments.append(2, ScalarOf(input));
  const mlir::Type flag = mlir::RankedTensorType::get({}, mlir::IntegerType::get(getContext(), 1));
  return CheckRegion(*this, getComparator(), arguments, flag);
}

LogicalResult TopKOp::verify() {
  Shape shape(ShapeOf(getOperand()));
  if (shape.empty() || getK() < 0 || getK() > shape.back() || shape.back() > INT32_MAX) {
    return emitOpError() << "cannot take the top " << getK() << " of " << getOperand().getType();
  }
  shape.back() = getK();
  return failure(failed(CheckResult(*this, shape, getOperand())) ||
                 failed(CheckType(*this, "indices", getIndices(), shape,
                                  mlir::IntegerType::get(getContext(), 32))));
}

LogicalResult DotGeneralOp::verify() {
  const DotDimensionNumbersAttr numbers = getDotDimensionNumbers();
  const Dimensions lhs = ShapeOf(getLhs());
  const Dimensions rhs = ShapeOf(getRhs());
  const Dimensions batching = numbers.getLhsBatchingDimensions();
  const Shape left = Join(batching, numbers.getLhsContractingDimensions());
  const Shape right =
      Join(numbers.getRhsBatchingDimensions(), numbers.getRhsContractingDimensions());
  if (failed(CheckDimensions(*this, "left dimensions", left, std::ssize(lhs))) ||
      failed(CheckDimensions(*this, "right dimensions", right, std::ssize(rhs)))) {
    return failure();
  }
  if (batching.size() != numbers.getRhsBatchingDimensions().size() ||
      Pick(lhs, left) != Pick(rhs, right)) {
    return emitOpError() << "pairs dimensions of sizes [" << Dimensions(Pick(lhs, left))
                         << "] with dimensions of sizes [" << Dimensions(Pick(rhs, right)) << "]";
  }
  const Shape shape = Join(Join(Pick(lhs, batching), Omit(lhs, left)), Omit(rhs, right));
  return CheckResult(*this, shape, getResult());
}

LogicalResult WhileOp::verify() {
  if (!llvm::equal(getOperandTypes(), getResultTypes())) {
    return emitOpError("needs results of its operands' types");
  }
  const mlir::Type flag = mlir::RankedTensorType::get({}, mlir::IntegerType::get(getContext(), 1));
  return failure(failed(CheckRegion(*this, getCond(), getOperandTypes(), flag)) ||
                 failed(CheckRegion(*this, getBody(), getOperandTypes(), getOperandTypes())));
}

LogicalResult CaseOp::verify() {
  if (getBranches().empty()) return emitOpError("needs at least one branch");
  for (mlir::Region& branch : getBranches()) {
    if (failed(CheckRegion(*this, branch, {}, getResultTypes()))) return failure();
  }
  return CheckType(*this, "an index", getIndex(), {}, mlir::IntegerType::get(getContext(), 32));
}

LogicalResult ReturnOp::verify() {
  Operation* parent = (*this)->getParentOp();
  if (parent != nullptr && parent->getDialect() == (*this)->getDialect()) return success();
  return emitOpError("can only end the region of a StableHLO op; a function ends in func.return");
}

}  // namespace gemmsmith::stablehlo
