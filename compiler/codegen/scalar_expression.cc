#include "compiler/codegen/scalar_expression.h"

#include "base/status_macros.h"
#include "compiler/codegen/expression_builder.h"
#include "compiler/codegen/llvm_module.h"
#include "ir/types.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Parser/Parser.h"

namespace gemmsmith {
namespace {

// Whether `main` takes the computed value and an element of each input, and gives one element.
bool HasScalarSignature(mlir::func::FuncOp main, const proto::ScalarFunction& function) {
  const auto is_scalar = [](mlir::Type type) {
    return stablehlo::IsSupportedTensor(type) && mlir::cast<mlir::ShapedType>(type).getRank() == 0;
  };
  const int values = function.gated() ? 2 : 1;
  if (!main || !main.getBody().hasOneBlock() || main.getNumResults() != 1 ||
      std::ssize(main.getArguments()) != function.inputs_size() + values ||
      !llvm::all_of(main.getArgumentTypes(), is_scalar) || !is_scalar(main.getResultTypes()[0])) {
    return false;
  }
  return llvm::all_of(llvm::enumerate(function.inputs()), [&](const auto& input) {
    return input.value().type() ==
           ToElementType(ElementOf(main.getArgument(input.index() + values)));
  });
}

}  // namespace

absl::StatusOr<ScalarExpression> ParseScalarFunction(mlir::MLIRContext* context,
                                                     const proto::ScalarFunction& function) {
  LoadCodeDialects(*context);
  context
      ->loadDialect<mlir::func::FuncDialect, stablehlo::StablehloDialect, stablehlo::ChloDialect>();
  const mlir::ScopedDiagnosticHandler quiet(context, [](mlir::Diagnostic&) {});
  mlir::OwningOpRef<mlir::ModuleOp> parsed =
      mlir::parseSourceString<mlir::ModuleOp>(function.mlir(), context);
  auto main = parsed ? parsed->lookupSymbol<mlir::func::FuncOp>("main") : nullptr;
  if (!HasScalarSignature(main, function)) {
    return absl::InvalidArgumentError(
        "an epilogue or score function must be a func.func @main over rank-0 tensors, with one "
        "argument for the computed value and one of the right type for each input");
  }
  ScalarExpression expression = {std::move(parsed), std::make_unique<Graph>(context)};
  ExpressionBuilder builder(*expression.graph);
  for (mlir::Value argument : main.getArguments()) {
    expression.arguments.push_back(expression.graph->NewArgument(ElementOf(argument)));
  }
  expression.result = builder.Apply(main.getBody(), expression.arguments)[0];
  GS_RETURN_IF_ERROR(builder.status());
  return expression;
}

}  // namespace gemmsmith
