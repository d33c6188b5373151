#include "passes/share_beams.h"

#include <algorithm>
#include <vector>

#include "ir/views.h"
#include "passes/normalise/normalise.h"
#include "passes/normalise/simplify.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;

constexpr llvm::StringLiteral kName = "share-beams";
constexpr int64_t kMostIndices = int64_t{1} << 16;
constexpr int64_t kMostElementsEvaluated = 16 * kMostIndices;

// The indices `start + (i / repeats) % sources`, for i below `tiles * sources * repeats`.
struct Repetition {
  int64_t start = 0;
  int64_t tiles = 1;
  int64_t sources = 1;
  int64_t repeats = 1;
};

std::optional<Repetition> FindRepetition(const std::vector<int64_t>& indices) {
  const int64_t count = std::ssize(indices);
  Repetition found{.start = indices.front()};
  while (found.repeats < count && indices[found.repeats] == found.start) ++found.repeats;
  found.sources = *llvm::max_element(indices) - found.start + 1;
  found.tiles = count / found.repeats / found.sources;
  if (found.tiles * found.sources * found.repeats != count) return std::nullopt;
  for (int64_t i = 0; i < count; ++i) {
    if (indices[i] != found.start + i / found.repeats % found.sources) return std::nullopt;
  }
  return found;
}

// `source` with `dimension` replaced by the tiles, the sources and the repeats, which come first if
// `in_front`.
Value Repeat(GraphBuilder& builder, Value source, int64_t dimension, const Repetition& repetition,
             bool in_front) {
  const Labeled part{
      builder.Slice(source, dimension, repetition.start, repetition.start + repetition.sources),
      LabelsOf(source)};
  LabelSizes sizes = SizesOf(part);
  sizes.Add("YZ", {repetition.tiles, repetition.repeats});
  const Labels three = {'Y', part.labels[dimension], 'Z'};
  const Labels order = in_front ? three + Without(part.labels, three)
                                : Labels(part.labels).replace(dimension, 1, three);
  return builder.Arrange(part, order, sizes);
}

// `jnp.take` puts NaN where an index is out of range, and constant indices never are.
bool RemoveBoundsCheck(Operation* op, Rewriter& rewriter) {
  if (ElementwiseKind(op) != Elementwise::kSelect ||
      !ViewBase(op->getOperand(1)).getDefiningOp<stablehlo::GatherOp>()) {
    return false;
  }
  const std::optional<Tensor> valid =
      ConstantValue(ViewBase(op->getOperand(0)), kMostElementsEvaluated);
  const auto holds = [&](int64_t i) { return valid->Get(i) != 0; };
  return valid && llvm::all_of(llvm::seq(valid->spec().elements()), holds) &&
         rewriter.Replace(op, op->getOperand(1));
}

// The indices of a gather that takes whole slices along one dimension, if they are constant.
std::vector<int64_t> SliceIndices(stablehlo::GatherOp gather) {
  const stablehlo::GatherDimensionNumbersAttr numbers = gather.getDimensionNumbers();
  if (numbers.getStartIndexMap().size() != 1 || !numbers.getOperandBatchingDims().empty() ||
      CountOf(gather.getStartIndices()) > kMostIndices) {
    return {};
  }
  const int64_t dimension = numbers.getStartIndexMap().front();
  llvm::SmallVector<int64_t> whole(ShapeOf(gather.getOperand()));
  const auto last = static_cast<double>(whole[dimension] - 1);
  whole[dimension] = 1;
  if (gather.getSliceSizes() != llvm::ArrayRef(whole)) return {};
  const std::optional<Tensor> table =
      ConstantValue(gather.getStartIndices(), kMostElementsEvaluated);
  std::vector<int64_t> indices;
  for (int64_t i = 0; table && i < table->spec().elements(); ++i) {
    indices.push_back(static_cast<int64_t>(std::clamp(table->Get(i), 0.0, last)));
  }
  return indices;
}

bool RewriteGather(stablehlo::GatherOp gather, Rewriter& rewriter,
                   const PassEnvironment& environment) {
  const std::vector<int64_t> indices = SliceIndices(gather);
  if (indices.empty()) return false;
  const std::optional<Repetition> repetition = FindRepetition(indices);
  if (!repetition) {
    environment.Explain(kName, gather.getLoc(),
                        "the gather stays: its indices do not repeat each source equally often");
    return false;
  }
  const stablehlo::GatherDimensionNumbersAttr numbers = gather.getDimensionNumbers();
  const Labeled result{gather, LabelsOf(gather)};
  Labels offsets;
  for (const int64_t dimension : numbers.getOffsetDims()) offsets += result.labels[dimension];
  const Labels order = Without(result.labels, offsets) + offsets;
  const LabelSizes sizes = SizesOf(result);

  GraphBuilder builder = rewriter.Before(gather);
  const Value repeated = Repeat(builder, gather.getOperand(), numbers.getStartIndexMap().front(),
                                *repetition, /*in_front=*/true);
  environment.Explain(kName, gather.getLoc(), "the gather became a view");
  return rewriter.Replace(
      gather, builder.Arrange({builder.Reshape(repeated, sizes.Shape(order)), order}, result.labels,
                              sizes));
}

