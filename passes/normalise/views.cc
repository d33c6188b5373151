// Merges chains of views, and moves broadcasts and transposes past their users.

#include "passes/normalise/simplify.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;

bool IsArrangement(Operation* op) {
  return mlir::isa_and_nonnull<stablehlo::TransposeOp, stablehlo::BroadcastInDimOp>(op);
}

Labeled WithLetters(Value value) { return {value, LabelsOf(value)}; }

// A broadcast that stretches dimensions of size 1 first drops them.
Value DropStretched(stablehlo::BroadcastInDimOp broadcast, GraphBuilder& builder) {
  llvm::SmallVector<int64_t> shape;
  llvm::SmallVector<int64_t> dimensions;
  for (auto [size, to] :
       llvm::zip(ShapeOf(broadcast.getOperand()), broadcast.getBroadcastDimensions())) {
    if (size == 1) continue;
    shape.push_back(size);
    dimensions.push_back(to);
  }
  return builder.Broadcast(builder.Reshape(broadcast.getOperand(), shape), ShapeOf(broadcast),
                           dimensions);
}

Value MergeArrangements(Operation* op, GraphBuilder& builder) {
  const Labeled result = WithLetters(op->getResult(0));
  if (!PeelOnce(result)) return DropStretched(mlir::cast<stablehlo::BroadcastInDimOp>(op), builder);
  const Labeled source = Peel(result);
  const LabelSizes sizes = SizesOf(result);
  const bool keeps_rank = source.labels.size() == result.labels.size();
  if (source.labels == result.labels) return source.value;

  // A gemm writes its result in any order.
  auto gemm = source.value.getDefiningOp<GemmOp>();
  if (keeps_rank && IsPlainProduct(gemm) && source.value == op->getOperand(0) &&
      gemm->hasOneUse() && gemm->getBlock() == op->getBlock()) {
    GemmTensors tensors(gemm);
    tensors.Rename(source.labels, "");
    return Rearranged(builder, gemm, {tensors.lhs, tensors.rhs}, result.labels)->getResult(0);
  }
  const bool normal =
      source.value == op->getOperand(0) && keeps_rank == mlir::isa<stablehlo::TransposeOp>(op);
  return normal ? Value() : builder.Arrange(source, result.labels, sizes);
}

// Computes an elementwise op once for each distinct element, in its operands' own order.
Value SinkThroughElementwise(Operation* op, GraphBuilder& builder) {
  const Labeled result = WithLetters(op->getResult(0));
  llvm::SmallVector<Labeled> sources;
  Labels used;
  for (Value operand : op->getOperands()) {
    sources.push_back(Peel({operand, result.labels}));
    used = Union(used, sources.back().labels);
  }
  used = Intersect(result.labels, used);
  llvm::SmallVector<Labels> orders;
  for (const Labeled& source : sources) {
    if (source.labels.size() == used.size()) orders.push_back(source.labels);
  }
  const Labels order = !orders.empty() && llvm::all_equal(orders) ? orders.front() : used;
  if (order == result.labels) return {};
  const LabelSizes sizes = SizesOf(result);
  const auto operands = llvm::map_to_vector(
      sources, [&](const Labeled& source) { return builder.Arrange(source, order, sizes); });
  const Value computed = builder.CloneWith(op, operands, sizes.Shape(order))->getResult(0);
  return builder.Arrange({computed, order}, result.labels, sizes);
}

Value SinkThroughReduce(stablehlo::ReduceOp reduce, GraphBuilder& builder) {
  if (!ReductionKind(reduce)) return {};
  const Labeled input = WithLetters(reduce.getInputs().front());
  Labels reduced;
  for (const int64_t dimension : reduce.getDimensions()) reduced += input.labels[dimension];
  const Labeled source = Peel(input);
  const bool repeats_in_rows = !Without(reduced, source.labels).empty();
  const Labels order =
      repeats_in_rows ? Intersect(input.labels, source.labels + reduced) : source.labels;
  if (order == input.labels) return {};
  const LabelSizes sizes = SizesOf(input);
  const Labels kept = Without(order, reduced);
  auto smaller = mlir::cast<stablehlo::ReduceOp>(
      builder.CloneWith(reduce, {builder.Arrange(source, order, sizes), reduce.getInitValues()[0]},
                        sizes.Shape(kept)));
  smaller.setDimensions(Positions(Intersect(order, reduced), order));
  return builder.Arrange({smaller.getResult(0), kept}, Without(input.labels, reduced), sizes);
}

