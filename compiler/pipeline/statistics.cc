#include "compiler/pipeline/statistics.h"

#include <algorithm>

#include "ir/problems.h"
#include "ir/views.h"
#include "llvm/ADT/SetVector.h"
#include "passes/attention/attention.h"

namespace gemmsmith {
namespace {

using mlir::Operation;

// Whether one kernel takes the scores all the way to the gemm that mixes the values. Other kernels
// may read the scores for other users.
bool IsOneKernelFromMix(GemmOp scores) {
  llvm::SmallSetVector<Operation*, 4> kernels;
  for (mlir::OpOperand* use : ReadersOf(scores.getResult())) kernels.insert(use->getOwner());
  const auto is_multiplied = [](mlir::Value value) {
    return llvm::any_of(ReadersOf(value),
                        [](mlir::OpOperand* use) { return mlir::isa<GemmOp>(use->getOwner()); });
  };
  return llvm::any_of(kernels, [&](Operation* kernel) {
    if (!mlir::isa<FusionOp>(kernel)) return false;
    const bool follows_another = llvm::any_of(kernel->getOperands(), [&](mlir::Value operand) {
      return kernels.contains(ViewBase(operand).getDefiningOp());
    });
    return !follows_another && llvm::any_of(kernel->getResults(), is_multiplied);
  });
}

}  // namespace

GraphStatistics CollectStatistics(mlir::func::FuncOp function) {
  GraphStatistics statistics;
  StageAnalysis stages;
  double flops = 0;
  function.walk([&](Operation* op) {
    statistics.gemms += mlir::isa<GemmOp>(op) ? 1 : 0;
    statistics.eighs += mlir::isa<EighOp>(op) ? 1 : 0;
    statistics.fusions += mlir::isa<FusionOp>(op) ? 1 : 0;
    if (mlir::isa<ContiguousOp>(op) && stages.Enclosing(op) == proto::CALL_STAGE) {
      statistics.bytes_copied_per_call += BytesOf(op->getResult(0));
    }
    if (!mlir::isa<GemmOp, AttentionOp>(op)) return;
    if (stages.Enclosing(op) == proto::CALL_STAGE) flops += FlopsOf(op);
    statistics.attention_sites += SitesOf(op);
    auto gemm = mlir::dyn_cast<GemmOp>(op);
    if (!gemm || (op->hasAttr(kStoresScoresAttribute) && IsOneKernelFromMix(gemm))) {
      statistics.attention_rewritten += SitesOf(op);
    }
  });
  statistics.flops_per_call = static_cast<int64_t>(std::min(flops, 0x1p62));
  return statistics;
}

std::vector<int> ResultsFromEigenvectors(mlir::func::FuncOp function) {
  llvm::DenseSet<mlir::Value> reached;
  const auto is_reached = [&](mlir::Value value) { return reached.contains(value); };
  mlir::Block& body = function.getBody().front();
  for (Operation& op : body.without_terminator()) {
    if (auto eigh = mlir::dyn_cast<EighOp>(op)) reached.insert(eigh.getVectors());
    const mlir::WalkResult walk = op.walk([&](Operation* inner) {
      const bool reads = llvm::any_of(inner->getOperands(), is_reached);
      const bool makes = inner != &op && mlir::isa<EighOp>(inner);
      return reads || makes ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
    });
    if (walk.wasInterrupted()) reached.insert(op.result_begin(), op.result_end());
  }
  std::vector<int> positions;
  for (auto [i, result] : llvm::enumerate(body.back().getOperands())) {
    if (is_reached(result)) positions.push_back(static_cast<int>(i));
  }
  return positions;
}

}  // namespace gemmsmith
