// Kernels for the CPU: vectorised loops, cut into tasks that any thread may run.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_CPU_KERNEL_GENERATOR_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_CPU_KERNEL_GENERATOR_H_

#include <memory>

#include "compiler/backends/cpu/object_compiler.h"
#include "compiler/codegen/kernel_generator.h"

namespace gemmsmith {

// `threads` bounds the threads that compile. Buffers need only their elements' alignment.
std::unique_ptr<KernelGenerator> CreateCpuKernelGenerator(CpuMachine machine, int vector_bytes,
                                                          int threads);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_CPU_KERNEL_GENERATOR_H_
