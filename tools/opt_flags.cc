#include "tools/opt_flags.h"

#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "runtime/status_macros.h"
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

FlagReader ReadArguments(std::string& to) {
  return [&to](absl::string_view value) {
    absl::StrAppend(&to, to.empty() ? "" : ",", value);
    return absl::OkStatus();
  };
}

FlagReader ReadShard(AutotuneOptions& to) {
  return [&to](absl::string_view value) {
    const std::pair<std::string, std::string> parts =
        absl::StrSplit(value, absl::MaxSplits('/', 1));
    if (absl::SimpleAtoi(parts.first, &to.shard_index) &&
        absl::SimpleAtoi(parts.second, &to.shard_count) && to.shard_index >= 0 &&
        to.shard_index < to.shard_count) {
      return absl::OkStatus();
    }
    return absl::InvalidArgumentError("I/N with I from 0 to N - 1, such as 0/4");
  };
}

void AddModelFlags(FlagSet& flags, OptFlags& to) {
  flags.Heading("The model");
  flags.Add("--weights=FILE.safetensors",
            "The arguments found in FILE are weights: they are merged and packed once, not on "
            "every call. Keys are arg0, arg1, ... or the arguments' names. May be repeated.",
            ReadEachText(to.run_flags.inputs.weights_files));
  flags.Add("--weight-args=ARGS",
            "The same, with no data. ARGS is names and ranges, such as arg0-arg199,lm_head.",
            ReadArguments(to.compile.weights));
  flags.Add("--context=ARGS", "These arguments change once per request, as encoder states do.",
            ReadArguments(to.compile.context));
  flags.Add("--entry=NAME", "The function to compile (default main, or the only public one).",
            ReadText(to.compile.entry));

  flags.Heading("The device");
  AddDeviceFlags(flags, to.compile.device, "auto, the default, takes a GPU if one can be used.");
  flags.Add("--target=sm_NN", "Compile for a GPU that is absent, such as sm_90.",
            ReadText(to.compile.target));
}

void AddOutputFlags(FlagSet& flags, OptFlags& to) {
  flags.Heading("Output");
  flags.Add("-o FILE", "Write the annotated MLIR there, not to standard output.",
            ReadText(to.annotated_file));
  flags.Add("--explain", "Say what each rewrite did, and why it held back, by source line.",
            ReadSwitch(to.explain));
  flags.Add("--stats=FILE.json", "Write counts of GEMMs, attention sites, FLOPs and bytes.",
            ReadText(to.stats_file));
  flags.Add("--emit-executable=FILE", "Write the compiled model, which run-tool runs without LLVM.",
            ReadText(to.executable_file));
  flags.Add("--dump-ptx=DIR", "Write the GPU's kernels as DIR/*.ptx.", ReadText(to.ptx_folder));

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

void AddAutotuneFlags(FlagSet& flags, AutotuneOptions& to) {
  flags.Heading("Autotuning");
  flags.Add("--autotune-level=0..4",
            "Each level adds to the one before (default 4; 5 means 4). Given for annotated input, "
            "it tunes the choices that were made at a lower level.",
            [&to](absl::string_view value) {
              return ReadInteger(to.level.emplace(), 0, kHighestAutotuneLevel + 1)(value);
            });
  flags.Describe("    0", "No timing: a recorded or cached choice, or else a heuristic.");
  flags.Describe("    1", "Time the candidates.");
  flags.Describe("    2", "Fill their inputs with random data.");
  flags.Describe("    3", "Reset the output before each one.");
  flags.Describe(
      "    4",
      "Check every element of each one's result, its inputs, and redzones around its buffers.");
  flags.Add("--autotune-log=FILE",
            "Write every candidate's time or failure, for autotune-tool. Here and below, "
            ".textproto and .pbtxt files are text, and others binary.",
            ReadText(to.log_file));
  flags.Add("--autotune-cache=DIR",
            "Reuse and keep choices in DIR, which processes may share (default "
            "$GEMMSMITH_CACHE_DIR, or no cache).",
            ReadText(to.cache_dir));
  flags.Add("--dump-autotune-results=FILE", "Write the choices as one file.",
            ReadText(to.dump_results_file));
  flags.Add("--load-autotune-results=FILE", "Take choices from such a file.",
            ReadText(to.load_results_file));
  flags.Add("--require-complete-autotune-results", "Fail rather than tune what has no result yet.",
            ReadSwitch(to.require_complete_results));
  flags.Add("--deterministic", "Time nothing, and give the same bits on every run.",
            ReadSwitch(to.deterministic));
  flags.Add("--autotune-budget=SECONDS", "Tune for at most this long, the costliest ops first.",
            ReadNumber(to.budget_seconds));
  flags.Add("--autotune-memory-budget=SIZE", "The memory that a race may hold (default 4G).",
            ReadBytes(to.memory_budget_bytes));
  flags.Add("--autotune-exhaustive", "Time the whole search space. It takes minutes.",
            ReadSwitch(to.exhaustive));
  flags.Add("--autotune-shard=I/N",
            "Tune only share I of N, counted from 0. 'autotune-tool merge' joins the results.",
            ReadShard(to));
  flags.Add("--crash-on-verification-failure",
            "Exit with status 1, after writing the log, if a candidate fails its check.",
            ReadSwitch(to.crash_on_verification_failure));
}

FlagSet DefineFlags(OptFlags& to, PassFlags& passes) {
  FlagSet flags(kIntroduction);
  AddModelFlags(flags, to);
  AddOutputFlags(flags, to);
  AddAutotuneFlags(flags, to.compile.autotune);
  passes.AddTo(flags, to.compile);
  DescribeExitStatus(flags);
  return flags;
}

absl::Status CheckCombination(const OptFlags& flags) {
  const CompileOptions& compile = flags.compile;
  const bool executes = flags.run || flags.verify;
  const auto& inputs = flags.run_flags.inputs;
  if (!executes && (!inputs.inputs_files.empty() || !inputs.npy_files.empty() ||
                    !flags.run_flags.donate.empty())) {
    return absl::InvalidArgumentError("--inputs, --input and --donate need --run or --verify");
  }
  if (!compile.target.empty() && executes) {
    return absl::InvalidArgumentError(
        "--target compiles for a GPU that is absent, so nothing can run; use --device=cuda");
  }
  if (!compile.target.empty() && compile.device.name == "cpu") {
    return absl::InvalidArgumentError("--target names a GPU, and --device the CPU; drop one");
  }
  if (compile.stop_early &&
      (executes || !flags.executable_file.empty() || !flags.ptx_folder.empty())) {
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
