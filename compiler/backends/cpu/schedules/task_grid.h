// Tells the runtime which of a nest's tasks compute only padding.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_TASK_GRID_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_TASK_GRID_H_

#include "compiler/backends/cpu/schedules/schedule.h"
#include "proto/kernel.pb.h"

namespace gemmsmith {

// It has no limits if every task must run.
proto::TaskGrid PlanTaskGrid(FusionOp fusion, const Nest& nest, const Schedule& schedule);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_TASK_GRID_H_
