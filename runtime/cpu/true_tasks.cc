#include "runtime/cpu/true_tasks.h"

#include <algorithm>

namespace gemmsmith {
namespace {

// The first task of the cell that holds `row`, or of the cell before it if none does, and how many
// tasks a cell has.
Stretch CellOf(const proto::TaskGrid& grid, int64_t row) {
  Stretch tasks = {0, grid.tasks()};
  row = std::max<int64_t>(row - grid.first_row(), 0);
  for (int axis = 0; axis < grid.cells_size(); ++axis) {
    const int64_t cell = std::min(row / grid.rows_per_cell(axis), grid.cells(axis) - 1);
    row -= cell * grid.rows_per_cell(axis);
    tasks.count /= grid.cells(axis);
    tasks.first += cell * tasks.count;
  }
  return tasks;
}

}  // namespace

Runs TrueTasks(const proto::KernelLaunch& launch, TrueSizes sizes) {
  if (launch.grids().empty()) return {{0, launch.tasks()}};
  Runs tasks;
  int64_t before = 0;
  for (const proto::TaskGrid& grid : launch.grids()) {
    for (const Stretch& rows : TrueRuns(grid.rows(), grid.limits(), sizes)) {
      const int64_t first = before + CellOf(grid, rows.first).first;
      const int64_t end = before + CellOf(grid, rows.end() - 1).end();
      if (tasks.empty() || tasks.back().end() < first) tasks.push_back({first, 0});
      tasks.back().count = end - tasks.back().first;
    }
    before += grid.tasks();
  }
  return tasks;
}

}  // namespace gemmsmith
