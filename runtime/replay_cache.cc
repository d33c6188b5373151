#include "runtime/replay_cache.h"

#include "base/status_macros.h"

namespace gemmsmith {

absl::Status ReplayCache::Run(Stream& stream, const void* key, const std::vector<void*>& addresses,
                              bool is_warm_up, Stream::Work work) {
  const auto [found, is_new] = entries_.try_emplace(key);
  Entry& entry = found->second;
  // Work that cannot be recorded can still run, and then reports any fault of its own.
  const auto record = [&] {
    if (entry.recording == nullptr || entry.addresses == addresses) return;
    entry.addresses = addresses;
    if (!entry.recording->Record(work, is_warm_up).ok()) entry.recording = nullptr;
  };
  if (is_new) {
    entry.recording = stream.CreateRecording();
    GS_RETURN_IF_ERROR(work());
    if (is_warm_up) record();
    return absl::OkStatus();
  }
  record();
  return entry.recording != nullptr ? entry.recording->Replay() : work();
}

}  // namespace gemmsmith
