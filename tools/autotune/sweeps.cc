// The commands that time shapes of their own: peak and quality.

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/backends.h"
#include "ir/problem_info.h"
#include "passes/autotune/messages.h"
#include "passes/autotune/race.h"
#include "passes/autotune/results.h"
#include "tools/autotune/commands.h"
#include "tools/autotune/log_view.h"
#include "tools/output_files.h"

namespace gemmsmith {
namespace {

using Result = proto::AutotuneResult;

constexpr std::array<GemmShape, 3> kSweptGemms = {
    {{512, 512, 512}, {128, 3072, 768}, {1, 3072, 768}}};

// ResNet-50's stem, and a layer from each of its stages.
std::vector<NamedShape> SweptConvolutions() {
  return {ConvolutionShape(112, 3, 64, 7), ConvolutionShape(56, 64, 64, 3),
          ConvolutionShape(28, 128, 128, 3), ConvolutionShape(14, 1024, 256, 1),
          ConvolutionShape(7, 512, 512, 3)};
}

// The merged Q, K and V, the output projection and both feed-forward layers of five models.
std::vector<GemmShape> TransformerShapes() {
  struct Model {
    int64_t tokens;
    int64_t width;
  };
  constexpr std::array<Model, 5> kModels = {{
      {128, 768},  // BERT base.
      {64, 384},   // MiniLM.
      {32, 512},   // T5 small.
      {5, 1024},   // A step of BART large with five beams.
      {1, 768},    // A step of GPT-2.
  }};
  std::vector<GemmShape> shapes;
  for (const auto [tokens, width] : kModels) {
    shapes.insert(shapes.end(), {{tokens, 3 * width, width},
                                 {tokens, width, width},
                                 {tokens, 4 * width, width},
                                 {tokens, width, 4 * width}});
  }
  return shapes;
}

std::string Sizes(const GemmShape& shape) {
  return absl::StrFormat("%dx%dx%d", shape.m, shape.n, shape.k);
}

std::vector<NamedShape> ShapesToSweep(const CommandLine& line) {
  const bool given = !line.gemms.empty() || !line.convolutions.empty();
  std::vector<NamedShape> shapes;
  for (GemmShape shape : given ? std::span<const GemmShape>(line.gemms) : kSweptGemms) {
    for (const absl::string_view orientation : {"NN", "NT", "TN", "TT"}) {
      shape.transpose_a = orientation[0] == 'T';
      shape.transpose_b = orientation[1] == 'T';
      shapes.push_back({absl::StrCat("gemm ", Sizes(shape), " ", orientation), shape});
    }
  }
  for (const NamedShape& shape : given ? line.convolutions : SweptConvolutions())
    shapes.push_back(shape);
  return shapes;
}

// Fails unless some candidate wins.
absl::StatusOr<RaceResult> RaceToWin(const Backend& backend, const proto::Problem& problem,
                                     std::span<const proto::Algorithm> candidates,
                                     RaceOptions options) {
  options.memory_budget_bytes = backend.device()->memory_bytes();
  GS_ASSIGN_OR_RETURN(RaceResult race, RunRace(backend, problem, candidates, options));
  if (race.winner) return race;
  return absl::InternalError(absl::StrCat(
      "no candidate for ", NameOf(problem), " passed", race.results.empty() ? "" : ": ",
      race.results.empty() ? "" : race.results[0].failure().msg()));
}

// As the picker would.
absl::StatusOr<Result> Pick(const Backend& backend, const proto::Problem& problem,
                            bool cold_weights, double seconds) {
  GS_RETURN_IF_ERROR(ValidateProblem(problem));
  GS_ASSIGN_OR_RETURN(const std::vector<proto::Algorithm> candidates,
                      backend.Candidates(problem, /*exhaustive=*/false));
  GS_ASSIGN_OR_RETURN(RaceResult race, RaceToWin(backend, problem, candidates,
                                                 {.effort = Effort::For(problem),
                                                  .cold_weights = cold_weights,
                                                  .budget_seconds = seconds}));
  return std::move(race.results[*race.winner]);
}

double LimitOf(const CommandLine& line) { return line.seconds > 0 ? line.seconds : kForever; }

struct PickQuality {
  double by_default = 0;  // Seconds.
  double picked = 0;
  double best = 0;
  int64_t timed = 0;  // Of the search space.
  int64_t space = 0;
  std::string best_summary;
};

// A search's best time is partly luck, so its leaders are timed afresh beside the other two.
absl::StatusOr<PickQuality> MeasureQuality(const Backend& backend, const proto::Problem& problem,
                                           double seconds) {
  constexpr int kLeaders = 3;
  GS_ASSIGN_OR_RETURN(const Result pick, Pick(backend, problem, /*cold_weights=*/true, kForever));
  GS_ASSIGN_OR_RETURN(const std::vector<proto::Algorithm> space,
                      backend.Candidates(problem, /*exhaustive=*/true));
  GS_ASSIGN_OR_RETURN(RaceResult search, RaceToWin(backend, problem, space,
                                                   {.level = 2,
                                                    .effort = Effort::Exhaustive(),
                                                    .cold_weights = true,
                                                    .budget_seconds = seconds}));
  PickQuality quality = {.timed = std::ranges::count_if(search.results, &Result::has_run_time),
                         .space = std::ssize(space)};

  std::vector<proto::Algorithm> finalists;
  const auto enter = [&](const proto::Algorithm& algorithm) {
    const auto found = std::ranges::find(finalists, AlgorithmNumber(algorithm), AlgorithmNumber);
    const auto position = found - finalists.begin();
    if (found == finalists.end()) finalists.push_back(algorithm);
    return position;
  };
  const auto by_default = enter(backend.DefaultAlgorithm(problem));
  const auto picked = enter(pick.algorithm_config());
  std::erase_if(search.results,
                [](const Result& r) { return r.has_failure() || !r.has_run_time(); });
  std::ranges::sort(search.results, {},
                    [](const Result& r) { return std::pair(-r.samples(), SecondsOf(r)); });
  for (int i = 0; i < std::min<int64_t>(kLeaders, std::ssize(search.results)); ++i) {
    enter(search.results[i].algorithm_config());
  }
  GS_ASSIGN_OR_RETURN(const RaceResult rematch,
                      RaceToWin(backend, problem, finalists,
                                {.effort = Effort::HeadToHead(1), .cold_weights = true}));
  for (const Result& result : rematch.results) {
    if (!result.has_failure()) continue;
    return absl::InternalError(absl::StrCat("for ", NameOf(problem), ", ", result.summary(),
                                            " failed: ", result.failure().msg()));
  }
  const Result& best = *std::ranges::min_element(rematch.results, {}, SecondsOf);
  quality.by_default = SecondsOf(rematch.results[by_default]);
  quality.picked = SecondsOf(rematch.results[picked]);
  quality.best = SecondsOf(best);
  quality.best_summary = best.summary();
  return quality;
}

absl::StatusOr<std::shared_ptr<CodegenBackend>> OpenAndName(const CommandLine& line) {
  GS_ASSIGN_OR_RETURN(std::shared_ptr<CodegenBackend> backend, OpenBackend(line.device));
  GS_RETURN_IF_ERROR(Print(absl::StrCat("device: ", DescribeTarget(backend->description()), "\n")));
  return backend;
}

}  // namespace

NamedShape ConvolutionShape(int64_t size, int64_t inputs, int64_t outputs, int64_t window) {
  return {absl::StrFormat("conv %dx%d %d>%d %dx%d", size, size, inputs, outputs, window, window),
          {size * size, outputs, inputs * window * window}};
}

absl::Status Peak(const CommandLine& line, Console& console) {
  GS_RETURN_IF_ERROR(CheckWritable(std::array{line.output}));
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> backend, OpenAndName(line));
  // A file may be used with any log, so it has every type.
  GS_ASSIGN_OR_RETURN(
      const proto::DevicePeak peak,
      MeasurePeak(*backend, line.output.empty()
                                ? std::vector{line.type}
                                : std::vector{proto::F16, proto::BF16, proto::F32, proto::F64}));
  GS_RETURN_IF_ERROR(Print(absl::StrCat("peak: ", DescribePeak(peak), "\n")));
  if (!line.output.empty()) GS_RETURN_IF_ERROR(WriteMessage(line.output, peak));
  if (line.no_sweep) return absl::OkStatus();

