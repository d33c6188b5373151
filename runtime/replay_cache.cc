#include "runtime/replay_cache.h"

#include <algorithm>
#include <utility>

namespace gemmsmith {
namespace {

// Two sets of buffers that swap roles on each call, for each of four interleaved requests.
constexpr size_t kMaxTables = 8;

}  // namespace

void ReplayCache::SelectAddresses(const std::vector<void*>& addresses) {
  if (!enabled_) return;
  const auto found = std::ranges::find(tables_, addresses, &Table::addresses);
  if (found != tables_.end()) {
    tables_.splice(tables_.begin(), tables_, found);
    return;
  }
  tables_.push_front({addresses, {}});
  if (tables_.size() > kMaxTables) tables_.pop_back();
}

absl::Status ReplayCache::Run(Stream& stream, const void* key, Stream::Work work) {
  const auto [entry, is_new] = tables_.front().recordings.try_emplace(key);
  Recording& recording = entry->second;
  if (!is_new && !std::exchange(recording.tried, true)) {
    // Work that cannot be recorded can still run, and then reports any fault of its own.
    absl::StatusOr<std::function<absl::Status()>> replay = stream.Capture(work);
    if (absl::IsUnimplemented(replay.status())) enabled_ = false;
    if (replay.ok()) recording.replay = *std::move(replay);
  }
  return recording.replay ? recording.replay() : work();
}

}  // namespace gemmsmith
