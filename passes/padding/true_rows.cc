#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "ir/problems.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"
#include "passes/attention/attention.h"
#include "passes/attention/key_limit.h"
#include "passes/padding/analysis.h"
#include "passes/padding/skip_padding.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;
using enum Elementwise;
using enum hlo::ComparisonDirection;

bool HasLength(const ValueLimits& limits) {
  return llvm::any_of(limits, [](const Limit& x) { return x.formula == Limit::kLength; });
}

// A tensor's letters for the batch's sequences, if it has one, and for their tokens.
struct Axes {
  Labels all() const { return sequence + token; }

  Labels sequence;
  char token = 0;
};

// A use that reads only some tokens.
struct Filter {
  mlir::OpOperand* use;
  Axes axes;
  std::function<Labeled()> ends;  // Makes the ops that tell which, as KeysOf does.
};

class TrueRows {
 public:
  explicit TrueRows(mlir::func::FuncOp function) : function_(function), analysis_(function) {
    for (Value argument : function.getArguments()) {
      if (!AsSizeArgument(argument) && stages_.Of(argument) == proto::CALL_STAGE)
        from_caller_.insert(argument);
    }
    for (Operation& op : function.front()) {
      const auto reads = [&](const llvm::DenseSet<Value>& set) {
        return llvm::any_of(InputsOf(&op), [&](Value input) { return set.contains(input); });
      };
      if (reads(from_caller_)) from_caller_.insert_range(op.getResults());
      if (reads(late_) || IsTunable(&op) || hlo::IsControlFlow(&op))
        late_.insert_range(op.getResults());
    }
  }

  // Whether some GEMM would have fewer rows.
  bool Plan() {
    for (auto attention : function_.front().getOps<AttentionOp>()) Consider(attention);
    if (attentions_.empty()) return false;
    analysis_.FollowUses(
        [&](mlir::OpOperand& use, const ValueLimits& needed) { return Propose(use, needed); });
    return llvm::any_of(function_.front().getOps<GemmOp>(),
                        [&](GemmOp gemm) { return HasLength(analysis_.Of(gemm.getResult())); });
  }

  void Apply() {
    Value lengths = builder_.Splat(Integers(sequences_), 1.0);
    for (const auto& [attention, axes] : attentions_) Lengthen(lengths, KeysOf(attention), axes);
    for (const Filter& filter : filters_) Lengthen(lengths, filter.ends(), filter.axes);
    for (Value argument : function_.getArguments()) KeepNonFinite(lengths, argument);
    const Value rows = builder_.Create<TrueRowsOp>(
        TypeOf(size_mask_).clone({sequences_, tokens_.extent}), lengths, size_mask_);
    MoveToFront(rows.getDefiningOp());

    const auto spelt = [&](GraphBuilder& builder, const Axes& axes) -> Labeled {
      return {axes.sequence.empty() ? builder.Reshape(rows, tokens_.extent) : rows, axes.all()};
    };
    for (auto [attention, axes] : attentions_) {
      GraphBuilder builder(attention);
      const AttentionTensors tensors(attention);
      attention.getKeyMaskMutable().assign(
          builder.Arrange(spelt(builder, axes), tensors.scores, tensors.sizes()));
    }
    for (const Filter& filter : filters_) {
      GraphBuilder builder(filter.use->getOwner());
      const Value value = filter.use->get();
      filter.use->set(builder.Mask({value, LabelsOf(value)}, spelt(builder, filter.axes), 0));
    }
  }

 private:
  mlir::RankedTensorType Integers(llvm::ArrayRef<int64_t> shape) {
    return mlir::RankedTensorType::get(shape, builder_.getI32Type());
  }

  // Whether it can be computed before any product.
  bool IsEarly(Value value) const { return !late_.contains(value); }

  // The letters of a value along which its tokens lie.
  Labels TokenLetters(const Labeled& tensor) const {
    Labels letters;
    for (const Limit& limit : analysis_.Made(tensor.value)) {
      const auto within = WithinDimension(limit, ShapeOf(tensor.value));
      if (within && within->second == tokens_ &&
          ShapeOf(tensor.value)[within->first] == tokens_.extent)
        letters += tensor.labels[within->first];
    }
    return letters;
  }