  std::vector<std::vector<std::string>> rows = {
      {"shape", "time", "spread", "GFLOP/s", "GB/s", "peak", "limit", "algorithm"}};
  for (const auto& [name, shape] : ShapesToSweep(line)) {
    console.Progress(absl::StrCat("tuning ", name));
    proto::AutotuningLog log;
    *log.mutable_problem() = PlainGemm(line.type, shape);
    GS_ASSIGN_OR_RETURN(const Result pick,
                        Pick(*backend, log.problem(), /*cold_weights=*/true, LimitOf(line)));
    const ProblemView view(log, 1, peak);
    std::vector<std::string>& row = rows.emplace_back(view.Figures(pick));
    row.insert(row.begin(), name);
    row.insert(row.end(), {view.compute_bound() ? "compute" : "memory", pick.summary()});
  }
  console.Progress("");
  return Print("\n" + FormatTable(rows, "lrrrrrll"));
}

absl::Status Quality(const CommandLine& line, Console& console) {
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> backend, OpenAndName(line));
  constexpr char kRow[] = "%15s %9s %9s %9s %9s %12s %9s  %s\n";
  GS_RETURN_IF_ERROR(Print(absl::StrFormat(kRow, "MxNxK", "level 0", "level 4", "best", "pick/best",
                                           "level 0/pick", "searched", "the best")));
  const std::vector<GemmShape> shapes = line.gemms.empty() ? TransformerShapes() : line.gemms;
  double log_losses = 0;
  double log_gains = 0;
  for (const GemmShape& shape : shapes) {
    console.Progress(absl::StrCat("searching ", Sizes(shape)));
    GS_ASSIGN_OR_RETURN(const PickQuality quality,
                        MeasureQuality(*backend, PlainGemm(line.type, shape), LimitOf(line)));
    const double loss = quality.picked / quality.best;
    const double gain = quality.by_default / quality.picked;
    log_losses += std::log(loss);
    log_gains += std::log(gain);
    console.Progress("");
    GS_RETURN_IF_ERROR(Print(absl::StrFormat(
        kRow, Sizes(shape), FormatSeconds(quality.by_default), FormatSeconds(quality.picked),
        FormatSeconds(quality.best), absl::StrFormat("%.3f", loss), absl::StrFormat("%.3f", gain),
        absl::StrCat(quality.timed, "/", quality.space), quality.best_summary)));
  }
  const auto count = static_cast<double>(shapes.size());
  return Print(absl::StrFormat(
      "\ngeometric mean of %s: the pick takes %.1f%% longer than the best, and level 4 is %.3f "
      "times as fast as level 0\n",
      Count(std::ssize(shapes), "shape"), 100 * std::expm1(log_losses / count),
      std::exp(log_gains / count)));
}

}  // namespace gemmsmith
