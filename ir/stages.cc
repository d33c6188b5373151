#include "ir/stages.h"

#include <algorithm>

#include "ir/ops.h"
#include "ir/types.h"
#include "ir/views.h"
#include "llvm/ADT/SetVector.h"
#include "mlir/Transforms/RegionUtils.h"

namespace gemmsmith {
namespace {

constexpr llvm::StringLiteral kStageAttribute = "gemmsmith.stage";
constexpr llvm::StringLiteral kPinnedAttribute = "gemmsmith.pinned";

// A 2048 x 2048 f32 mask is worth keeping, and so is a projection for each of 16 layers.
constexpr int64_t kBytesAlwaysKept = int64_t{64} << 20;
constexpr int64_t kLargestGrowth = 32;

bool IsTopLevel(mlir::Operation* op) {
  return mlir::isa_and_nonnull<mlir::func::FuncOp>(op->getParentOp());
}

Stage SlowestAllowed(mlir::Operation* op) {
  const auto name = op->getAttrOfType<mlir::StringAttr>(kStageAttribute);
  Stage stage = !name               ? proto::WEIGHT_STAGE
                : name == "context" ? proto::CONTEXT_STAGE
                                    : proto::CALL_STAGE;
  if (auto fusion = mlir::dyn_cast<FusionOp>(op)) {
    for (mlir::Operation& inner : fusion.getOps()) stage = std::max(stage, SlowestAllowed(&inner));
  }
  return stage;
}

}  // namespace

void DelayToStage(mlir::Operation* op, Stage stage) {
  op->setAttr(
      kStageAttribute,
      mlir::StringAttr::get(op->getContext(), stage == proto::CALL_STAGE ? "call" : "context"));
}

void PinToStage(mlir::Operation* op, Stage stage) {
  if (stage != proto::WEIGHT_STAGE) DelayToStage(op, stage);
  op->setAttr(kPinnedAttribute, mlir::UnitAttr::get(op->getContext()));
}

Stage ArgumentStage(mlir::func::FuncOp function, unsigned index) {
  auto name = function.getArgAttrOfType<mlir::StringAttr>(index, kStageAttribute);
  if (name && name == "weight") return proto::WEIGHT_STAGE;
  return name && name == "context" ? proto::CONTEXT_STAGE : proto::CALL_STAGE;
}

void SetArgumentStage(mlir::func::FuncOp function, unsigned index, Stage stage) {
  if (stage == proto::CALL_STAGE) {
    function.removeArgAttr(index, kStageAttribute);
    return;
  }
  const llvm::StringRef name = stage == proto::WEIGHT_STAGE ? "weight" : "context";
  function.setArgAttr(index, kStageAttribute, mlir::StringAttr::get(function.getContext(), name));
}

llvm::SmallVector<mlir::Value> InputsOf(mlir::Operation* op) {
  llvm::SmallVector<mlir::Value> inputs = op->getOperands();
  if (op->getNumRegions() != 0 && !op->hasTrait<mlir::OpTrait::IsIsolatedFromAbove>()) {
    llvm::SetVector<mlir::Value> captured;
    mlir::getUsedValuesDefinedAbove(op->getRegions(), captured);
    llvm::append_range(inputs, captured);
  }
  return inputs;
}

bool ExpandsGreatly(mlir::Operation* op) {
  if (IsViewOp(op) || op->hasTrait<mlir::OpTrait::ConstantLike>()) return false;
  int64_t stored = 0;
  for (mlir::Value result : op->getResults()) stored += BytesOf(result);
  if (stored <= kBytesAlwaysKept) return false;
  int64_t read = 0;
  for (mlir::Value input : InputsOf(op)) read += BytesOf(ViewBase(input));
  return stored / kLargestGrowth > read;
}

Stage StageAnalysis::Of(mlir::Value value) {
  if (mlir::Operation* op = value.getDefiningOp()) return Of(op);
  auto argument = mlir::cast<mlir::BlockArgument>(value);
  auto function = mlir::dyn_cast<mlir::func::FuncOp>(argument.getOwner()->getParentOp());
  return function ? ArgumentStage(function, argument.getArgNumber()) : proto::CALL_STAGE;
}

Stage StageAnalysis::Of(mlir::Operation* op) {
  if (!IsTopLevel(op) || op->hasTrait<mlir::OpTrait::IsTerminator>()) return proto::CALL_STAGE;
  // A stack of our own, since a graph can be deeper than the machine's.
  llvm::SmallVector<mlir::Operation*> pending = {op};
  while (!pending.empty()) {
    mlir::Operation* next = pending.back();
    const size_t depth = pending.size();
    if (!stages_.contains(next)) {
      const bool too_large = !next->hasAttr(kPinnedAttribute) && ExpandsGreatly(next);
      Stage stage = too_large ? proto::CALL_STAGE : SlowestAllowed(next);
      for (mlir::Value input : InputsOf(next)) {
        mlir::Operation* producer = input.getDefiningOp();
        if (producer == nullptr) {
          stage = std::max(stage, Of(input));
        } else if (auto known = stages_.find(producer); known != stages_.end()) {
          stage = std::max(stage, known->second);
        } else {
          pending.push_back(producer);
        }
      }
      if (pending.size() == depth) stages_[next] = stage;
    }
    if (pending.size() == depth) pending.pop_back();
  }
  return stages_[op];
}

Stage StageAnalysis::Enclosing(mlir::Operation* op) {
  while (!IsTopLevel(op) && op->getParentOp() != nullptr) op = op->getParentOp();
  return Of(op);
}

}  // namespace gemmsmith
