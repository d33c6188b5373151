#include "passes/padding/analysis.h"

#include <functional>
#include <optional>
#include <utility>

#include "passes/attention/attention.h"
#include "passes/rewriting/match.h"
#include "passes/rewriting/ties.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;

void AddAll(ValueLimits& to, const ValueLimits& more) {
  for (const Limit& limit : more) {
    if (!llvm::is_contained(to, limit)) to.push_back(limit);
  }
}

ValueLimits Common(ValueLimits a, const ValueLimits& b) {
  llvm::erase_if(a, [&](const Limit& limit) { return !llvm::is_contained(b, limit); });
  return a;
}

// Moves limits from an operand to a result, or back.
ValueLimits Carry(const ValueLimits& limits, mlir::OpOperand& use, Value result, bool forward) {
  Operation* op = use.getOwner();
  if (limits.empty() || IsElementwise(op) || mlir::isa<hlo::ReshapeOp, ContiguousOp>(op))
    return limits;
  const llvm::ArrayRef<int64_t> from = ShapeOf(forward ? use.get() : result);
  const llvm::ArrayRef<int64_t> to = ShapeOf(forward ? result : use.get());
  const Ties ties = TiesOf(use);
  ValueLimits carried;
  for (const Limit& limit : limits) {
    const auto within = WithinDimension(limit, from);
    if (!within) continue;
    const int64_t d =
        forward ? ties[within->first] : llvm::find(ties, within->first) - ties.begin();
    if (d >= 0 && d < std::ssize(to) && to[d] == from[within->first])
      carried.push_back(OnElements(within->second, d, to));
  }
  return carried;
}

// What a mask on one of the op's operands, or on the keys, hides of this one.
ValueLimits Masked(mlir::OpOperand& use) {
  Operation* op = use.getOwner();
  const unsigned index = use.getOperandNumber();
  if (ElementwiseKind(op) == Elementwise::kSelect && index == 1)
    return LimitsOfMask(op->getOperand(0));
  auto attention = mlir::dyn_cast<AttentionOp>(op);
  if (!attention || !attention.getKeyMask() || index == 0) return {};
  const ValueLimits limits = LimitsOfMask(attention.getKeyMask());
  if (index <= 2) return LimitsOfFactor(use, limits);
  return RankOf(use.get()) == RankOf(attention.getKeyMask()) ? limits : ValueLimits();
}

}  // namespace

ValueLimits LimitsOfFactor(mlir::OpOperand& use, const ValueLimits& on_scores) {
  const AttentionTensors tensors(mlir::cast<AttentionOp>(use.getOwner()));
  const Labeled& factor = use.getOperandNumber() == 1 ? tensors.key : tensors.value;
  ValueLimits limits;
  for (const Limit& limit : on_scores) {
    const auto within = WithinDimension(limit, tensors.sizes().Shape(tensors.scores));
    const size_t position =
        within ? factor.labels.find(tensors.scores[within->first]) : Labels::npos;
    if (position == Labels::npos) continue;
    limits.push_back(
        OnElements(within->second, static_cast<int64_t>(position), ShapeOf(factor.value)));
  }
  return limits;
}

PaddingAnalysis::PaddingAnalysis(mlir::func::FuncOp function) : function_(function) {
  for (Value argument : function.getArguments()) made_[argument] = ReadLimits(argument);
  Forward(function.front());
}

void PaddingAnalysis::FollowUses(Proposal propose) {
  propose_ = std::move(propose);
  Backward(function_.front());
}

ValueLimits PaddingAnalysis::Of(Value value) const {
  ValueLimits limits = Made(value);
  AddAll(limits, used_.lookup(value));
  return limits;
}

ValueLimits PaddingAnalysis::MadeFromPadding(Value result) const {
  Operation* op = result.getDefiningOp();
  const auto of = [&](unsigned index) {
    mlir::OpOperand& use = op->getOpOperand(index);
    return Carry(made_.lookup(use.get()), use, result, /*forward=*/true);
  };
  // Some elements of these come from one operand and some from another.
  if (mlir::isa<hlo::PadOp, TrueRowsOp>(op)) return {};
  const bool selects = ElementwiseKind(op) == Elementwise::kSelect;
  const bool updates = mlir::isa<hlo::DynamicUpdateSliceOp>(op);
  ValueLimits limits;
  if (selects || updates || mlir::isa<hlo::ConcatenateOp>(op)) {
    const unsigned first = selects ? 1 : 0;
    limits = of(first);
    for (unsigned i = first + 1; i < (updates ? 2 : op->getNumOperands()); ++i)
      limits = Common(limits, of(i));
    if (selects) AddAll(limits, of(0));
    return limits;
  }
  for (unsigned i = 0; i < op->getNumOperands(); ++i) AddAll(limits, of(i));
  return limits;
}

void PaddingAnalysis::Forward(mlir::Block& block) {
  for (Operation& op : block) {
    if (auto fusion = mlir::dyn_cast<FusionOp>(op)) {
      mlir::Block& body = fusion.getBody().front();
      for (auto [inner, outer] : llvm::zip(body.getArguments(), op.getOperands()))
        Set(inner, made_.lookup(outer));
      Forward(body);
      for (auto [inner, outer] : llvm::zip(body.back().getOperands(), op.getResults()))
        Set(outer, made_.lookup(inner));
    } else if (hlo::IsControlFlow(&op)) {
      for (mlir::Region& region : op.getRegions()) Forward(region.front());
    } else {
      for (Value result : op.getResults()) Set(result, MadeFromPadding(result));
    }
  }
}

void PaddingAnalysis::Set(Value value, ValueLimits limits) {
  if (!limits.empty()) made_[value] = std::move(limits);
}

void PaddingAnalysis::Use(Value value, ValueLimits limits) {
  const auto [entry, is_first] = used_.try_emplace(value, limits);
  if (!is_first) entry->second = Common(std::move(limits), entry->second);
}

ValueLimits PaddingAnalysis::Needs(mlir::OpOperand& use) const {
  Operation* op = use.getOwner();
  if (mlir::isa<mlir::func::ReturnOp>(op))
    return ReadResultLimits(function_, use.getOperandNumber());
  if (mlir::isa<YieldOp>(op)) return Of(op->getParentOp()->getResult(use.getOperandNumber()));
  if (auto fusion = mlir::dyn_cast<FusionOp>(op))
    return Of(fusion.getBody().getArgument(use.getOperandNumber()));
  std::optional<ValueLimits> limits;
  for (Value result : op->getResults()) {
    const ValueLimits own = Carry(Of(result), use, result, /*forward=*/false);
    limits = limits ? Common(*limits, own) : own;
  }
  if (!limits) return {};
  ValueLimits masked = Masked(use);
  if (propose_) AddAll(masked, propose_(use, *limits));
  // A length belongs with the sequence that came with it, so there is only ever one of each.
  if (llvm::any_of(masked, std::mem_fn(&Limit::is_ragged)))
    llvm::erase_if(*limits, std::mem_fn(&Limit::is_ragged));
  AddAll(*limits, masked);
  return *limits;
}

void PaddingAnalysis::Backward(mlir::Block& block) {
  for (Operation& op : llvm::reverse(block)) {
    if (hlo::IsControlFlow(&op) || mlir::isa<FusionOp>(op)) {
      for (mlir::Region& region : op.getRegions()) Backward(region.front());
    }
    for (mlir::OpOperand& use : op.getOpOperands()) Use(use.get(), Needs(use));
  }
}

}  // namespace gemmsmith
