#include "passes/fusion/split_reductions.h"

#include "ir/stablehlo/elementwise.h"
#include "ir/stablehlo/ops.h"
#include "ir/types.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using stablehlo::ReduceOp;

// Such a row takes some 50 us and outgrows the L2 cache, so a second kernel and a second reading
// add little. The softmax of a vocabulary is shorter, and stays in one kernel.
constexpr int64_t kLongRow = 1 << 19;
// Threads share out the rows, and this many give work to each core of a large CPU as they are.
constexpr int64_t kEnoughRows = 64;
// A row's parts are shared out too, and each still has thousands of elements.
constexpr int64_t kMostParts = 256;

// What each part starts from, without changing the result. Null if that is not known.
mlir::Value InitialValueOfParts(mlir::OpBuilder& builder, ReduceOp op) {
  const std::optional<Elementwise> kind = ReductionKind(op);
  if (!kind) return nullptr;
  using enum Elementwise;
  const mlir::Value initial = op.getInitValues()[0];
  if (llvm::is_contained({kMaximum, kMinimum, kAnd, kOr}, *kind)) return initial;
  const mlir::Type element = ElementOf(initial);
  if (kind != kAdd || element.isF16() || element.isBF16()) return nullptr;
  const mlir::Attribute zero =
      element.isInteger() ? builder.getZeroAttr(element) : builder.getFloatAttr(element, -0.0);
  return stablehlo::ConstantOp::create(builder, op.getLoc(),
                                       mlir::DenseElementsAttr::get(TypeOf(initial), zero));
}

void Split(ReduceOp op) {
  const mlir::Value input = op.getInputs()[0];
  const int64_t rows = CountOf(op.getResult(0));
  if (op.getNumResults() != 1 || rows == 0 || rows >= kEnoughRows ||
      CountOf(input) / rows < kLongRow)
    return;
  llvm::SmallVector<int64_t> shape(ShapeOf(input));
  const int64_t longest = *llvm::max_element(
      op.getDimensions(), [&](int64_t a, int64_t b) { return shape[a] < shape[b]; });
  int64_t parts = kMostParts;
  while (shape[longest] % parts != 0) --parts;
  mlir::OpBuilder builder(op);
  const mlir::Value initial = parts == 1 ? nullptr : InitialValueOfParts(builder, op);
  if (!initial) return;

  shape[longest] /= parts;
  shape.insert(shape.begin() + longest, parts);
  llvm::SmallVector<int64_t> reduced;
  for (int64_t d : op.getDimensions()) reduced.push_back(d < longest ? d : d + 1);
  llvm::SmallVector<int64_t> kept;
  int64_t parts_dimension = 0;
  for (int64_t d = 0; d < std::ssize(shape); ++d) {
    if (d == longest) parts_dimension = std::ssize(kept);
    if (!llvm::is_contained(reduced, d)) kept.push_back(shape[d]);
  }
  const mlir::Value reshaped =
      stablehlo::ReshapeOp::create(builder, op.getLoc(), TypeOf(input).clone(shape), input);
  auto first = mlir::cast<ReduceOp>(builder.clone(*op));
  first->setOperands({reshaped, initial});
  first.setDimensions(reduced);
  first.getResult(0).setType(TypeOf(input).clone(kept));
  op->setOperand(0, first.getResult(0));
  op.setDimensions(parts_dimension);
}

}  // namespace

void SplitLongReductions(mlir::Block& block) {
  for (ReduceOp op : block.getOps<ReduceOp>()) Split(op);
}

}  // namespace gemmsmith
