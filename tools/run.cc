#include "tools/run.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "base/status_macros.h"
#include "base/stopwatch.h"
#include "runtime/profile.h"
#include "runtime/roofline.h"
#include "tools/console.h"
#include "tools/results.h"

namespace gemmsmith {
namespace {

constexpr double kDefaultBenchmarkSeconds = 1;
// Long enough for the clock speed to rise and the arena's pages to be touched.
constexpr double kWarmUpSeconds = 0.1;
constexpr size_t kFewestTimedCalls = 3;
// Short calls are repeated, so that one preemption does not show in their ops' means.
constexpr double kProfiledSeconds = 0.3;
constexpr int kFewestProfiledCalls = 5;
constexpr int kMostProfiledCalls = 100;

FlagReader ReadNpyInput(InputOptions& to) {
  return [&to](absl::string_view value) {
    const std::pair<std::string, std::string> input =
        absl::StrSplit(value, absl::MaxSplits('=', 1));
    if (input.first.empty() || input.second.empty()) {
      return absl::InvalidArgumentError("an argument and a file, such as arg0=x.npy");
    }
    to.npy_files.push_back(input);
    return absl::OkStatus();
  };
}

// An executable with its weights and context bound, and its other arguments at hand.
class Caller {
 public:
  static absl::StatusOr<Caller> Create(const Executable& executable, const Inputs& inputs,
                                       std::vector<int> donated) {
    const auto weight = [&](int argument) { return inputs.Get(argument); };
    const auto find = [&](const std::string& key) { return ReadIfPresent(inputs.prepared(), key); };
    GS_ASSIGN_OR_RETURN(Model model, inputs.prepared().empty()
                                         ? executable.BindWeights(weight)
                                         : executable.BindPreparedWeights(find));
    if (const auto context = executable.signature().WithRole(proto::CONTEXT_STAGE);
        !context.empty()) {
      GS_ASSIGN_OR_RETURN(const std::vector<Tensor> values, inputs.Get(context));
      GS_ASSIGN_OR_RETURN(model, model.BindContext(values));
    }
    GS_ASSIGN_OR_RETURN(std::vector<Tensor> arguments, inputs.Get(model.parameters()));
    return Caller(std::move(model), std::move(arguments), std::move(donated));
  }

  absl::StatusOr<std::vector<Tensor>> Call(RunOptions options = {}) const {
    options.donate = donated_;
    return model_.Run(arguments_, options);
  }

  // Calls at least `calls` times and for at least `seconds`. Returns the time of each.
  absl::StatusOr<std::vector<double>> Repeat(size_t calls, double seconds) const {
    std::vector<double> times;
    for (double total = 0; times.size() < calls || total < seconds; total += times.back()) {
      const Stopwatch stopwatch;
      GS_RETURN_IF_ERROR(Call().status());
      times.push_back(stopwatch.Seconds());
    }
    return times;
  }

 private:
  Caller(Model model, std::vector<Tensor> arguments, std::vector<int> donated)
      : model_(std::move(model)), arguments_(std::move(arguments)), donated_(std::move(donated)) {}

