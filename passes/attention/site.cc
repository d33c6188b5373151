#include "passes/attention/site.h"

#include <cmath>
#include <utility>

#include "ir/padding.h"
#include "ir/views.h"
#include "llvm/ADT/SetVector.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;
using enum Elementwise;

// Bounds each search, which keeps the pass linear. The longest real site has about 40 ops.
constexpr size_t kMostOps = 128;

constexpr const char* kChangedByKey =
    "the probabilities are changed key by key between the softmax and the second product";

bool IsFloatConvert(Operation* op) {
  return ElementwiseKind(op) == kConvert && ElementOf(op->getOperand(0)).isFloat() &&
         ElementOf(op->getResult(0)).isFloat();
}

// The nearest op behind `value` that `wanted` likes, with only views and cheap ops in between.
// Broadcasts are not crossed: what lies behind one is a mask or a statistic.
Operation* SearchBack(Value value, llvm::function_ref<bool(Operation*)> wanted) {
  llvm::SmallSetVector<Operation*, 16> seen;
  if (Operation* first = value.getDefiningOp()) seen.insert(first);
  for (size_t i = 0; i < seen.size() && i < kMostOps; ++i) {
    Operation* op = seen[i];
    if (wanted(op)) return op;
    if (!IsElementwise(op) &&
        !mlir::isa<stablehlo::TransposeOp, stablehlo::ReshapeOp, stablehlo::SliceOp,
                   stablehlo::ConcatenateOp, stablehlo::PadOp, ContiguousOp>(op)) {
      continue;
    }
    for (Value operand : op->getOperands()) {
      if (Operation* producer = operand.getDefiningOp()) seen.insert(producer);
    }
  }
  return nullptr;
}

bool IsSummed(Value value, int depth = 3) {
  return llvm::any_of(value.getUsers(), [&](Operation* user) {
    if (IsFloatConvert(user) || ElementwiseKind(user) == kSelect) {
      return depth > 0 && IsSummed(user->getResult(0), depth - 1);
    }
    auto reduce = mlir::dyn_cast<stablehlo::ReduceOp>(user);
    return reduce && ReductionKind(reduce) == kAdd;
  });
}

// Looks through views and conversions, neither of which changes what a value means.
Labeled Core(Labeled tensor) {
  tensor = Peel(std::move(tensor));
  while (IsFloatConvert(tensor.value.getDefiningOp())) {
    tensor = PeeledOperand(tensor, 0);
  }
  return tensor;
}

Labeled Operand(const Labeled& of, unsigned index) { return Core(PeeledOperand(of, index)); }

bool IsMinusInfinity(Value value) { return SplatNumber(value) == -INFINITY; }

// Whether no finite number of the value's type is below it.
bool IsLowest(Value value) {
  auto real = mlir::dyn_cast_or_null<mlir::FloatAttr>(SplatElement(value));
  return real && real.getValue().isNegative() &&
         (real.getValue().isInfinity() || real.getValue().isLargest());
}

class Dissector {
 public:
  explicit Dissector(const Site& site)
      : site_(site), mix_(site.mix), scores_(mix_.operand(site.side).labels), keys_(mix_.summed()) {
    parts_.value = mix_.operand(1 - site.side);
    parts_.output = mix_.result;
    TakeKeyMask();
  }

  AttentionParts Run() && {
    const char* obstacle = ReadProbabilities();
    if (obstacle == nullptr) obstacle = ReadProduct();
    if (obstacle == nullptr) obstacle = CheckUsers();
    if (obstacle != nullptr) parts_.obstacle = obstacle;
    return std::move(parts_);
  }

 private:
  // Where the keys are padded, both operands of the second product are zeroed beyond them.
  void TakeKeyMask() {
    const Labeled weights = Peel(probabilities_);
    const Labeled values = Peel(parts_.value);
    const auto is_zeroed = [](const Labeled& tensor) {
      return DefinedBy(tensor.value, kSelect) != nullptr &&
             SplatNumber(Operand(tensor, 2).value) == 0;
    };
    if (!is_zeroed(weights) || !is_zeroed(values)) return;
    const Labeled mask = Operand(weights, 0);
    const std::optional<SizeArgument> size = AsSizeArgument(mask.value);
    if (!size || size->least < 1 || mask.labels != keys_ || Operand(values, 0) != mask) return;
    // A feature along which V repeats would be lost.
    if (!Without(parts_.value.labels, values.labels + scores_).empty()) return;
    parts_.key_mask = mask;
    probabilities_ = PeeledOperand(weights, 1);
    parts_.value = {values.value.getDefiningOp()->getOperand(1), values.labels};
  }

