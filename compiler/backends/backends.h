// Opens the device that a model is compiled for, with its backend.

#ifndef GEMMSMITH_COMPILER_BACKENDS_BACKENDS_H_
#define GEMMSMITH_COMPILER_BACKENDS_BACKENDS_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/backends/codegen_backend.h"
#include "runtime/device_options.h"

namespace gemmsmith {

absl::StatusOr<std::shared_ptr<CodegenBackend>> OpenBackend(const DeviceOptions& options);

// For an absent GPU if `target` names one, such as "sm_90", or for an absent processor if `cpu`
// does, such as "znver4". Otherwise it opens the device. Fails if they contradict each other.
absl::StatusOr<std::shared_ptr<CodegenBackend>> ChooseBackend(const DeviceOptions& device,
                                                              const std::string& target,
                                                              const std::string& cpu);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_BACKENDS_H_
