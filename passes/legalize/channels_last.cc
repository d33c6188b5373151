// Makes every convolution read and write its features innermost, and carries that layout through
// the ops between two convolutions, so that the transposes on either side of those cancel.

#include "ir/types.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "passes/legalize/steps.h"
#include "passes/normalise/simplify.h"

namespace gemmsmith::legalize {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;

Value Transpose(GraphBuilder& builder, Value value, llvm::ArrayRef<int64_t> permutation) {
  return llvm::is_sorted(permutation) ? value
                                      : builder.Create<hlo::TransposeOp>(value, permutation);
}

// `roles` has the batch, the features, and then the spatial dimensions.
Dimensions FeaturesLast(llvm::ArrayRef<int64_t> roles) {
  Dimensions order(roles);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool TurnConvolution(hlo::ConvolutionOp op, Rewriter& rewriter) {
  const hlo::ConvDimensionNumbersAttr numbers = op.getDimensionNumbers();
  const Dimensions input = FeaturesLast(numbers.getInput());
  const Dimensions output = FeaturesLast(numbers.getOutput());
  if (llvm::is_sorted(input) && llvm::is_sorted(output)) return false;
  GraphBuilder builder = rewriter.Before(op);
  auto turned = mlir::cast<hlo::ConvolutionOp>(
      builder.CloneWith(op, {Transpose(builder, op.getLhs(), input), op.getRhs()},
                        mlir::applyPermutation(ShapeOf(op), output)));
  Dimensions roles = llvm::to_vector(llvm::seq(RankOf(op)));
  std::rotate(roles.begin() + 1, roles.end() - 1, roles.end());
  turned.setDimensionNumbersAttr(
      hlo::ConvDimensionNumbersAttr::get(op.getContext(), roles, numbers.getKernel(), roles));
  return rewriter.Replace(op, Transpose(builder, turned, mlir::invertPermutationVector(output)));
}

// Reorders an attribute that has equally many numbers for each dimension.
mlir::Attribute Permuted(mlir::Attribute attribute, llvm::ArrayRef<int64_t> order) {
  if (auto list = mlir::dyn_cast<mlir::DenseI64ArrayAttr>(attribute)) {
    return mlir::DenseI64ArrayAttr::get(list.getContext(),
                                        mlir::applyPermutation(list.asArrayRef(), order));
  }
  auto pairs = mlir::cast<mlir::DenseIntElementsAttr>(attribute);
  const auto numbers = pairs.getValues<int64_t>();
  Dimensions moved;
  for (const int64_t d : order) moved.append({numbers[2 * d], numbers[2 * d + 1]});
  return mlir::DenseIntElementsAttr::get(pairs.getType(), moved);
}

// For pooling, padding and concatenation. Normalisation moves transposes past the other ops.
bool SinkTranspose(Operation* op, Rewriter& rewriter) {
  if (!mlir::isa<hlo::ReduceWindowOp, hlo::PadOp, hlo::ConcatenateOp>(op) ||
      op->getNumResults() != 1) {
    return false;
  }
  auto transpose = op->getOperand(0).getDefiningOp<hlo::TransposeOp>();
  if (!transpose) return false;
  const llvm::ArrayRef<int64_t> permutation = transpose.getPermutation();
  const Dimensions inverse = mlir::invertPermutationVector(permutation);
  GraphBuilder builder = rewriter.Before(op);
  const Values operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
    return RankOf(operand) == 0 ? operand : Transpose(builder, operand, inverse);
  });
  Operation* turned =
      builder.CloneWith(op, operands, mlir::applyPermutation(ShapeOf(op->getResult(0)), inverse));
  if (auto concatenate = mlir::dyn_cast<hlo::ConcatenateOp>(turned)) {
    concatenate.setDimension(permutation[concatenate.getDimension()]);
  } else {
    for (const mlir::StringAttr name : op->getName().getAttributeNames()) {
      if (const mlir::Attribute attribute = op->getAttr(name))
        turned->setAttr(name, Permuted(attribute, inverse));
    }
  }
  return rewriter.Replace(op, Transpose(builder, turned->getResult(0), permutation));
}

}  // namespace

void PutChannelsLast(mlir::func::FuncOp function) {
  Rewriter rewriter(function);
  const auto has_elements = [](Operation* op) {
    const auto is_empty = [](Value value) { return CountOf(value) == 0; };
    return llvm::none_of(op->getOperands(), is_empty) && llvm::none_of(op->getResults(), is_empty);
  };
  const bool turned = rewriter.Sweep([&](Operation* op) {
    auto convolution = mlir::dyn_cast<hlo::ConvolutionOp>(op);
    return convolution && TurnConvolution(convolution, rewriter);
  });
  if (!turned) return;
  rewriter.Sweep([&](Operation* op) {
    return has_elements(op) && (SimplifyViews(op, rewriter) || SinkTranspose(op, rewriter));
  });
}

}  // namespace gemmsmith::legalize