  // Any letter of the right size may stand for the sequences, since the lengths are worked out
  // along the same one. A wrong guess only makes them longer.
  std::optional<Axes> AxesOf(const Labels& letters, char token, const LabelSizes& sizes) const {
    if (sequences_ == 1) return Axes{"", token};
    for (const char letter : letters) {
      if (letter != token && sizes.Of(letter) == sequences_) return Axes{Labels(1, letter), token};
    }
    return std::nullopt;
  }

  ValueLimits LimitsOn(const Labeled& tensor, const Axes& axes) const {
    const auto on = [&](char letter, const Limit& limit) {
      return OnElements(limit, static_cast<int64_t>(tensor.labels.find(letter)),
                        ShapeOf(tensor.value));
    };
    ValueLimits limits = {on(axes.token, Limit::Length(tokens_.extent))};
    if (!axes.sequence.empty()) limits.push_back(on(axes.sequence[0], Limit::Sequence(sequences_)));
    return limits;
  }

  // The first attention whose keys the caller masks decides what the tokens are.
  void Consider(AttentionOp attention) {
    const Labels masked = MaskedLetters(attention);
    const auto from_caller = [&](Value input) { return from_caller_.contains(input); };
    if (!attention.getKeyMask() || masked.empty() ||
        llvm::none_of(attention.getInputs(), from_caller) ||
        !llvm::all_of(attention.getInputs(), [&](Value input) { return IsEarly(input); })) {
      return;
    }
    const AttentionTensors tensors(attention);
    const Value size_mask = Peel({attention.getKeyMask(), tensors.scores}).value;
    const Labels batch = Intersect(masked, Intersect(tensors.key.labels, tensors.value.labels));
    const Labels sequences = Without(batch, tensors.keys());
    if (!size_mask_ && AsSizeArgument(size_mask)) {
      size_mask_ = size_mask;
      tokens_ = LimitsOfMask(size_mask).front();
      sequences_ = sequences.empty() ? 1 : tensors.sizes().Of(sequences[0]);
    }
    const std::optional<Axes> axes = AxesOf(sequences, tensors.keys()[0], tensors.sizes());
    if (size_mask == size_mask_ && axes) attentions_.insert({attention, *axes});
  }

  // A select or a product drops the tokens where its mask is 0.
  std::optional<Filter> MaskFilter(mlir::OpOperand& use, char token) {
    Operation* op = use.getOwner();
    const unsigned index = use.getOperandNumber();
    const bool selects = ElementwiseKind(op) == kSelect;
    if (selects ? index == 0 : ElementwiseKind(op) != kMultiply) return std::nullopt;
    const Labeled tensor = {use.get(), LabelsOf(use.get())};
    const Labeled mask = Peel({op->getOperand(selects ? 0 : 1 - index), tensor.labels});
    const std::optional<Axes> axes = AxesOf(mask.labels, token, SizesOf(tensor));
    if (!IsEarly(mask.value) || !from_caller_.contains(mask.value) || !axes ||
        !Has(mask.labels, token) || !Without(mask.labels, axes->all()).empty()) {
      return std::nullopt;
    }
    return Filter{&use, *axes, [=, this] {
                    const Value zero = builder_.Splat(TypeOf(mask.value), 0.0);
                    return EndsOf(
                        {builder_.Create<hlo::CompareOp>(mask.value, zero, index == 2 ? EQ : NE),
                         mask.labels},
                        token);
                  }};
  }

  // A slice or a gather picks tokens, as a classifier does.
  std::optional<Filter> PickFilter(mlir::OpOperand& use, char token) {
    const Labeled tensor = {use.get(), LabelsOf(use.get())};
    const auto d = static_cast<int64_t>(tensor.labels.find(token));
    const std::optional<Axes> axes = AxesOf(tensor.labels, token, SizesOf(tensor));
    if (!axes || use.getOperandNumber() != 0) return std::nullopt;
    if (auto slice = mlir::dyn_cast<hlo::SliceOp>(use.getOwner());
        slice && slice.getLimitIndices()[d] <= tokens_.least) {
      const auto end = static_cast<double>(slice.getLimitIndices()[d]);
      return Filter{&use, *axes,
                    [=, this] { return Labeled{builder_.Splat(Integers({}), end), ""}; }};
    }
    auto gather = mlir::dyn_cast<hlo::GatherOp>(use.getOwner());
    if (!gather || !llvm::is_contained(gather.getDimensionNumbers().getStartIndexMap(), d))
      return std::nullopt;
    // An index that follows from the sizes alone is usually that of the last token.
    const Value indices = gather.getStartIndices();
    if (!IsEarly(indices) || CountOf(indices) > sequences_ * tokens_.extent ||
        (!from_caller_.contains(indices) && !SplatElement(indices))) {
      return std::nullopt;
    }
    return Filter{&use, *axes, [=, this] { return EndsOf(gather, *axes); }};
  }

