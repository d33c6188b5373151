// Turns fusions into PTX.

#ifndef GEMMSMITH_COMPILER_KERNELS_GPU_GPU_KERNEL_GENERATOR_H_
#define GEMMSMITH_COMPILER_KERNELS_GPU_GPU_KERNEL_GENERATOR_H_

#include <memory>

#include "absl/status/statusor.h"
#include "compiler/kernels/kernel_generator.h"
#include "proto/algorithm.pb.h"

namespace gemmsmith {

// Needs no GPU, driver or toolkit. The code of each module that it makes is PTX text.
absl::StatusOr<std::unique_ptr<KernelGenerator>> CreateGpuKernelGenerator(
    const proto::TargetDescription& target);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_KERNELS_GPU_GPU_KERNEL_GENERATOR_H_
