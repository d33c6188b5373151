#include <string>

#include "llvm/Support/FormatVariadic.h"
#include "passes/attention/site.h"
#include "passes/projections/fold_kv_projections.h"
#include "passes/rewriting/rewriter.h"

namespace gemmsmith {
namespace {

using mlir::Value;

// The absorbed form trades one large product for two thin ones, which run less efficiently.
constexpr double kWorthwhileShare = 0.6;

// `outer = other . (source . weights + bias)`, all in the letters of `outer`.
struct Chain {
  GemmOp outer;
  GemmOp projection;
  Labeled other;
  Labeled source;
  Labeled weights;
  Labeled bias;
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
              .result = tensors.result.labels,
              .summed = tensors.summed(),
              .sizes = SizesOf({tensors.lhs, tensors.rhs, inner.lhs, inner.rhs})};
  if (projection.getBias()) chain.bias = Peel({projection.getBias(), projected.labels});
  if (!Intersect(chain.weights.labels + chain.bias.labels, keys).empty()) return std::nullopt;
  return chain;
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
      const bool rows_sum_to_one = parts.factors.empty() && !parts.zeroed.value &&
                                   !parts.zero_masked_rows && parts.output.value == mix;
      // The same letters stand at the same places in the first product's own equation.
      const GemmTensors product(parts.product);
      const Labels keys = GemmTensors(mix).summed();
      Labels own_keys;
      for (const int64_t position : Positions(keys, parts.product_labels)) {
        own_keys += product.result.labels[position];
      }
      const int key_side = Intersect(product.lhs.labels, own_keys).empty() ? 1 : 0;
      const bool divided_after = parts.output.value != mix;
      bool changed = AbsorbKeys(FindChain(parts.product, key_side, own_keys));
      if (!divided_after) {
        changed |= AbsorbValues(FindChain(mix, 1 - site->side, keys), rows_sum_to_one);
      }
      return changed;
    });
  }

 private:
  bool HoldBack(const Chain& chain, const llvm::Twine& reason) {
    environment_.Explain(kFoldKvProjections, chain.projection->getLoc(), "not absorbed: " + reason);
    return false;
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
    if (then > kWorthwhileShare * now) return HoldBack(chain, "that would take " + figures);
    environment_.Explain(kFoldKvProjections, chain.projection->getLoc(), "absorbed: " + figures);
    return true;
  }

  // Replaces the outer gemm by `(other . first) . second`, plus `addend` if there is one.
  bool Reassociate(Chain chain, const Labeled& first, const Labeled& second,
                   llvm::function_ref<Labeled(GraphBuilder&)> addend) {
    const Labels both = Union(chain.other.labels, first.labels);
    const Labels middle =
        Intersect(Union(chain.result, both), Intersect(both, chain.result + second.labels));
    if (!Pays(chain, first, middle, second)) return false;
    GraphBuilder builder = rewriter_.Before(chain.outer);
    const bool fast_math = chain.outer.getFastMath() && chain.projection.getFastMath();
    // Not in f16: nothing keeps this product in range, as training did for K and V.
    const mlir::Type element = AccumulatorType(chain.projection);
    const Labeled product{builder.Gemm(chain.other, first, middle, element, fast_math), middle};
    const Value bias = chain.bias.value
                           ? builder.Arrange(addend(builder), chain.result, chain.sizes)
                           : chain.outer.getBias();
    auto outer = mlir::cast<GemmOp>(builder.clone(*chain.outer));
    outer.getLhsMutable().assign(product.value);
    outer.getRhsMutable().assign(second.value);
    outer.setEquation(Equation{.operands = {middle, second.labels}, .result = chain.result}
                          .Canonical()
                          .ToString());
    outer.setAlpha(chain.outer.getAlpha() * chain.projection.getAlpha());
    outer.setFastMath(fast_math);
    if (bias) outer.getBiasMutable().assign(bias);
    return rewriter_.Replace(chain.outer, outer.getResult());
  }

  bool AbsorbKeys(const std::optional<Chain>& chain) {
    if (!chain || (chain->bias.value && GemmOp(chain->outer).getBias())) return false;
    if (!Intersect(chain->summed, chain->source.labels).empty()) return false;
    return Reassociate(*chain, chain->weights, chain->source, [&](GraphBuilder& builder) {
      // One number for each query. A softmax ignores it, but another user of the scores would not.
      const Labels order = Union(chain->bias.labels, chain->summed);
      const Labels rows = Intersect(chain->result, chain->other.labels + order);
      GemmOp outer = chain->outer;
      GemmOp shift =
          builder.Gemm(chain->other, {builder.Arrange(chain->bias, order, chain->sizes), order},
                       rows, AccumulatorType(outer), outer.getFastMath());
      shift.setAlpha(outer.getAlpha());
      return Labeled{shift, rows};
    });
  }

  bool AbsorbValues(const std::optional<Chain>& chain, bool rows_sum_to_one) {
    if (!chain) return false;
    GemmOp mix = chain->outer;
    if (chain->bias.value &&
        (!rows_sum_to_one || mix.getBias() || !mix.getAlpha().isExactlyValue(1))) {
      return HoldBack(*chain, "V has a bias, and the weights of a row may not sum to 1");
    }
    return Reassociate(*chain, chain->source, chain->weights,
                       [&](GraphBuilder&) { return chain->bias; });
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
