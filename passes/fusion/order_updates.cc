#include "passes/fusion/order_updates.h"

#include "ir/ops.h"
#include "ir/stablehlo/ops.h"
#include "ir/types.h"
#include "ir/views.h"
#include "llvm/ADT/SetVector.h"
#include "passes/fusion/grouping.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;

// An index takes a handful of ops. The bound keeps the pass linear.
constexpr size_t kMostOpsMoved = 64;

// Moves the ops that compute `value` ahead of `update`, if they can all go there.
bool ComputeBefore(Value value, Operation* update) {
  llvm::SetVector<Operation*> late;
  const auto add = [&](Value needed) {
    Operation* op = needed.getDefiningOp();
    if (op != nullptr && op->getBlock() == update->getBlock() && !op->isBeforeInBlock(update))
      late.insert(op);
  };
  add(value);
  for (size_t i = 0; i < late.size(); ++i) {
    if (late.size() > kMostOpsMoved || late[i]->getNumRegions() > 0 ||
        !UpdatedOperands(late[i]).empty()) {
      return false;
    }
    for (Value operand : late[i]->getOperands()) add(operand);
  }
  llvm::SmallVector<Operation*> ops(late.getArrayRef());
  llvm::sort(ops, [](Operation* a, Operation* b) { return a->isBeforeInBlock(b); });
  for (Operation* op : ops) op->moveBefore(update);
  return true;
}

void ReadBefore(Operation* update, Value tensor) {
  const auto is_small = [&](Value part) { return 2 * CountOf(part) <= CountOf(tensor); };
  for (mlir::OpOperand* use : ReadersOf(tensor)) {
    Operation* reader = use->getOwner();
    if (reader->getBlock() != update->getBlock() || reader->isBeforeInBlock(update)) continue;
    if (reader == update && use->getOperandNumber() < UpdatedOperands(update).size()) continue;
    if (mlir::isa<stablehlo::DynamicSliceOp, stablehlo::GatherOp>(reader) &&
        is_small(reader->getResult(0))) {
      ComputeBefore(reader->getResult(0), update);
    } else if (is_small(use->get()) && ComputeBefore(use->get(), update)) {
      mlir::OpBuilder builder(update);
      use->set(ContiguousOp::create(builder, reader->getLoc(), use->get().getType(), use->get()));
    }
  }
}

}  // namespace

void ReadBeforeUpdates(mlir::Block& block) {
  llvm::SmallVector<Operation*> updates;
  for (Operation& op : block) {
    if (!UpdatedOperands(&op).empty()) updates.push_back(&op);
  }
  for (Operation* update : updates) {
    for (Value updated : UpdatedOperands(update)) {
      if (!IsClonedIntoFusions(ViewBase(updated).getDefiningOp()))
        ReadBefore(update, ViewBase(updated));
    }
  }
}

}  // namespace gemmsmith
