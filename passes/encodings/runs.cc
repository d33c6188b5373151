#include "passes/encodings/runs.h"

#include <numeric>

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;

// Enough for the merged scales of 100 layers' K and V, and for a few ops on an index for each K.
constexpr int kMostOps = 4096;
constexpr int64_t kMostEvaluated = 1 << 20;

RunLengths Find(Value value, int& budget);

// A run may span several of the source's dimensions, or a part of one.
RunLengths OfReshape(Value source, llvm::ArrayRef<int64_t> shape, int& budget) {
  const RunLengths before = Find(source, budget);
  const llvm::SmallVector<int64_t> old_strides = mlir::computeStrides(ShapeOf(source));
  RunLengths runs;
  for (auto [size, stride] : llvm::zip(shape, mlir::computeStrides(shape))) {
    int64_t reach = stride;
    std::optional<int64_t> unchanged;
    for (auto [old_size, inner, run] :
         llvm::reverse(llvm::zip(ShapeOf(source), old_strides, before))) {
      const int64_t outer = inner * std::gcd(run, old_size);
      if (reach % inner == 0 && outer % reach == 0) reach = outer;
      if (old_size == size && inner == stride) unchanged = run;
    }
    runs.push_back(unchanged.value_or(std::gcd(reach / stride, size)));
  }
  return runs;
}

// Such as k / 32, by which a scale is looked up for each k.
std::optional<RunLengths> OfConstantLine(Value value) {
  if (!ElementOf(value).isInteger() || !llvm::is_contained(ShapeOf(value), CountOf(value)))
    return std::nullopt;
  const std::optional<Tensor> line = ConstantValue(value, kMostEvaluated);
  if (!line) return std::nullopt;
  int64_t run = 0;
  for (int64_t i = 1; i < CountOf(value); ++i) {
    if (line->Get(i) != line->Get(i - 1)) run = std::gcd(run, i);
  }
  return RunLengths(RankOf(value), run);
}

RunLengths OfOp(Operation* op, int& budget) {
  const Value result = op->getResult(0);
  if (std::optional<RunLengths> line = OfConstantLine(result)) return *line;
  RunLengths runs(RankOf(result), 0);
  if (mlir::isa<hlo::ReshapeOp>(op)) return OfReshape(op->getOperand(0), ShapeOf(result), budget);
  if (const std::optional<Labeled> source = PeelOnce({result, LabelsOf(result)})) {
    for (auto [to, run] :
         llvm::zip(Positions(source->labels, LabelsOf(result)), Find(source->value, budget))) {
      runs[to] = run;
    }
  } else if (auto slice = mlir::dyn_cast<hlo::SliceOp>(op)) {
    runs = Find(slice.getOperand(), budget);
    for (auto [run, start, stride] : llvm::zip(runs, slice.getStartIndices(), slice.getStrides())) {
      if (run != 0) run = stride == 1 ? std::gcd(run, start) : 1;
    }
  } else if (auto gather = mlir::dyn_cast<hlo::GatherOp>(op);
             gather && gather.getDimensionNumbers().getOperandBatchingDims().empty()) {
    const hlo::GatherDimensionNumbersAttr numbers = gather.getDimensionNumbers();
    const RunLengths of_indices = Find(op->getOperand(1), budget);
    for (int64_t d = 0, next = 0; d < RankOf(result); ++d) {
      if (next == numbers.getIndexVectorDim()) ++next;
      runs[d] = llvm::is_contained(numbers.getOffsetDims(), d) ? 1 : of_indices[next++];
    }
  } else if (auto joined = mlir::dyn_cast<hlo::ConcatenateOp>(op); joined || IsElementwise(op)) {
    for (mlir::OpOperand& part : op->getOpOperands()) {
      for (auto [run, other] : llvm::zip(runs, Find(part.get(), budget)))
        run = std::gcd(run, other);
      if (!joined || &part == &op->getOpOperands().back()) continue;
      const auto along = joined.getDimension();
      runs[along] = std::gcd(runs[along], ShapeOf(part.get())[along]);
    }
  } else {
    runs.assign(runs.size(), 1);
  }
  return runs;
}

