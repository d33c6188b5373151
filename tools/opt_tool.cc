// Compiles a model, and prints, runs or saves it.

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "compiler/compile.h"
#include "compiler/import/import.h"
#include "compiler/upgrade.h"
#include "passes/target.h"
#include "proto/executable.pb.h"
#include "tools/console.h"
#include "tools/opt_flags.h"
#include "tools/output_files.h"
#include "tools/results.h"
#include "tools/run.h"
#include "tools/verify.h"

namespace gemmsmith {
namespace {

using Statistics = std::vector<std::pair<std::string, int64_t>>;

int64_t Lookup(const Statistics& statistics, absl::string_view name) {
  const auto entry = std::ranges::find(statistics, name, &Statistics::value_type::first);
  return entry == statistics.end() ? 0 : entry->second;
}

std::string ToJson(const Statistics& statistics) {
  const auto format = [](std::string* out, const auto& entry) {
    absl::StrAppendFormat(out, "  \"%s\": %d", entry.first, entry.second);
  };
  return absl::StrCat("{\n", absl::StrJoin(statistics, ",\n", format), "\n}\n");
}

CompileOptions WithReports(const OptFlags& flags, Console& console) {
  CompileOptions options = flags.compile;
  options.device.note = [&console](const std::string& line) { console.Note(line); };
  options.warn = [&console](const std::string& line) { console.Warn(line); };
  options.device.warn = options.autotune.warn = options.warn;
  if (flags.explain) options.explain = [&console](const std::string& line) { console.Line(line); };
  options.autotune.progress = [&console](const AutotuneProgress& at) {
    console.Progress(at.problems_done == at.problems
                         ? ""
                         : absl::StrFormat("tuning %d of %d, candidate %d of %d: %s",
                                           at.problems_done + 1, at.problems, at.candidates_done,
                                           at.candidates, at.problem));
  };
  return options;
}

// One line, such as "8 ops, 5 distinct: 4 tuned (120 candidates in 1.20 s), 1 cached".
std::string SummarizeTuning(const AutotuneOutcome& outcome) {
  using Log = proto::AutotuningLog;
  const auto& logs = outcome.logs.logs();
  int64_t ops = 0;
  int64_t failures = 0;
  for (const Log& log : logs) {
    ops += log.fusion_count();
    failures += std::ranges::count_if(log.results(), &proto::AutotuneResult::has_failure);
  }
  std::vector<std::string> parts;
  const auto add = [&](Log::Source source, absl::string_view words) {
    if (const int64_t count = std::ranges::count(logs, source, &Log::source)) {
      parts.push_back(absl::StrCat(count, " ", words));
    }
  };
  add(Log::TUNED,
      absl::StrFormat("tuned (%s in %s%s)", Count(outcome.candidates_timed, "candidate"),
                      FormatSeconds(outcome.seconds),
                      failures > 0 ? absl::StrCat("; ", failures, " failed") : ""));
  add(Log::RECORDED, "recorded in the graph");
  add(Log::LOADED, "loaded");
  add(Log::CACHED, "cached");
  add(Log::BUCKET, "as for a nearby size");
  add(Log::HEURISTIC, "chosen untimed");
  return absl::StrFormat("%s, %d distinct: %s", Count(ops, "tunable op"), logs.size(),
                         absl::StrJoin(parts, ", "));
}

std::string SummarizeProgram(const Statistics& statistics) {
  std::string line = Count(Lookup(statistics, "gemms"), "gemm");
  if (const int64_t sites = Lookup(statistics, "attention_sites")) {
    absl::StrAppend(&line, ", ", Lookup(statistics, "attention_rewritten"), " of ",
                    Count(sites, "attention site"), " rewritten");
  }
  absl::StrAppendFormat(&line, ", %.3g GFLOP per call, %.3g MiB arena",
                        1e-9 * static_cast<double>(Lookup(statistics, "flops_per_call")),
                        0x1p-20 * static_cast<double>(Lookup(statistics, "arena_bytes")));
  return line;
}

// A symbolic model takes its sizes from the files.
absl::StatusOr<Inputs> OpenInputs(const OptFlags& flags, Compilation& compilation,
                                  Console& console) {
  GS_ASSIGN_OR_RETURN(Inputs inputs,
                      Inputs::Open(flags.run_flags.inputs, compilation.signature(), console));
  GS_RETURN_IF_ERROR(compilation.SetShapes(inputs.shapes()));
  GS_RETURN_IF_ERROR(inputs.SetSignature(compilation.signature()));
  return inputs;
}

absl::Status DeclareWeights(const OptFlags& flags, const Inputs& inputs, Compilation& compilation,
                            Console& console) {
  const Signature& signature = compilation.signature();
  if (!inputs.prepared().empty()) {
    return absl::InvalidArgumentError(
        "--weights: these are prepared weights; give them to run-tool, with their executable");
  }
  if (const absl::Status status = compilation.MarkArguments(inputs.weights(), proto::WEIGHT_STAGE);
      !status.ok()) {
    return absl::InvalidArgumentError(absl::StrCat(
        absl::StrJoin(flags.run_flags.inputs.weights_files, ", "), ": ", status.message()));
  }
  if (signature.arguments.size() > 1 && !compilation.was_annotated() &&
      compilation.signature().WithRole(proto::WEIGHT_STAGE).empty()) {
    console.Note(
        "hint: no weights are declared, so none are merged or packed ahead of the calls; name "
        "them with --weights=FILE or --weight-args=argI-argJ");
  }
  return absl::OkStatus();
}

absl::Status WriteKernels(const OptFlags& flags, Compilation& compilation) {
  GS_ASSIGN_OR_RETURN(const proto::Executable* program, compilation.Lower());
  GS_RETURN_IF_ERROR(CreateFolder(flags.kernels_folder));
  const bool is_ptx = program->target().kind() == "cuda";
  for (int i = 0; i < program->modules_size(); ++i) {
    const std::string path =
        absl::StrFormat("%s/module%d.%s", flags.kernels_folder, i, is_ptx ? "ptx" : "cl");
    FileUses files = flags.Files();
    files.Writes(is_ptx ? "PTX" : "kernels", path);
    GS_RETURN_IF_ERROR(files.Check());
    GS_RETURN_IF_ERROR(WriteFile(path, program->modules(i).code()));
  }
  return absl::OkStatus();
}

absl::StatusOr<NamedTensors> PrepareWeights(const Inputs& inputs, Compilation& compilation) {
  GS_ASSIGN_OR_RETURN(const Executable executable, compilation.Load());
  const auto weight = [&](int argument) -> absl::StatusOr<Tensor> {
    if (std::ranges::count(inputs.weights(), argument) > 0) return inputs.Get(argument);
    return absl::InvalidArgumentError("--emit-weights: no file of --weights holds " +
                                      executable.signature().Describe(argument));
  };
  GS_ASSIGN_OR_RETURN(const Model model, executable.BindWeights(weight));
  return model.PreparedWeights();
}

double ToleranceFor(const OptFlags& flags, const Compilation& compilation) {
  const auto allows_tf32 = [](const proto::AutotuningLog& log) {
    return log.problem().gemm().allow_tf32() || log.problem().attention().allow_tf32();
  };
  const bool rounds = compilation.target().capabilities().has_tf32 &&
                      std::ranges::any_of(compilation.autotuning().logs.logs(), allows_tf32);
  return DefaultTolerance(compilation.signature(), flags.compile.fast_math || rounds);
}

// A quantised run may be this much further off than the measured one, which rounds in other places.
constexpr double kQuantizationSlack = 2;
constexpr size_t kLayersNamed = 5;

// Says what quantising costs, and checks that the run is off by no more than that explains.
absl::StatusOr<ResultCheck> PrepareQuantizedCheck(const OptFlags& flags,
                                                  std::span<const Tensor> arguments,
                                                  std::vector<Tensor> expected,
                                                  Compilation& compilation, Console& console) {
  console.Progress("measuring each layer's error");
  GS_ASSIGN_OR_RETURN(const QuantizationError cost, compilation.MeasureQuantization(arguments));
  const double tolerance = flags.verify_tolerance.value_or(ToleranceFor(flags, compilation) +
                                                           kQuantizationSlack * cost.error);
  return [expected = std::move(expected), cost, tolerance,
          &console](std::span<const Tensor> actual) {
    const double error = ResultError(actual, expected);
    console.Note(
        absl::StrFormat("quantising %s gives a relative error of %.2g against the original graph",
                        Count(std::ssize(cost.layers), "layer"), error));
    if (!cost.layers.empty())
      console.Note("these contribute most, each by itself; --quantize-except takes their names:");
    for (const auto& layer :
         std::span(cost.layers).first(std::min(kLayersNamed, cost.layers.size())))
      console.Note(absl::StrFormat("  %-8.2g %s", layer.error, layer.weights));
    if (std::isfinite(error) && error <= tolerance) return absl::OkStatus();
    return absl::DataLossError(absl::StrFormat(
        "the results differ from the original graph's by %.2e, with a tolerance of %.2e", error,
        tolerance));
  };
}

// The check holds the reference's results, taken before a call can overwrite a donated argument.
absl::StatusOr<ResultCheck> PrepareCheck(const OptFlags& flags, const Inputs& inputs,
                                         Compilation& compilation, Console& console) {
  std::vector<int> all(compilation.signature().arguments.size());
  std::iota(all.begin(), all.end(), 0);
  console.Progress("evaluating the original graph");
  GS_ASSIGN_OR_RETURN(const std::vector<Tensor> arguments, inputs.Get(all));
  std::vector<Eigenpairs> eighs;
  GS_ASSIGN_OR_RETURN(std::vector<Tensor> expected, compilation.Evaluate(arguments, &eighs));
  if (!flags.run_flags.donate.empty()) GS_RETURN_IF_ERROR(Detach(expected));
  if (flags.compile.quantize.bits != 0)
    return PrepareQuantizedCheck(flags, arguments, std::move(expected), compilation, console);
  GS_ASSIGN_OR_RETURN(const std::vector<int> free_signs, compilation.ResultsFromEigenvectors());
  const VerifyOptions options = {
      .tolerance = flags.verify_tolerance.value_or(ToleranceFor(flags, compilation)),
      .free_column_signs = free_signs,
      .eighs = eighs};
  return [expected = std::move(expected), options, &console](std::span<const Tensor> actual) {
    GS_ASSIGN_OR_RETURN(const double error, CompareResults(actual, expected, options));
    std::string note = absl::StrFormat(
        "verified against the original graph: relative error %.2g, with a tolerance of %.2g", error,
        options.tolerance);
    if (!options.free_column_signs.empty()) {
      absl::StrAppend(&note, ", ignoring the signs of the columns of result",
                      absl::StrJoin(options.free_column_signs, ", result"));
    }
    console.Note(note);
    return absl::OkStatus();
  };
}

absl::StatusOr<std::string> Execute(const OptFlags& flags, const Inputs& inputs,
                                    std::optional<Compilation> compilation, OutputFiles& files,
                                    Console& console) {
  ResultCheck check;
  if (flags.verify) {
    GS_ASSIGN_OR_RETURN(check, PrepareCheck(flags, inputs, *compilation, console));
  }
  console.Progress("running");
  GS_ASSIGN_OR_RETURN(const Executable executable, compilation->Load());
  compilation.reset();  // Its memory is better spent on the weights.
  return RunExecutable(executable, inputs, flags.run_flags, check, files);
}

absl::Status Compile(const OptFlags& flags, Console& console) {
  const auto start = std::chrono::steady_clock::now();
  const std::vector<std::string> outputs = {
      flags.annotated_file,         flags.stats_file,
      flags.executable_file,        flags.prepared_file,
      flags.run_flags.outputs_file, flags.run_flags.trace_file};
  GS_RETURN_IF_ERROR(CheckWritable(outputs));
  GS_ASSIGN_OR_RETURN(Compilation compilation,
                      Compilation::FromFile(flags.model, WithReports(flags, console)));
  if (!flags.kernels_folder.empty() && compilation.target().description().kind() == "cpu") {
    return absl::InvalidArgumentError(
        "--dump-ptx and --dump-kernels need a GPU to compile for; name one, as in --target=sm_90 "
        "or --device=opencl");
  }
  GS_ASSIGN_OR_RETURN(Inputs inputs, OpenInputs(flags, compilation, console));
  GS_RETURN_IF_ERROR(DonatedArguments(compilation.signature(), flags.run_flags).status());
  GS_RETURN_IF_ERROR(DeclareWeights(flags, inputs, compilation, console));
  const bool executes = flags.run || flags.verify;
  if (executes) {
    GS_RETURN_IF_ERROR(inputs.CheckMissing(compilation.signature(),
                                           !flags.run_flags.outputs_file.empty(), console));
  }

  console.Progress("rewriting");
  GS_RETURN_IF_ERROR(compilation.Optimize());
  GS_RETURN_IF_ERROR(inputs.SetSignature(compilation.signature()));  // A range may have narrowed.
  if (!compilation.autotuning().logs.logs().empty()) {
    console.Note(SummarizeTuning(compilation.autotuning()));
  }
  Statistics statistics;
  if (executes || !flags.stats_file.empty() || !flags.executable_file.empty()) {
    console.Progress("generating kernels");
    GS_ASSIGN_OR_RETURN(statistics, compilation.Statistics());
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    console.Note(absl::StrCat("compiled in ", FormatSeconds(taken.count()), ": ",
                              SummarizeProgram(statistics)));
  }

  OutputFiles files;
  std::string report;
  if (!flags.annotated_file.empty()) {
    GS_ASSIGN_OR_RETURN(const std::string text, compilation.AnnotatedText());
    GS_RETURN_IF_ERROR(files.Add(flags.annotated_file, text));
  } else if (!flags.run && std::ranges::none_of(outputs, IsStandardOutput)) {
    GS_ASSIGN_OR_RETURN(report, compilation.AnnotatedText());
  }
  if (!flags.stats_file.empty())
    GS_RETURN_IF_ERROR(files.Add(flags.stats_file, ToJson(statistics)));
  if (!flags.executable_file.empty()) {
    GS_ASSIGN_OR_RETURN(const std::string bytes, compilation.Serialize());
    GS_RETURN_IF_ERROR(files.Add(flags.executable_file, bytes));
  }
  if (!flags.prepared_file.empty()) {
    GS_ASSIGN_OR_RETURN(const NamedTensors prepared, PrepareWeights(inputs, compilation));
    GS_RETURN_IF_ERROR(files.Add(flags.prepared_file, prepared));
  }
  if (!flags.kernels_folder.empty()) GS_RETURN_IF_ERROR(WriteKernels(flags, compilation));
  if (executes) {
    GS_ASSIGN_OR_RETURN(std::string summary,
                        Execute(flags, inputs, std::move(compilation), files, console));
    if (flags.run) report = std::move(summary);
  }
  console.Progress("");
  return files.Commit(report);
}

// Compiles each function by itself, and saves them as the entries of one executable.
absl::Status CompileEntries(const OptFlags& flags, Console& console) {
  GS_RETURN_IF_ERROR(CheckWritable(std::vector{flags.executable_file}));
  GS_ASSIGN_OR_RETURN(const std::string text, ReadModel(flags.model));
  CompileOptions options = WithReports(flags, console);
  std::vector<Compilation> entries;
  for (const absl::string_view entry : absl::StrSplit(flags.compile.entry, ',')) {
    options.entry = std::string(entry);
    GS_ASSIGN_OR_RETURN(Compilation compilation, Compilation::FromText(text, flags.model, options));
    GS_ASSIGN_OR_RETURN(const Inputs inputs, OpenInputs(flags, compilation, console));
    GS_RETURN_IF_ERROR(DeclareWeights(flags, inputs, compilation, console));
    entries.push_back(std::move(compilation));
    options.device.note = options.device.warn = nullptr;
  }
  GS_ASSIGN_OR_RETURN(const std::string bytes, entries[0].Serialize(std::span(entries).subspan(1)));
  OutputFiles files;
  GS_RETURN_IF_ERROR(files.Add(flags.executable_file, bytes));
  console.Progress("");
  return files.Commit("");
}

absl::Status Upgrade(const OptFlags& flags) {
  GS_ASSIGN_OR_RETURN(const std::string old,
                      ReadFile(flags.model == "-" ? "/dev/stdin" : flags.model));
  GS_ASSIGN_OR_RETURN(const std::string current, UpgradeExecutable(old, flags.model));
  OutputFiles files;
  GS_RETURN_IF_ERROR(files.Add(flags.annotated_file, current));
  return files.Commit("");
}

int Main(std::span<const std::string> words, Console& console) {
  if (AsksForHelp(words)) return console.Finish(Print(OptHelp()));
  const absl::StatusOr<OptFlags> flags = ParseOptFlags(words);
  if (!flags.ok()) return console.BadUsage(flags.status());
  if (flags->upgrade) return console.Finish(Upgrade(*flags));
  return console.Finish((flags->HasSeveralEntries() ? CompileEntries : Compile)(*flags, console));
}

}  // namespace
}  // namespace gemmsmith

int main(int argc, char** argv) {
  return gemmsmith::ToolMain("opt-tool", argc, argv, gemmsmith::Main);
}
