// Turns MLIR's bytecode into generic text, with an op on each line. That covers StableHLO's
// portable artifacts, whose ops stay in the dialect `vhlo` (compiler/import/other_dialects.h), and
// the serialised form of jax.export, which wraps one.
//
// MLIR's own reader needs a class for every op, and trusts the counts in a file. By way of text,
// bytecode gets the same limits and checks as any other model.

#ifndef GEMMSMITH_COMPILER_IMPORT_BYTECODE_BYTECODE_H_
#define GEMMSMITH_COMPILER_IMPORT_BYTECODE_BYTECODE_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "llvm/ADT/StringRef.h"

namespace gemmsmith::bytecode {

// The part of a file that is bytecode, if any is.
std::optional<llvm::StringRef> Find(llvm::StringRef file);

// `name` stands for the file in messages.
absl::StatusOr<std::string> ToText(llvm::StringRef bytes, llvm::StringRef name);

}  // namespace gemmsmith::bytecode

#endif  // GEMMSMITH_COMPILER_IMPORT_BYTECODE_BYTECODE_H_
