// NVIDIA GPUs. The driver and the libraries are opened at run time, so this links everywhere.

#ifndef GEMMSMITH_RUNTIME_CUDA_CUDA_DEVICE_H_
#define GEMMSMITH_RUNTIME_CUDA_CUDA_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/device.h"

namespace gemmsmith {

// Opens GPU number `ordinal`. The error names the cause and its remedy. Its code is kNotFound when
// the machine has no driver or no GPU, which is no news to someone who asked for any device.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal);

namespace cuda {
class Context;

// `device` must come from OpenCudaDevice.
const Context& ContextOf(const Device& device);
}  // namespace cuda

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CUDA_CUDA_DEVICE_H_
