// The flags that look inside the passes.

#ifndef GEMMSMITH_TOOLS_PASS_FLAGS_H_
#define GEMMSMITH_TOOLS_PASS_FLAGS_H_

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "base/flags.h"
#include "compiler/compile.h"

namespace gemmsmith {

// MLIR's own flags of these names know only the passes in its global registry, so they are read
// here, with the same meanings.
class PassFlags {
 public:
  // This object must outlive `flags`.
  void AddTo(FlagSet& flags);

  // Checks the passes' names, and has the compiler print and time what was asked for.
  absl::Status Apply(CompileOptions& options) const;

 private:
  void Configure(mlir::PassManager& manager) const;

  std::vector<std::string> print_before_;
  std::vector<std::string> print_after_;
  bool print_before_all_ = false;
  bool print_after_all_ = false;
  bool print_after_change_ = false;
  bool print_after_failure_ = false;
  bool print_module_scope_ = false;
  std::string print_folder_;
  bool timing_ = false;
  bool timing_as_list_ = false;
  std::vector<std::string> printer_words_;  // For MLIR to read.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_PASS_FLAGS_H_
