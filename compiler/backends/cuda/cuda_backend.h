// The backend for NVIDIA's GPUs.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_CUDA_BACKEND_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_CUDA_BACKEND_H_

#include <memory>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "compiler/backends/codegen_backend.h"

namespace gemmsmith {

// `device` comes from OpenCudaDevice.
std::unique_ptr<CodegenBackend> CreateCudaBackend(const std::shared_ptr<Device>& device);

// For a GPU that need not be present. `architecture` is "sm_70" or a later one, spelt in that way.
absl::StatusOr<std::unique_ptr<CodegenBackend>> CreateAbsentCudaBackend(
    absl::string_view architecture);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_CUDA_BACKEND_H_
