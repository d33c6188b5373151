// Writes a fusion that is a loop (ir/small_loops.h), for one thread.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_SMALL_LOOP_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_SMALL_LOOP_H_

#include "absl/status/status.h"
#include "compiler/backends/cpu/schedules/loops.h"

namespace gemmsmith {

// `buffers` are the fusion's operands, and then its results.
absl::Status EmitSmallLoop(Code& code, Workspace& workspace, FusionOp fusion,
                           llvm::ArrayRef<Val> buffers, int vector_bytes);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_SMALL_LOOP_H_
