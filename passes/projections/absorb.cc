#include <array>
#include <cmath>
#include <string>
#include <utility>

#include "ir/printing.h"
#include "ir/problem_info.h"
#include "llvm/Support/FormatVariadic.h"
#include "passes/attention/site.h"
#include "passes/projections/fold_kv_projections.h"
#include "passes/rewriting/rewriter.h"

namespace gemmsmith {
namespace {

using mlir::Value;

// The absorbed form trades one large product for two thin ones, which run less efficiently.
constexpr double kWorthwhileShare = 0.6;
// By how much depends on the device, so within this factor of that share both forms are timed.
constexpr double kUncertainty = 2;

// `outer = other . (source . weights + bias)`, all in the letters of `outer`.
struct Chain {
  GemmOp outer;
  GemmOp projection;
  Labeled other;
  Labeled source;
  Labeled weights;
  Labeled bias;
  Labels projected;
  Labels result;
  Labels summed;
  LabelSizes sizes;

  double Cost(const Labels& a, const Labels& b) const {
    double product = 1;
    for (const char label : Union(a, b)) product *= static_cast<double>(sizes.Of(label));
    return product;
  }
};

// The source is the factor that has the letters `keys`.
std::optional<Chain> FindChain(GemmOp outer, int side, const Labels& keys) {
  const GemmTensors tensors(outer);
  const Labeled& projected = tensors.operand(side);
  auto projection = projected.value.getDefiningOp<GemmOp>();
  if (!projection || projection.getC() || !projection.getEpilogue().empty()) return std::nullopt;
  GemmTensors inner(projection);
  if (!inner.Rename(projected.labels, tensors.lhs.labels + tensors.rhs.labels)) return std::nullopt;
  const int source = Intersect(inner.lhs.labels, keys).empty() ? 1 : 0;
  Chain chain{.outer = outer,
              .projection = projection,
              .other = tensors.operand(1 - side),
              .source = inner.operand(source),
              .weights = inner.operand(1 - source),
              .projected = projected.labels,
              .result = tensors.result.labels,
              .summed = tensors.summed(),
              .sizes = SizesOf({tensors.lhs, tensors.rhs, inner.lhs, inner.rhs})};
  if (projection.getBias()) chain.bias = Peel({projection.getBias(), projected.labels});
  if (!Intersect(chain.weights.labels + chain.bias.labels, keys).empty()) return std::nullopt;
  return chain;
}

// The added mask that alone decides which scores are -inf, given finite factors. Its value is null
// if there is no mask.
std::optional<Labeled> OnlyMask(const AttentionParts& parts) {
  GemmOp product = parts.product;
  Value logits = parts.logits.value;
  while (mlir::Operation* convert = DefinedBy(logits, Elementwise::kConvert)) {
    if (!Widens(ElementOf(convert->getOperand(0)), ElementOf(logits))) return std::nullopt;
    logits = convert->getOperand(0);
  }
  if (logits != product || !product.getEpilogue().empty()) return std::nullopt;
  if (product.getNumOperands() == 2) return Labeled();
  // In f16 a finite mask can round to -inf.
  const Value mask = product.getC();
  if (!mask || product.getBias() || !product.getBeta().isExactlyValue(1) ||
      ElementOf(product).isF16() || ElementOf(mask) != ElementOf(product)) {
    return std::nullopt;
  }
  return Peel({mask, parts.product_labels});
}

class Absorber {
 public:
  Absorber(mlir::func::FuncOp function, const PassEnvironment& environment)
      : environment_(environment), rewriter_(function) {}

  void Run() {
    rewriter_.Sweep([&](mlir::Operation* op) {
      auto mix = mlir::dyn_cast<GemmOp>(op);
      const std::optional<Site> site = mix ? FindSite(mix) : std::nullopt;
      if (!site || absorbed_.contains(site->exponential)) return false;
      absorbed_.insert(site->exponential);
      const AttentionParts parts = TakeApart(*site);
      if (!parts.obstacle.empty() && !parts.has_other_users) return false;
      // The same letters stand at the same places in the first product's own equation.
      const GemmTensors product(parts.product);
      const Labels keys = GemmTensors(mix).summed();
      Labels own_keys;
      for (const int64_t position : Positions(keys, parts.product_labels)) {
        own_keys += product.result.labels[position];
      }
      const int key_side = Intersect(product.lhs.labels, own_keys).empty() ? 1 : 0;
      const std::optional<Labeled> mask = OnlyMask(parts);
      const bool divided_after = parts.output.value != mix;
      bool changed =
          AbsorbKeys(FindChain(parts.product, key_side, own_keys), parts.ignores_row_shift);
      if (!divided_after) {
        changed |= AbsorbValues(FindChain(mix, 1 - site->side, keys), parts, mask);
      }
      return changed;
    });
  }

