#include "passes/autotune/options.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"

namespace gemmsmith {

absl::Status CheckOptions(const AutotuneOptions& options) {
  if (const int level = options.level.value_or(0); level < 0 || level > kHighestAutotuneLevel + 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("the autotune level is ", level, ", and must be from 0 to 4"));
  }
  if (options.shard_index < 0 || options.shard_index >= options.shard_count) {
    return absl::InvalidArgumentError(absl::StrCat("the autotune shard is ", options.shard_index,
                                                   "/", options.shard_count,
                                                   ", and must be I/N with I from 0 to N - 1"));
  }
  if (!(options.budget_seconds >= 0) || options.memory_budget_bytes < 0) {
    return absl::InvalidArgumentError("an autotune budget must not be negative");
  }
  return absl::OkStatus();
}

int LevelOf(const AutotuneOptions& options) {
  if (options.deterministic) return 0;
  return std::min(options.level.value_or(kHighestAutotuneLevel), kHighestAutotuneLevel);
}

bool AsksForTuning(const AutotuneOptions& options) {
  return LevelOf(options) > 0 && (options.level || options.exhaustive || options.shard_count > 1 ||
                                  std::isfinite(options.budget_seconds));
}

}  // namespace gemmsmith
