// Turns generated code into PTX. It needs no GPU, driver or toolkit.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_PTX_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_PTX_H_

#include "compiler/backends/gpu/fusions.h"

namespace gemmsmith::cuda {

gpu::KernelLanguage PtxFor(int capability);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_PTX_H_
