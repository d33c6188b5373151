// From MLIR's LLVM dialect to a target's code, for any target.

#ifndef GEMMSMITH_COMPILER_KERNELS_LLVM_MODULE_H_
#define GEMMSMITH_COMPILER_KERNELS_LLVM_MODULE_H_

#include <string>

#include "absl/status/statusor.h"
#include "mlir/IR/BuiltinOps.h"

namespace llvm {
class TargetMachine;
}  // namespace llvm

namespace gemmsmith {

// Loads the LLVM dialect and its translation. Call it before building code in `context`.
void LoadCodeDialects(mlir::MLIRContext& context);

// Verifies and translates `module`, cleans it up, and gives an object or else assembly (or PTX).
absl::StatusOr<std::string> CompileModule(mlir::ModuleOp module, llvm::TargetMachine& machine,
                                          bool assembly);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_KERNELS_LLVM_MODULE_H_
