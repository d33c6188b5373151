// Loop invariants, cases that have no choice to make, and assertions that always hold.

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/OperationSupport.h"
#include "passes/normalise/simplify.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {
namespace {

using mlir::Operation;
using mlir::Value;

// Whether the carried value `index` is its initial value on every trip.
bool IsInvariant(stablehlo::WhileOp loop, unsigned index) {
  mlir::Block& body = loop.getBody().front();
  const Value next = body.back().getOperand(index);
  return next == body.getArgument(index) || next == loop->getOperand(index) || CountOf(next) == 0;
}

bool CaptureInvariants(stablehlo::WhileOp loop, Rewriter& rewriter) {
  llvm::BitVector invariant(loop->getNumOperands());
  llvm::SmallVector<Value> carried;
  for (mlir::OpOperand& operand : loop->getOpOperands()) {
    invariant[operand.getOperandNumber()] = IsInvariant(loop, operand.getOperandNumber());
    if (!invariant[operand.getOperandNumber()]) carried.push_back(operand.get());
  }
  if (invariant.none()) return false;

  auto shorter = rewriter.Before(loop).Create<stablehlo::WhileOp>(
      mlir::ValueRange(carried).getTypes(), carried);
  loop.getBody().front().back().eraseOperands(invariant);
  for (auto [from, to] : llvm::zip(loop->getRegions(), shorter->getRegions())) {
    for (const unsigned index : invariant.set_bits()) {
      from.getArgument(index).replaceAllUsesWith(loop->getOperand(index));
    }
    from.front().eraseArguments(invariant);
    to.takeBody(from);
  }
  llvm::SmallVector<Value> results = loop->getOperands();
  auto next = shorter->result_begin();
  for (const unsigned index : invariant.flip().set_bits()) results[index] = *next++;
  return rewriter.Replace(loop, results);
}

// The branch that runs whatever the arguments are, if there is one.
mlir::Region* OnlyBranch(stablehlo::CaseOp choice) {
  const mlir::MutableArrayRef<mlir::Region> branches = choice.getBranches();
  if (const std::optional<double> index = SplatNumber(choice.getIndex())) {
    const bool in_range = *index >= 0 && *index < static_cast<double>(branches.size());
    return in_range ? &branches[static_cast<size_t>(*index)] : &branches.back();
  }
  const bool all_equal = llvm::all_of(branches.drop_front(), [&](mlir::Region& branch) {
    return mlir::OperationEquivalence::isRegionEquivalentTo(
        &branches.front(), &branch, mlir::OperationEquivalence::IgnoreLocations);
  });
  return all_equal ? &branches.front() : nullptr;
}

bool InlineBranch(stablehlo::CaseOp choice, Rewriter& rewriter) {
  mlir::Region* branch = OnlyBranch(choice);
  if (branch == nullptr) return false;
  GraphBuilder builder = rewriter.Before(choice);
  mlir::IRMapping mapping;
  for (Operation& op : branch->front().without_terminator()) builder.clone(op, mapping);
  return rewriter.Replace(
      choice, llvm::map_to_vector(branch->front().back().getOperands(),
                                  [&](Value value) { return mapping.lookupOrDefault(value); }));
}

}  // namespace

bool SimplifyControlFlow(Operation* op, Rewriter& rewriter) {
  if (auto loop = mlir::dyn_cast<stablehlo::WhileOp>(op)) return CaptureInvariants(loop, rewriter);
  if (auto assertion = mlir::dyn_cast<AssertOp>(op)) {
    return SplatNumber(assertion.getCondition()).value_or(0) != 0 && rewriter.Replace(op, {});
  }
  auto choice = mlir::dyn_cast<stablehlo::CaseOp>(op);
  return choice && InlineBranch(choice, rewriter);
}

bool HoistInvariants(mlir::func::FuncOp function, llvm::function_ref<bool(Operation*)> movable) {
  bool changed = false;
  for (Operation* op : GraphOps(function)) {
    // An inner loop might not end, or an assertion might fail, where the loop never runs them.
    if (mlir::isa<stablehlo::WhileOp, stablehlo::CaseOp, stablehlo::ReturnOp, AssertOp>(op)) {
      continue;
    }
    while (auto loop = mlir::dyn_cast<stablehlo::WhileOp>(op->getParentOp())) {
      const bool varies = llvm::any_of(
          op->getOperands(), [&](Value value) { return value.getParentBlock() == op->getBlock(); });
      if (varies || ExpandsGreatly(op) || !movable(op)) break;
      op->moveBefore(loop);
      changed = true;
    }
  }
  return changed;
}

}  // namespace gemmsmith
