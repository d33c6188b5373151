// The backend for OpenCL devices, where every kernel is generated.

#ifndef GEMMSMITH_COMPILER_BACKENDS_OPENCL_OPENCL_BACKEND_H_
#define GEMMSMITH_COMPILER_BACKENDS_OPENCL_OPENCL_BACKEND_H_

#include <memory>

#include "compiler/backends/codegen_backend.h"

namespace gemmsmith {

// `device` comes from OpenOpenClDevice. Fails if it is too small for the schedules.
absl::StatusOr<std::unique_ptr<CodegenBackend>> CreateOpenClBackend(
    const std::shared_ptr<Device>& device);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_OPENCL_OPENCL_BACKEND_H_
