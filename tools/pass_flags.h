// The flags that look inside the passes.

#ifndef GEMMSMITH_TOOLS_PASS_FLAGS_H_
#define GEMMSMITH_TOOLS_PASS_FLAGS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/flags.h"
#include "compiler/compile.h"

namespace gemmsmith {

// MLIR's own flags. They get their help and their errors here, and MLIR then applies them.
class PassFlags {
 public:
  // This object must outlive `flags`.
  void AddTo(FlagSet& flags);

  // Checks the passes' names, and has the compiler print and time what was asked for.
  absl::Status Apply(CompileOptions& options) const;

 private:
  std::vector<std::string> printed_passes_;
  std::vector<std::string> words_;  // For MLIR to read.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_PASS_FLAGS_H_
