#include "ir/small_loops.h"

#include "ir/problems.h"
#include "ir/types.h"
#include "ir/views.h"

namespace gemmsmith {
namespace {

namespace hlo = stablehlo;

using mlir::Operation;
using mlir::Value;

// A few microseconds, beside which the launches of a trip, at 50 ns each, stop mattering.
constexpr double kMostWork = 1 << 15;
// Small enough for any thread's stack.
constexpr int64_t kMostStackBytes = 32 << 10;

double WorkOf(Operation* op) {
  if (mlir::isa<hlo::WhileOp, AssertOp, AttentionOp, RaggedDotOp, TrueRowsOp>(op) ||
      IsLinearAlgebra(op)) {
    return HUGE_VAL;
  }
  if (auto gemm = mlir::dyn_cast<GemmOp>(op)) return gemm.getGroupEnds() ? HUGE_VAL : FlopsOf(op);
  if (IsViewOp(op) || op->getNumResults() == 0 ||
      mlir::isa<FusionOp, hlo::CaseOp, hlo::ConstantOp, hlo::IotaOp>(op)) {
    return 0;
  }
  Value visited = op->getResult(0);
  if (mlir::isa<hlo::ReduceOp, hlo::TopKOp>(op)) visited = op->getOperand(0);
  if (auto update = mlir::dyn_cast<hlo::DynamicUpdateSliceOp>(op)) visited = update.getUpdate();
  if (auto scatter = mlir::dyn_cast<hlo::ScatterOp>(op)) visited = scatter.getUpdates()[0];
  return static_cast<double>(CountOf(visited));
}

// The value that `result` overwrites, if nothing reads that afterwards.
Value Overwritten(Value result) {
  auto fusion = result.getDefiningOp<FusionOp>();
  if (!fusion || !fusion.getInPlace()) return {};
  const int64_t operand =
      (*fusion.getInPlace())[mlir::cast<mlir::OpResult>(result).getResultNumber()];
  if (operand < 0) return {};
  Value base = ViewBase(fusion.getOperand(operand));
  mlir::Block& block = *fusion->getBlock();
  const auto is_done = [&](mlir::OpOperand* use) {
    return use == &fusion->getOpOperand(operand) ||
           block.findAncestorOpInBlock(*use->getOwner())->isBeforeInBlock(fusion);
  };
  const bool is_whole = base.getParentBlock() == &block && BytesOf(base) == BytesOf(result);
  return is_whole && llvm::all_of(ReadersOf(base), is_done) ? base : Value();
}

}  // namespace

std::optional<int64_t> WorkOfTrip(hlo::WhileOp loop) {
  double work = 1;
  loop->walk([&](Operation* op) { work += op == loop ? 0 : WorkOf(op); });
  return work <= kMostWork ? std::optional(static_cast<int64_t>(work)) : std::nullopt;
}

llvm::DenseSet<Value> UpdatedInPlace(hlo::WhileOp loop) {
  llvm::DenseSet<Value> found;
  mlir::Block& body = loop.getBody().front();
  for (auto [argument, next] : llvm::zip(body.getArguments(), body.back().getOperands())) {
    llvm::SmallVector<Value> versions = {ViewBase(next)};
    while (versions.back().getParentBlock() == &body) {
      const Value earlier = Overwritten(versions.back());
      if (!earlier) break;
      versions.push_back(earlier);
    }
    if (versions.back() == argument) found.insert(versions.begin(), versions.end());
  }
  return found;
}

bool FitsOneKernel(hlo::WhileOp loop) {
  if (!WorkOfTrip(loop)) return false;
  const llvm::DenseSet<Value> in_place = UpdatedInPlace(loop);
  int64_t bytes = 0;
  const auto keep = [&](mlir::ValueRange values) {
    for (Value value : values) bytes += in_place.contains(value) ? 0 : BytesOf(value);
  };
  // Each has a second copy, for the values that change places.
  keep(loop.getBody().getArguments());
  bytes *= 2;
  const auto is_dense = [](Value operand) {
    const std::optional<View> view = ResolveView(operand);
    return view && view->IsDense();
  };
  const mlir::WalkResult walk = loop->walk<mlir::WalkOrder::PreOrder>([&](Operation* op) {
    if (op == loop || IsViewOp(op)) return mlir::WalkResult::advance();
    if (!mlir::isa<FusionOp, hlo::CaseOp, hlo::ReturnOp>(op) ||
        !llvm::all_of(op->getOperands(), is_dense)) {
      return mlir::WalkResult::interrupt();
    }
    keep(op->getResults());
    return mlir::isa<FusionOp>(op) ? mlir::WalkResult::skip() : mlir::WalkResult::advance();
  });
  return !walk.wasInterrupted() && bytes <= kMostStackBytes;
}

hlo::WhileOp LoopOf(FusionOp fusion) {
  return mlir::dyn_cast<hlo::WhileOp>(fusion.getBody().front().front());
}

}  // namespace gemmsmith
