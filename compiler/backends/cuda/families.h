// A CUDA device's families of algorithms.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_FAMILIES_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_FAMILIES_H_

#include <memory>

#include "compiler/backends/algorithm_family.h"
#include "runtime/cuda/context.h"

namespace gemmsmith::cuda {

struct CudaTarget {
  int capability = 0;
  // Null for an absent GPU, which has no candidates. What only its libraries can check is then
  // checked when a program loads.
  const Context* context = nullptr;
};

#define FAMILY(create) std::unique_ptr<AlgorithmFamily> create(const CudaTarget& target);
#include "compiler/backends/cuda/families.def"
#undef FAMILY

// These need no GPU.
proto::Algorithm DefaultGemm(const proto::Problem& problem, int capability);
proto::Algorithm DefaultEigh(const proto::EighProblem& problem);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_FAMILIES_H_
