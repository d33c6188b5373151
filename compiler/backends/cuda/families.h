// A CUDA device's families of algorithms.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_FAMILIES_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_FAMILIES_H_

#include <memory>

#include "compiler/backends/gpu/families.h"
#include "runtime/cuda/context.h"

namespace gemmsmith::cuda {

inline constexpr int kAmpere = 80;

struct CudaTarget {
  int capability = 0;
  // Null for an absent GPU, whose libraries list no candidates. What only they can check is then
  // checked when a program loads.
  const Context* context = nullptr;
  gpu::GpuTarget gpu = {.has_library = true};
};

#define FAMILY(create) std::unique_ptr<AlgorithmFamily> create(const CudaTarget& target);
#include "compiler/backends/cuda/families.def"
#undef FAMILY

// These need no GPU.
proto::Algorithm DefaultGemm(const proto::Problem& problem, int capability);
proto::Algorithm DefaultEigh(const proto::EighProblem& problem);
proto::Algorithm DefaultCudnn();

// The default algorithm's plan, for a GEMM that is one step of another plan.
absl::StatusOr<proto::RoutinePlan> PlanLibraryGemm(const CudaTarget& target,
                                                   const proto::Problem& problem,
                                                   KernelSources& kernels);

// Whether cuBLAS takes the problem once kernels have gathered A, decoded B or finished D.
absl::Status CheckStagedGemm(const proto::Problem& problem);

// Whether cuBLAS takes the two products.
absl::Status CheckDecomposedAttention(const proto::Problem& problem);

// The first of our own ways that takes the problem.
absl::StatusOr<proto::RoutinePlan> PlanOwnAttention(const CudaTarget& target,
                                                    const proto::Problem& problem,
                                                    KernelSources& kernels);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_FAMILIES_H_