 private:
  bool HoldBack(const Chain& chain, const llvm::Twine& reason) {
    environment_.Explain(kFoldKvProjections, chain.projection->getLoc(), "not absorbed: " + reason);
    return false;
  }

  // As a GEMM of dense operands, in which a weight is B.
  proto::Problem Product(const Chain& chain, Labeled a, Labeled b, const Labels& result) {
    const auto is_constant = [&](const Labeled& factor) {
      return factor.value &&
             rewriter_.stages().Of(factor.value) < rewriter_.stages().Enclosing(chain.outer);
    };
    if (is_constant(a)) std::swap(a, b);
    const auto size = [&](const Labels& labels) { return chain.sizes.Product(labels); };
    const Labels shared = Intersect(a.labels, b.labels);
    proto::Problem problem = PlainGemm(ToElementType(ElementOf(chain.source.value)),
                                       {.m = size(Without(a.labels, shared)),
                                        .n = size(Without(b.labels, shared)),
                                        .k = size(Without(shared, result))});
    proto::GemmProblem& gemm = *problem.mutable_gemm();
    gemm.mutable_b()->set_constant(is_constant(b));
    gemm.add_batch(size(Intersect(shared, result)));
    gemm.mutable_a()->add_batch_strides(gemm.m() * gemm.k());
    gemm.mutable_b()->add_batch_strides(gemm.k() * gemm.n());
    gemm.mutable_d()->add_batch_strides(gemm.m() * gemm.n());
    return problem;
  }

  // Whether a race goes against the cost model, which `absorbs` or does not.
  bool IsOverruled(const Chain& chain, const Labeled& first, const Labels& middle,
                   const Labeled& second, bool absorbs) {
    if (!environment_.race) return false;
    const Labeled projected = {{}, chain.projected};
    std::array<RewriteForm, 2> forms = {
        RewriteForm{"projected first",
                    {Product(chain, chain.source, chain.weights, projected.labels),
                     Product(chain, chain.other, projected, chain.result)}},
        RewriteForm{"absorbed",
                    {Product(chain, chain.other, first, middle),
                     Product(chain, {{}, middle}, second, chain.result)}}};
    if (absorbs) std::swap(forms[0], forms[1]);
    return environment_.race(first == chain.weights ? "the projection of K" : "the projection of V",
                             PlaceOf(chain.projection->getLoc()), forms) != 0;
  }

  // Whether it pays to multiply `other` by `first`, giving `middle`, and that by `second`.
  bool Pays(const Chain& chain, const Labeled& first, const Labels& middle, const Labeled& second) {
    if (!chain.projection->hasOneUse()) return HoldBack(chain, "the projection has another user");
    if (!rewriter_.RunTogether(chain.projection, chain.outer)) {
      return HoldBack(chain, "the projection is computed once, ahead of its uses");
    }
    const double now = chain.Cost(chain.source.labels, chain.weights.labels) +
                       chain.Cost(chain.result, chain.summed);
    const double then =
        chain.Cost(chain.other.labels, first.labels) + chain.Cost(middle, second.labels);
    const std::string figures =
        llvm::formatv("{0:f0} multiplications instead of {1:f0}", then, now);
    const double ratio = then / (kWorthwhileShare * now);
    if (const bool expected = ratio <= 1; ratio < kUncertainty && ratio > 1 / kUncertainty &&
                                          IsOverruled(chain, first, middle, second, expected)) {
      if (expected) return HoldBack(chain, "that was timed, and is slower");
    } else if (!expected) {
      return HoldBack(chain, "that would take " + figures);
    }
    environment_.Explain(kFoldKvProjections, chain.projection->getLoc(), "absorbed: " + figures);
    return true;
  }