  bool IsPerRow(const Labeled& tensor) const { return Intersect(tensor.labels, keys_).empty(); }

  // The input of `tensor`, if that is a reduction of `kind` over exactly the keys.
  std::optional<Labeled> ReducedInput(const Labeled& tensor, Elementwise kind) const {
    auto reduce = tensor.value.getDefiningOp<stablehlo::ReduceOp>();
    if (!reduce || ReductionKind(reduce) != kind || reduce.getDimensions().size() != keys_.size()) {
      return std::nullopt;
    }
    const Value start = reduce.getInitValues().front();
    if (kind == kMaximum ? !IsLowest(start) : SplatNumber(start) != (kind == kAnd ? 1 : 0)) {
      return std::nullopt;
    }
    Labeled input{.value = reduce.getInputs().front()};
    size_t kept = 0;
    for (int64_t d = 0; d < RankOf(input.value); ++d) {
      input.labels += llvm::is_contained(reduce.getDimensions(), d) ? '?' : tensor.labels[kept++];
    }
    input = Core(input);
    if (!parts_.key_mask.value) return input;
    const bool is_masked = DefinedBy(input.value, kSelect) != nullptr &&
                           Covers(Operand(input, 0), parts_.key_mask) &&
                           SplatNumber(Operand(input, 2).value) == SplatNumber(start);
    return is_masked ? std::optional(Operand(input, 1)) : std::nullopt;
  }

  // Whether `tensor` reduces `whole` over the keys.
  bool Reduces(const Labeled& tensor, Elementwise kind, const Labeled& whole) const {
    const std::optional<Labeled> input = ReducedInput(tensor, kind);
    return input && Covers(*input, whole);
  }

  bool Covers(const Labeled& reduced, Labeled whole) const {
    for (char& label : whole.labels) label = Has(keys_, label) ? '?' : label;
    return reduced == whole;
  }

  // The sum may leave out what a mask zeroes afterwards, since those terms are 0 anyway.
  bool Sums(const Labeled& tensor, const Labeled& exponentials) const {
    const std::optional<Labeled> terms = ReducedInput(tensor, kAdd);
    if (!terms || Covers(*terms, exponentials)) return terms.has_value();
    const unsigned kept = parts_.zeroed_when ? 2 : 1;
    return parts_.zeroed.value && !IsPerRow(parts_.zeroed) &&
           DefinedBy(terms->value, kSelect) != nullptr &&
           Covers(Operand(*terms, 0), parts_.zeroed) &&
           Covers(Operand(*terms, kept), exponentials) &&
           SplatNumber(Operand(*terms, 3 - kept).value) == 0;
  }

  // Whether the keys that are zeroed after the softmax had scores of -inf before it.
  bool ZeroesOnlyMaskedKeys() const {
    const Labeled logits = Core(parts_.logits);
    return DefinedBy(logits.value, kSelect) != nullptr && Operand(logits, 0) == parts_.zeroed &&
           IsMinusInfinity(Operand(logits, parts_.zeroed_when ? 1 : 2).value);
  }

  // Whether applying `factor` divides by the sum of `exponentials`.
  bool Normalises(const RowFactor& factor, const Labeled& exponentials) const {
    const Labeled core = Core(factor.value);
    if (factor.divides) return Sums(core, exponentials);
    return DefinedBy(core.value, kDivide) != nullptr && SplatNumber(Operand(core, 0).value) == 1 &&
           Sums(Operand(core, 1), exponentials);
  }

  // Splits `tensor` into a factor for each row and the rest, which it becomes.
  std::optional<RowFactor> TakeFactor(Labeled& tensor) const {
    const bool divides = DefinedBy(tensor.value, kDivide) != nullptr;
    if (!divides && DefinedBy(tensor.value, kMultiply) == nullptr) return std::nullopt;
    for (const unsigned side : {1U, 0U}) {
      const Labeled factor = PeeledOperand(tensor, side);
      if (!IsPerRow(factor) || (divides && side == 0)) continue;
      tensor = Operand(tensor, 1 - side);
      return RowFactor{factor, divides};
    }
    return std::nullopt;
  }

