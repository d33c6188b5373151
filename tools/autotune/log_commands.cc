// The commands that read logs and results: show, diff, merge and replay.

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "base/status_macros.h"
#include "compiler/backends/backends.h"
#include "compiler/import/errors.h"
#include "compiler/import/import.h"
#include "passes/autotune/messages.h"
#include "passes/autotune/race.h"
#include "passes/autotune/results.h"
#include "passes/autotune/scalar_intervals.h"
#include "tools/autotune/commands.h"
#include "tools/autotune/log_view.h"

namespace gemmsmith {
namespace {

using Log = proto::AutotuningLog;
using Result = proto::AutotuneResult;
using Rows = std::vector<std::vector<std::string>>;

// A spread shows only the noise within one race, and two logs were made at different times.
constexpr double kLeastNoise = 0.02;

std::string Section(const ProblemView& view, bool all) {
  const Log& log = *view.log;
  std::string text = absl::StrCat("problem ", view.number, ": ", log.fusion_name(), "\n  ",
                                  view.Origin(), "; ", view.Limit(), "\n  ", view.Place(), "\n");
  if (!log.note().empty()) absl::StrAppend(&text, "  note: ", log.note(), "\n");

  const auto [notable, rest] = view.Split();
  Rows rows = {{"candidate", "time", "spread", "GFLOP/s", "GB/s", "peak", "algorithm", "verdict"}};
  for (const Result* result : all ? view.ranked : notable) {
    std::vector<std::string>& row = rows.emplace_back(view.Figures(*result));
    row.insert(row.begin(), absl::StrCat(result->gemm().algorithm()));
    row.insert(row.end(), {result->summary(), view.Verdict(*result)});
  }
  text += FormatTable(rows, "rrrrrrll");
  if (all || rest.empty()) return text;
  const auto slower = std::ranges::count_if(rest, &Result::has_run_time);
  return absl::StrCat(text, "  and ", slower, " slower, ", std::ssize(rest) - slower,
                      " not timed; --all lists them\n");
}

std::string Section(const proto::RewriteRace& race) {
  Rows rows = {{"time", "form", "products", "verdict"}};
  for (int i = 0; i < race.forms_size(); ++i) {
    const proto::RewriteRace::Form& form = race.forms(i);
    rows.push_back({FormatSeconds(ToSeconds(form.run_time())), form.summary(),
                    absl::StrJoin(form.products(), ", then "),
                    i == race.selected() ? "selected" : ""});
  }
  return absl::StrCat("rewrite: ", race.name(), "\n  ", race.location(), "\n",
                      FormatTable(rows, "rlll"));
}

std::string DescribeChoice(const ProblemView& view) {
  if (view.selected == nullptr) return "none";
  return absl::StrCat(view.selected->gemm().algorithm(), " ", view.selected->summary(),
                      view.selected->has_run_time()
                          ? absl::StrCat(", ", FormatSeconds(SecondsOf(*view.selected)))
                          : ", not timed");
}

const Result* FindCandidate(const Log& log, int64_t number) {
  const auto found = std::ranges::find(
      log.results(), number, [](const Result& result) { return result.gemm().algorithm(); });
  return found == log.results().end() ? nullptr : &*found;
}

// The failures in `view` that `other` does not have.
std::string FailuresOnlyIn(const ProblemView& view, const ProblemView& other,
                           absl::string_view side) {
  std::string text;
  for (const Result* result : view.ranked) {
    const Result* twin = FindCandidate(*other.log, result->gemm().algorithm());
    if (!result->has_failure() || (twin != nullptr && twin->has_failure())) continue;
    absl::StrAppend(&text, "  fails only in ", side, ": ", result->gemm().algorithm(), " ",
                    result->summary(), ", ", view.Verdict(*result), "\n");
  }
  return text;
}

bool SameProblem(const ProblemView& a, const ProblemView& b) {
  return a.log->problem().SerializeAsString() == b.log->problem().SerializeAsString();
}

// Sums what differs between two logs, one problem at a time.
class Comparison {
 public:
  void Add(const ProblemView& a, const ProblemView& b) {
    const auto number = [](const ProblemView& view) {
      return view.selected == nullptr ? 0 : view.selected->gemm().algorithm();
    };
    const bool same = number(a) == number(b);
    ++(same ? same_ : different_);
    std::string change;
    if (a.TotalSeconds() > 0 && b.TotalSeconds() > 0) {
      seconds_a_ += a.TotalSeconds();
      seconds_b_ += b.TotalSeconds();
      const double ratio = SecondsOf(*b.selected) / SecondsOf(*a.selected);
      const double noise = std::max({kLeastNoise, a.selected->spread(), b.selected->spread()});
      change = absl::StrFormat(", %+.1f%% time%s", 100 * (ratio - 1),
                               std::abs(ratio - 1) <= noise ? " (within the noise)" : "");
    }
    absl::StrAppend(&text_, "\n", a.log->fusion_name(), ": ",
                    same ? "same choice" : "another choice", change, "\n  a: ", DescribeChoice(a),
                    "\n  b: ", DescribeChoice(b), "\n");
    if (!SameProblem(a, b)) {
      text_ += "  the problems differ in layout, in weights or in what they compute\n";
    }
    if (const Result* old = FindCandidate(*b.log, number(a)); !same && old != nullptr) {
      absl::StrAppend(&text_, "  a's choice in b: ", b.Verdict(*old), "\n");
    }
    absl::StrAppend(&text_, FailuresOnlyIn(a, b, "a"), FailuresOnlyIn(b, a, "b"));
  }

