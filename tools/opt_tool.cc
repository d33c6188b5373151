// Compiles a model, and prints, runs or saves it.

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "base/stopwatch.h"
#include "compiler/compile.h"
#include "compiler/import/import.h"
#include "compiler/upgrade.h"
#include "passes/target.h"
#include "proto/executable.pb.h"
#include "tools/console.h"
#include "tools/opt_check.h"
#include "tools/opt_flags.h"
#include "tools/output_files.h"
#include "tools/results.h"
#include "tools/run.h"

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
  const Stopwatch stopwatch;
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
    console.Note(absl::StrCat("compiled in ", FormatSeconds(stopwatch.Seconds()), ": ",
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
  const std::vector<std::string> names = absl::StrSplit(flags.compile.entry, ',');
  const std::string& dump = flags.compile.autotune.dump_results_file;
  for (const std::string& name : names) {
    options.entry = name;
    // The last entry's results include the others', and a pipe takes only one set.
    options.autotune.dump_results_file =
        &name == &names.back() || IsReplacedOnWrite(dump) ? dump : "";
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
