// Where the CPU's routines get their generated functions. The compiler generates them on demand;
// a saved executable looks them up by symbol.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_KERNEL_SOURCE_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_KERNEL_SOURCE_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/cpu_kernel.pb.h"

namespace gemmsmith {

class KernelSource {
 public:
  virtual ~KernelSource() = default;

  // The address of each spec's function, valid while this source lives. Specs may repeat.
  // Thread-safe.
  virtual absl::StatusOr<std::vector<void*>> Get(std::span<const proto::CpuKernelSpec> specs) = 0;
};

// The name of a spec's function: a C identifier, the same in every process.
std::string KernelSymbol(const proto::CpuKernelSpec& spec);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_KERNEL_SOURCE_H_
