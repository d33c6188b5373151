// The host's processor as a Device.

#ifndef GEMMSMITH_RUNTIME_CPU_CPU_DEVICE_H_
#define GEMMSMITH_RUNTIME_CPU_CPU_DEVICE_H_

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "runtime/cpu/routines/kernel_source.h"
#include "runtime/device.h"

namespace gemmsmith {

// Finds a function in loaded code. The code stays in memory while a copy of this lives.
using SymbolTable = std::function<absl::StatusOr<void*>(const std::string& symbol)>;

// Brings generated code into the process. Thread-safe.
using CodeLoader = std::function<absl::StatusOr<SymbolTable>(std::span<const proto::KernelModule>)>;

// The runtime has no compiler, so the caller says where code comes from. With `threads` of 0 the
// device uses every available core. Devices with equally many threads share one pool.
absl::StatusOr<std::unique_ptr<Device>> CreateCpuDevice(int threads,
                                                        std::unique_ptr<KernelSource> kernels,
                                                        CodeLoader loader);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_CPU_DEVICE_H_