  ValueLimits Propose(mlir::OpOperand& use, const ValueLimits& needed) {
    Operation* op = use.getOwner();
    if (op->getBlock() != &function_.front() || IsEarly(use.get())) return {};
    if (auto attention = mlir::dyn_cast<AttentionOp>(op)) {
      const auto* found = attentions_.find(attention);
      const unsigned index = use.getOperandNumber();
      if (found == attentions_.end() || (index != 1 && index != 2)) return {};
      return LimitsOfFactor(
          use, LimitsOn({attention.getKeyMask(), attention.getScores().str()}, found->second));
    }
    const Labeled tensor = {use.get(), LabelsOf(use.get())};
    for (const char token : HasLength(needed) ? "" : TokenLetters(tensor)) {
      const std::optional<Filter> filter =
          IsElementwise(op) ? MaskFilter(use, token) : PickFilter(use, token);
      if (filter) return LimitsOn(tensor, filters_.emplace_back(*filter).axes);
    }
    return {};
  }

  // Each of these gives, for some rows, one more than the last token that they need.
  Labeled KeysOf(AttentionOp attention) {
    const KeyRange kept = KeptKeys(attention, builder_);
    Labeled ends = {kept.end, kept.labels};
    const AttentionTensors tensors(attention);
    for (const char query : Intersect(TokenLetters(tensors.result), ends.labels))
      ends.value = builder_.Mask(ends, {size_mask_, Labels(1, query)}, 0);
    return ends;
  }

  Labeled EndsOf(const Labeled& kept, char token) {
    const mlir::RankedTensorType type = Integers(ShapeOf(kept.value));
    const Value index = builder_.Create<hlo::IotaOp>(type, kept.labels.find(token));
    Labeled ends = {builder_.Apply(kAdd, {index, builder_.Splat(type, 1.0)}), kept.labels};
    ends.value = builder_.Mask(ends, kept, 0);
    return {builder_.Mask(ends, {size_mask_, Labels(1, token)}, 0), kept.labels};
  }

  // Where the gather's slices start along a dimension of its operand, as one row.
  Value StartsOf(hlo::GatherOp gather, int64_t d) {
    const hlo::GatherDimensionNumbersAttr numbers = gather.getDimensionNumbers();
    const llvm::ArrayRef<int64_t> indexed = numbers.getStartIndexMap();
    const int64_t component = llvm::find(indexed, d) - indexed.begin();
    Value starts = gather.getStartIndices();
    if (indexed.size() > 1)
      starts = builder_.Slice(starts, numbers.getIndexVectorDim(), component, component + 1);
    // A float holds every index that is in range, whatever the type, and keeps the order of the
    // rest.
    starts = builder_.Convert(builder_.Reshape(starts, CountOf(starts)), builder_.getF64Type());
    const int64_t last = ShapeOf(gather.getOperand())[d] - gather.getSliceSizes()[d];
    const Value clamped =
        builder_.Apply(kClamp, {builder_.Splat(TypeOf(starts), 0.0), starts,
                                builder_.Splat(TypeOf(starts), static_cast<double>(last))});
    return builder_.Convert(clamped, builder_.getI32Type());
  }

