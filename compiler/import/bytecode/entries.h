// Spells the attributes and types of a bytecode file, when they are first asked for. Those of VHLO
// become the builtin or StableHLO ones that they stand for.

#ifndef GEMMSMITH_COMPILER_IMPORT_BYTECODE_ENTRIES_H_
#define GEMMSMITH_COMPILER_IMPORT_BYTECODE_ENTRIES_H_

#include <optional>
#include <string>
#include <vector>

#include "compiler/import/bytecode/cursor.h"

namespace gemmsmith::bytecode {

// A string literal.
std::string Quoted(llvm::StringRef text);

class Entries {
 public:
  struct Entry {
    llvm::StringRef dialect;
    llvm::StringRef bytes;
    bool is_encoded = false;  // Otherwise the bytes are text, and a zero.
    std::optional<std::string> text;
  };

  explicit Entries(Progress& progress) : progress_(progress) {}

  // An attribute that no supported op reads is `unit`, and so is a location without a name.
  llvm::StringRef Attribute(uint64_t index);
  llvm::StringRef Type(uint64_t index);

  std::vector<llvm::StringRef> strings;
  std::vector<std::optional<llvm::StringRef>> resources;  // Each has none if it was left out.
  std::vector<Entry> attributes;
  std::vector<Entry> types;

 private:
  class Speller;

  llvm::StringRef Spell(std::vector<Entry>& table, uint64_t index);

  Progress& progress_;
  int depth_ = 0;
};

}  // namespace gemmsmith::bytecode

#endif  // GEMMSMITH_COMPILER_IMPORT_BYTECODE_ENTRIES_H_
