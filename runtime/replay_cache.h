// Records stretches of steps that keep coming back, so that each costs the host one launch. On
// CUDA a recording is a graph.

#ifndef GEMMSMITH_RUNTIME_REPLAY_CACHE_H_
#define GEMMSMITH_RUNTIME_REPLAY_CACHE_H_

#include <functional>
#include <list>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "runtime/device.h"

namespace gemmsmith {

// For one stream.
class ReplayCache {
 public:
  // False once the stream has said that it does not record.
  bool enabled() const { return enabled_; }

  // A recording holds addresses, so each table of them has recordings of its own.
  void SelectAddresses(const std::vector<void*>& addresses);

  // Puts `work`, which `key` identifies, on the stream. The first time it runs as it is, which
  // lets libraries set themselves up and spares one-off work the cost of recording.
  absl::Status Run(Stream& stream, const void* key, Stream::Work work);

 private:
  struct Recording {
    bool tried = false;
    std::function<absl::Status()> replay;
  };
  struct Table {
    std::vector<void*> addresses;
    absl::flat_hash_map<const void*, Recording> recordings;
  };

  bool enabled_ = true;
  std::list<Table> tables_;  // The selected one first, then from the newest to the oldest.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_REPLAY_CACHE_H_
