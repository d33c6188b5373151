// The kernels that bring a GEMM's factors into a form that a library takes, and that finish its
// product. Each is a step of a sequence, on the buffers of `problem`.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_STAGES_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_STAGES_H_

#include "compiler/backends/cuda/sequence.h"
#include "compiler/backends/gpu/gemm_code.h"

namespace gemmsmith::cuda {

struct Stages {
  // Gathers, decodes or converts A or B, as `target` is named, into the workspace.
  absl::Status Copy(const Matrices& target, Sequence::Place place) const;

  // Computes D from the plain product in the workspace.
  absl::Status Finish(const Matrices& product, Sequence::Place place) const;

  const proto::Problem& problem;
  gpu::Form form;
  Sequence::Places buffers;
  Sequence& sequence;
  KernelSources& kernels;
};

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_STAGES_H_
