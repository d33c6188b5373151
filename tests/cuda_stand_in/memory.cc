#include "tests/cuda_stand_in/memory.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <utility>

namespace gemmsmith::stand_in {
namespace {

constexpr uint64_t kSpacing = uint64_t{1} << 24;

// Workspaces are large and mostly untouched, and the host pays only for the pages that are.
constexpr uint64_t kMaxPoisonedBytes = uint64_t{4} << 20;

std::atomic<DevicePointer> next_address = uint64_t{1} << 54;

}  // namespace

DevicePointer Memory::Allocate(uint64_t bytes) {
  std::shared_ptr<void> data(std::calloc(bytes, 1), std::free);
  if (data == nullptr) return 0;
  std::memset(data.get(), kPoison, std::min(bytes, kMaxPoisonedBytes));
  const DevicePointer start = next_address.fetch_add((bytes / kSpacing + 3) * kSpacing);
  const DevicePointer address = start + kSpacing + 256;
  allocations_[address] = {bytes, std::move(data)};
  used_ += bytes;
  return address;
}

bool Memory::Free(DevicePointer address) {
  const auto found = allocations_.find(address);
  if (found == allocations_.end()) return false;
  used_ -= found->second.size;
  allocations_.erase(found);
  return true;
}

Memory::Region Memory::Find(DevicePointer address) const {
  auto found = allocations_.upper_bound(address);
  if (found == allocations_.begin()) return {};
  --found;
  return {found->first, found->second.size, static_cast<std::byte*>(found->second.data.get())};
}

std::byte* Memory::Translate(DevicePointer address, uint64_t bytes) const {
  const Region region = Find(address);
  return region.Holds(address, bytes) ? region.data + (address - region.start) : nullptr;
}

Outcome Memory::Check(int code, const char* what, DevicePointer address, uint64_t bytes) const {
  const Region region = Find(address);
  if (region.Holds(address, bytes)) return {};
  STAND_IN_REQUIRE(IsDeviceAddress(address), code, "%s, %#x, is not device memory", what, address);
  STAND_IN_REQUIRE(address - region.start < region.size + kSpacing / 2, code,
                   "%s, %#x, is in no allocation of this context: freed, or out of bounds", what,
                   address);
  return Misuse(code, "%s is out of bounds: %d bytes at offset %d of an allocation of %d", what,
                bytes, address - region.start, region.size);
}

}  // namespace gemmsmith::stand_in
