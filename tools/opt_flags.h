// opt-tool's command line.

#ifndef GEMMSMITH_TOOLS_OPT_FLAGS_H_
#define GEMMSMITH_TOOLS_OPT_FLAGS_H_

#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/options.h"
#include "tools/run.h"

namespace gemmsmith {

struct OptFlags : CompileFlags {
  std::string model;

  std::string annotated_file;
  std::string stats_file;
  std::string executable_file;
  std::string prepared_file;
  std::string kernels_folder;
  bool upgrade = false;  // `model` is then a stored file, and `annotated_file` its new form.

  bool run = false;
  bool verify = false;
  std::optional<double> verify_tolerance;
  RunFlags run_flags;

  // All but those in `kernels_folder`.
  FileUses Files() const;
  bool HasSeveralEntries() const { return compile.entry.find(',') != std::string::npos; }
};

// An error is one of usage.
absl::StatusOr<OptFlags> ParseOptFlags(std::span<const std::string> words);

std::string OptHelp();

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_OPT_FLAGS_H_
