// GEMMs through classic cuBLAS and cuBLASLt.

#ifndef GEMMSMITH_RUNTIME_CUDA_GEMM_H_
#define GEMMSMITH_RUNTIME_CUDA_GEMM_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "runtime/cuda/lt_matmul.h"
#include "runtime/device.h"

namespace gemmsmith::cuda {

// A descriptor set with the algorithm that it runs.
struct LtPlan {
  LtMatmul matmul;
  LtChoice choice;
  bool separate;  // Whether it computes only the plain product.
};

// The heuristic's first answer: for `call` unless `separate`, and failing that for `product`.
std::optional<LtPlan> AskHeuristic(const Context& context, const GemmCall& call,
                                   const GemmCall& product, bool separate, int64_t workspace);

absl::StatusOr<std::unique_ptr<Routine>> LoadGemm(const Context& context,
                                                  const proto::CublasPlan& plan,
                                                  const KernelLibrary& kernels);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_GEMM_H_
