// Ops that are StableHLO's under another name: those of MHLO and VHLO, and the constants of `arith`
// and `sdy`.
//
//   before:  %y = "mhlo.transpose"(%x) {permutation = dense<[1, 0]> : tensor<2xi64>}
//   after:   %y = stablehlo.transpose %x, dims = [1, 0]

#ifndef GEMMSMITH_COMPILER_IMPORT_OTHER_DIALECTS_H_
#define GEMMSMITH_COMPILER_IMPORT_OTHER_DIALECTS_H_

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"

namespace gemmsmith {

// Lets the context parse their pretty syntax and their attributes.
void LoadOtherDialects(mlir::MLIRContext& context);

// What parses the pretty syntax of the op `name`, if it is one of them.
std::optional<mlir::Dialect::ParseOpHook> HookOfOtherDialect(llvm::StringRef name,
                                                             mlir::MLIRContext* context);

// Renames those that were in generic syntax. Needs no verified module.
void RenameToStablehlo(mlir::ModuleOp module);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_OTHER_DIALECTS_H_
