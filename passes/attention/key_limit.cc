#include "passes/attention/key_limit.h"

#include <cmath>

#include "passes/attention/inline_masks.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/scalar_function.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using enum Elementwise;

// A limit costs a kernel that reads the mask, and a check that the skipped keys are finite. It
// saves only whole blocks of keys, so there must be several, and enough queries to share that
// check.
constexpr int64_t kFewestKeys = 128;
constexpr int64_t kFewestQueries = 16;
// A stored mask that changes with each call is worth reading twice only if this many scores share
// each of its elements.
constexpr int64_t kLeastSharing = 8;
// Beside a key whose score the function keeps above the first, one that it puts below the second
// has a probability of exactly 0.
constexpr double kKeptAbove = -1e4;
constexpr double kMaskedBelow = -1e30;

// Whether a masked score stays masked, and a kept one kept, whatever the product is.
bool MasksWhateverTheProduct(mlir::Block& body) {
  llvm::DenseSet<Value> derived = {body.getArgument(0)};
  for (Operation& op : body.without_terminator()) {
    const auto is_derived = [&](Value value) { return derived.contains(value); };
    if (llvm::none_of(op.getOperands(), is_derived)) continue;
    derived.insert(op.getResult(0));
    const std::optional<Elementwise> kind = ElementwiseKind(&op);
    const bool scales = (kind == kMultiply && SplatElement(op.getOperand(0))) ||
                        ((kind == kMultiply || kind == kDivide) && SplatElement(op.getOperand(1)));
    const bool shifts = kind == kAdd || kind == kSubtract || kind == kTanh || kind == kSelect ||
                        (kind == kConvert && ElementOf(op.getResult(0)).isFloat());
    if (!scales && !shifts) return false;
  }
  return true;
}

}  // namespace

Labels MaskedLetters(AttentionOp attention) {
  const AttentionTensors tensors(attention);
  const Labels keys = tensors.keys();
  if (attention.getInputs().empty() || keys.size() != 1 ||
      tensors.sizes().Product(keys) > INT32_MAX ||
      !MasksWhateverTheProduct(attention.getScore().front())) {
    return {};
  }
  Labels used;
  for (Value input : attention.getInputs())
    used = Union(used, Peel({input, tensors.scores}).labels);
  return Has(used, keys[0]) ? Intersect(tensors.scores, used) : Labels();
}

KeyRange KeptKeys(AttentionOp attention, GraphBuilder& builder) {
  const AttentionTensors tensors(attention);
  const LabelSizes sizes = tensors.sizes();
  const Labels keys = tensors.keys();
  const Labels rows = Without(MaskedLetters(attention), keys);
  const Labels all = rows + keys;
  const auto reals = mlir::RankedTensorType::get(sizes.Shape(all), AccumulatorType(attention));
  const auto inputs = llvm::map_to_vector(attention.getInputs(), [&](Value input) {
    return builder.Arrange(Peel({input, tensors.scores}), all, sizes);
  });
  Value scores =
      InlineScalarFunction(builder, attention.getScore(), builder.Splat(reals, 0.0), inputs);
  if (attention.getKeyMask()) {
    scores = builder.Mask({scores, all}, KeyMaskOf(attention, builder), -INFINITY);
  }
  const auto compare = [&](stablehlo::ComparisonDirection direction, double bound) -> Value {
    return builder.Create<stablehlo::CompareOp>(scores, builder.Splat(reals, bound), direction);
  };
  const Value is_masked = compare(stablehlo::ComparisonDirection::LE, kMaskedBelow);
  const Value keeps_any =
      builder.Reduce({compare(stablehlo::ComparisonDirection::GT, kKeptAbove), all}, keys, kOr)
          .value;
  const auto count = static_cast<double>(sizes.Product(keys));
  // The most that a row's unmasked keys have of `distances`, or all the keys if it keeps none.
  const auto reach = [&](Value distances) {
    const Value kept =
        builder.Apply(kSelect, {is_masked, builder.Splat(TypeOf(distances), 0.0), distances});
    const Value most = builder.Reduce({kept, all}, keys, kMaximum).value;
    return builder.Apply(kSelect, {keeps_any, most, builder.Splat(TypeOf(most), count)});
  };
  const auto indices = mlir::RankedTensorType::get(sizes.Shape(all), builder.getI32Type());
  const Value positions = builder.Create<stablehlo::IotaOp>(indices.clone(sizes.Shape(keys)), 0);
  const Value index = builder.Arrange({positions, keys}, all, sizes);
  const Value end = reach(builder.Apply(kAdd, {index, builder.Splat(indices, 1.0)}));
  const Value from_end = reach(builder.Apply(kSubtract, {builder.Splat(indices, count), index}));
  const Value start = builder.Apply(kSubtract, {builder.Splat(TypeOf(end), count), from_end});
  // Made from both, so that one kernel computes both.
  return {builder.Apply(kMinimum, {start, end}), end, rows};
}

bool AddKeyLimit(AttentionOp attention, Rewriter& rewriter) {
  const AttentionTensors tensors(attention);
  const LabelSizes sizes = tensors.sizes();
  const Labels masked = MaskedLetters(attention);
  if (attention.getKeyLimit() || masked.empty() || sizes.Product(tensors.keys()) < kFewestKeys ||
      sizes.Product(tensors.queries()) < kFewestQueries) {
    return false;
  }
  Stage stage = proto::WEIGHT_STAGE;
  bool is_stored = false;
  for (Value input : attention.getInputs()) {
    const Labeled source = Peel({input, tensors.scores});
    stage = std::max(stage, rewriter.stages().Of(source.value));
    is_stored |= IsMatrixOfScores(source, tensors);
  }
  if (is_stored && stage >= rewriter.stages().Enclosing(attention) &&
      sizes.Product(Without(tensors.scores, masked)) < kLeastSharing) {
    return false;
  }
  Operation* before = attention->getPrevNode();
  GraphBuilder builder = rewriter.Before(attention);
  const KeyRange range = KeptKeys(attention, builder);
  if (attention.getKeyMask()) stage = std::max(stage, rewriter.stages().Of(attention.getKeyMask()));
  for (Operation* op = attention->getPrevNode(); op != before; op = op->getPrevNode()) {
    if (IsElementwise(op)) PinToStage(op, stage);
  }
  const Labels rows = Without(tensors.scores, tensors.keys());
  attention.getKeyLimitMutable().assign(builder.Arrange({range.end, range.labels}, rows, sizes));
  attention.getKeyStartMutable().assign(builder.Arrange({range.start, range.labels}, rows, sizes));
  return true;
}

}  // namespace gemmsmith
