// The process's prepared weights, which every model that needs one shares.
//
// A key is made from the contents of the weight's sources, and never from their addresses, so a
// weight that is changed in place and bound again cannot meet its stale form. The store owns
// nothing: a prepared weight lives as long as some model holds it.

#ifndef GEMMSMITH_RUNTIME_WEIGHT_STORE_H_
#define GEMMSMITH_RUNTIME_WEIGHT_STORE_H_

#include <cstddef>
#include <memory>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "runtime/device.h"

namespace gemmsmith {

// Thread-safe.
class WeightStore {
 public:
  static WeightStore& Global();

  // Stands for `bytes` in a key. It differs from process to process, so that nobody can craft
  // weights which pass for another model's.
  static std::string KeyOf(absl::string_view bytes);

  // Null if no model holds it on that device.
  DeviceMemory Find(const Device& device, const std::string& key);

  // `memory` must never change again. Returns the memory to use from now on, which is another's if
  // that came first. It keeps its device alive.
  DeviceMemory Add(const std::shared_ptr<Device>& device, const std::string& key,
                   DeviceMemory memory);

  // How many weights are alive.
  int64_t Count();

 private:
  std::mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<void>> weights_;
  size_t next_sweep_ = 0;  // The size at which the keys of dead weights are erased.
};

// Memory for prepared weights. On the host they lie side by side, so that huge pages cover them
// whatever their sizes. Each still gives back its own pages.
class WeightSlab {
 public:
  // `bytes` is the sum of all the aligned sizes that may be taken.
  WeightSlab(Device& device, int64_t bytes) : device_(device), bytes_(bytes) {}

  absl::StatusOr<DeviceMemory> Take(int64_t bytes);

 private:
  Device& device_;
  int64_t bytes_;
  int64_t used_ = 0;
  std::shared_ptr<void> memory_;
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_WEIGHT_STORE_H_
