#include "passes/padding/skip_padding.h"

#include "ir/ops.h"
#include "ir/problems.h"
#include "passes/padding/analysis.h"

namespace gemmsmith {

void SkipPadding(mlir::func::FuncOp function, const PassEnvironment& environment) {
  if (!IsPadded(function) || !environment.target->capabilities().skips_padding) return;
  const absl::StatusOr<proto::SizeRules> rules = ReadSizeRules(function);
  if (!rules.ok()) return;
  PaddingAnalysis analysis(function);
  analysis.FollowUses();
  StageAnalysis stages;
  bool has_lengths = false;
  function.walk([&](mlir::Operation* op) {
    has_lengths |= mlir::isa<TrueRowsOp>(op);
    if (!mlir::isa<GemmOp, AttentionOp, FusionOp>(op)) return;
    for (mlir::Value result : op->getResults()) {
      ValueLimits limits = analysis.Of(result);
      // What is computed ahead must serve every size that may follow.
      llvm::erase_if(limits, [&](const Limit& limit) {
        if (limit.is_ragged()) return !has_lengths || stages.Enclosing(op) != proto::CALL_STAGE;
        return limit.formula >= rules->formulas_size() ||
               rules->formulas(limit.formula).stage() > stages.Enclosing(op);
      });
      WriteLimits(result, limits);
      if (!limits.empty() && IsTunable(op))
        environment.Explain("skip-padding", op->getLoc(), "the product leaves out its padding");
    }
  });
}

}  // namespace gemmsmith
