#include "passes/layout/products.h"

#include <utility>

#include "base/status_macros.h"
#include "ir/problems.h"
#include "passes/normalise/simplify.h"

namespace gemmsmith {

using mlir::Operation;

bool NeedsDenseOperands(Operation* op) {
  return mlir::isa<stablehlo::WhileOp, stablehlo::CaseOp, AssertOp, FusionOp, TrueRowsOp>(op) ||
         IsLinearAlgebra(op) || op->hasTrait<mlir::OpTrait::IsTerminator>();
}

absl::StatusOr<proto::Problem> AcceptedProblem(Operation* op, StageAnalysis& stages,
                                               const PassEnvironment& environment) {
  GS_ASSIGN_OR_RETURN(DescribedProblem described, DescribeProblem(op, stages));
  GS_RETURN_IF_ERROR(environment.target->Accepts(described.problem));
  return std::move(described.problem);
}

void ShareCopies(mlir::func::FuncOp function) {
  HoistInvariants(function, [](Operation* op) { return !IsTunable(op); });
  MergeEqualOps(function);
}

}  // namespace gemmsmith