RunLengths Find(Value value, int& budget) {
  Operation* op = value.getDefiningOp();
  RunLengths runs = op != nullptr && op->getNumResults() == 1 && --budget >= 0
                        ? OfOp(op, budget)
                        : RunLengths(RankOf(value), 1);
  for (auto [run, size] : llvm::zip(runs, ShapeOf(value))) {
    if (run >= size) run = 0;
  }
  return runs;
}

// The runs in the source of a reshape that give those in its result, if there are any.
std::optional<RunLengths> BeforeReshape(llvm::ArrayRef<int64_t> from, llvm::ArrayRef<int64_t> to,
                                        const RunLengths& runs) {
  RunLengths before(from.size(), 1);
  const llvm::SmallVector<int64_t> old_strides = mlir::computeStrides(from);
  for (auto [size, stride, run] : llvm::zip(to, mlir::computeStrides(to), runs)) {
    int64_t reach = stride;
    for (auto [old_size, inner, old_run] : llvm::reverse(llvm::zip(from, old_strides, before))) {
      if (inner != reach || reach == stride * run) continue;
      const bool unchanged = old_size == size && inner == stride;
      if (!unchanged && size % run != 0) return std::nullopt;
      old_run = unchanged ? run : std::gcd(old_size, stride * run / reach);
      reach *= old_run;
    }
    if (reach != stride * run) return std::nullopt;
  }
  return before;
}

Value Sample(GraphBuilder& builder, Value value, const RunLengths& runs, int& budget) {
  llvm::SmallVector<int64_t> shape;
  for (auto [size, run] : llvm::zip(ShapeOf(value), runs))
    shape.push_back(llvm::divideCeilSigned(size, run));
  if (llvm::ArrayRef(shape) == ShapeOf(value)) return value;
  Operation* op = --budget >= 0 ? value.getDefiningOp() : nullptr;
  const auto sample = [&](Value source, const RunLengths& own) {
    return Sample(builder, source, own, budget);
  };
  const auto each = [&](mlir::ValueRange sources) {
    return llvm::map_to_vector(sources, [&](Value source) { return sample(source, runs); });
  };
  if (const std::optional<Labeled> source =
          op ? PeelOnce({value, LabelsOf(value)}) : std::nullopt) {
    const llvm::SmallVector<int64_t> places = Positions(source->labels, LabelsOf(value));
    const RunLengths own = llvm::map_to_vector(places, [&](int64_t d) { return runs[d]; });
    return builder.Broadcast(sample(source->value, own), shape, places);
  }
  if (op && IsElementwise(op))
    return builder.CloneWith(op, each(op->getOperands()), shape)->getResult(0);
  if (mlir::isa_and_nonnull<hlo::ReshapeOp>(op)) {
    if (const auto own = BeforeReshape(ShapeOf(op->getOperand(0)), ShapeOf(value), runs))
      return builder.Reshape(sample(op->getOperand(0), *own), shape);
  } else if (auto joined = mlir::dyn_cast_if_present<hlo::ConcatenateOp>(op)) {
    const auto along = joined.getDimension();
    if (shape[along] == 1) return sample(op->getOperand(0), runs);
    const auto fills_runs = [&](Value part) { return ShapeOf(part)[along] % runs[along] == 0; };
    if (llvm::all_of(op->getOperands().drop_back(), fills_runs))
      return builder.Concatenate(each(op->getOperands()), along);
  } else if (auto slice = mlir::dyn_cast_if_present<hlo::SliceOp>(op)) {
    const auto is = [](int64_t number) { return [=](int64_t x) { return x == number; }; };
    if (llvm::all_of(slice.getStartIndices(), is(0)) && llvm::all_of(slice.getStrides(), is(1))) {
      return builder.Create<hlo::SliceOp>(sample(slice.getOperand(), runs), slice.getStartIndices(),
                                          shape, slice.getStrides());
    }
  }
  return builder.Create<hlo::SliceOp>(value, RunLengths(runs.size(), 0), ShapeOf(value), runs);
}

}  // namespace

Value FirstOfEachRun(GraphBuilder& builder, Value value, const RunLengths& runs) {
  int budget = kMostOps;
  return Sample(builder, value, runs, budget);
}

RunLengths RunLengthsOf(Value value) {
  int budget = kMostOps;
  return Find(value, budget);
}

}  // namespace gemmsmith
