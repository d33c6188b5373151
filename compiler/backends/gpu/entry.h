// Wraps the code of a block as a kernel's entry, for any GPU.

#ifndef GEMMSMITH_COMPILER_BACKENDS_GPU_ENTRY_H_
#define GEMMSMITH_COMPILER_BACKENDS_GPU_ENTRY_H_

#include <functional>
#include <span>
#include <string>

#include "compiler/backends/algorithm_family.h"
#include "compiler/codegen/gpu/block.h"

namespace gemmsmith::gpu {

// The pointers that an entry takes. No two may reach the same bytes, unless both are operands.
struct Buffers {
  // Those of a routine: the problem's own, and then the workspace.
  static Buffers Of(const proto::Problem& problem);

  size_t size() const { return operands + results + (has_scratch ? 1 : 0); }

  size_t operands;
  size_t results;
  bool has_scratch = false;
  int alignment = 0;  // Of them all, if it is more than their elements'.
};

// Adds an entry whose grid is the grids of `phases`, one after another. Their blocks are equally
// large.
void WriteEntry(mlir::ModuleOp module, const std::string& name, const Buffers& buffers,
                std::span<const Phase> phases);

// One kernel of a routine.
struct RoutineKernel {
  // `body` runs in each of the first `count` threads.
  static RoutineKernel ForThreads(const Resources& resources, const Buffers& buffers, int64_t count,
                                  std::function<absl::Status(Emitter&, Digits)> body);

  // Its symbol is `name` with a hash of `key`, which must hold all else that the code depends on.
  absl::StatusOr<proto::KernelLaunch> AddTo(KernelSources& kernels, const std::string& name,
                                            const std::string& key) const;

  Buffers buffers;
  int64_t blocks;
  int threads;
  std::function<absl::Status(Block&)> emit;
};

// A plan that is nothing but one launch.
proto::RoutinePlan PlanOf(const proto::KernelLaunch& launch);

}  // namespace gemmsmith::gpu

#endif  // GEMMSMITH_COMPILER_BACKENDS_GPU_ENTRY_H_