Value MergeSlices(stablehlo::SliceOp first, stablehlo::SliceOp second, GraphBuilder& builder) {
  llvm::SmallVector<int64_t> starts;
  llvm::SmallVector<int64_t> limits;
  llvm::SmallVector<int64_t> strides;
  for (const auto [d, size] : llvm::enumerate(ShapeOf(second))) {
    const int64_t step = first.getStrides()[d];
    starts.push_back(first.getStartIndices()[d] + second.getStartIndices()[d] * step);
    strides.push_back(size == 1 ? 1 : step * second.getStrides()[d]);
    limits.push_back(starts.back() + (size - 1) * strides.back() + 1);
  }
  return builder.Create<stablehlo::SliceOp>(first.getOperand(), starts, limits, strides);
}

Value SimplifySlice(stablehlo::SliceOp slice, GraphBuilder& builder) {
  if (slice.getType() == slice.getOperand().getType()) return slice.getOperand();
  if (auto earlier = slice.getOperand().getDefiningOp<stablehlo::SliceOp>()) {
    return MergeSlices(earlier, slice, builder);
  }
  const Labeled input = WithLetters(slice.getOperand());
  const Labeled source = Peel(input);
  if (source.value == input.value) return {};
  const auto pick = [&](llvm::ArrayRef<int64_t> all) {
    return llvm::map_to_vector(Positions(source.labels, input.labels),
                               [&](int64_t position) { return all[position]; });
  };
  const Value part =
      builder.Create<stablehlo::SliceOp>(source.value, pick(slice.getStartIndices()),
                                         pick(slice.getLimitIndices()), pick(slice.getStrides()));
  return builder.Arrange({part, source.labels}, input.labels, SizesOf(WithLetters(slice)));
}

// A dynamic slice whose starts are known, or do not matter.
Value FixSlice(stablehlo::DynamicSliceOp slice, GraphBuilder& builder) {
  llvm::SmallVector<int64_t> starts;
  llvm::SmallVector<int64_t> limits;
  for (auto [start, size, whole] :
       llvm::zip(slice.getStartIndices(), ShapeOf(slice), ShapeOf(slice.getOperand()))) {
    const std::optional<double> first = size == whole ? 0 : SplatNumber(start);
    if (!first) return {};
    starts.push_back(
        static_cast<int64_t>(std::clamp<double>(*first, 0, static_cast<double>(whole - size))));
    limits.push_back(starts.back() + size);
  }
  return builder.Create<stablehlo::SliceOp>(slice.getOperand(), starts, limits,
                                            llvm::SmallVector<int64_t>(starts.size(), 1));
}

// Only broadcasts move: a concatenation copies anyway, and can transpose as it does.
Value SimplifyConcatenate(stablehlo::ConcatenateOp concatenate, GraphBuilder& builder) {
  if (concatenate.getNumOperands() == 1) return concatenate.getOperand(0);
  const Labeled result = WithLetters(concatenate);
  const char joined = result.labels[concatenate.getDimension()];
  Labels used(1, joined);
  for (Value part : concatenate.getInputs()) used = Union(used, Peel({part, result.labels}).labels);
  used = Intersect(result.labels, used);
  if (used == result.labels) return {};
  const auto parts = llvm::map_to_vector(concatenate.getInputs(), [&](Value part) {
    return builder.Arrange(Peel({part, result.labels}), used, SizesOf(WithLetters(part)));
  });
  const Value smaller = builder.Concatenate(parts, static_cast<int64_t>(used.find(joined)));
  return builder.Arrange({smaller, used}, result.labels, SizesOf(result));
}

