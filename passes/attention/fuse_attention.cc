#include <cmath>
#include <utility>
#include <vector>

#include "ir/problems.h"
#include "passes/attention/attention.h"
#include "passes/attention/inline_masks.h"
#include "passes/attention/key_limit.h"
#include "passes/attention/site.h"
#include "passes/rewriting/scalar_function.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using enum Elementwise;

constexpr llvm::StringLiteral kName = "fuse-attention";

// Builds the attention op for a site that has no obstacle.
class Fuser {
 public:
  Fuser(const Site& site, const AttentionParts& parts, Rewriter& rewriter)
      : site_(site),
        parts_(parts),
        rewriter_(rewriter),
        builder_(rewriter.Before(parts.output.value.getDefiningOp())),
        sizes_(SizesOf({parts.query, parts.key, parts.value})),
        scores_(parts.product_labels) {
    builder_.set_location(parts_.product.getLoc());
  }

  void Run() {
    const GemmTensors mix(site_.mix);
    if (parts_.zeroed.value && parts_.key_mask.value &&
        Has(parts_.zeroed.labels, parts_.key_mask.labels[0])) {
      Labeled& zeroed = parts_.zeroed;
      zeroed.value = builder_.Mask(zeroed, parts_.key_mask, parts_.zeroed_when ? 1 : 0);
    }
    if (parts_.zeroed.value) {
      parts_.zeroed = builder_.Reduce(parts_.zeroed, Intersect(parts_.zeroed.labels, mix.summed()),
                                      parts_.zeroed_when ? kAnd : kOr);
    }
    const bool divided_after = parts_.output.value != mix.result.value;
    const bool has_tail = !parts_.factors.empty() || parts_.zeroed.value ||
                          !IsPlainProduct(site_.mix) || !site_.mix.getAlpha().isExactlyValue(1);
    const mlir::Type element =
        has_tail ? AccumulatorType(site_.mix) : ElementOf(parts_.output.value);
    AttentionOp attention = Create(element);
    AddScoreFunction(attention);

    builder_.setInsertionPointAfter(attention);
    Value output = attention;
    const auto apply = [&](Elementwise kind, const Labeled& factor) {
      const Labeled converted{builder_.Convert(factor.value, element), factor.labels};
      output =
          builder_.Apply(kind, {output, builder_.Arrange(converted, parts_.output.labels, sizes_)});
    };
    // A product rather than a select, since probabilities of 0 still pass on a NaN in V.
    if (parts_.zeroed.value) {
      const Value test = parts_.zeroed.value;
      apply(kMultiply,
            {parts_.zeroed_when ? builder_.Apply(kNot, test) : test, parts_.zeroed.labels});
    }
    for (const RowFactor& factor : parts_.factors) {
      apply(factor.divides ? kDivide : kMultiply, factor.value);
    }
    if (!divided_after) {
      output = FinishGemm(builder_, site_.mix,
                          builder_.Scale(output, site_.mix.getAlpha().convertToDouble()));
    }
    rewriter_.Replace(parts_.output.value.getDefiningOp(),
                      builder_.Convert(output, ElementOf(parts_.output.value)));
  }

 private:
  // Q, K and V in one type: the one that they are stored in if they share it, else the widest.
  llvm::SmallVector<Value> Factors() {
    const llvm::SmallVector<Value> written = {parts_.query.value, parts_.key.value,
                                              parts_.value.value};
    const auto stored = llvm::map_to_vector(written, [](Value value) {
      Operation* convert = DefinedBy(value, kConvert);
      const bool widened = convert != nullptr && ElementOf(value).isF32() &&
                           Widens(ElementOf(convert->getOperand(0)), ElementOf(value));
      return widened ? convert->getOperand(0) : value;
    });
    for (const auto& factors : {stored, written}) {
      if (llvm::all_equal(llvm::map_range(factors, ElementOf))) return factors;
    }
    mlir::Type widest = AccumulatorType(parts_.product);
    if (ElementOf(parts_.value.value).isF64()) widest = builder_.getF64Type();
    return llvm::map_to_vector(written,
                               [&](Value value) { return builder_.Convert(value, widest); });
  }

