// Device memory. Its addresses are outside the host's address space, so that host code which
// follows one crashes, and they are never used twice, so that a stale one is always noticed.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_MEMORY_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>

#include "tests/cuda_stand_in/abi.h"
#include "tests/cuda_stand_in/outcome.h"

namespace gemmsmith::stand_in {

// Fills memory that nothing has written. It reads as NaN in every floating-point type.
inline constexpr int kPoison = 0xFF;

class Memory {
 public:
  // An allocation, or nothing.
  struct Region {
    DevicePointer start = 0;
    uint64_t size = 0;
    std::byte* data = nullptr;

    bool Holds(DevicePointer address, uint64_t bytes) const {
      return address - start < size && bytes <= size - (address - start);
    }
  };

  static bool IsDeviceAddress(uint64_t address) { return address >> 54 == 1; }

  // Returns 0 if the host has no room. The address is a multiple of 256, but not of 512.
  DevicePointer Allocate(uint64_t bytes);

  // Returns whether `address` was the start of an allocation.
  bool Free(DevicePointer address);

  // The allocation that starts at `address`, or else the nearest one below.
  Region Find(DevicePointer address) const;

  // Null unless all the bytes are in one allocation.
  std::byte* Translate(DevicePointer address, uint64_t bytes) const;

  // Refuses with `code` what Translate would, and says where `what` went astray.
  Outcome Check(int code, const char* what, DevicePointer address, uint64_t bytes) const;

  uint64_t used() const { return used_; }

 private:
  struct Allocation {
    uint64_t size;
    std::shared_ptr<void> data;
  };

  std::map<DevicePointer, Allocation> allocations_;
  uint64_t used_ = 0;
};

}  // namespace gemmsmith::stand_in

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_MEMORY_H_
