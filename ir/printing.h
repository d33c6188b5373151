// Text about the IR: places for messages, and forms that programs read back or compare.

#ifndef GEMMSMITH_IR_PRINTING_H_
#define GEMMSMITH_IR_PRINTING_H_

#include <string>

#include "mlir/IR/Location.h"
#include "mlir/IR/Operation.h"

namespace gemmsmith {

// Such as "model.mlir:3:8" and "model.mlir:3", or else "an unknown place".
std::string PlaceOf(mlir::Location location);
std::string LineOf(mlir::Location location);

// Such as "model.mlir:3:8: error: TEXT", or only the text if the place is unknown.
std::string MessageAt(mlir::Location location, llvm::StringRef severity, llvm::StringRef text);

// Unlike MLIR's own printing, these do not depend on the process's --mlir-* flags. They have every
// constant, and no location. The op must be valid.
std::string StableText(mlir::Operation* op);
std::string StableText(mlir::Attribute attribute);

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_PRINTING_H_
