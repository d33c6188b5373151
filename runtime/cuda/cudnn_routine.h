// Attention and convolutions through cuDNN.

#ifndef GEMMSMITH_RUNTIME_CUDA_CUDNN_ROUTINE_H_
#define GEMMSMITH_RUNTIME_CUDA_CUDNN_ROUTINE_H_

#include <memory>

#include "runtime/cuda/context.h"
#include "runtime/device.h"

namespace gemmsmith::cuda {

// Fails with kFailedPrecondition if cuDNN is missing, or has no engine that passes the probes.
absl::StatusOr<std::unique_ptr<Routine>> LoadCudnn(const Context& context,
                                                   const proto::CudnnPlan& plan);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_RUNTIME_CUDA_CUDNN_ROUTINE_H_
