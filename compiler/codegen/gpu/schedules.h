// How each kind of nest is laid over a grid.

#ifndef GEMMSMITH_COMPILER_CODEGEN_GPU_SCHEDULES_H_
#define GEMMSMITH_COMPILER_CODEGEN_GPU_SCHEDULES_H_

#include "compiler/codegen/gpu/block.h"
#include "compiler/codegen/plan.h"

namespace gemmsmith::gpu {

// Elementwise work, transposes and scans. Neighbouring threads write neighbouring
// vectors, and what is contiguous along another dimension is read through tiles in shared memory.
Schedule SchedulePoints(const Nest& nest, const Resources& resources);

// Updates that cannot collide run at the same time. So do many that only replace elements: the last
// for each element is found first.
Schedule ScheduleScatter(const Nest& nest, const Resources& resources, ScratchSpace& scratch);

// A nest with reductions. The threads that share a row combine their parts through warp shuffles,
// then shared memory, and for a few long rows, across blocks through scratch memory.
Schedule ScheduleRows(const Nest& nest, const Resources& resources, ScratchSpace& scratch);

// A sort or a top-k. Blocks sort runs of positions in shared memory, and longer rows are then
// merged. Rows have at most INT32_MAX elements.
Schedule ScheduleOrdering(const Nest& nest, const Resources& resources, ScratchSpace& scratch);

}  // namespace gemmsmith::gpu

#endif  // GEMMSMITH_COMPILER_CODEGEN_GPU_SCHEDULES_H_
