// What happens to a model's bytes before MLIR parses them.

#ifndef GEMMSMITH_COMPILER_IMPORT_TEXT_H_
#define GEMMSMITH_COMPILER_IMPORT_TEXT_H_

#include <map>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "llvm/ADT/StringRef.h"

namespace gemmsmith {

// A line and a column, both from 1.
using Place = std::pair<unsigned, unsigned>;

struct ModelText {
  // UTF-8. Debug locations are blanked out, so that everything else keeps its place.
  std::string text;

  // The names that those locations gave to arguments, as string literals, by the place of the
  // argument's `%`.
  std::map<Place, std::string> argument_names;
};

// Takes bytecode too. Refuses other formats, and text that is past a limit which MLIR's parser does
// not have.
absl::StatusOr<ModelText> PrepareText(std::string bytes, llvm::StringRef name);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_IMPORT_TEXT_H_