  Model model_;
  std::vector<Tensor> arguments_;
  std::vector<int> donated_;
};

absl::StatusOr<std::string> Benchmark(const Caller& caller, double seconds) {
  GS_RETURN_IF_ERROR(caller.Repeat(1, std::min(seconds, kWarmUpSeconds)).status());
  GS_ASSIGN_OR_RETURN(std::vector<double> times, caller.Repeat(kFewestTimedCalls, seconds));
  std::ranges::sort(times);
  const size_t last = times.size() - 1;
  return absl::StrFormat("benchmark: median %s, quartiles %s to %s, fastest %s, over %s\n",
                         FormatSeconds((times[last / 2] + times[last - last / 2]) / 2),
                         FormatSeconds(times[last / 4]), FormatSeconds(times[last - last / 4]),
                         FormatSeconds(times.front()), Count(std::ssize(times), "call"));
}

absl::StatusOr<Roofline> MeasureRoofline(const Executable& executable) {
  Roofline roofline;
  GS_ASSIGN_OR_RETURN(roofline.flops_per_second,
                      MeasureFlops(executable.device(), executable.peak_probe()));
  GS_ASSIGN_OR_RETURN(roofline.bytes_per_second, MeasureBandwidth(executable.device()));
  return roofline;
}

absl::StatusOr<Profile> TimeOps(const Caller& caller) {
  GS_ASSIGN_OR_RETURN(const std::vector<double> times, caller.Repeat(1, kWarmUpSeconds));
  const int calls = static_cast<int>(std::clamp<double>(kProfiledSeconds / times.back(),
                                                        kFewestProfiledCalls, kMostProfiledCalls));
  Profile profile;
  for (int i = 0; i < calls; ++i) GS_RETURN_IF_ERROR(caller.Call({.profile = &profile}).status());
  return profile;
}

}  // namespace

void RunFlags::AddFilesTo(FileUses& files) const {
  const auto reads = [&](const char* what, const std::vector<std::string>& checkpoints) {
    for (const std::string& checkpoint : checkpoints) {
      for (const std::string& path : FilesOfCheckpoint(checkpoint)) files.Reads(what, path);
    }
  };
  reads("weights", inputs.weights_files);
  reads("inputs", inputs.inputs_files);
  for (const auto& [key, path] : inputs.npy_files) files.Reads("inputs", path);
  files.Writes("outputs", outputs_file);
  files.Writes("trace", trace_file);
}

void AddRunFlags(FlagSet& flags, RunFlags& to) {
  flags.Add("--inputs=FILE.safetensors",
            "Values of the arguments, keyed arg0, arg1, ... or by name. May be repeated. Once any "
            "is given, or with --outputs, every argument needs a value.",
            ReadEachText(to.inputs.inputs_files));
  flags.Add("--input=ARG=FILE.npy", "The value of one argument. May be repeated.",
            ReadNpyInput(to.inputs));
  flags.Add("--outputs=FILE.safetensors", "Write the results, keyed result0, result1, ...",
            ReadText(to.outputs_file));
  flags.Add("--donate=ARGS", "Let the run update these arguments in place. No file changes.",
            ReadList(to.donate));
  flags.Add("--benchmark[=SECONDS]",
            "Time calls for this long (default 1), with the weights and context already bound.",
            [&to](absl::string_view value) {
              double& seconds = to.benchmark_seconds.emplace(kDefaultBenchmarkSeconds);
              return value.empty() ? absl::OkStatus() : ReadNumber(seconds)(value);
            });
  flags.Add("--profile[=TRACE.json]",
            "Print each op's time, source line and share of its limit, and write a trace that "
            "Perfetto opens.",
            [&to](absl::string_view value) {
              to.profile = true;
              return ReadText(to.trace_file)(value);
            });
  flags.Add("--seed=N",
            "Give seeded random values to the arguments that no file holds; integers are 0 or 1. A "
            "run with neither inputs nor --outputs does so unasked, with seed 0.",
            [&to](absl::string_view value) {
              return ReadInteger(to.inputs.seed.emplace(), 0,
                                 std::numeric_limits<int>::max())(value);
            });
  flags.Add("--size=s=77",
            "Make random values at this size of a range, not at its greatest. May be repeated.",
            [&to](absl::string_view value) {
              const std::pair<std::string, std::string> parts = absl::StrSplit(value, '=');
              return ReadInteger(to.inputs.sizes[parts.first], 0,
                                 std::numeric_limits<int>::max())(parts.second);
            });
  flags.Add(
      "--map-weights",
      "Read safetensors files in place, not into memory. They must not be written during the run.",
      [&to](absl::string_view) {
        to.inputs.access = FileAccess::kMap;
        return absl::OkStatus();
      });
}

absl::StatusOr<std::vector<int>> DonatedArguments(const Signature& signature,
                                                  const RunFlags& flags) {
  if (flags.donate.empty()) return std::vector<int>();
  absl::StatusOr<std::vector<int>> donated = signature.Select(absl::StrJoin(flags.donate, ","));
  if (donated.ok()) return donated;
  return absl::InvalidArgumentError(absl::StrCat("--donate: ", donated.status().message()));
}

absl::StatusOr<std::string> RunExecutable(const Executable& executable, const Inputs& inputs,
                                          const RunFlags& flags, const ResultCheck& check,
                                          OutputFiles& files) {
  GS_ASSIGN_OR_RETURN(const auto donated, DonatedArguments(executable.signature(), flags));
  GS_ASSIGN_OR_RETURN(const Caller caller, Caller::Create(executable, inputs, donated));
  GS_ASSIGN_OR_RETURN(
      std::vector<Tensor> results,
      caller.Call({.poison_padding = check && !executable.signature().sizes.empty()}));
  if (check) GS_RETURN_IF_ERROR(check(results));
  // Later calls overwrite a result that lies in a donated argument.
  if (!donated.empty()) GS_RETURN_IF_ERROR(Detach(results));

  std::string report = SummarizeResults(results);
  if (flags.benchmark_seconds) {
    GS_ASSIGN_OR_RETURN(const std::string line, Benchmark(caller, *flags.benchmark_seconds));
    report += line;
  }
  if (flags.profile) {
    GS_ASSIGN_OR_RETURN(const Profile profile, TimeOps(caller));
    const absl::StatusOr<Roofline> measured = MeasureRoofline(executable);
    if (!measured.ok()) {
      absl::StrAppend(&report, "the device's limits are unknown: ", measured.status().message(),
                      "\n");
    }
    const Roofline roofline = measured.value_or(Roofline());
    report += profile.Table(roofline);
    if (!flags.trace_file.empty()) {
      GS_RETURN_IF_ERROR(files.Add(flags.trace_file, profile.Trace(roofline)));
    }
  }
  if (!flags.outputs_file.empty()) {
    NamedTensors named;
    for (size_t i = 0; i < results.size(); ++i) named[ResultKey(i)] = results[i];
    GS_RETURN_IF_ERROR(files.Add(flags.outputs_file, named));
  }
  return report;
}

}  // namespace gemmsmith
