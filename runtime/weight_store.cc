#include "runtime/weight_store.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/fingerprint.h"
#include "base/status_macros.h"
#include "runtime/host.h"

namespace gemmsmith {

WeightStore& WeightStore::Global() {
  static WeightStore& store = *new WeightStore;
  return store;
}

std::string WeightStore::KeyOf(absl::string_view bytes) {
  static const uint64_t seed = [] {
    std::random_device entropy;
    return std::uniform_int_distribution<uint64_t>()(entropy);
  }();
  return Fingerprint(bytes, seed);
}

DeviceMemory WeightStore::Find(const Device& device, const std::string& key) {
  const std::scoped_lock lock(mutex_);
  const auto found = weights_.find(device.name() + key);
  return found == weights_.end() ? nullptr : found->second.lock();
}

DeviceMemory WeightStore::Add(const std::shared_ptr<Device>& device, const std::string& key,
                              DeviceMemory memory) {
  const std::scoped_lock lock(mutex_);
  if (weights_.size() >= next_sweep_) {
    absl::erase_if(weights_, [](const auto& entry) { return entry.second.expired(); });
    next_sweep_ = 2 * weights_.size() + 1;
  }
  std::weak_ptr<void>& entry = weights_[device->name() + key];
  if (DeviceMemory first = entry.lock()) return first;
  // The memory goes first, and only then perhaps the device.
  const auto owner =
      std::make_shared<std::pair<std::shared_ptr<Device>, DeviceMemory>>(device, std::move(memory));
  DeviceMemory stored(owner, owner->second.get());
  entry = stored;
  return stored;
}

int64_t WeightStore::Count() {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(weights_, [](const auto& entry) { return !entry.second.expired(); });
}

absl::StatusOr<DeviceMemory> WeightSlab::Take(int64_t bytes) {
  if (!device_.shares_host_memory()) return device_.Allocate(bytes);
  if (memory_ == nullptr) {
    GS_ASSIGN_OR_RETURN(memory_, AllocateHostMemory(bytes_));
  }
  char* start =
      static_cast<char*>(memory_.get()) + std::exchange(used_, used_ + AlignBuffer(bytes));
  return DeviceMemory(start, [slab = memory_, bytes](void* data) mutable {
    DiscardPages(data, bytes);
    slab.reset();
  });
}

}  // namespace gemmsmith
