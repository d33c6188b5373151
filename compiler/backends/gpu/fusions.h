// Turns fusions into kernels, for any GPU.

#ifndef GEMMSMITH_COMPILER_BACKENDS_GPU_FUSIONS_H_
#define GEMMSMITH_COMPILER_BACKENDS_GPU_FUSIONS_H_

#include <functional>
#include <memory>
#include <string>

#include "compiler/codegen/gpu/block.h"
#include "compiler/codegen/kernel_generator.h"

namespace gemmsmith::gpu {

// What a kernel's code is written in.
struct KernelLanguage {
  // Kernels that have more buffers than usual go into a module of their own.
  size_t usual_buffers = 0;
  size_t most_buffers = 0;
  std::function<absl::StatusOr<std::string>(mlir::ModuleOp, bool has_more_buffers)> compile;
  bool lacks_f64 = false;
};

std::unique_ptr<KernelGenerator> CreateGpuKernelGenerator(const Resources& resources,
                                                          KernelLanguage language);

}  // namespace gemmsmith::gpu

#endif  // GEMMSMITH_COMPILER_BACKENDS_GPU_FUSIONS_H_
