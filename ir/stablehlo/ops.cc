#include "ir/stablehlo/ops.h"

#include "ir/stablehlo/syntax.h"
#include "ir/types.h"

// Generated.
#define GET_OP_CLASSES
#include "ir/stablehlo/ops.cc.inc"

namespace gemmsmith::stablehlo {

void StablehloDialect::registerOps() {
  addOperations<BroadcastInDimOp, CaseOp, CompareOp, ConcatenateOp, ConstantOp, DotGeneralOp,
                DynamicSliceOp, DynamicUpdateSliceOp, GatherOp, IotaOp, PadOp, ReduceOp,
                ReducePrecisionOp, ReshapeOp, ReturnOp, ReverseOp, ScatterOp, SliceOp, SortOp,
                TransposeOp, WhileOp>();
}

void ChloDialect::registerOps() { addOperations<TopKOp>(); }

mlir::OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValueAttr(); }

void CompareOp::build(mlir::OpBuilder& builder, mlir::OperationState& state, mlir::Value lhs,
                      mlir::Value rhs, ComparisonDirection direction, ComparisonType order) {
  mlir::MLIRContext* context = builder.getContext();
  build(builder, state, TypeOf(lhs).clone(builder.getI1Type()), lhs, rhs,
        ComparisonDirectionAttr::get(context, direction),
        order == ComparisonType::NOTYPE ? nullptr : ComparisonTypeAttr::get(context, order));
}

void TransposeOp::build(mlir::OpBuilder& builder, mlir::OperationState& state, mlir::Value operand,
                        llvm::ArrayRef<int64_t> permutation) {
  llvm::SmallVector<int64_t> shape;
  for (int64_t dimension : permutation) shape.push_back(ShapeOf(operand)[dimension]);
  build(builder, state, TypeOf(operand).clone(shape), operand, permutation);
}

void SliceOp::build(mlir::OpBuilder& builder, mlir::OperationState& state, mlir::Value operand,
                    llvm::ArrayRef<int64_t> starts, llvm::ArrayRef<int64_t> limits,
                    llvm::ArrayRef<int64_t> strides) {
  llvm::SmallVector<int64_t> shape;
  for (auto [start, limit, stride] : llvm::zip(starts, limits, strides)) {
    shape.push_back(limit == start ? 0 : (limit - start - 1) / stride + 1);
  }
  build(builder, state, TypeOf(operand).clone(shape), operand, starts, limits, strides);
}

void PadOp::build(mlir::OpBuilder& builder, mlir::OperationState& state, mlir::Value operand,
                  mlir::Value padding_value, llvm::ArrayRef<int64_t> low,
                  llvm::ArrayRef<int64_t> high, llvm::ArrayRef<int64_t> interior) {
  llvm::SmallVector<int64_t> shape(ShapeOf(operand));
  for (auto [d, size] : llvm::enumerate(shape)) {
    size += std::max<int64_t>(size - 1, 0) * interior[d] + low[d] + high[d];
  }
  build(builder, state, TypeOf(operand).clone(shape), operand, padding_value, low, high, interior);
}

void ConcatenateOp::build(mlir::OpBuilder& builder, mlir::OperationState& state,
                          mlir::ValueRange inputs, int64_t dimension) {
  llvm::SmallVector<int64_t> shape(ShapeOf(inputs.front()));
  for (mlir::Value input : inputs.drop_front()) shape[dimension] += ShapeOf(input)[dimension];
  build(builder, state, TypeOf(inputs.front()).clone(shape), inputs, dimension);
}

Indexing Indexing::Of(GatherOp op) {
  const GatherDimensionNumbersAttr n = op.getDimensionNumbers();
  return {n.getOffsetDims(),    n.getCollapsedSliceDims(),       n.getOperandBatchingDims(),
          n.getStartIndexMap(), n.getStartIndicesBatchingDims(), n.getIndexVectorDim()};
}

Indexing Indexing::Of(ScatterOp op) {
  const ScatterDimensionNumbersAttr n = op.getScatterDimensionNumbers();
  return {n.getUpdateWindowDims(),           n.getInsertedWindowDims(),
          n.getInputBatchingDims(),          n.getScatterDimsToOperandDims(),
          n.getScatterIndicesBatchingDims(), n.getIndexVectorDim()};
}

bool DotGeneralOp::asksForTf32() {
  const DotAlgorithmAttr algorithm = getAlgorithmAttr();
  return algorithm && algorithm.getLhsPrecisionType().isTF32() &&
         algorithm.getRhsPrecisionType().isTF32() && algorithm.getNumPrimitiveOperations() == 1;
}

bool DotGeneralOp::isExact() {
  const mlir::ArrayAttr precisions = getPrecisionConfigAttr();
  const mlir::Attribute highest = PrecisionAttr::get(getContext(), Precision::HIGHEST);
  return getAlgorithmAttr() || (precisions && llvm::is_contained(precisions, highest));
}

}  // namespace gemmsmith::stablehlo