  bool TakeZeroing(Labeled& tensor) {
    if (DefinedBy(tensor.value, kSelect) == nullptr) return false;
    for (const unsigned side : {1U, 2U}) {
      if (SplatNumber(Operand(tensor, side).value) != 0) continue;
      parts_.zeroed = Operand(tensor, 0);
      parts_.zeroed_when = side == 1;
      tensor = Operand(tensor, 3 - side);
      return true;
    }
    return false;
  }

  // Looks for the division among the ops that follow the second product.
  bool IsNormalisedAfterwards(const Labeled& exponentials) {
    if (!IsPlainProduct(site_.mix) || !site_.mix.getAlpha().isExactlyValue(1)) return false;
    Labeled tensor = mix_.result;
    while (tensor.value.hasOneUse()) {
      mlir::OpOperand& use = *tensor.value.use_begin();
      Operation* user = use.getOwner();
      if (user->getBlock() != site_.mix->getBlock()) return false;
      if (auto transpose = mlir::dyn_cast<stablehlo::TransposeOp>(user)) {
        Labels turned;
        for (const int64_t from : transpose.getPermutation()) turned += tensor.labels[from];
        tensor = {transpose, turned};
      } else if (IsFloatConvert(user)) {
        tensor.value = user->getResult(0);
      } else {
        const std::optional<Elementwise> kind = ElementwiseKind(user);
        if (kind != kMultiply && (kind != kDivide || use.getOperandNumber() != 0)) return false;
        parts_.output = {user->getResult(0), tensor.labels};
        return Normalises({Operand(parts_.output, 1 - use.getOperandNumber()), kind == kDivide},
                          exponentials);
      }
    }
    return false;
  }

  // Whether `tensor` is each row's maximum, or a stand-in that differs only where that is infinite.
  bool IsRowMaximum(const Labeled& tensor, const Labeled& logits) const {
    if (DefinedBy(tensor.value, kSelect) != nullptr) {
      const Labeled test = Operand(tensor, 0);
      return DefinedBy(test.value, kIsFinite) != nullptr &&
             Operand(test, 0) == Operand(tensor, 1) && SplatNumber(Operand(tensor, 2).value) == 0 &&
             IsRowMaximum(Operand(tensor, 1), logits);
    }
    if (DefinedBy(tensor.value, kMaximum) != nullptr) {
      return llvm::any_of(llvm::seq(2U), [&](unsigned side) {
        return IsLowest(Operand(tensor, side).value) &&
               IsRowMaximum(Operand(tensor, 1 - side), logits);
      });
    }
    return Reduces(tensor, kMaximum, logits);
  }

  // The operand of `test`, if that has the value `truth` exactly where the operand is -inf.
  static std::optional<Labeled> TestedForMinusInfinity(const Labeled& test, bool truth) {
    if (DefinedBy(test.value, kNot) != nullptr) {
      return TestedForMinusInfinity(Operand(test, 0), !truth);
    }
    auto compare = test.value.getDefiningOp<stablehlo::CompareOp>();
    using stablehlo::ComparisonDirection;
    if (!compare || compare.getComparisonDirection() !=
                        (truth ? ComparisonDirection::EQ : ComparisonDirection::NE)) {
      return std::nullopt;
    }
    if (IsMinusInfinity(compare.getRhs())) return Operand(test, 0);
    if (IsMinusInfinity(compare.getLhs())) return Operand(test, 1);
    return std::nullopt;
  }

  // Whether `test` has the value `truth` exactly in the rows that are all -inf.
  bool FindsMaskedRows(const Labeled& test, bool truth, const Labeled& logits) const {
    if (DefinedBy(test.value, kNot) != nullptr) {
      return FindsMaskedRows(Operand(test, 0), !truth, logits);
    }
    if (const std::optional<Labeled> each = ReducedInput(test, truth ? kAnd : kOr)) {
      const std::optional<Labeled> tested = TestedForMinusInfinity(*each, truth);
      return tested && Covers(*tested, logits);
    }
    const std::optional<Labeled> tested = TestedForMinusInfinity(test, truth);
    return tested && Reduces(*tested, kMaximum, logits) &&
           IsMinusInfinity(tested->value.getDefiningOp()->getOperand(1));
  }

