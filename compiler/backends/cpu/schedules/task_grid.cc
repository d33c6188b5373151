#include "compiler/backends/cpu/schedules/task_grid.h"

#include <optional>

#include "ir/padding.h"
#include "ir/types.h"

namespace gemmsmith {
namespace {

// Those that all of the nest's results have, on the numbers of its rows.
ValueLimits LimitsOfRows(FusionOp fusion, const Nest& nest) {
  std::optional<ValueLimits> common;
  for (const Store& store : llvm::concat<const Store>(nest.stores, nest.row_stores)) {
    const mlir::Value result = fusion.getResult(store.buffer - fusion.getNumOperands());
    const int64_t length = CountOf(result) / nest.all_rows;
    ValueLimits own;
    for (Limit limit : ReadLimits(result)) {
      if (limit.inner % length != 0) continue;
      limit.inner /= length;
      if (!common || llvm::is_contained(*common, limit)) own.push_back(limit);
    }
    common = own;
  }
  return common.value_or(ValueLimits());
}

}  // namespace

proto::TaskGrid PlanTaskGrid(FusionOp fusion, const Nest& nest, const Schedule& schedule) {
  proto::TaskGrid grid;
  grid.set_tasks(schedule.tasks);
  grid.set_rows(nest.all_rows);
  if (!nest.row) return grid;
  grid.set_first_row(nest.row->constant);
  // Tasks follow the order of the rows as far as the loops do, and up to the first whose chunks
  // hold several of its values.
  for (auto [variable, loop] : llvm::zip(nest.rows, schedule.loops)) {
    if (loop.variable != variable) break;
    grid.add_cells(loop.chunks());
    grid.add_rows_per_cell(nest.row->StrideAlong(variable).value_or(1) * loop.chunk);
    if (loop.chunk > 1) break;
  }
  if (grid.cells().empty()) return grid;
  ValueLimits limits = LimitsOfRows(fusion, nest);
  llvm::erase_if(
      limits, [&](const Limit& limit) { return limit.period() <= *grid.rows_per_cell().rbegin(); });
  AppendNested(limits, *grid.mutable_limits());
  return grid;
}

}  // namespace gemmsmith
