// Replaces the ops that are only another spelling of other ops, and so have no class.
//
//   before:  %y = stablehlo.dot %a, %b
//   after:   %y = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]

#ifndef GEMMSMITH_COMPILER_IMPORT_RESPELL_H_
#define GEMMSMITH_COMPILER_IMPORT_RESPELL_H_

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/MLIRContext.h"

namespace gemmsmith {

// Lets the context parse the sharding ops that even a single-device export may have.
void LoadShardingDialect(mlir::MLIRContext& context);

bool CanRespell(llvm::StringRef name);

// Puts constants and branches, in and below `root`, in the one form that the verifiers take.
mlir::LogicalResult PrepareOps(mlir::Operation* root);

// Replaces one op, for which CanRespell holds and whose types are static.
mlir::LogicalResult Respell(mlir::Operation* op);

// Verifies a module that has passed CheckSupported, and leaves only registered ops in it.
mlir::LogicalResult VerifyAndRespell(mlir::ModuleOp module);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_RESPELL_H_
