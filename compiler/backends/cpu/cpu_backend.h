// The backend for the host's processor.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_CPU_BACKEND_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_CPU_BACKEND_H_

#include <memory>

#include "compiler/backends/codegen_backend.h"
#include "runtime/cpu/cpu_info.h"

namespace gemmsmith {

// `device` is a CPU device. Plans and code are made for `cpu`, which need not be the host.
std::unique_ptr<CodegenBackend> CreateCpuBackend(const std::shared_ptr<Device>& device,
                                                 const CpuInfo& cpu = HostCpu());

// For a processor that NamedCpu::Find knows. It has no device. With 0 threads, it has as many as
// this machine.
absl::StatusOr<std::unique_ptr<CodegenBackend>> CreateAbsentCpuBackend(const std::string& name,
                                                                       int threads);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_CPU_BACKEND_H_
