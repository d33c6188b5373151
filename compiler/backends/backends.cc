#include "compiler/backends/backends.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/status_macros.h"
#include "compiler/backends/cpu/cpu_backend.h"
#include "compiler/backends/cuda/cuda_backend.h"
#include "compiler/backends/opencl/opencl_backend.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/opencl/opencl_device.h"

namespace gemmsmith {
namespace {

absl::StatusOr<std::shared_ptr<CodegenBackend>> Open(const DeviceName& name,
                                                     const DeviceOptions& options) {
  if (name.kind == "opencl") {
    GS_ASSIGN_OR_RETURN(const std::shared_ptr<Device> device,
                        OpenOpenClDevice(name.ordinal, options));
    return CreateOpenClBackend(device);
  }
  const bool cpu = name.kind == "cpu";
  GS_ASSIGN_OR_RETURN(const std::shared_ptr<Device> device,
                      cpu ? CreateCpuDevice(options.threads) : OpenCudaDevice(name.ordinal));
  return cpu ? CreateCpuBackend(device) : CreateCudaBackend(device);
}

// Asking loads every OpenCL driver, which a machine with no GPU at all is spared.
std::string OpenClHint() {
  const auto exists = [](const char* path) {
    std::error_code error;
    return std::filesystem::exists(path, error);
  };
  if (std::getenv("OCL_ICD_VENDORS") == nullptr &&
      std::ranges::none_of(std::array{"/dev/dri/renderD128", "/dev/kgsl-3d0", "/dev/mali0"},
                           exists)) {
    return "";
  }
  const auto devices = opencl::ListDevices();
  if (!devices.ok() || devices->empty() || !devices->front().is_gpu) return "";
  return absl::StrCat("; --device=opencl would use the GPU ", devices->front().name);
}

}  // namespace

absl::StatusOr<std::shared_ptr<CodegenBackend>> OpenBackend(const DeviceOptions& options) {
  GS_ASSIGN_OR_RETURN(const DeviceName name, DeviceName::Parse(options.name));
  if (name.kind != "auto") return Open(name, options);

  absl::StatusOr<std::shared_ptr<CodegenBackend>> backend = Open({.kind = "cuda"}, options);
  const bool has_gpu = backend.ok();
  if (!has_gpu) {
    if (!absl::IsNotFound(backend.status()) && options.warn)
      options.warn(
          absl::StrCat("the GPU cannot be used, so the CPU is: ", backend.status().message()));
    backend = Open({.kind = "cpu"}, options);
  }
  if (backend.ok() && options.note) {
    options.note(absl::StrCat("using ", has_gpu ? "cuda:0" : "the CPU", " (",
                              (*backend)->description().model(), ")", has_gpu ? "" : OpenClHint()));
  }
  return backend;
}

absl::StatusOr<std::shared_ptr<CodegenBackend>> ChooseBackend(const DeviceOptions& device,
                                                              const std::string& target,
                                                              const std::string& cpu) {
  if (!cpu.empty()) {
    if (!target.empty() || (device.name != "auto" && device.name != "cpu")) {
      return absl::InvalidArgumentError(
          absl::StrFormat("%s is a CPU, but %s is named too; drop one of them", cpu,
                          target.empty() ? device.name : target));
    }
    return CreateAbsentCpuBackend(cpu, device.threads);
  }
  if (target.empty()) return OpenBackend(device);
  if (device.name == "cpu" || device.name.starts_with("opencl")) {
    return absl::InvalidArgumentError(
        absl::StrFormat("the target %s is a GPU, but the device is %s; drop one of them", target,
                        device.name == "cpu" ? "the CPU" : "OpenCL's"));
  }
  return CreateAbsentCudaBackend(target);
}

}  // namespace gemmsmith