  void AddLone(const ProblemView& view, absl::string_view side) {
    ++lone_;
    absl::StrAppend(&text_, "\n", view.log->fusion_name(), ": only in ", side, "\n  ", side, ": ",
                    DescribeChoice(view), "\n");
  }

  std::string Text() const {
    std::string text = absl::StrCat(text_, "\n", same_, " the same, ", different_, " different, ",
                                    lone_, " in one log only\n");
    if (seconds_a_ == 0) return text;
    return absl::StrFormat("%sthe ops timed in both take %s in a and %s in b (%+.1f%%)\n", text,
                           FormatSeconds(seconds_a_), FormatSeconds(seconds_b_),
                           100 * (seconds_b_ / seconds_a_ - 1));
  }

 private:
  std::string text_;
  int same_ = 0;
  int different_ = 0;
  int lone_ = 0;
  double seconds_a_ = 0;
  double seconds_b_ = 0;
};

std::string TargetOf(const proto::AutotuningLogs& logs) {
  return logs.logs().empty() ? "no device" : DescribeTarget(logs.logs(0).target());
}

struct ReplayEntry {
  ProblemView view;
  const Result* result;
};

absl::StatusOr<ReplayEntry> FindEntry(const proto::AutotuningLogs& logs, const CommandLine& line) {
  GS_RETURN_IF_ERROR(CheckProblemNumber(logs, line.problem));
  if (line.problem == 0 && logs.logs_size() != 1) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the log has ", Count(logs.logs_size(), "problem"), "; name one with --problem=N"));
  }
  const int number = std::max(line.problem, 1);
  ProblemView view(logs.logs(number - 1), number, {});
  const Result* result =
      line.candidate == 0 ? view.selected : FindCandidate(*view.log, line.candidate);
  if (result != nullptr) return ReplayEntry{std::move(view), result};
  return absl::NotFoundError(absl::StrCat(
      "problem ", number, " has no ",
      line.candidate == 0 ? "selected candidate" : absl::StrCat("candidate ", line.candidate),
      "; 'autotune-tool show --all' lists the numbers for --candidate"));
}

absl::StatusOr<Result> RunAlone(const Backend& backend, const Log& log, const Result& result,
                                int level) {
  GS_RETURN_IF_ERROR(backend.Accepts(log.problem()));
  const std::unique_ptr<mlir::MLIRContext> context = CreateContext();
  const ErrorCollector errors(context.get());
  GS_ASSIGN_OR_RETURN(RaceResult race,
                      RunRace(backend, log.problem(), std::array{result.algorithm_config()},
                              {.level = level,
                               .effort = Effort::HeadToHead(0.5),
                               .cold_weights = log.cold_weights(),
                               .memory_budget_bytes = backend.device()->memory_bytes(),
                               .scalar_reference = CreateScalarReference(*context)}));
  return std::move(race.results[0]);
}

}  // namespace

absl::Status Show(const CommandLine& line, Console& console) {
  GS_ASSIGN_OR_RETURN(const proto::AutotuningLogs logs, ReadLogs(line.files[0]));
  GS_RETURN_IF_ERROR(CheckProblemNumber(logs, line.problem));
  GS_ASSIGN_OR_RETURN(const proto::DevicePeak peak, PeakFor(logs, line, console));
  const std::vector<ProblemView> views = ViewProblems(logs, peak);
  double total = 0;
  for (const ProblemView& view : views) total += view.TotalSeconds();

  std::string text = absl::StrCat("device: ", TargetOf(logs), "\n");
  if (peak.has_target()) absl::StrAppend(&text, "peak: ", DescribePeak(peak), "\n");
  absl::StrAppend(&text, SummarizeLogs(logs), "\n");
  if (line.problem == 0 && views.size() > 1 && total > 0) {
    Rows rows = {{"problem", "share", "ops", "time", "peak", ""}};
    for (const ProblemView& view : views) {
      if (view.TotalSeconds() == 0) continue;
      const std::vector<std::string> figures = view.Figures(*view.selected);
      rows.push_back({absl::StrCat(view.number),
                      absl::StrFormat("%.1f%%", 100 * view.TotalSeconds() / total),
                      absl::StrCat(view.log->fusion_count()), figures.front(), figures.back(),
                      view.log->fusion_name()});
    }
    absl::StrAppend(&text, "\n", FormatTable(rows, "rrrrrl"));
  }
  for (const ProblemView& view : views) {
    if (line.problem != 0 && line.problem != view.number) continue;
    absl::StrAppend(&text, "\n", Section(view, line.all));
  }
  for (const proto::RewriteRace& race : logs.rewrites()) {
    if (line.problem == 0) absl::StrAppend(&text, "\n", Section(race));
  }
  return PrintPlain(text);
}

