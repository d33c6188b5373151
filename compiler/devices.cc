#include "compiler/devices.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "compiler/microkernels/jit_kernel_source.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/status_macros.h"

namespace gemmsmith {

absl::StatusOr<std::shared_ptr<Device>> OpenDevice(const DeviceOptions& options) {
  GS_ASSIGN_OR_RETURN(const DeviceName name, DeviceName::Parse(options.name));
  if (name.kind == "cuda") return OpenCudaDevice(name.ordinal);
  if (name.kind == "cpu") return CreateCpuDevice(options.threads, CreateJitKernelSource());

  absl::StatusOr<std::unique_ptr<Device>> device = OpenCudaDevice(0);
  std::string choice = "cuda:0";
  std::string reason;
  if (!device.ok()) {
    choice = "the CPU";
    if (!absl::IsNotFound(device.status())) {
      reason = absl::StrCat(", since the GPU cannot be used: ", device.status().message());
    }
    device = CreateCpuDevice(options.threads, CreateJitKernelSource());
  }
  if (device.ok() && options.note) {
    options.note(absl::StrCat("using ", choice, " (", (*device)->target().description().model(),
                              ")", reason));
  }
  return device;
}

}  // namespace gemmsmith
