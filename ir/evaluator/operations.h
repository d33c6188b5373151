// The ops that are neither control flow nor tuples, in terms of arrays.h.

#ifndef GEMMSMITH_IR_EVALUATOR_OPERATIONS_H_
#define GEMMSMITH_IR_EVALUATOR_OPERATIONS_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "ir/evaluator/scalar.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "runtime/tensor.h"

namespace gemmsmith::evaluator {

using Results = absl::StatusOr<std::vector<Tensor>>;

// `region` is the function of the op's region, or null if it has none.
Results Compute(mlir::Operation* op, llvm::ArrayRef<Tensor> operands, const ScalarFunction& region);

// `kind` is that of `op`.
ScalarOp ToScalarOp(mlir::Operation* op, Elementwise kind);

// Nothing unless the block holds only elementwise ops and constants, all of rank 0.
std::optional<ScalarProgram> ToProgram(mlir::Block& block);

Bits FirstElement(mlir::DenseElementsAttr attribute);

absl::Status CannotEvaluate(mlir::Operation* op);

}  // namespace gemmsmith::evaluator

#endif  // GEMMSMITH_IR_EVALUATOR_OPERATIONS_H_
