// NVIDIA GPUs. The driver and the libraries are opened at run time, so this links everywhere.

#ifndef GEMMSMITH_RUNTIME_CUDA_CUDA_DEVICE_H_
#define GEMMSMITH_RUNTIME_CUDA_CUDA_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "runtime/device.h"
#include "runtime/target.h"

namespace gemmsmith {

// Opens GPU number `ordinal`. The error names the cause and its remedy. Its code is kNotFound when
// the machine has no driver or no GPU, which is no news to someone who asked for any device.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal);

// The target for a GPU that need not be present. `architecture` is "sm_80", "sm_90" and so on.
absl::StatusOr<std::unique_ptr<Target>> CreateCudaTarget(absl::string_view architecture);

// 90 for "sm_90". Fails for other spellings, and for GPUs older than sm_70.
absl::StatusOr<int> ParseComputeCapability(absl::string_view architecture);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CUDA_CUDA_DEVICE_H_