bool RewriteConcatenate(stablehlo::ConcatenateOp concatenate, Rewriter& rewriter,
                        const PassEnvironment& environment) {
  const int64_t dimension = concatenate.getDimension();
  if (ShapeOf(concatenate)[dimension] > kMostIndices) return false;
  const bool one_value = llvm::all_equal(concatenate.getInputs());
  Value source;
  std::vector<int64_t> indices;
  for (Value part : concatenate.getInputs()) {
    const int64_t length = ShapeOf(part)[dimension];
    int64_t start = 0;
    int64_t stride = 1;
    if (auto slice = part.getDefiningOp<stablehlo::SliceOp>(); slice && !one_value) {
      const Value whole = slice.getOperand();
      if (CountOf(whole) / ShapeOf(whole)[dimension] == CountOf(part) / length) {
        start = slice.getStartIndices()[dimension];
        stride = slice.getStrides()[dimension];
        part = whole;
      }
    }
    if (source && source != part) return false;
    source = part;
    for (int64_t i = 0; i < length; ++i) indices.push_back(start + i * stride);
  }
  const std::optional<Repetition> repetition = FindRepetition(indices);
  if (!repetition) return false;
  GraphBuilder builder = rewriter.Before(concatenate);
  environment.Explain(kName, concatenate.getLoc(), "the concatenation became a view");
  return rewriter.Replace(concatenate, builder.Reshape(Repeat(builder, source, dimension,
                                                              *repetition, /*in_front=*/false),
                                                       ShapeOf(concatenate)));
}

bool ShareOperands(GemmOp gemm, Rewriter& rewriter, const PassEnvironment& environment) {
  if (!IsPlainProduct(gemm)) return false;
  const GemmTensors tensors(gemm);
  const Labeled lhs = Peel(tensors.lhs);
  const Labeled rhs = Peel(tensors.rhs);
  const Labels left = Union(lhs.labels, tensors.summed());
  const Labels right = Union(rhs.labels, tensors.summed());
  const Labels repeated =
      Union(Without(tensors.lhs.labels, left), Without(tensors.rhs.labels, right));
  if (repeated.empty()) return false;

  const LabelSizes sizes = tensors.sizes();
  const Labels result = Intersect(tensors.result.labels, left + right);
  GraphBuilder builder = rewriter.Before(gemm);
  GemmOp shared = builder.Gemm({builder.Arrange(lhs, left, sizes), left},
                               {builder.Arrange(rhs, right, sizes), right}, result, ElementOf(gemm),
                               gemm.getFastMath());
  shared.setAlpha(gemm.getAlpha());
  shared.setExact(gemm.getExact());
  environment.Explain(kName, gemm.getLoc(),
                      llvm::Twine(sizes.Product(repeated)) + (result == tensors.result.labels
                                                                  ? " repeats share one operand"
                                                                  : " repeats share one product"));
  return rewriter.Replace(gemm, builder.Arrange({shared, result}, tensors.result.labels, sizes));
}

}  // namespace

void ShareBeams(mlir::func::FuncOp function, const PassEnvironment& environment) {
  const auto sweep = [&](llvm::function_ref<bool(Operation*, Rewriter&)> rewrite) {
    Rewriter rewriter(function);
    return rewriter.Sweep([&](Operation* op) { return rewrite(op, rewriter); });
  };
  bool changed = sweep(RemoveBoundsCheck);
  changed |= sweep([&](Operation* op, Rewriter& rewriter) {
    if (auto gather = mlir::dyn_cast<stablehlo::GatherOp>(op)) {
      return RewriteGather(gather, rewriter, environment);
    }
    auto concatenate = mlir::dyn_cast<stablehlo::ConcatenateOp>(op);
    return concatenate && RewriteConcatenate(concatenate, rewriter, environment);
  });
  if (changed) Normalise(function);
  changed = sweep([&](Operation* op, Rewriter& rewriter) {
    return ShareOperands(mlir::dyn_cast<GemmOp>(op), rewriter, environment) ||
           SimplifyViews(op, rewriter);
  });
  if (changed) Normalise(function);
}

}  // namespace gemmsmith
