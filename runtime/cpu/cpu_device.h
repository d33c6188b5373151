// The host's processor as a Device.

#ifndef GEMMSMITH_RUNTIME_CPU_CPU_DEVICE_H_
#define GEMMSMITH_RUNTIME_CPU_CPU_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/cpu/routines/cpu_info.h"
#include "runtime/cpu/routines/kernel_source.h"
#include "runtime/device.h"

namespace gemmsmith {

// The runtime has no compiler, so the caller says where routines get their kernels. With `threads`
// of 0 the device uses every available core. Devices with equally many threads share one pool.
absl::StatusOr<std::unique_ptr<Device>> CreateCpuDevice(int threads,
                                                        std::unique_ptr<KernelSource> kernels,
                                                        const CpuInfo& cpu = HostCpu());

// The source that `device`, which must be a CPU device, was made with.
KernelSource& KernelSourceOf(Device& device);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_CPU_DEVICE_H_
