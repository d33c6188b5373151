#include "tools/autotune/log_view.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <set>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/backends.h"
#include "ir/problem_info.h"
#include "passes/autotune/messages.h"
#include "passes/autotune/results.h"
#include "runtime/limits.h"

namespace gemmsmith {
namespace {

using Log = proto::AutotuningLog;
using Result = proto::AutotuneResult;

ElementType FactorType(const proto::Problem& problem) { return OperandsOf(problem).front().type(); }

bool SameProcessor(const proto::TargetDescription& a, const proto::TargetDescription& b) {
  return a.model() == b.model() && a.architecture() == b.architecture() &&
         a.parallelism() == b.parallelism();
}

absl::StatusOr<proto::DevicePeak> ReadPeak(const std::string& path) {
  proto::DevicePeak peak;
  GS_RETURN_IF_ERROR(ReadMessage(path, peak));
  if (peak.version() == kPeakVersion && peak.bytes_per_second() > 0) return peak;
  return absl::InvalidArgumentError(absl::StrCat(path, " holds no peak of version ", kPeakVersion,
                                                 "; write one with 'autotune-tool peak -o FILE'"));
}

}  // namespace

absl::StatusOr<proto::AutotuningLogs> ReadLogs(const std::string& path) {
  proto::AutotuningLogs logs;
  GS_RETURN_IF_ERROR(ReadMessage(path, logs));
  if (logs.logs().empty() && ResultSet::Read(path).ok()) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, " holds results, and is no log; write one with --autotune-log=FILE"));
  }
  if (logs.version() == 0) {
    return absl::InvalidArgumentError(absl::StrCat(
        path,
        " is cut short, or is no autotuning log; write one with 'opt-tool --autotune-log=FILE'"));
  }
  if (logs.version() != kLogVersion) {
    return absl::InvalidArgumentError(absl::StrCat(path, " has version ", logs.version(),
                                                   ", and this build reads version ", kLogVersion));
  }
  for (int i = 0; i < logs.logs_size(); ++i) {
    if (const absl::Status status = ValidateProblem(logs.logs(i).problem()); !status.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("problem ", i + 1, " of ", path, " is damaged: ", status.message()));
    }
  }
  return logs;
}

absl::Status CheckProblemNumber(const proto::AutotuningLogs& logs, int number) {
  if (number <= logs.logs_size()) return absl::OkStatus();
  return absl::NotFoundError(absl::StrCat("there is no problem ", number, ": the log has ",
                                          Count(logs.logs_size(), "problem")));
}

absl::StatusOr<proto::DevicePeak> PeakFor(const proto::AutotuningLogs& logs,
                                          const CommandLine& line, Console& console) {
  if (line.no_peak || logs.logs().empty()) return proto::DevicePeak();
  const proto::TargetDescription& target = logs.logs(0).target();
  if (!line.peak_file.empty()) {
    GS_ASSIGN_OR_RETURN(proto::DevicePeak peak, ReadPeak(line.peak_file));
    if (!SameProcessor(peak.target(), target)) {
      console.Warn(absl::StrCat(line.peak_file, " was measured on another device than the log"));
    }
    return peak;
  }
  std::set<ElementType> types;
  for (const Log& log : logs.logs()) {
    if (std::ranges::any_of(log.results(), &Result::has_run_time)) {
      types.insert(FactorType(log.problem()));
    }
  }
  if (types.empty()) return proto::DevicePeak();
  const absl::StatusOr<std::shared_ptr<CodegenBackend>> backend = OpenBackend(
      {.name = target.kind(), .threads = target.kind() == "cpu" ? target.parallelism() : 0});
  if (!backend.ok() || !SameProcessor((*backend)->description(), target)) {
    console.Note(
        "the log comes from another device, so shares of the peak are left out; run "
        "'autotune-tool peak -o FILE' there, and pass --peak=FILE");
    return proto::DevicePeak();
  }
  console.Progress("measuring the peak");
  absl::StatusOr<proto::DevicePeak> peak =
      MeasurePeak(**backend, std::vector(types.begin(), types.end()));
  console.Progress("");
  return peak;
}

std::string DescribePeak(const proto::DevicePeak& peak) {
  std::string text;
  for (const proto::DevicePeak::Compute& compute : peak.compute()) {
    absl::StrAppendFormat(&text, "%s %.1f GFLOP/s, ", ElementTypeName(compute.type()),
                          compute.flops_per_second() * 1e-9);
  }
  return absl::StrFormat("%smemory %.1f GB/s", text, peak.bytes_per_second() * 1e-9);
}

double SecondsOf(const Result& result) { return ToSeconds(result.run_time()); }

ProblemView::ProblemView(const Log& log, int number, const proto::DevicePeak& peak)
    : log(&log),
      number(number),
      flops(FlopsOf(log.problem())),
      bytes(static_cast<double>(TrafficOf(log.problem()))),
      roofline(RooflineOf(peak, FactorType(log.problem()))) {
  const double share = TrueShare(log.problem(), {TimedSizesOf(log.problem())});
  flops *= share;
  bytes = std::lerp(static_cast<double>(ConstantBytesOf(log.problem())), bytes, share);
  for (const Result& result : log.results()) {
    ranked.push_back(&result);
    if (result.verdict() == Result::SELECTED) selected = &result;
  }
  std::ranges::stable_sort(ranked, {}, [&](const Result* result) {
    const int group = result == selected       ? 0
                      : result->has_failure()  ? 2
                      : result->has_run_time() ? 1
                                               : 3;
    return std::pair(group, SecondsOf(*result));
  });
}

