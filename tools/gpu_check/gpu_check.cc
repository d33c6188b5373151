// gpu-check: tries Gemmsmith on a real GPU. docs/cuda.md describes its report.

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/file.h"
#include "base/flags.h"
#include "base/status_macros.h"
#include "base/stopwatch.h"
#include "compiler/backends/backends.h"
#include "compiler/import/import.h"
#include "ir/problem_info.h"
#include "passes/autotune/messages.h"
#include "passes/autotune/race.h"
#include "passes/autotune/scalar_intervals.h"
#include "tools/console.h"
#include "tools/gpu_check/assumptions.h"
#include "tools/gpu_check/attention.h"
#include "tools/gpu_check/gemms.h"
#include "tools/gpu_check/models.h"

namespace gemmsmith::gpu_check {
namespace {

// Each part starts nothing new after its share of the time, and is stopped kGraceSeconds later.
// The assumptions have theirs together. In all, that is 415 s.
constexpr unsigned kGemmSeconds = 30;
constexpr unsigned kAssumptionSeconds = 50;
constexpr unsigned kAttentionSeconds = 40;
constexpr unsigned kModelSeconds = 120;
constexpr unsigned kTuningSeconds = 30;
constexpr unsigned kEncoderSeconds = 40;
constexpr unsigned kGraceSeconds = 15;

struct Options {
  unsigned Seconds(unsigned usual) const { return usual * patience; }

  bool quick = false;
  int patience = 1;
  std::string models;
  std::vector<std::string> parts;
};

template <typename... Arguments>
void Say(const absl::FormatSpec<Arguments...>& format, const Arguments&... arguments) {
  Print(absl::StrFormat(format, arguments...) + "\n").IgnoreError();
}

// A fault on a GPU spoils all later work of its process, so the parent never opens one. The child
// prints its own errors, after `prefix`.
bool InChild(unsigned seconds, const std::string& prefix, absl::FunctionRef<absl::Status()> work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(seconds + kGraceSeconds);
    const absl::Status status = work();
    if (!status.ok()) Say("%s%s", prefix, status.message());
    _exit(status.ok() ? 0 : 1);
  }
  int status = 0;
  if (child < 0 || waitpid(child, &status, 0) != child) {
    Say("%scannot start a process", prefix);
    return false;
  }
  if (WIFSIGNALED(status)) {
    const int signal = WTERMSIG(status);
    Say("%s%s", prefix,
        signal == SIGALRM ? "ran out of time" : absl::StrCat("ended by signal ", signal));
  }
  return status == 0;
}

absl::StatusOr<std::shared_ptr<CodegenBackend>> OpenGpu() { return OpenBackend({.name = "cuda"}); }

absl::Status DescribeGpu() {
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> gpu, OpenGpu());
  const proto::TargetDescription& target = gpu->description();
  Say("%s, %s, %d multiprocessors, %s", target.model(), target.architecture(), target.parallelism(),
      absl::StrJoin(target.libraries(), ", "));
  return absl::OkStatus();
}

absl::Status Tally(int wrong, int done, int planned, const char* noun) {
  Say("  %d of %s checked, %d wrong", done, Count(planned, noun), wrong);
  if (wrong == 0 && done == planned) return absl::OkStatus();
  return absl::DataLossError(wrong > 0 ? "see above" : "ran out of time");
}

absl::Status CheckGemms(const Options& options) {
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> gpu, OpenGpu());
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> cpu, OpenBackend({.name = "cpu"}));
  const Stopwatch stopwatch;
  const int planned = options.quick ? 8 : 100;
  int done = 0;
  int wrong = 0;
  int algorithms = 0;
  for (; done < planned && stopwatch.Seconds() < options.Seconds(kGemmSeconds); ++done) {
    std::mt19937 random(done);
    const proto::Problem problem = RandomGemm(*gpu, random, options.quick || done % 2 == 0 ? 1 : 8);
    const absl::StatusOr<int> ran = CheckGemm(*gpu, *cpu, problem, random, /*most=*/10);
    algorithms += ran.value_or(0);
    if (ran.ok()) continue;
    ++wrong;
    Say("  WRONG %s: %s", NameOf(problem), ran.status().message());
  }
  Say("  %s agreed", Count(algorithms, "algorithm"));
  return Tally(wrong, done, planned, "problem");
}

