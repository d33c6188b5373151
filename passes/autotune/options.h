// What a caller asks of the autotuner, and what it gets back.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_OPTIONS_H_
#define GEMMSMITH_PASSES_AUTOTUNE_OPTIONS_H_

#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "proto/autotuning.pb.h"

namespace gemmsmith {

inline constexpr int kHighestAutotuneLevel = 4;

struct AutotuneProgress {
  int problems_done = 0;  // Equals `problems` in the last report, and only there.
  int problems = 0;       // Those that have to be timed.
  int candidates_done = 0;
  int candidates = 0;
  std::string problem;  // Such as "gemm f32 128x3072x768 NT".
};

// The autotuner itself reads and writes the files named here. Names that end in .textproto or
// .pbtxt hold text, and others the binary encoding.
struct AutotuneOptions {
  // --autotune-level. 5 means 4, and so does none. A level that is given also asks for recorded
  // choices of a lower one to be tuned.
  std::optional<int> level;
  // --deterministic. Times nothing, and ignores the cache, whose contents may change.
  bool deterministic = false;
  // --autotune-exhaustive. Times the whole search space, with no limit for a problem.
  bool exhaustive = false;
  // For a symbolic model, whose neighbouring sizes share a race.
  bool by_buckets = false;

  std::string log_file;           // --autotune-log. Written even if tuning fails.
  std::string cache_dir;          // --autotune-cache. If empty, $GEMMSMITH_CACHE_DIR.
  std::string base_cache_dir;     // --autotune-base-cache. If empty, $GEMMSMITH_BASE_CACHE_DIR.
  std::string load_results_file;  // --load-autotune-results.
  std::string dump_results_file;  // --dump-autotune-results.
  bool require_complete_results = false;  // --require-complete-autotune-results.

  double budget_seconds = std::numeric_limits<double>::infinity();  // --autotune-budget.
  // --autotune-memory-budget. The device memory that tuning may hold at once.
  int64_t memory_budget_bytes = int64_t{4} << 30;
  bool crash_on_verification_failure = false;  // --crash-on-verification-failure.

  int shard_index = 0;  // --autotune-shard=I/N, with I from 0 to N - 1.
  int shard_count = 1;

  // Both are optional. A warning is one line, with no prefix.
  std::function<void(const AutotuneProgress&)> progress;
  std::function<void(const std::string&)> warn;
};

absl::Status CheckOptions(const AutotuneOptions& options);

// From 0 to kHighestAutotuneLevel.
int LevelOf(const AutotuneOptions& options);

// Whether tuning was asked for, as opposed to being left at its defaults.
bool AsksForTuning(const AutotuneOptions& options);

struct AutotuneOutcome {
  proto::AutotuningLogs logs;  // One for each distinct problem.
  int64_t gemms_tuned = 0;     // Distinct GEMM problems whose candidates were timed.
  int64_t problems_tuned = 0;  // The same, with attention and linear algebra.
  int64_t candidates_timed = 0;
  int64_t cache_hits = 0;  // Distinct problems found in the cache or in loaded results.
  double seconds = 0;
  proto::AutotuneResults results;   // What --dump-autotune-results would write.
  std::vector<double> run_seconds;  // Of each site's choice, or 0 if that has never been timed.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_OPTIONS_H_
