// A GEMM's epilogue or an attention's score function, in the form that the emitter takes.

#ifndef GEMMSMITH_COMPILER_CODEGEN_SCALAR_EXPRESSION_H_
#define GEMMSMITH_COMPILER_CODEGEN_SCALAR_EXPRESSION_H_

#include <memory>

#include "absl/status/statusor.h"
#include "compiler/codegen/expression.h"
#include "mlir/IR/BuiltinOps.h"
#include "proto/problem.pb.h"

namespace gemmsmith {

struct ScalarExpression {
  mlir::OwningOpRef<mlir::ModuleOp> source;
  std::unique_ptr<Graph> graph;
  Nodes arguments;  // The computed value, or a gate's two, and then one for each input.
  const Node* result = nullptr;
};

// Loads the dialects that it needs into `context`.
absl::StatusOr<ScalarExpression> ParseScalarFunction(mlir::MLIRContext* context,
                                                     const proto::ScalarFunction& function);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_SCALAR_EXPRESSION_H_
