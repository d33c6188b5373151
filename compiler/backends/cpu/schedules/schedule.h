// Decides how a nest runs on a CPU: which variable has lanes, and how the rows are cut into tasks.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_SCHEDULE_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_SCHEDULE_H_

#include <cstdint>
#include <vector>

#include "compiler/codegen/plan.h"

namespace gemmsmith {

// A loop over a row variable. A task runs `chunk` of its values, or all that remain if it has the
// last chunk, so no chunk is shorter than a vector.
struct RowLoop {
  const Node* variable = nullptr;
  int lanes = 1;
  int64_t chunk = 1;

  int64_t chunks() const { return variable->extent / chunk; }
};

struct Schedule {
  std::vector<RowLoop> loops;  // Outermost first. At most one has lanes, unless `transposed`.

  // Loads that are contiguous along the last loop but one. They are read that way, a tile of the
  // last two loops at a time, and transposed in registers.
  Nodes transposed;

  // If above 1, no loop has lanes. The last column, or of an Ordering's `scan`, has about this
  // many.
  int column_lanes = 1;

  int64_t tasks = 1;
  double task_cycles = 0;
};

Schedule ChooseSchedule(const Nest& nest, int vector_bytes);

// About how many instructions the node itself takes.
int CostOf(const Node* node);

// Lanes for a loop of `extent` steps: a power of two, at most `widest`, that repeats little work
// when the last vector overlaps the one before.
int LanesFor(int64_t extent, int widest);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_SCHEDULES_SCHEDULE_H_
