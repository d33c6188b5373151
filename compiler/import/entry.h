// Chooses the function that a model is compiled from, and gives it the signature that callers see.

#ifndef GEMMSMITH_COMPILER_IMPORT_ENTRY_H_
#define GEMMSMITH_COMPILER_IMPORT_ENTRY_H_

#include "absl/status/statusor.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace gemmsmith {

// An empty `entry` means @main, or else the only public function. `name` is the file's, for
// messages. The module may not be valid.
absl::StatusOr<mlir::func::FuncOp> ChooseEntry(mlir::ModuleOp module, llvm::StringRef name,
                                               llvm::StringRef entry);

// What the entry never calls cannot stop it from running. The module may not be valid.
void EraseUnreachable(mlir::ModuleOp module, mlir::func::FuncOp entry);

// Makes each tensor in a tuple an argument or a result of its own.
void FlattenSignature(mlir::func::FuncOp function);

// jax.export wraps a symbolic function in one whose arguments have no names.
void NameWrappedArguments(mlir::ModuleOp module, mlir::func::FuncOp entry);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_ENTRY_H_
