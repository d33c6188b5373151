#include "compiler/backends/backends.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/cpu_backend.h"
#include "compiler/backends/cuda/cuda_backend.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_device.h"

namespace gemmsmith {
namespace {

absl::StatusOr<std::shared_ptr<CodegenBackend>> Open(const DeviceName& name, int threads) {
  const bool cpu = name.kind == "cpu";
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<Device> device,
                      cpu ? CreateCpuDevice(threads) : OpenCudaDevice(name.ordinal));
  return cpu ? CreateCpuBackend(device) : CreateCudaBackend(device);
}

}  // namespace

absl::StatusOr<std::shared_ptr<CodegenBackend>> OpenBackend(const DeviceOptions& options) {
  GS_ASSIGN_OR_RETURN(const DeviceName name, DeviceName::Parse(options.name));
  if (name.kind != "auto") return Open(name, options.threads);

  absl::StatusOr<std::shared_ptr<CodegenBackend>> backend = Open({.kind = "cuda"}, options.threads);
  std::string choice = "cuda:0";
  std::string reason;
  if (!backend.ok()) {
    choice = "the CPU";
    if (!absl::IsNotFound(backend.status())) {
      reason = absl::StrCat(", since the GPU cannot be used: ", backend.status().message());
    }
    backend = Open({.kind = "cpu"}, options.threads);
  }
  if (backend.ok() && options.note) {
    options.note(
        absl::StrCat("using ", choice, " (", (*backend)->description().model(), ")", reason));
  }
  return backend;
}

}  // namespace gemmsmith