// Looks each distinct index up once.
Value SinkThroughGather(stablehlo::GatherOp gather, GraphBuilder& builder) {
  const stablehlo::GatherDimensionNumbersAttr numbers = gather.getDimensionNumbers();
  if (!numbers.getOperandBatchingDims().empty()) return {};
  Labeled indices = WithLetters(gather.getStartIndices());
  llvm::SmallVector<int64_t> shape(ShapeOf(indices.value));
  auto reshape = indices.value.getDefiningOp<stablehlo::ReshapeOp>();
  if (reshape && !shape.empty() &&
      ShapeOf(reshape.getOperand()) == llvm::ArrayRef(shape).drop_back())
    indices = WithLetters(reshape.getOperand());
  const Labeled source = Peel(indices);
  const Labels results = LabelsOf(gather);
  const auto batch = llvm::filter_to_vector(llvm::seq(RankOf(gather)), [&](int64_t d) {
    return !llvm::is_contained(numbers.getOffsetDims(), d);
  });
  llvm::SmallVector<int64_t> smaller(ShapeOf(gather));
  for (int64_t d = 0; d < RankOf(indices.value); ++d) {
    if (d == numbers.getIndexVectorDim() || Has(source.labels, indices.labels[d])) continue;
    shape[d] = smaller[batch[d > numbers.getIndexVectorDim() ? d - 1 : d]] = 1;
  }
  if (llvm::ArrayRef(smaller) == ShapeOf(gather)) return {};
  LabelSizes sizes;
  sizes.Add(indices.labels, llvm::ArrayRef(shape).take_front(indices.labels.size()));
  const Value distinct = builder.Reshape(builder.Arrange(source, indices.labels, sizes), shape);
  return builder.Create<stablehlo::BroadcastInDimOp>(
      gather.getType(),
      builder.CloneWith(gather, {gather.getOperand(), distinct}, smaller)->getResult(0),
      Positions(results, results));
}

Value AbsorbTransposes(GemmOp gemm, GraphBuilder& builder) {
  GemmTensors tensors(gemm);
  bool changed = false;
  for (Labeled* operand : {&tensors.lhs, &tensors.rhs}) {
    if (!operand->value.getDefiningOp<stablehlo::TransposeOp>()) continue;
    *operand = *PeelOnce(*operand);
    changed = true;
  }
  if (!changed) return {};
  return Rearranged(builder, gemm, {tensors.lhs, tensors.rhs}, tensors.result.labels)->getResult(0);
}

Value SimplerView(Operation* op, GraphBuilder& builder) {
  if (IsArrangement(op)) return MergeArrangements(op, builder);
  if (IsElementwise(op)) return SinkThroughElementwise(op, builder);
  if (auto reduce = mlir::dyn_cast<stablehlo::ReduceOp>(op)) {
    return SinkThroughReduce(reduce, builder);
  }
  if (auto slice = mlir::dyn_cast<stablehlo::SliceOp>(op)) return SimplifySlice(slice, builder);
  if (auto concatenate = mlir::dyn_cast<stablehlo::ConcatenateOp>(op)) {
    return SimplifyConcatenate(concatenate, builder);
  }
  if (auto gather = mlir::dyn_cast<stablehlo::GatherOp>(op))
    return SinkThroughGather(gather, builder);
  if (auto gemm = mlir::dyn_cast<GemmOp>(op)) return AbsorbTransposes(gemm, builder);
  if (auto reshape = mlir::dyn_cast<stablehlo::ReshapeOp>(op)) {
    const Value input = reshape.getOperand();
    if (input.getType() == reshape.getType() || input.getDefiningOp<stablehlo::ReshapeOp>()) {
      return builder.Reshape(input, ShapeOf(reshape));
    }
  }
  if (auto slice = mlir::dyn_cast<stablehlo::DynamicSliceOp>(op)) return FixSlice(slice, builder);
  if (auto update = mlir::dyn_cast<stablehlo::DynamicUpdateSliceOp>(op)) {
    if (update.getUpdate().getType() == update.getType()) return update.getUpdate();
  }
  if (auto pad = mlir::dyn_cast<stablehlo::PadOp>(op)) {
    const auto is_zero = [](int64_t amount) { return amount == 0; };
    if (llvm::all_of(llvm::concat<const int64_t>(pad.getEdgePaddingLow(), pad.getEdgePaddingHigh(),
                                                 pad.getInteriorPadding()),
                     is_zero)) {
      return pad.getOperand();
    }
  }
  return {};
}

}  // namespace

bool SimplifyViews(Operation* op, Rewriter& rewriter) {
  GraphBuilder builder = rewriter.Before(op);
  const Value simpler = SimplerView(op, builder);
  return simpler && rewriter.Replace(op, simpler);
}

}  // namespace gemmsmith
