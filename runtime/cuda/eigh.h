// Batched symmetric eigendecomposition on CUDA: cuSOLVER, or the CPU with its transfers.

#ifndef GEMMSMITH_RUNTIME_CUDA_EIGH_H_
#define GEMMSMITH_RUNTIME_CUDA_EIGH_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/cuda_algorithm.pb.h"
#include "proto/problem.pb.h"
#include "runtime/cuda/context.h"
#include "runtime/device.h"

namespace gemmsmith::cuda {

proto::CudaEigh DefaultEigh(const proto::EighProblem& problem);

// The bytes of workspace, or why the method cannot run. `context` is null for an absent GPU.
absl::StatusOr<int64_t> PlanEigh(const Context* context, const proto::EighProblem& problem,
                                 const proto::CudaEigh& algorithm);

std::vector<proto::CudaEigh> EighCandidates(const Context& context,
                                            const proto::EighProblem& problem, bool exhaustive);

// `algorithm` must have passed PlanEigh.
absl::StatusOr<std::unique_ptr<Routine>> PrepareEigh(const Context& context,
                                                     const proto::EighProblem& problem,
                                                     const proto::CudaEigh& algorithm);

std::string SummarizeEigh(const proto::CudaEigh& algorithm);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_EIGH_H_
