// GEMMs through classic cuBLAS and cuBLASLt.

#ifndef GEMMSMITH_RUNTIME_CUDA_GEMM_H_
#define GEMMSMITH_RUNTIME_CUDA_GEMM_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/cuda_algorithm.pb.h"
#include "runtime/cuda/context.h"
#include "runtime/cuda/gemm_call.h"
#include "runtime/device.h"

namespace gemmsmith::cuda {

// What the libraries are offered: NVIDIA's recommendation, or less if the call cannot use that.
int64_t LibraryWorkspaceFor(const GemmCall& call, int capability);

// The library's workspace, followed by the product's staging area if it may be needed.
int64_t GemmWorkspaceBytes(const GemmCall& call, const proto::CudaAlgorithm& algorithm);

absl::Status CheckClassic(const GemmCall& call, const proto::CudaAlgorithm& algorithm,
                          int capability);

// The first is what the default algorithm comes to on this GPU, written out in full.
absl::StatusOr<std::vector<proto::CudaAlgorithm>> GemmCandidates(const Context& context,
                                                                 const GemmCall& call,
                                                                 bool exhaustive);

// `algorithm` must have passed the target's Plan.
absl::StatusOr<std::unique_ptr<Routine>> PrepareGemm(const Context& context, const GemmCall& call,
                                                     const proto::CudaAlgorithm& algorithm);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_GEMM_H_
