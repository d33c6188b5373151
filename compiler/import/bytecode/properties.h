// Names an op's properties, which bytecode stores as a bare list of attributes.

#ifndef GEMMSMITH_COMPILER_IMPORT_BYTECODE_PROPERTIES_H_
#define GEMMSMITH_COMPILER_IMPORT_BYTECODE_PROPERTIES_H_

#include <string>
#include <vector>

#include "compiler/import/bytecode/entries.h"

namespace gemmsmith::bytecode {

// An attribute that stands for properties whose names are not known. CheckSupported refuses its op.
inline constexpr llvm::StringLiteral kUnreadProperties = "gemmsmith.unread_properties";

// Each as `name = value`, or else only kUnreadProperties.
std::vector<std::string> SpellProperties(llvm::StringRef dialect, llvm::StringRef op,
                                         llvm::StringRef bytes, Entries& entries,
                                         Progress& progress);

}  // namespace gemmsmith::bytecode

#endif  // GEMMSMITH_COMPILER_IMPORT_BYTECODE_PROPERTIES_H_
