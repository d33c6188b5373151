// Records stretches of steps that keep coming back, so that each costs the host one launch. On
// CUDA a recording is a graph.

#ifndef GEMMSMITH_RUNTIME_REPLAY_CACHE_H_
#define GEMMSMITH_RUNTIME_REPLAY_CACHE_H_

#include <memory>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "runtime/device.h"

namespace gemmsmith {

// For one stream.
class ReplayCache {
 public:
  explicit ReplayCache(Stream& stream) : enabled_(stream.CreateRecording() != nullptr) {}

  // Whether the stream records at all.
  bool enabled() const { return enabled_; }

  // Puts `work`, which `key` identifies and which uses `addresses`, on the stream. The first time
  // it runs as it is, which lets libraries set themselves up. Outside a warm-up it is recorded only
  // the second time, which spares one-off work that cost.
  absl::Status Run(Stream& stream, const void* key, const std::vector<void*>& addresses,
                   bool is_warm_up, Stream::Work work);

 private:
  struct Entry {
    std::unique_ptr<Recording> recording;  // Null if the work cannot be recorded.
    std::vector<void*> addresses;          // Those that the recording holds.
  };

  bool enabled_;
  absl::flat_hash_map<const void*, Entry> entries_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_REPLAY_CACHE_H_
