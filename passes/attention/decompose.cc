// The definition of the attention op in simpler ones.

#include <algorithm>
#include <cmath>

#include "passes/attention/attention.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/scalar_function.h"

namespace gemmsmith {
namespace {

using mlir::Value;
using enum Elementwise;

// The scores of one chunk. Its probabilities take at most as much again.
constexpr int64_t kScoreBudgetBytes = int64_t{128} << 20;

// Splits the op along `label` into parts of `length`.
Value SplitIntoChunks(AttentionOp attention, char label, int64_t length, GraphBuilder& builder) {
  const AttentionTensors tensors(attention);
  const int64_t size = tensors.sizes().Of(label);
  const auto dimension = static_cast<int64_t>(tensors.result.labels.find(label));
  llvm::SmallVector<Value> chunks;
  for (int64_t start = 0; start < size; start += length) {
    const int64_t limit = std::min(size, start + length);
    const auto cut = [&](const Labeled& tensor) {
      if (!Has(tensor.labels, label)) return tensor.value;
      return builder.Slice(tensor.value, static_cast<int64_t>(tensor.labels.find(label)), start,
                           limit);
    };
    llvm::SmallVector<Value> operands = {cut(tensors.query), cut(tensors.key), cut(tensors.value)};
    for (Value limit : {Value(attention.getKeyLimit()), Value(attention.getKeyStart())}) {
      if (limit) operands.push_back(cut({limit, Without(tensors.scores, tensors.keys())}));
    }
    if (attention.getKeyMask()) operands.push_back(cut({attention.getKeyMask(), tensors.scores}));
    for (Value input : attention.getInputs()) operands.push_back(cut({input, tensors.scores}));
    llvm::SmallVector<int64_t> shape(ShapeOf(attention));
    shape[dimension] = limit - start;
    mlir::Operation* chunk = builder.CloneWith(attention, operands, shape);
    if (start != 0) SetSites(chunk, 0);
    chunks.push_back(chunk->getResult(0));
  }
  return builder.Concatenate(chunks, dimension);
}

Value Expand(AttentionOp attention, GraphBuilder& builder) {
  const AttentionTensors tensors(attention);
  const LabelSizes sizes = tensors.sizes();
  const Labels keys = tensors.keys();
  const Labels queries = tensors.queries();
  const Labels order = Without(tensors.scores, queries + keys) + queries + keys;

  GemmOp product = builder.Gemm(tensors.query, tensors.key, order, AccumulatorType(attention),
                                attention.getFastMath());
  product.setAlpha(attention.getScale());
  SetSites(product, SitesOf(attention));
  product->setAttr(kStoresScoresAttribute, builder.getUnitAttr());
  const auto inputs = llvm::map_to_vector(attention.getInputs(), [&](Value input) {
    return builder.Arrange(Peel({input, tensors.scores}), order, sizes);
  });
  Value scores = InlineScalarFunction(builder, attention.getScore(), product, inputs);
  Labeled values = tensors.value;
  if (attention.getKeyMask()) {
    const Labeled line = KeyMaskOf(attention, builder);
    scores = builder.Mask({scores, order}, line, -INFINITY);
    values.value = builder.Mask(values, line, 0);
  }
  const auto across_keys = [&](Value value, Elementwise kind) {
    return builder.Arrange(builder.Reduce({value, order}, keys, kind), order, sizes);
  };
  const Value maximum = across_keys(scores, kMaximum);
  const Value weights = builder.Apply(kExponential, builder.Apply(kSubtract, {scores, maximum}));
  Value probabilities = builder.Apply(kDivide, {weights, across_keys(weights, kAdd)});
  if (attention.getZeroMaskedRows()) {
    const Value masked = builder.Create<stablehlo::CompareOp>(
        maximum, builder.Splat(TypeOf(scores), -INFINITY), stablehlo::ComparisonDirection::EQ);
    probabilities =
        builder.Apply(kSelect, {masked, builder.Splat(TypeOf(scores), 0.0), probabilities});
  }
  return builder.Gemm({builder.Convert(probabilities, ElementOf(tensors.value.value)), order},
                      values, tensors.result.labels, ElementOf(attention), attention.getFastMath());
}

}  // namespace

bool DecomposeAttention(AttentionOp attention, Rewriter& rewriter) {
  const AttentionTensors tensors(attention);
  const LabelSizes sizes = tensors.sizes();
  GraphBuilder builder = rewriter.Before(attention);
  const int64_t budget =
      kScoreBudgetBytes / (AccumulatorType(attention).getIntOrFloatBitWidth() / 8);
  const int64_t count = sizes.Product(tensors.scores);
  if (count > budget) {
    // Batches go first, so that each chunk's products stay as large as they can.
    const Labels queries = tensors.queries();
    for (const char label : Without(tensors.scores, queries + tensors.keys()) + queries) {
      const int64_t size = sizes.Of(label);
      if (size == 1) continue;
      const int64_t length = std::max<int64_t>(1, budget / (count / size));
      return rewriter.Replace(attention, SplitIntoChunks(attention, label, length, builder));
    }
  }
  return rewriter.Replace(attention, Expand(attention, builder));
}

}  // namespace gemmsmith
