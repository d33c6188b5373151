// The host's processor as a Device.

#ifndef GEMMSMITH_RUNTIME_CPU_CPU_DEVICE_H_
#define GEMMSMITH_RUNTIME_CPU_CPU_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/device.h"

namespace gemmsmith {

// With `threads` of 0 the device uses every available core. Devices with equally many threads share
// one pool.
absl::StatusOr<std::unique_ptr<Device>> CreateCpuDevice(int threads);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_CPU_DEVICE_H_