double ProblemView::TotalSeconds() const {
  return selected == nullptr ? 0 : SecondsOf(*selected) * static_cast<double>(log->fusion_count());
}

bool ProblemView::compute_bound() const {
  return flops / roofline.flops_per_second >= bytes / roofline.bytes_per_second;
}

std::string ProblemView::Limit() const {
  const std::string intensity = absl::StrFormat("%.1f FLOP/byte", flops / bytes);
  if (!has_limit()) return intensity;
  return absl::StrCat("limited by ", compute_bound() ? "compute" : "memory", " (", intensity, ")");
}

std::string ProblemView::Origin() const {
  const std::string ops = Count(log->fusion_count(), "op");
  const std::string level = absl::StrCat("at level ", log->autotune_level());
  switch (log->source()) {
    case Log::TUNED:
      return absl::StrCat(ops, ", tuned ", level, " in ",
                          FormatSeconds(ToSeconds(log->tuning_time())),
                          log->cold_weights() ? " with cold weights" : "",
                          log->covers().empty() ? "" : ", for ", log->covers());
    case Log::RECORDED:
      return absl::StrCat(ops, ", recorded in the module ", level);
    case Log::LOADED:
      return absl::StrCat(ops, ", from a results file made ", level);
    case Log::CACHED:
      return absl::StrCat(ops, ", from a cache entry made ", level);
    case Log::BUCKET:
      return absl::StrCat(ops, ", from the race for ", log->covers(), ", checked ", level);
    case Log::HEURISTIC:
      return absl::StrCat(ops, ", the untimed default");
    default:
      return absl::StrCat(ops, ", not decided");
  }
}

std::string ProblemView::Place() const {
  if (log->locations().empty()) return "at an unknown place";
  if (log->fusion_count() <= 1) return absl::StrCat("at ", log->locations(0));
  return absl::StrCat("at ", log->locations(0), " and ", log->fusion_count() - 1, " more");
}

std::array<std::vector<const Result*>, 2> ProblemView::Split() const {
  constexpr size_t kLeaders = 8;
  std::array<std::vector<const Result*>, 2> lists;
  for (const Result* result : ranked) {
    const bool leads = result == selected || (result->has_run_time() && lists[0].size() < kLeaders);
    lists[leads || result == &log->results(0) || result->has_failure() ? 0 : 1].push_back(result);
  }
  return lists;
}

std::vector<std::string> ProblemView::Figures(const Result& result) const {
  const double seconds = SecondsOf(result);
  if (!(seconds > 0)) return {"-", "-", "-", "-", "-"};
  const double least =
      std::max(flops / roofline.flops_per_second, bytes / roofline.bytes_per_second);
  return {FormatSeconds(seconds),
          result.samples() > 1 ? absl::StrFormat("%.1f%%", 100 * result.spread()) : "-",
          absl::StrFormat("%.1f", flops / seconds * 1e-9),
          absl::StrFormat("%.1f", bytes / seconds * 1e-9),
          has_limit() ? absl::StrFormat("%.0f%%", 100 * least / seconds) : "-"};
}

std::string ProblemView::Verdict(const Result& result) const {
  if (result.has_failure()) {
    return absl::StrCat(Result::FailureKind_Name(result.failure().kind()), ": ",
                        result.failure().msg());
  }
  const double winner = selected == nullptr ? 0 : SecondsOf(*selected);
  const std::string ratio =
      winner > 0 ? absl::StrFormat("%.2fx, ", SecondsOf(result) / winner) : "";
  const char* role = &result == &log->results(0) && log->source() == Log::TUNED ? " (default)" : "";
  switch (result.verdict()) {
    case Result::SELECTED:
      return absl::StrCat("selected", role);
    case Result::DROPPED:
      return absl::StrCat(ratio, "dropped after its probe", role);
    case Result::SLOWER:
      return absl::StrCat(ratio, "slower in the final", role);
    case Result::NEAR_TIE:
      return absl::StrCat(ratio, "a tie, and later in the order");
    default:
      return "not timed";
  }
}

std::vector<ProblemView> ViewProblems(const proto::AutotuningLogs& logs,
                                      const proto::DevicePeak& peak) {
  std::vector<ProblemView> views;
  for (int i = 0; i < logs.logs_size(); ++i) views.emplace_back(logs.logs(i), i + 1, peak);
  std::ranges::stable_sort(views, std::greater(), &ProblemView::TotalSeconds);
  return views;
}

std::string SummarizeLogs(const proto::AutotuningLogs& logs) {
  uint64_t ops = 0;
  int64_t timed = 0;
  int64_t failed = 0;
  for (const Log& log : logs.logs()) {
    ops += log.fusion_count();
    timed += std::ranges::count_if(log.results(), &Result::has_run_time);
    failed += std::ranges::count_if(log.results(), &Result::has_failure);
  }
  return absl::StrCat(Count(logs.logs_size(), "problem"), " for ",
                      Count(static_cast<int64_t>(ops), "op"), "; ", Count(timed, "candidate"),
                      " timed, ", failed, " failed");
}

std::string FormatTable(const std::vector<std::vector<std::string>>& rows,
                        absl::string_view alignment) {
  std::vector<int> widths(alignment.size());
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], static_cast<int>(row[i].size()));
    }
  }
  std::string table;
  for (const std::vector<std::string>& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppendFormat(&line, "  %*s", alignment[i] == 'l' ? -widths[i] : widths[i], row[i]);
    }
    absl::StrAppend(&table, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return table;
}

absl::Status PrintPlain(std::string text) {
  std::ranges::replace_if(text, [](char c) { return absl::ascii_iscntrl(c) && c != '\n'; }, '?');
  return Print(text);
}

}  // namespace gemmsmith
