// The result types that follow from an op's operands, once those have static shapes.

#ifndef GEMMSMITH_COMPILER_IMPORT_RESULT_TYPES_H_
#define GEMMSMITH_COMPILER_IMPORT_RESULT_TYPES_H_

#include <cstdint>
#include <optional>

#include "mlir/IR/Operation.h"

namespace gemmsmith {

// The elements of a small integer constant. Nothing for any other value.
std::optional<llvm::SmallVector<int64_t>> KnownIntegers(mlir::Value value);

// Fills in each `?` of the op's results, or reports why it cannot. The op need not be valid: it is
// for its verifier to judge the outcome.
mlir::LogicalResult InferResultTypes(mlir::Operation* op);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_RESULT_TYPES_H_
