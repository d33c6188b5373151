#ifndef GEMMSMITH_IR_ENTRY_H_
#define GEMMSMITH_IR_ENTRY_H_

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace gemmsmith {

// The first public function, or null. An imported module has only one, unless it is padded and has
// one for each bound.
inline mlir::func::FuncOp EntryFunction(mlir::ModuleOp module) {
  for (mlir::func::FuncOp function : module.getOps<mlir::func::FuncOp>()) {
    if (function.isPublic()) return function;
  }
  return nullptr;
}

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_ENTRY_H_