absl::Status Diff(const CommandLine& line, Console& /*console*/) {
  GS_ASSIGN_OR_RETURN(const proto::AutotuningLogs a, ReadLogs(line.files[0]));
  GS_ASSIGN_OR_RETURN(const proto::AutotuningLogs b, ReadLogs(line.files[1]));
  const std::vector<ProblemView> views = ViewProblems(a, {});
  std::vector<ProblemView> unmatched = ViewProblems(b, {});
  // Equal problems pair first, and then those of one name, which may differ in strides or weights.
  std::vector<std::optional<ProblemView>> twins(views.size());
  for (const bool exactly : {true, false}) {
    for (size_t i = 0; i < views.size(); ++i) {
      const auto twin = std::ranges::find_if(unmatched, [&](const ProblemView& other) {
        return views[i].log->fusion_name() == other.log->fusion_name() &&
               (!exactly || SameProblem(views[i], other));
      });
      if (twins[i] || twin == unmatched.end()) continue;
      twins[i] = *twin;
      unmatched.erase(twin);
    }
  }
  Comparison comparison;
  for (size_t i = 0; i < views.size(); ++i) {
    twins[i] ? comparison.Add(views[i], *twins[i]) : comparison.AddLone(views[i], "a");
  }
  for (const ProblemView& view : unmatched) comparison.AddLone(view, "b");
  return PrintPlain(absl::StrCat("a: ", line.files[0], ", on ", TargetOf(a), "\nb: ", line.files[1],
                                 ", on ", TargetOf(a) == TargetOf(b) ? "the same" : TargetOf(b),
                                 "\n", comparison.Text()));
}

absl::Status Merge(const CommandLine& line, Console& console) {
  GS_RETURN_IF_ERROR(ResultSet::CheckReplaceable(line.output));
  ResultSet merged;
  for (const std::string& file : line.files) {
    GS_ASSIGN_OR_RETURN(const ResultSet set, ResultSet::Read(file));
    merged.Merge(set);
  }
  GS_RETURN_IF_ERROR(merged.Write(line.output));
  console.Note(absl::StrCat("wrote ", Count(static_cast<int64_t>(merged.size()), "result"),
                            " from ", Count(std::ssize(line.files), "file"), " to ", line.output));
  return absl::OkStatus();
}

absl::Status Replay(const CommandLine& line, Console& console) {
  GS_ASSIGN_OR_RETURN(const proto::AutotuningLogs logs, ReadLogs(line.files[0]));
  GS_ASSIGN_OR_RETURN(const ReplayEntry entry, FindEntry(logs, line));
  const Log& log = *entry.view.log;

  DeviceOptions options = line.device;
  if (options.name == "auto") options.name = log.target().kind();
  if (options.threads == 0 && options.name == "cpu") options.threads = log.target().parallelism();
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<CodegenBackend> backend, OpenBackend(options));
  const std::string here = DescribeTarget(backend->description());
  if (here != DescribeTarget(log.target())) {
    console.Warn(absl::StrCat("the log comes from another device or library; this is ", here));
  }
  GS_ASSIGN_OR_RETURN(const Result now, RunAlone(*backend, log, *entry.result, line.level));

  Rows rows = {{"", "time", "spread", "GFLOP/s", "GB/s", "verdict"}};
  for (const Result* result : {entry.result, &now}) {
    std::vector<std::string>& row = rows.emplace_back(entry.view.Figures(*result));
    row.back() = result != &now || now.has_failure()   ? entry.view.Verdict(*result)
                 : line.level == kHighestAutotuneLevel ? "passed every check"
                                                       : "ran, and was not checked";
    row.insert(row.begin(), result == &now ? "now" : "logged");
  }
  GS_RETURN_IF_ERROR(PrintPlain(absl::StrCat("problem ", entry.view.number, ": ", log.fusion_name(),
                                             "\ncandidate ", now.gemm().algorithm(), ": ",
                                             now.summary(), "\n", FormatTable(rows, "lrrrrl"))));
  if (!now.has_failure()) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("the candidate failed with ", Result::FailureKind_Name(now.failure().kind())));
}

}  // namespace gemmsmith
