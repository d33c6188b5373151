// Runs a file written by `opt-tool --emit-executable`. It holds no compiler.

#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "base/flags.h"
#include "base/status_macros.h"
#include "runtime/saved/load.h"
#include "tools/console.h"
#include "tools/output_files.h"
#include "tools/run.h"

namespace gemmsmith {
namespace {

constexpr char kIntroduction[] = R"(usage: run-tool [FLAG...] FILE

Runs a model compiled by 'opt-tool --emit-executable=FILE', and prints a summary of its results.
FILE holds native code: trust it as you would a shared library.

Example:
  run-tool model.gsx --weights=weights.safetensors --input=arg0=x.npy --outputs=out.safetensors
)";

absl::StatusOr<Executable> Load(const std::string& path, const std::string& entry,
                                const DeviceOptions& device) {
  GS_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  return LoadExecutable(bytes, path, device, entry);
}

absl::Status Run(const std::string& path, const std::string& entry, const DeviceOptions& device,
                 const RunFlags& flags, Console& console) {
  GS_RETURN_IF_ERROR(CheckWritable(std::vector{flags.outputs_file, flags.trace_file}));
  GS_ASSIGN_OR_RETURN(const Executable executable, Load(path, entry, device));
  GS_ASSIGN_OR_RETURN(const Inputs inputs,
                      Inputs::Open(flags.inputs, executable.signature(), console));
  GS_RETURN_IF_ERROR(
      inputs.CheckMissing(executable.signature(), !flags.outputs_file.empty(), console));
  OutputFiles files;
  GS_ASSIGN_OR_RETURN(const std::string report, RunExecutable(executable, inputs, flags,
                                                              /*check=*/nullptr, files));
  return files.Commit(report);
}

int Main(std::span<const std::string> words, Console& console) {
  DeviceOptions device;
  device.note = [&console](const std::string& line) { console.Note(line); };
  RunFlags run;
  FlagSet flags(kIntroduction);
  flags.Heading("Running");
  std::string entry;
  flags.Add("--entry=NAME", "The function to run, if FILE holds several.", ReadText(entry));
  flags.Add("--weights=FILE.safetensors",
            "Values of the weights, keyed as for --inputs. May be repeated.",
            ReadEachText(run.inputs.weights_files));
  AddRunFlags(flags, run);
  flags.Heading("The device");
  AddDeviceFlags(flags, device, "auto, the default, is the kind that FILE was compiled for.");
  DescribeExitStatus(flags);

  if (AsksForHelp(words)) return console.Finish(Print(flags.help()));
  const absl::StatusOr<std::vector<std::string>> files = flags.Parse(words);
  if (!files.ok()) return console.BadUsage(files.status());
  if (files->size() != 1) {
    return console.BadUsage(absl::InvalidArgumentError(
        absl::StrCat("one executable file is needed, and ", files->size(), " were given")));
  }
  FileUses uses;
  uses.Reads("executable", files->front());
  run.AddFilesTo(uses);
  if (const absl::Status status = uses.Check(); !status.ok()) return console.BadUsage(status);
  return console.Finish(Run(files->front(), entry, device, run, console));
}

}  // namespace
}  // namespace gemmsmith

int main(int argc, char** argv) {
  return gemmsmith::ToolMain("run-tool", argc, argv, gemmsmith::Main);
}
