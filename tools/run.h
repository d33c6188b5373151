// Runs an executable for a command line: its flags, results, benchmark and profile.

#ifndef GEMMSMITH_TOOLS_RUN_H_
#define GEMMSMITH_TOOLS_RUN_H_

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/flags.h"
#include "runtime/device_options.h"
#include "runtime/executable.h"
#include "runtime/files/file_uses.h"
#include "tools/inputs.h"
#include "tools/output_files.h"

namespace gemmsmith {

struct RunFlags {
  InputOptions inputs;
  std::string outputs_file;
  std::vector<std::string> donate;
  std::optional<double> benchmark_seconds;
  bool profile = false;
  std::string trace_file;

  // Whether the results or times of a run were asked for.
  bool ReportsOnRun() const { return !outputs_file.empty() || benchmark_seconds || profile; }

  void AddFilesTo(FileUses& files) const;
};

// Adds all but --weights, whose meaning depends on the tool.
void AddRunFlags(FlagSet& flags, RunFlags& to);

// Judges a run's results, before anything is reported.
using ResultCheck = std::function<absl::Status(std::span<const Tensor>)>;

// Binds the weights and context, calls the executable, and then times it if the flags ask.
// Adds their files to `files`, and returns the report for people.
absl::StatusOr<std::string> RunExecutable(const Executable& executable, const Inputs& inputs,
                                          const RunFlags& flags, const ResultCheck& check,
                                          OutputFiles& files);

// The arguments that --donate names.
absl::StatusOr<std::vector<int>> DonatedArguments(const Signature& signature,
                                                  const RunFlags& flags);

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_RUN_H_