absl::Status CheckAttentions(const Options& options) {
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> gpu, OpenGpu());
  const Stopwatch stopwatch;
  const int planned = options.quick ? 4 : 30;
  int done = 0;
  int wrong = 0;
  std::map<std::string, int> agreed;
  for (; done < planned && stopwatch.Seconds() < options.Seconds(kAttentionSeconds); ++done) {
    std::mt19937 random(done);
    const proto::Problem problem = RandomAttention(random, options.quick || done % 2 == 0 ? 1 : 4);
    const auto ran = CheckAttention(*gpu, problem, random);
    for (const std::string& summary : ran.value_or(std::vector<std::string>())) ++agreed[summary];
    if (ran.ok()) continue;
    ++wrong;
    Say("  WRONG %s: %s", NameOf(problem), ran.status().message());
  }
  for (const auto& [summary, count] : agreed) Say("  %s agreed %s", summary, Count(count, "time"));
  return Tally(wrong, done, planned, "problem");
}

bool TryAssumptions(const Options& options) {
  const Stopwatch stopwatch;
  bool passed = true;
  for (const Assumption& assumption : Assumptions()) {
    const auto test = [&] {
      if (stopwatch.Seconds() > options.Seconds(kAssumptionSeconds))
        return absl::AbortedError("no time to try");
      return assumption.test();
    };
    const std::string claim = absl::StrCat(assumption.claim, assumption.needed ? " (needed)" : "");
    const bool holds = InChild(0, absl::StrCat("  no   ", claim, ": "), test);
    if (holds) Say("  yes  %s", claim);
    passed &= holds || !assumption.needed;
  }
  return passed;
}

// Names and texts. A file may hold several models, with "// -----" lines between them.
absl::StatusOr<std::vector<std::pair<std::string, std::string>>> ReadModels(
    const std::string& folder) {
  std::vector<std::filesystem::path> paths;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    if (entry.path().extension() == ".mlir") paths.push_back(entry.path());
  }
  if (paths.empty()) {
    return absl::NotFoundError(absl::StrCat("'", folder, "' has no .mlir files; set --models"));
  }
  std::ranges::sort(paths);
  std::vector<std::pair<std::string, std::string>> models;
  for (const std::filesystem::path& path : paths) {
    GS_ASSIGN_OR_RETURN(const std::string text, ReadFile(path));
    const std::vector<std::string> parts = absl::StrSplit(text, "\n// -----\n");
    for (size_t i = 0; i < parts.size(); ++i) {
      const std::string suffix = parts.size() > 1 ? absl::StrCat("#", i) : "";
      models.emplace_back(path.stem().string() + suffix, parts[i]);
    }
  }
  return models;
}

absl::Status CheckModels(const Options& options) {
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> gpu, OpenGpu());
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> cpu, OpenBackend({.name = "cpu"}));
  GS_ASSIGN_OR_RETURN(auto models, ReadModels(options.models));
  if (options.quick) models.resize(std::min<size_t>(models.size(), 2));
  models.emplace_back("encoder", EncoderText({"f16", 2, 2, 8, 2, 8}));
  const Stopwatch stopwatch;
  for (const int bits : {8, 4}) GS_RETURN_IF_ERROR(CheckQuantized(gpu, bits));
  Say("  every candidate for int8 and int4 weights passed the picker's check");
  int done = 0;
  int wrong = 0;
  for (; done < std::ssize(models) && stopwatch.Seconds() < options.Seconds(kModelSeconds);
       ++done) {
    const auto& [name, text] = models[done];
    const absl::StatusOr<double> error = CompareDevices(gpu, cpu, text, name);
    if (error.ok()) {
      Say("  %-36s differs by %.1e", name, *error);
    } else {
      ++wrong;
      Say("  WRONG %s: %s", name, error.status().message());
    }
  }
  return Tally(wrong, done, static_cast<int>(models.size()), "model");
}

