// What a log says, worked out once for every command that presents it.

#ifndef GEMMSMITH_TOOLS_AUTOTUNE_LOG_VIEW_H_
#define GEMMSMITH_TOOLS_AUTOTUNE_LOG_VIEW_H_

#include <array>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/autotuning.pb.h"
#include "runtime/profile.h"
#include "tools/autotune/commands.h"

namespace gemmsmith {

// Fails unless the file holds logs of this version whose problems are well formed.
absl::StatusOr<proto::AutotuningLogs> ReadLogs(const std::string& path);

// `number` counts from 1.
absl::Status CheckProblemNumber(const proto::AutotuningLogs& logs, int number);

// From --peak, or measured now if this is the log's device. Otherwise it is empty, with a note.
absl::StatusOr<proto::DevicePeak> PeakFor(const proto::AutotuningLogs& logs,
                                          const CommandLine& line, Console& console);

// Such as "f32 128.0 GFLOP/s, memory 20.1 GB/s".
std::string DescribePeak(const proto::DevicePeak& peak);

// One problem of a log, which must outlive the view.
struct ProblemView {
  ProblemView(const proto::AutotuningLog& log, int number, const proto::DevicePeak& peak);

  // The time of the selected candidate, for all the ops. 0 if it was not timed.
  double TotalSeconds() const;

  bool has_limit() const { return roofline.flops_per_second > 0 && roofline.bytes_per_second > 0; }
  bool compute_bound() const;

  // "limited by compute" or "limited by memory", and the operations for each byte.
  std::string Limit() const;

  // Such as "12 ops, tuned at level 4 with cold weights".
  std::string Origin() const;

  // Such as "at model.mlir:7:10 and 11 more".
  std::string Place() const;

  // The ranked candidates in two lists: the leaders, the default and any that failed; and the rest.
  std::array<std::vector<const proto::AutotuneResult*>, 2> Split() const;

  // Its time, spread, GFLOP/s, GB/s and share of the limit. What is unknown is "-".
  std::vector<std::string> Figures(const proto::AutotuneResult& result) const;

  // Why the candidate won or lost.
  std::string Verdict(const proto::AutotuneResult& result) const;

  const proto::AutotuningLog* log;
  int number;
  double flops;
  double bytes;
  Roofline roofline;
  const proto::AutotuneResult* selected = nullptr;  // Null if tuning failed.
  // The winner, those that passed by their time, those that failed, and those not timed.
  std::vector<const proto::AutotuneResult*> ranked;
};

// The costliest first.
std::vector<ProblemView> ViewProblems(const proto::AutotuningLogs& logs,
                                      const proto::DevicePeak& peak);

// Such as "6 problems for 61 ops; 240 candidates timed, 1 failed".
std::string SummarizeLogs(const proto::AutotuningLogs& logs);

double SecondsOf(const proto::AutotuneResult& result);

// Lines up columns. `alignment` has an 'l' or an 'r' for each.
std::string FormatTable(const std::vector<std::vector<std::string>>& rows,
                        absl::string_view alignment);

// Prints text that comes from a log, with its control characters made harmless.
absl::Status PrintPlain(std::string text);

}  // namespace gemmsmith

#endif  // GEMMSMITH_TOOLS_AUTOTUNE_LOG_VIEW_H_
