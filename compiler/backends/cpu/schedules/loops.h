// The loops of a CPU kernel: those over a task's rows, and what each row does.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_LOOPS_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_LOOPS_H_

#include <cstdint>

#include "compiler/backends/cpu/schedules/schedule.h"
#include "compiler/codegen/emitter.h"

namespace gemmsmith {

// Memory that a kernel's nests use for intermediate values.
class Workspace {
 public:
  // Small enough for any thread's stack, and for the L2 cache.
  static constexpr int64_t kStackBytes = 64 << 10;

  // `scratch_slot` is the address of the pointer to the launch's scratch memory.
  explicit Workspace(Val scratch_slot) : scratch_slot_(scratch_slot) {}

  // The address of kStackBytes that last until the current row is done.
  Val Stack();

  // The address of new memory that all tasks share.
  Val Scratch(int64_t bytes);
  int64_t scratch_bytes() const { return scratch_bytes_; }

 private:
  Val scratch_slot_;
  Val stack_;
  int64_t scratch_bytes_ = 0;
};

// Runs the nest's tasks in [begin, end).
void EmitTasks(Emitter& emitter, Workspace& workspace, const Nest& nest, const Schedule& schedule,
               Val begin, Val end);

// For one row, with `lanes` along its last column: the reductions, and then the stores.
void EmitReducedRow(Emitter& emitter, Workspace& workspace, const Nest& nest, int lanes);

// For one row: the sort or top-k. A top-k scans `lanes` elements at a time.
void EmitOrderedRow(Emitter& emitter, Workspace& workspace, const Nest& nest, int lanes);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_LOOPS_H_