  AttentionOp Create(mlir::Type element) {
    const llvm::SmallVector<Value> factors = Factors();
    const Equation equation{
        .operands = {parts_.query.labels, parts_.key.labels, parts_.value.labels},
        .result = parts_.output.labels};
    const Value key_mask =
        parts_.key_mask.value ? builder_.Arrange(parts_.key_mask, scores_, sizes_) : Value();
    auto attention = builder_.Create<AttentionOp>(
        mlir::RankedTensorType::get(ShapeOf(parts_.output.value), element), factors[0], factors[1],
        factors[2], /*key_limit=*/Value(), /*key_start=*/Value(), key_mask, mlir::ValueRange(),
        builder_.getStringAttr(equation.ToString()), builder_.getStringAttr(scores_),
        parts_.product.getAlphaAttr(), /*zero_masked_rows=*/mlir::UnitAttr(),
        /*fast_math=*/mlir::UnitAttr(), mlir::StringAttr());
    attention.setZeroMaskedRows(parts_.zero_masked_rows);
    attention.setFastMath(parts_.product.getFastMath() && site_.mix.getFastMath());
    SetSites(attention, 1);
    return attention;
  }

  // `tensor` computed again from `source_`, in the scores' own order.
  Value Recompute(const Labeled& tensor) {
    Operation* op = tensor.value.getDefiningOp();
    if (!parts_.inside.contains(op)) return builder_.Arrange(tensor, scores_, sizes_);
    if (const auto known = recomputed_.find(op); known != recomputed_.end()) return known->second;
    Value result;
    if (op == parts_.product) {
      result = FinishGemm(builder_, parts_.product, source_);
    } else {
      const auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
        return Recompute(Peel({operand, tensor.labels}));
      });
      result = builder_.CloneWith(op, operands, sizes_.Shape(scores_))->getResult(0);
    }
    return recomputed_[op] = result;
  }

  // Without a maximum to subtract, the exponential of a very negative score is 0, and a row of
  // them gives NaN. So does a row of -inf.
  Value FlushUnderflow(Value logits) {
    auto type = mlir::cast<mlir::FloatType>(ElementOf(site_.exponential->getResult(0)));
    const double least = llvm::APFloat::getSmallest(type.getFloatSemantics()).convertToDouble();
    const Value vanishes = builder_.Create<stablehlo::CompareOp>(
        logits, builder_.Splat(TypeOf(logits), std::log(least) - 1),
        stablehlo::ComparisonDirection::LT);
    return builder_.Apply(kSelect, {vanishes, builder_.Splat(TypeOf(logits), -INFINITY), logits});
  }

  // Writes the score function out on whole tensors, in front of the op, and then moves it in.
  void AddScoreFunction(AttentionOp attention) {
    const mlir::Type accumulator = AccumulatorType(attention);
    builder_.setInsertionPoint(attention);
    source_ =
        builder_
            .Create<mlir::UnrealizedConversionCastOp>(
                mlir::RankedTensorType::get(sizes_.Shape(scores_), accumulator), mlir::ValueRange())
            .getResult(0);
    Value logits = Recompute(parts_.logits);
    // The product's own rounding may be skipped, but not a narrowing that was written after it.
    const auto only_widens = [&] {
      Value value = logits;
      while (Operation* convert = DefinedBy(value, kConvert)) {
        const Value from = convert->getOperand(0);
        const bool is_products = from == source_ && ElementOf(value) == ElementOf(parts_.product);
        if (!is_products && !Widens(ElementOf(from), ElementOf(value))) return false;
        value = from;
      }
      return value == source_;
    };
    if (only_widens() && !parts_.zeroed.value) return;
    if (!parts_.subtracts_maximum) logits = FlushUnderflow(logits);
    if (parts_.zeroed.value) {
      const Value zero = builder_.Splat(TypeOf(logits), 0.0);
      logits = builder_.Apply(
          kSelect, {builder_.Arrange(parts_.zeroed, scores_, sizes_),
                    parts_.zeroed_when ? zero : logits, parts_.zeroed_when ? logits : zero});
    }

    std::vector<Operation*> ops;
    llvm::DenseSet<Value> derived = {source_};
    for (Operation* op = source_.getDefiningOp(); op != attention; op = op->getNextNode()) {
      if (llvm::none_of(op->getOperands(), [&](Value value) { return derived.contains(value); })) {
        continue;
      }
      derived.insert(op->getResult(0));
      ops.push_back(op);
    }
    attention.getInputsMutable().assign(
        OutlineScalarFunction(attention.getScore(), source_, ops, accumulator, accumulator));
    rewriter_.EraseIfUnused(logits.getDefiningOp());
  }

  Site site_;
  AttentionParts parts_;
  Rewriter& rewriter_;
  GraphBuilder builder_;
  const LabelSizes sizes_;
  const Labels scores_;
  // Stands for the scaled product while the score function is built.
  Value source_;
  llvm::DenseMap<Operation*, Value> recomputed_;
};

}  // namespace