  // A fused kernel never holds whole probabilities, so it cannot round them as written. Rounding
  // to the values' own type is only how a 16-bit product is spelt; any coarser one is meant.
  bool RoundsProbabilities() const {
    const mlir::Type values = ElementOf(Core(parts_.value).value);
    for (Labeled tensor = Peel(probabilities_); IsFloatConvert(tensor.value.getDefiningOp());
         tensor = PeeledOperand(tensor, 0)) {
      const mlir::Type to = ElementOf(tensor.value);
      const mlir::Type from = ElementOf(PeeledOperand(tensor, 0).value);
      if (!Widens(from, to) && to != values && !Widens(values, to)) return true;
    }
    return false;
  }

  const char* ReadProbabilities() {
    if (RoundsProbabilities()) return "the probabilities are rounded more coarsely than the values";
    Labeled tensor = Core(probabilities_);
    std::vector<RowFactor> factors;
    size_t outside_zeroing = 0;
    while (tensor.value.getDefiningOp() != site_.exponential) {
      if (std::optional<RowFactor> factor = TakeFactor(tensor)) {
        factors.push_back(*std::move(factor));
      } else if (!parts_.zeroed.value && TakeZeroing(tensor)) {
        outside_zeroing = factors.size();
      } else {
        return kChangedByKey;
      }
    }
    if (tensor.labels.size() != scores_.size() || keys_.empty()) {
      return "the second product repeats the probabilities";
    }
    const auto normaliser =
        llvm::find_if(factors, [&](const RowFactor& factor) { return Normalises(factor, tensor); });
    const auto position = static_cast<size_t>(normaliser - factors.begin());
    if (normaliser == factors.end() && !IsNormalisedAfterwards(tensor)) {
      return "the exponentials are not divided by their sum over the dimensions that the second "
             "product contracts";
    }
    if (parts_.zeroed.value && (position != outside_zeroing || position + 1 != factors.size())) {
      return "rows are zeroed before the probabilities are complete";
    }
    for (auto [i, factor] : llvm::enumerate(factors)) {
      if (i != position) parts_.factors.push_back(factor);
    }

    parts_.logits = PeeledOperand(tensor, 0);
    const Labeled shifted = Core(parts_.logits);
    if (DefinedBy(shifted.value, kSubtract) != nullptr &&
        IsRowMaximum(Operand(shifted, 1), Operand(shifted, 0))) {
      parts_.logits = PeeledOperand(shifted, 0);
      parts_.subtracts_maximum = true;
    }
    if (!IsPerRow(parts_.zeroed)) return ZeroesOnlyMaskedKeys() ? nullptr : kChangedByKey;
    if (parts_.zeroed.value &&
        FindsMaskedRows(parts_.zeroed, parts_.zeroed_when, Core(parts_.logits))) {
      // As written, a row that only underflows gives NaN. The op cannot tell it from one of -inf.
      if (!parts_.subtracts_maximum) return "masked rows are zeroed, but no maximum is subtracted";
      parts_.zero_masked_rows = true;
      parts_.zeroed = {};
    }
    return nullptr;
  }

  // Whether `tensor` is the product, except where a mask puts the lowest number in its place.
  bool IsMaskedProduct(const Labeled& tensor) const {
    if (DefinedBy(tensor.value, kSelect) == nullptr) {
      return tensor.value.getDefiningOp() == site_.scores;
    }
    return llvm::any_of(llvm::seq(1U, 3U), [&](unsigned side) {
      return IsLowest(Operand(tensor, side).value) &&
             Operand(tensor, 3 - side).value.getDefiningOp() == site_.scores &&
             !parts_.inside.contains(Operand(tensor, 0).value.getDefiningOp());
    });
  }