  Labeled EndsOf(hlo::GatherOp gather, const Axes& axes) {
    const Labels letters = LabelsOf(gather.getOperand());
    const auto token = static_cast<int64_t>(letters.find(axes.token));
    const Value starts = StartsOf(gather, token);
    const Value size =
        builder_.Splat(TypeOf(starts), static_cast<double>(gather.getSliceSizes()[token]));
    const Labeled ends = {builder_.Apply(kAdd, {starts, size}), Labels(1, axes.token)};
    const auto sequence = static_cast<int64_t>(letters.find(axes.sequence));
    if (axes.sequence.empty() || gather.getSliceSizes()[sequence] != 1 ||
        !llvm::is_contained(gather.getDimensionNumbers().getStartIndexMap(), sequence)) {
      return ends;
    }
    // Each slice lengthens only the sequence that it is taken from.
    const mlir::RankedTensorType table = Integers({sequences_, CountOf(starts)});
    const Value is_own = builder_.Create<hlo::CompareOp>(
        builder_.Broadcast(StartsOf(gather, sequence), table.getShape(), 1),
        builder_.Create<hlo::IotaOp>(table, 0), EQ);
    return {builder_.Mask({builder_.Broadcast(ends.value, table.getShape(), 1), axes.all()},
                          {is_own, axes.all()}, 0),
            axes.all()};
  }

  // A NaN under a mask reaches the result as the graph is written, so its token stays.
  void KeepNonFinite(Value& lengths, Value argument) {
    if (!from_caller_.contains(argument) || !ElementOf(argument).isFloat()) return;
    const Labeled tensor = {argument, LabelsOf(argument)};
    // Masks are often made of infinities, but only attention reads those.
    for (const char token : FeedsProduct(argument) ? TokenLetters(tensor) : "") {
      const Value flawed = builder_.Apply(kNot, builder_.Apply(kIsFinite, argument));
      const Labeled ends = EndsOf({flawed, tensor.labels}, token);
      Lengthen(lengths, ends, AxesOf(tensor.labels, token, SizesOf(tensor)).value_or(Axes()));
    }
  }

  // Whether it reaches a gemm, or an attention other than through its score function.
  static bool FeedsProduct(Value value) {
    llvm::SetVector<Value> reached;
    reached.insert(value);
    for (size_t i = 0; i < reached.size(); ++i) {
      for (mlir::OpOperand& use : reached[i].getUses()) {
        Operation* user = use.getOwner();
        if (!mlir::isa<GemmOp, AttentionOp>(user)) {
          reached.insert_range(user->getResults());
        } else if (mlir::isa<GemmOp>(user) || use.getOperandNumber() < 3) {
          return true;
        }
      }
    }
    return false;
  }

  void Lengthen(Value& lengths, const Labeled& ends, const Axes& axes) {
    const Labeled most = builder_.Reduce(ends, Without(ends.labels, axes.sequence), kMaximum);
    const Value spread =
        most.labels.empty() ? builder_.Broadcast(most.value, sequences_, {}) : most.value;
    lengths = builder_.Apply(kMaximum, {lengths, spread});
  }

  // With all that it is made from.
  void MoveToFront(Operation* last) {
    llvm::DenseSet<Operation*> needed = {last};
    mlir::Block& block = function_.front();
    const auto ops = llvm::to_vector(llvm::make_pointer_range(llvm::reverse(block)));
    for (Operation* op : ops) {
      if (!needed.contains(op)) continue;
      for (Value input : InputsOf(op)) needed.insert(input.getDefiningOp());
      op->moveBefore(&block, block.begin());
    }
  }

  mlir::func::FuncOp function_;
  GraphBuilder builder_{&function_.front().back()};
  PaddingAnalysis analysis_;
  StageAnalysis stages_;
  llvm::DenseSet<Value> from_caller_;
  llvm::DenseSet<Value> late_;

  Value size_mask_;  // Of the tokens.
  Limit tokens_;
  int64_t sequences_ = 1;
  llvm::MapVector<AttentionOp, Axes> attentions_;
  std::vector<Filter> filters_;
};

}  // namespace

void FindTrueRows(mlir::func::FuncOp function, const PassEnvironment& environment) {
  if (!IsPadded(function) || !environment.target->capabilities().skips_padding) return;
  // The lengths last for one stage.
  for (unsigned i = 0; i < function.getNumArguments(); ++i) {
    if (ArgumentStage(function, i) == proto::CONTEXT_STAGE) return;
  }
  TrueRows rows(function);
  if (!rows.Plan()) return;
  rows.Apply();
  EraseUnusedOps(function);
  MergeEqualOps(function);
  environment.Explain("skip-padding", function.getLoc(),
                      "each sequence is computed only as far as its mask keeps tokens");
}

}  // namespace gemmsmith