absl::Status TuneOne(const Backend& gpu, const proto::Problem& problem) {
  GS_ASSIGN_OR_RETURN(const auto candidates, gpu.Candidates(problem, /*exhaustive=*/false));
  const std::unique_ptr<mlir::MLIRContext> context = CreateContext();
  RaceOptions options = {.effort = Effort::For(problem),
                         .scalar_reference = CreateScalarReference(*context)};
  GS_ASSIGN_OR_RETURN(const RaceResult race, RunRace(gpu, problem, candidates, options));
  if (!race.winner) return absl::DataLossError("no candidate passed for " + NameOf(problem));
  // A winner's own time is biased by its selection, so the two meet again.
  const std::array pair = {gpu.DefaultAlgorithm(problem),
                           race.results[*race.winner].algorithm_config()};
  options.effort = Effort::HeadToHead(0.05);
  GS_ASSIGN_OR_RETURN(const RaceResult duel, RunRace(gpu, problem, pair, options));
  for (const proto::AutotuneResult& result : duel.results) {
    if (result.has_failure()) return absl::DataLossError(result.failure().msg());
  }
  const double usual = ToSeconds(duel.results[0].run_time());
  const double tuned = ToSeconds(duel.results[1].run_time());
  Say("  %-40s %9s %9s %6.2fx  %s", NameOf(problem), FormatSeconds(usual), FormatSeconds(tuned),
      usual / tuned, duel.results[1].summary());
  return absl::OkStatus();
}

absl::Status CompareTuning(const Options& options) {
  // Batch, M, N and K: BERT-base at 1024 tokens, then a 7B decoder's prefill and decode.
  constexpr auto kShapes = std::to_array<std::array<int64_t, 4>>({{1, 1024, 2304, 768},
                                                                  {1, 1024, 768, 768},
                                                                  {1, 1024, 3072, 768},
                                                                  {1, 1024, 768, 3072},
                                                                  {96, 128, 128, 64},
                                                                  {96, 128, 64, 128},
                                                                  {1, 512, 4096, 4096},
                                                                  {1, 8, 4096, 4096},
                                                                  {1, 8, 4096, 11008}});
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> gpu, OpenGpu());
  const Stopwatch stopwatch;
  Say("  %-40s %9s %9s %7s  %s", "problem", "default", "tuned", "gain", "winner");
  if (options.quick) {
    GS_RETURN_IF_ERROR(TuneOne(*gpu, DenseGemm(proto::F16, 1, 16, 48, 128)));
    return TuneOne(
        *gpu, DenseAttention({proto::F16, 1, 2, 1, 16, 16, 16, 16, AttentionShape::Score::kBias}));
  }
  // BERT-base with a bias, and a decoder's step over 4096 keys with grouped heads.
  std::vector<proto::Problem> problems = {
      DenseAttention({proto::F16, 2, 12, 1, 512, 512, 64, 64, AttentionShape::Score::kBias}),
      DenseAttention({proto::F16, 1, 8, 4, 1, 4096, 128, 128})};
  for (const ElementType type : {proto::F16, proto::F32}) {
    for (const auto& [batch, m, n, k] : kShapes) {
      proto::Problem& problem = problems.emplace_back(DenseGemm(type, batch, m, n, k));
      if (batch == 1) AddBias(*problem.mutable_gemm());
    }
  }
  // A slow device then gets through the most.
  std::ranges::stable_sort(problems, {}, [](const proto::Problem& x) { return FlopsOf(x); });
  for (const proto::Problem& problem : problems) {
    if (stopwatch.Seconds() > options.Seconds(kTuningSeconds))
      return absl::AbortedError("ran out of time");
    GS_RETURN_IF_ERROR(TuneOne(*gpu, problem));
  }
  return absl::OkStatus();
}

