// Generates the functions that the CPU's routines ask for.

#ifndef GEMMSMITH_COMPILER_MICROKERNELS_JIT_KERNEL_SOURCE_H_
#define GEMMSMITH_COMPILER_MICROKERNELS_JIT_KERNEL_SOURCE_H_

#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "compiler/kernels/cpu/object_compiler.h"
#include "proto/cpu_kernel.pb.h"
#include "proto/kernel.pb.h"
#include "runtime/cpu/routines/kernel_source.h"

namespace gemmsmith {

// A source that compiles each spec for the host when it is first asked for, and loads it into
// this process.
std::unique_ptr<KernelSource> CreateJitKernelSource();

// One self-contained object that defines KernelSymbol(spec) for each of `specs`,
// which may repeat. This is what a saved executable carries.
absl::StatusOr<proto::KernelModule> CompileCpuKernels(
    std::span<const proto::CpuKernelSpec> specs, const CpuMachine& machine = CpuMachine::Host(),
    CodeFormat format = CodeFormat::kObject);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_MICROKERNELS_JIT_KERNEL_SOURCE_H_
