// A plain interpreter of StableHLO, CHLO and Gemmsmith's own ops. It shares no code with the
// kernels, so it can judge them; it also folds constants.
//
// Floating-point ops compute in f64 and round once, to their result's type. So do whole dots,
// convolutions and sums. Inputs are never written to, but a result may share an input's data.
// A tuple is passed and returned as its tensors, in order.

#ifndef GEMMSMITH_IR_EVALUATOR_EVALUATOR_H_
#define GEMMSMITH_IR_EVALUATOR_EVALUATOR_H_

#include <vector>

#include "absl/status/statusor.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "runtime/tensor.h"

namespace gemmsmith {

// Is shown each op's results.
using Observer = llvm::function_ref<void(mlir::Operation*, llvm::ArrayRef<Tensor>)>;

absl::StatusOr<std::vector<Tensor>> EvaluateFunction(mlir::func::FuncOp function,
                                                     llvm::ArrayRef<Tensor> arguments,
                                                     Observer observer = nullptr);

// The op's regions may use no value from outside it.
absl::StatusOr<std::vector<Tensor>> EvaluateOp(mlir::Operation* op,
                                               llvm::ArrayRef<Tensor> operands);

// A splat is expanded.
absl::StatusOr<Tensor> ToTensor(mlir::DenseElementsAttr attribute);
mlir::DenseElementsAttr ToAttribute(mlir::MLIRContext* context, const Tensor& tensor);

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_EVALUATOR_EVALUATOR_H_