  // The two gemms of `(other . first) . second`, which lack only the projection's bias.
  std::optional<std::pair<Labeled, GemmOp>> Reassociate(Chain chain, const Labeled& first,
                                                        const Labeled& second) {
    const Labels both = Union(chain.other.labels, first.labels);
    const Labels middle =
        Intersect(Union(chain.result, both), Intersect(both, chain.result + second.labels));
    if (!Pays(chain, first, middle, second)) return std::nullopt;
    GraphBuilder builder = rewriter_.Before(chain.outer);
    const bool fast_math = chain.outer.getFastMath() && chain.projection.getFastMath();
    // Not in f16: nothing keeps this product in range, as training did for K and V.
    const mlir::Type element = AccumulatorType(chain.projection);
    const Labeled product{builder.Gemm(chain.other, first, middle, element, fast_math), middle};
    auto outer =
        mlir::cast<GemmOp>(Rearranged(builder, chain.outer, {product, second}, chain.result));
    outer.setAlpha(chain.outer.getAlpha() * chain.projection.getAlpha());
    outer.setFastMath(fast_math);
    return std::pair(product, outer);
  }

  // K's bias adds one number to all the scores of a query.
  bool AbsorbKeys(std::optional<Chain> chain, bool shift_cancels) {
    if (!chain || (chain->bias.value && chain->outer.getBias())) return false;
    if (!Intersect(chain->summed, chain->source.labels).empty()) return false;
    const auto gemms = Reassociate(*chain, chain->weights, chain->source);
    if (!gemms) return false;
    auto [queries, scores] = *gemms;
    const Labeled& bias = chain->bias;
    auto first = queries.value.getDefiningOp<GemmOp>();
    GraphBuilder builder = rewriter_.Before(first);
    if (bias.value && shift_cancels &&
        Without(bias.labels, queries.labels + chain->summed).empty()) {
      // Only whether it is finite still matters. This is 0 if it is, and otherwise NaN.
      const Value zeros = builder.Scale(builder.Convert(bias.value, ElementOf(first)), 0);
      const Labeled trace = builder.Reduce(
          {zeros, bias.labels}, Intersect(bias.labels, chain->summed), Elementwise::kAdd);
      first.getBiasMutable().assign(builder.Arrange(trace, queries.labels, chain->sizes));
    } else if (bias.value) {
      const Labels order = Union(bias.labels, chain->summed);
      const Labels rows = Intersect(chain->result, chain->other.labels + order);
      GemmOp shift = builder.Gemm(chain->other, {builder.Arrange(bias, order, chain->sizes), order},
                                  rows, AccumulatorType(scores), scores.getFastMath());
      shift.setAlpha(chain->outer.getAlpha());
      scores.getBiasMutable().assign(builder.Arrange({shift, rows}, chain->result, chain->sizes));
    }
    return rewriter_.Replace(chain->outer, scores.getResult());
  }

  // V's bias counts once for each row that sums to 1, and not at all for one that is zeroed.
  bool AbsorbValues(std::optional<Chain> chain, const AttentionParts& parts,
                    const std::optional<Labeled>& mask) {
    if (!chain) return false;
    const bool sums_known =
        parts.factors.empty() && !parts.zeroed.value && (!parts.zero_masked_rows || mask);
    if (chain->bias.value &&
        (!sums_known || chain->outer.getBias() || !chain->outer.getAlpha().isExactlyValue(1))) {
      return HoldBack(*chain, "V has a bias, and the weights of a row may not sum to 1");
    }
    const auto gemms = Reassociate(*chain, chain->source, chain->weights);
    if (!gemms) return false;
    GemmOp output = gemms->second;
    if (!chain->bias.value) return rewriter_.Replace(chain->outer, output.getResult());

    GraphBuilder builder = rewriter_.Before(output);
    Value bias = builder.Arrange(chain->bias, chain->result, chain->sizes);
    if (parts.zero_masked_rows && mask->value) {
      const Value kept = builder.Create<stablehlo::CompareOp>(
          mask->value, builder.Splat(TypeOf(mask->value), -INFINITY),
          stablehlo::ComparisonDirection::NE);
      Labeled sums = builder.Reduce({kept, mask->labels}, Intersect(mask->labels, chain->summed),
                                    Elementwise::kOr);
      sums.value = builder.Convert(sums.value, ElementOf(bias));
      bias = builder.Apply(Elementwise::kMultiply,
                           {bias, builder.Arrange(sums, chain->result, chain->sizes)});
    }
    output.getBiasMutable().assign(bias);
    return rewriter_.Replace(chain->outer, output.getResult());
  }

  const PassEnvironment& environment_;
  Rewriter rewriter_;
  // Sites that have been looked at, by an op that stays.
  llvm::DenseSet<mlir::Operation*> absorbed_;
};

}  // namespace

void AbsorbProjections(mlir::func::FuncOp function, const PassEnvironment& environment) {
  Absorber(function, environment).Run();
}

}  // namespace gemmsmith
