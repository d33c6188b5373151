// Opens the device that a model is compiled for, with its backend.

#ifndef GEMMSMITH_COMPILER_BACKENDS_BACKENDS_H_
#define GEMMSMITH_COMPILER_BACKENDS_BACKENDS_H_

#include <memory>

#include "absl/status/statusor.h"
#include "compiler/backends/codegen_backend.h"
#include "runtime/device_options.h"

namespace gemmsmith {

absl::StatusOr<std::shared_ptr<CodegenBackend>> OpenBackend(const DeviceOptions& options);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_BACKENDS_H_