int64_t SitesOf(Operation* op) {
  const auto sites = op->getAttrOfType<mlir::IntegerAttr>(kSitesAttribute);
  return sites && sites.getType().isSignlessInteger(64) ? sites.getInt() : 0;
}

void SetSites(Operation* op, int64_t sites) {
  if (sites == 0) {
    op->removeAttr(kSitesAttribute);
  } else {
    op->setAttr(kSitesAttribute, mlir::Builder(op).getI64IntegerAttr(sites));
  }
}

AttentionTensors::AttentionTensors(AttentionOp attention) : scores(attention.getScores()) {
  const Equation equation = Equation::Parse(attention.getEquation());
  query = {attention.getQuery(), equation.operands[0]};
  key = {attention.getKey(), equation.operands[1]};
  value = {attention.getValue(), equation.operands[2]};
  result = {attention.getResult(), equation.result};
}

Labeled KeyMaskOf(AttentionOp attention, GraphBuilder& builder) {
  const AttentionTensors tensors(attention);
  Labeled mask = Peel({attention.getKeyMask(), tensors.scores});
  const Labels keys = Intersect(mask.labels, Intersect(tensors.key.labels, tensors.value.labels));
  for (const int64_t d : Positions(Without(mask.labels, keys), mask.labels))
    mask.value = builder.Slice(mask.value, d, 0, 1);
  return {builder.Reshape(mask.value, tensors.sizes().Shape(keys)), keys};
}

void FindAttention(mlir::func::FuncOp function, const PassEnvironment& environment) {
  for (Operation* op : GraphOps(function)) {
    if (mlir::isa<AttentionOp>(op) && SitesOf(op) == 0) SetSites(op, 1);
    auto mix = mlir::dyn_cast<GemmOp>(op);
    const std::optional<Site> site = mix ? FindSite(mix) : std::nullopt;
    if (!site) continue;
    SetSites(site->scores, 1);
    if (!environment.target->capabilities().fused_attention || TakeApart(*site).has_other_users) {
      site->scores->setAttr(kStoresScoresAttribute, mlir::UnitAttr::get(op->getContext()));
    }
  }
}

void FuseAttention(mlir::func::FuncOp function, const PassEnvironment& environment) {
  Rewriter rewriter(function);
  rewriter.Sweep([&](Operation* op) {
    auto mix = mlir::dyn_cast<GemmOp>(op);
    const std::optional<Site> site = mix ? FindSite(mix) : std::nullopt;
    if (!site) return false;
    const mlir::Location location = site->scores->getLoc();
    AttentionParts parts = TakeApart(*site);
    if (parts.obstacle.empty() && !rewriter.RunTogether(site->scores, mix) &&
        !rewriter.RunTogether(site->exponential, mix)) {
      parts.obstacle = "the probabilities are computed once, in a slower stage";
    }
    if (!parts.obstacle.empty()) {
      environment.Explain(kName, location, "attention stays two gemms: " + parts.obstacle);
      return false;
    }
    environment.Explain(kName, location,
                        environment.target->capabilities().fused_attention
                            ? "attention became one op, which stores no scores"
                            : "attention became a gemm, one kernel and a gemm");
    Fuser(*site, parts, rewriter).Run();
    return true;
  });
}

void FitAttentionToDevice(mlir::func::FuncOp function, const PassEnvironment& environment) {
  Rewriter rewriter(function);
  rewriter.Sweep([&](Operation* op) {
    auto attention = mlir::dyn_cast<AttentionOp>(op);
    if (!attention) return false;
    const Capabilities capabilities = environment.target->capabilities();
    if (!capabilities.fused_attention) return DecomposeAttention(attention, rewriter);
    if (!capabilities.has_tf32) attention.setFastMath(false);
    if (attention.getKeyMask() && !capabilities.skips_padding)
      op->setAttr(kReadsKeyMaskAttribute, mlir::UnitAttr::get(op->getContext()));
    const bool inlined = InlineMasks(attention, rewriter);
    return AddKeyLimit(attention, rewriter) || inlined;
  });
}

}  // namespace gemmsmith
