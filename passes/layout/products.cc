#include "passes/layout/products.h"

#include <utility>

#include "base/status_macros.h"
#include "ir/problems.h"
#include "passes/normalise/simplify.h"
#include "passes/rewriting/match.h"

namespace gemmsmith {

using mlir::Operation;
using mlir::Value;

bool NeedsDenseOperands(Operation* op) {
  return mlir::isa<stablehlo::WhileOp, stablehlo::CaseOp, AssertOp, EighOp, FusionOp>(op) ||
         op->hasTrait<mlir::OpTrait::IsTerminator>();
}

Equation EquationOf(Operation* product) {
  return Equation::Parse(product->getAttrOfType<mlir::StringAttr>("equation"));
}

absl::StatusOr<proto::Problem> AcceptedProblem(Operation* op, StageAnalysis& stages,
                                               const PassEnvironment& environment) {
  GS_ASSIGN_OR_RETURN(DescribedProblem described, DescribeProblem(op, stages));
  GS_RETURN_IF_ERROR(environment.target->Accepts(described.problem));
  return std::move(described.problem);
}

Operation* Rearranged(GraphBuilder& builder, Operation* product, llvm::ArrayRef<Labeled> factors,
                      const Labels& result) {
  const LabelSizes sizes = SizesOf(factors);
  Equation equation{.result = result};
  llvm::SmallVector<Value> operands = product->getOperands();
  for (auto [operand, factor] : llvm::zip(operands, factors)) {
    operand = factor.value;
    equation.operands.push_back(factor.labels);
  }
  if (mlir::isa<GemmOp>(product)) {
    const Labels previous = EquationOf(product).result;
    for (Value& addend : llvm::drop_begin(operands, 2)) {
      if (previous != result) addend = builder.Arrange(Peel({addend, previous}), result, sizes);
    }
    equation = equation.Canonical();
  }
  Operation* copy = builder.CloneWith(product, operands, sizes.Shape(result));
  copy->setAttr("equation", builder.getStringAttr(equation.ToString()));
  return copy;
}

void ShareCopies(mlir::func::FuncOp function) {
  HoistInvariants(function, [](Operation* op) { return !IsTunable(op); });
  MergeEqualOps(function);
}

}  // namespace gemmsmith
