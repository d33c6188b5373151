// The kernels that go with library calls. proto/cuda_plan.proto gives their buffers.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_ROUTINE_KERNELS_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_ROUTINE_KERNELS_H_

#include "compiler/backends/algorithm_family.h"

namespace gemmsmith::cuda {

// Applies alpha, C, the bias and `epilogue`, which may be empty, to the plan's plain product.
absl::Status PlanEpilogue(const proto::ScalarFunction& epilogue, proto::CublasPlan& plan,
                          KernelSources& kernels);

// Before the solver, each matrix is made symmetric and scaled by a power of 2 to a peak near 1, or
// becomes 0 if it is not finite. After it, the vectors are transposed and the scale is undone on
// the values. A matrix that is not finite, or whose `info` is not 0, gets NaN.
absl::Status PlanEighKernels(proto::CudaEighPlan& plan, KernelSources& kernels);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_ROUTINE_KERNELS_H_
