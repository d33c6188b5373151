#include "tools/opt_flags.h"

#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "tools/pass_flags.h"

namespace gemmsmith {
namespace {

constexpr char kIntroduction[] = R"(usage: opt-tool [FLAG...] MODEL.mlir

Compiles a StableHLO model for this machine: rewrites its attention, times and checks every GEMM,
and prints the graph with the winners recorded in it. That graph is valid input, and is not tuned
again unless you ask. The model may be - for standard input. Progress and a summary go to
standard error.

Examples:
  opt-tool model.mlir --weights=weights.safetensors -o tuned.mlir
  opt-tool tuned.mlir --weights=weights.safetensors --run --input=arg0=x.npy --benchmark
  opt-tool model.mlir --weight-args=arg0-arg199 --explain --run --verify
)";

void AddOutputFlags(FlagSet& flags, OptFlags& to) {
  flags.Heading("Output");
  flags.Add("-o FILE", "Write the annotated MLIR there, not to standard output.",
            ReadText(to.annotated_file));
  flags.Add("--stats=FILE.json", "Write counts of GEMMs, attention sites, FLOPs and bytes.",
            ReadText(to.stats_file));
  flags.Add("--emit-executable=FILE", "Write the compiled model, which run-tool runs without LLVM.",
            ReadText(to.executable_file));
  flags.Add("--emit-weights=FILE.safetensors",
            "Write the weights as they are prepared: merged, quantised and packed. run-tool takes "
            "that file as --weights, with the executable of this run.",
            ReadText(to.prepared_file));
  flags.Add("--dump-kernels=DIR", "Write a GPU's kernels as DIR/*.ptx, or for OpenCL as DIR/*.cl.",
            ReadText(to.kernels_folder));
  flags.Add("--dump-ptx=DIR", "The same.", ReadText(to.kernels_folder));
  flags.Add(
      "--upgrade",
      "Compile nothing. Write an older release's executable to -o FILE, in the current format.",
      ReadSwitch(to.upgrade));

  flags.Heading("Running");
  flags.Add("--run",
            "Run the model, and print a summary of its results instead of the MLIR. --outputs, "
            "--benchmark and --profile imply it.",
            ReadSwitch(to.run));
  AddRunFlags(flags, to.run_flags);
  flags.Add("--verify[=TOLERANCE]",
            "Also evaluate the original graph, slowly and plainly, and compare. The tolerance is "
            "relative; by default it follows the model's types (2e-4 for f32).",
            [&to](absl::string_view value) {
              to.verify = true;
              return value.empty() ? absl::OkStatus()
                                   : ReadNumber(to.verify_tolerance.emplace())(value);
            });
}

FlagSet DefineFlags(OptFlags& to, PassFlags& passes) {
  FlagSet flags(kIntroduction);
  AddOutputFlags(flags, to);
  AddCompileFlags(flags, to);
  passes.AddTo(flags);
  DescribeExitStatus(flags);
  return flags;
}

absl::Status CheckCombination(const OptFlags& flags) {
  const CompileOptions& compile = flags.compile;
  const bool executes = flags.run || flags.verify;
  const bool inspects = executes || !flags.stats_file.empty() || !flags.kernels_folder.empty() ||
                        !flags.prepared_file.empty();
  if (!flags.prepared_file.empty() &&
      (flags.executable_file.empty() || flags.weights_files.empty()))
    return absl::InvalidArgumentError("--emit-weights needs --weights and --emit-executable");
  if (flags.HasSeveralEntries() &&
      (flags.executable_file.empty() || inspects || !flags.annotated_file.empty() ||
       !compile.autotune.log_file.empty())) {
    return absl::InvalidArgumentError(
        "several entries can only be saved, with --emit-executable; name one for the other "
        "outputs");
  }
  if (flags.upgrade &&
      (flags.annotated_file.empty() || inspects || !flags.executable_file.empty())) {
    return absl::InvalidArgumentError(
        "--upgrade only converts a file; write opt-tool --upgrade FILE -o NEW");
  }
  const auto& inputs = flags.run_flags.inputs;
  if (!executes && (!inputs.inputs_files.empty() || !inputs.npy_files.empty() ||
                    !flags.run_flags.donate.empty())) {
    return absl::InvalidArgumentError("--inputs, --input and --donate need --run or --verify");
  }
  if (!compile.target.empty() && executes) {
    return absl::InvalidArgumentError(
        "--target compiles for a GPU that is absent, so nothing can run; use --device=cuda");
  }
  if (!compile.cpu.empty() && executes) {
    return absl::InvalidArgumentError(
        "--cpu compiles for another machine, so nothing can run; use --emit-executable, and give "
        "that file to run-tool");
  }
  if (compile.stop_early &&
      (executes || !flags.executable_file.empty() || !flags.kernels_folder.empty())) {
    return absl::InvalidArgumentError("--stop-early leaves a graph that can only be printed");
  }
  return flags.Files().Check();
}

}  // namespace

FileUses OptFlags::Files() const {
  FileUses files = FilesOfCompile(model, compile);
  run_flags.AddFilesTo(files);
  files.Writes("model", annotated_file);
  files.Writes("statistics", stats_file);
  files.Writes("executable", executable_file);
  files.Writes("prepared weights", prepared_file);
  return files;
}

absl::StatusOr<OptFlags> ParseOptFlags(std::span<const std::string> words) {
  OptFlags flags;
  PassFlags passes;
  GS_ASSIGN_OR_RETURN(const auto models, DefineFlags(flags, passes).Parse(words));
  if (models.empty()) {
    return absl::InvalidArgumentError("no model was given; name a .mlir file, or - to read one");
  }
  if (models.size() > 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("one model is needed, but these were given: ", absl::StrJoin(models, ", ")));
  }
  flags.model = models.front();
  flags.run_flags.inputs.weights_files = flags.weights_files;
  flags.run |= flags.run_flags.ReportsOnRun();
  flags.compile.keep_original = flags.verify;
  GS_RETURN_IF_ERROR(CheckCombination(flags));
  GS_RETURN_IF_ERROR(passes.Apply(flags.compile));
  return flags;
}

std::string OptHelp() {
  OptFlags flags;
  PassFlags passes;
  return DefineFlags(flags, passes).help();
}

}  // namespace gemmsmith