absl::Status TimeEncoders(const Options& options) {
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> gpu, OpenGpu());
  std::vector<Encoder> encoders = {
      {"f16", 12, 1, 128, 12, 64}, {"f16", 12, 8, 128, 12, 64}, {"f32", 12, 8, 128, 12, 64}};
  if (options.quick) encoders = {{"f32", 1, 1, 8, 2, 8}};
  for (const Encoder& encoder : encoders) {
    GS_ASSIGN_OR_RETURN(const double seconds, TimeEncoder(gpu, encoder, options.quick ? 3 : 101));
    Say("  %-20s %s, %d layers, %d x %d tokens: %8.3f ms", "Gemmsmith", encoder.type,
        encoder.layers, encoder.batch, encoder.length, seconds * 1e3);
  }
  return absl::OkStatus();
}

struct Part {
  const char* name;
  const char* title;
  unsigned seconds;
  absl::Status (*run)(const Options&);  // Null for the assumptions, which need a child each.
};

constexpr auto kParts = std::to_array<Part>({
    {"gemms", "GEMMs against the CPU device", kGemmSeconds, CheckGemms},
    {"attention", "Attention against f64", kAttentionSeconds, CheckAttentions},
    {"assumptions", "What the manuals leave open", kAssumptionSeconds, nullptr},
    {"models", "Models against the CPU device", kModelSeconds, CheckModels},
    {"tuning", "Tuned against the default", kTuningSeconds, CompareTuning},
    {"encoder", "A whole encoder, for each call", kEncoderSeconds, TimeEncoders},
});

int Main(std::span<const std::string> words, Console& console) {
  Options options;
  FlagSet flags("usage: gpu-check [flags]\n\nChecks Gemmsmith on a GPU, and times it.\n");
  flags.Heading("Flags");
  flags.Add("--models=DIR", "The .mlir files to compare", ReadText(options.models));
  flags.Add("--only=PARTS", "Some of gemms, attention, assumptions, models, tuning and encoder",
            ReadList(options.parts));
  flags.Add("--quick", "A few tiny cases of each part", ReadSwitch(options.quick));
  flags.Add("--patience=N", "Allow each part N times as long, for a slow GPU",
            ReadInteger(options.patience, 1, 1000));
  DescribeExitStatus(flags);
  if (AsksForHelp(words)) return console.Finish(Print(flags.help()));
  absl::StatusOr<std::vector<std::string>> unknown = flags.Parse(words);
  if (!unknown.ok()) return console.BadUsage(unknown.status());
  for (const std::string& name : options.parts) {
    if (std::ranges::find(kParts, name, &Part::name) == kParts.end()) unknown->push_back(name);
  }
  if (!unknown->empty()) {
    return console.BadUsage(absl::InvalidArgumentError("'" + unknown->front() + "' is unknown"));
  }

  if (!InChild(0, "", [] { return DescribeGpu(); })) {
    return console.Finish(absl::FailedPreconditionError("there is no GPU to check"));
  }
  std::vector<std::string> failed;
  for (const Part& part : kParts) {
    if (!options.parts.empty() && std::ranges::count(options.parts, part.name) == 0) continue;
    Say("\n%s", part.title);
    const bool passed = part.run == nullptr
                            ? TryAssumptions(options)
                            : InChild(options.Seconds(part.seconds),
                                      "  FAILED: ", [&] { return part.run(options); });
    if (!passed) failed.emplace_back(part.name);
  }
  if (failed.empty()) return 0;
  return console.Finish(absl::DataLossError("these parts failed: " + absl::StrJoin(failed, ", ")));
}

}  // namespace
}  // namespace gemmsmith::gpu_check

int main(int argc, char** argv) {
  return gemmsmith::ToolMain("gpu-check", argc, argv, gemmsmith::gpu_check::Main);
}
