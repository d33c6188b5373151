// Batched symmetric eigendecomposition on CUDA: cuSOLVER, or the CPU with its transfers.

#ifndef GEMMSMITH_RUNTIME_CUDA_EIGH_H_
#define GEMMSMITH_RUNTIME_CUDA_EIGH_H_

#include <memory>

#include "absl/status/statusor.h"
#include "runtime/cuda/context.h"
#include "runtime/device.h"

namespace gemmsmith::cuda {

// Fails if cuSOLVER is missing, or is too old for the method.
absl::StatusOr<const Solver*> SolverFor(const Context& context, proto::CudaEigh::Method method);

absl::StatusOr<std::unique_ptr<Routine>> LoadEigh(const Context& context,
                                                  const proto::CudaEighPlan& plan,
                                                  const KernelLibrary& kernels);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_EIGH_H_
