// Turns fusions, and other work for a grid, into PTX. It needs no GPU, driver or toolkit.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_CUDA_KERNEL_GENERATOR_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_CUDA_KERNEL_GENERATOR_H_

#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "compiler/codegen/gpu/block.h"
#include "compiler/codegen/kernel_generator.h"

namespace gemmsmith::cuda {

std::unique_ptr<KernelGenerator> CreateCudaKernelGenerator(int capability);

// The pointers that an entry takes. No two may reach the same bytes, unless both are operands.
struct Buffers {
  size_t size() const { return operands + results + (has_scratch ? 1 : 0); }

  size_t operands;
  size_t results;
  bool has_scratch = false;
  int alignment = 0;  // Of them all, if it is more than their elements'.
};

// Adds an entry whose grid is the grids of `phases`, one after another. Their blocks are equally
// large.
void WriteEntry(mlir::ModuleOp module, const std::string& name, const Buffers& buffers,
                std::span<const gpu::Phase> phases);

// PTX 7.8 is the first with sm_90, and every CUDA 12 driver takes it.
inline constexpr int kUsualPtx = 78;

absl::StatusOr<std::string> CompileToPtx(mlir::ModuleOp module, int capability,
                                         int ptx = kUsualPtx);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_CUDA_KERNEL_GENERATOR_H_
