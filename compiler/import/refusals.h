// Finds what a parsed module has that Gemmsmith cannot run, and says what to do about it.

#ifndef GEMMSMITH_COMPILER_IMPORT_REFUSALS_H_
#define GEMMSMITH_COMPILER_IMPORT_REFUSALS_H_

#include <cstdint>
#include <string>

#include "mlir/IR/BuiltinOps.h"

namespace gemmsmith {

// Why the op or the custom call of that name is refused, and the remedy.
std::string RefuseOp(llvm::StringRef name);
std::string RefuseCustomCall(llvm::StringRef target);

// These blame `op` if the regions and calls around it, or the ops up to it, are past their limit.
mlir::LogicalResult CheckNesting(mlir::Operation* op, int depth);
mlir::LogicalResult CheckOpCount(mlir::Operation* op, int64_t count);

// Checks every type, the names of the ops and where they stand. Needs no verified module.
mlir::LogicalResult CheckSupported(mlir::ModuleOp module);

// Refuses recursion, and calls that inline to too deep or too large a graph. Needs a verified one.
mlir::LogicalResult CheckCalls(mlir::ModuleOp module);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_REFUSALS_H_
