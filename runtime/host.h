// The cores and memory that this process may use.

#ifndef GEMMSMITH_RUNTIME_HOST_H_
#define GEMMSMITH_RUNTIME_HOST_H_

#include <cstdint>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace gemmsmith {

// What control groups, of either version, allow the process. INT64_MAX where they set no limit.
struct CgroupLimits {
  int64_t cores = INT64_MAX;
  int64_t memory_bytes = INT64_MAX;
};
CgroupLimits ReadCgroupLimits(const std::string& membership_file = "/proc/self/cgroup",
                              const std::string& mount = "/sys/fs/cgroup");

// The physical cores in the affinity mask, or fewer if the CPU quota would not keep them busy. A
// core's hardware threads share its multiply-add units, so a second one would add nothing to a
// GEMM.
int AvailableCores();

// The machine's memory and swap, or the control group's limit.
int64_t HostMemoryBytes();

// Uninitialised, and aligned to kBufferAlignment. Large blocks are on huge pages where the system
// has them, take up memory only once touched, and go back to the system when released.
absl::StatusOr<std::shared_ptr<void>> AllocateHostMemory(int64_t bytes);

// Such as "1.5 GiB".
std::string FormatBytes(int64_t bytes);

// Gives back the memory of the whole pages in a range whose contents are no longer needed.
void DiscardPages(void* data, int64_t bytes);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_HOST_H_