  const char* ReadProduct() {
    std::vector<Labeled> seen = {parts_.logits};
    for (size_t i = 0; i < seen.size() && i < 8 * kMostOps; ++i) {
      const Labeled tensor = seen[i];
      Operation* op = tensor.value.getDefiningOp();
      if (tensor.labels.size() != scores_.size()) continue;
      if (op == site_.scores) {
        if (parts_.product && parts_.product_labels != tensor.labels) {
          return "the scores are combined with their own transpose";
        }
        parts_.product = site_.scores;
        parts_.product_labels = tensor.labels;
      } else if (IsElementwise(op)) {
        for (Value operand : op->getOperands()) seen.push_back(Peel({operand, tensor.labels}));
      }
    }
    if (!parts_.product) return "the scores are reshaped, cut or joined before the softmax";
    if (parts_.product->getBlock() != site_.mix->getBlock()) {
      return "the scores are computed outside the loop or branch that uses them";
    }
    GemmTensors product(parts_.product);
    if (!product.Rename(parts_.product_labels, mix_.lhs.labels + mix_.rhs.labels)) {
      return "there are too many dimensions";
    }
    const int key_side = IsPerRow(product.lhs) ? 1 : 0;
    parts_.key = product.operand(key_side);
    parts_.query = product.operand(1 - key_side);
    if (!IsPerRow(parts_.query)) return "the softmax runs over dimensions of both factors";
    if (ElementOf(parts_.logits.value).isF64() && !AccumulatorType(parts_.product).isF64()) {
      return "the softmax is more precise than the products";
    }
    return nullptr;
  }

  const char* CheckUsers() {
    constexpr const char* kOtherUsers = "the scores or the probabilities have another user";
    parts_.has_other_users = true;
    llvm::SmallVector<Operation*> pending = {parts_.product};
    while (!pending.empty()) {
      Operation* op = pending.pop_back_val();
      if (op == parts_.output.value.getDefiningOp() || !parts_.inside.insert(op).second) continue;
      const bool belongs = op == parts_.product || op == site_.mix || IsElementwise(op) ||
                           IsViewOp(op) || mlir::isa<stablehlo::ReduceOp>(op);
      if (!belongs || parts_.inside.size() > kMostOps) return kOtherUsers;
      llvm::append_range(pending, op->getUsers());
    }
    const auto is_inside = [&](const Labeled& tensor) {
      return tensor.value && parts_.inside.contains(tensor.value.getDefiningOp());
    };
    if (is_inside(parts_.value) || is_inside(parts_.zeroed) ||
        llvm::any_of(parts_.factors,
                     [&](const RowFactor& each) { return is_inside(each.value); }) ||
        llvm::any_of(site_.mix->getOperands().drop_front(2),
                     [&](Value addend) { return is_inside({.value = addend}); })) {
      return kOtherUsers;
    }
    // A statistic of the scores, such as their mean, cannot be an input of the score function.
    llvm::SmallSetVector<Operation*, 16> behind;
    behind.insert(parts_.logits.value.getDefiningOp());
    for (size_t i = 0; i < behind.size(); ++i) {
      Operation* op = behind[i];
      if (op == parts_.product) continue;
      if (!IsElementwise(op) && !mlir::isa<stablehlo::TransposeOp>(op)) return kOtherUsers;
      for (Value operand : op->getOperands()) {
        if (is_inside({.value = operand})) behind.insert(operand.getDefiningOp());
      }
    }
    parts_.has_other_users = false;
    parts_.ignores_row_shift = parts_.subtracts_maximum && IsMaskedProduct(Core(parts_.logits));
    return nullptr;
  }

  Site site_;
  const GemmTensors mix_;
  const Labels scores_;
  const Labels keys_;
  Labeled probabilities_ = mix_.operand(site_.side);
  AttentionParts parts_;
};

}  // namespace

std::optional<Site> FindSite(GemmOp mix) {
  for (const int side : {0, 1}) {
    Operation* exponential = SearchBack(mix->getOperand(side), [](Operation* op) {
      return ElementwiseKind(op) == kExponential && IsSummed(op->getResult(0));
    });
    if (exponential == nullptr) continue;
    Operation* scores = SearchBack(exponential->getOperand(0), llvm::IsaPred<GemmOp>);
    if (scores != nullptr) return Site{mlir::cast<GemmOp>(scores), exponential, mix, side};
  }
  return std::nullopt;
}

AttentionParts TakeApart(const Site& site) { return Dissector(site).Run(); }

}  // namespace gemmsmith
