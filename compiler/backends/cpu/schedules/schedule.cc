#include "compiler/backends/cpu/schedules/schedule.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "compiler/codegen/elementwise.h"
#include "llvm/Support/MathExtras.h"

namespace gemmsmith {
namespace {

using Kind = Node::Kind;

constexpr double kInstructionsPerCycle = 2;
constexpr int kAccessCost = 3;   // A load or store, with its share of the cache's bandwidth.
constexpr int kLatencyCost = 6;  // A step that waits for the one before it.
// Finding a task's place takes some 20 cycles, which is 1% of this.
constexpr double kTaskCycles = 2000;
// A guess for one step of a merge or a heap: a comparison, a move, and a branch that cannot be
// predicted.
constexpr double kOrderingStepCycles = 30;
// Past this many instructions, a body has work for every unit without a second register of lanes.
constexpr int kLongBody = 100;

// The number of f32, or of f64 if the nest has any, in a register.
int RegisterLanes(const Nodes& roots, int vector_bytes) {
  bool has_doubles = false;
  Walk(roots, [&](const Node* node) {
    has_doubles |= node->type.isF64();
    return true;
  });
  return vector_bytes / (has_doubles ? 8 : 4);
}

int BodyCost(const Nodes& roots, const Node* variable) {
  int cost = 0;
  Walk(roots, [&](const Node* node) {
    if (node->DependsOn(variable)) cost += CostOf(node);
    return true;
  });
  return cost;
}

// Of each of the reduction's results.
int CombiningCost(const Reduction& reduction) {
  int cost = 0;
  Walk(reduction.combined, [&](const Node* node) {
    cost += CostOf(node);
    return true;
  });
  return cost / static_cast<int>(reduction.results.size());
}

// The instructions that the nest takes with `lanes` along `variable`, which may be null.
double NestCost(const Nest& nest, const Node* variable, int lanes) {
  const Nodes roots = nest.Roots();
  Nodes inner;
  Walk(roots, [&](const Node* node) {
    if (node->kind == Kind::kVariable && !llvm::is_contained(nest.rows, node))
      inner.push_back(node);
    return true;
  });
  const auto trips = [&](VariableSet variables) {
    double count = static_cast<double>(PointCount(nest.rows));
    for (const Node* loop : inner) {
      if ((loop->variables & variables) != 0) count *= static_cast<double>(loop->extent);
    }
    if (variable == nullptr || ((VariablesOf(nest.rows) | variables) & variable->variables) == 0) {
      return count;
    }
    const auto steps = static_cast<double>(llvm::divideCeil(variable->extent, lanes));
    return count * steps / static_cast<double>(variable->extent);
  };
  const auto access = [&](const Index& index) {
    const std::optional<int64_t> stride = variable ? index.StrideAlong(variable) : 0;
    return stride && std::abs(*stride) <= 1 ? kAccessCost : (stride ? 2 : 4) * lanes;
  };
  double cost = 0;
  Walk(roots, [&](const Node* node) {
    // It costs nothing itself, but may be made from the reduction of a single row.
    if (node->variables == 0 && node->reduction == nullptr) return true;
    cost +=
        trips(node->variables) * (node->kind == Kind::kLoad ? access(node->index) : CostOf(node));
    if (const Reduction* reduction = node->reduction) {
      const VariableSet folded = VariablesOf(reduction->variables);
      const bool folds_lanes = variable != nullptr && (folded & variable->variables) != 0;
      cost += trips(node->variables | folded) *
              std::max(lanes == 1 ? kLatencyCost : 2, CombiningCost(*reduction) - 1);
      if (folds_lanes) cost += trips(node->variables) * kLatencyCost * std::log2(lanes);
    }
    return true;
  });
  for (const Store& store : llvm::concat<const Store>(nest.stores, nest.row_stores)) {
    cost += trips(store.index.variables()) * access(store.index);
  }
  return cost;
}

// Sets up tiles if the innermost loop would otherwise gather.
bool ScheduleTranspose(const Nest& nest, int register_lanes, Schedule& schedule) {
  const Nodes roots = nest.Roots();
  if (nest.rows.size() < 2 || nest.accumulates || !nest.columns.empty()) return false;
  const Node* along = nest.rows.back();
  const int side = LanesFor(along->extent, std::min(register_lanes, 8));
  if (side < 4 || !CanVectorize(roots, along)) return false;
  for (const Node* across : llvm::reverse(llvm::ArrayRef(nest.rows).drop_back())) {
    if (across->extent < side || !CanVectorize(roots, across)) continue;
    for (const Node* load : UnconditionalLoads(roots)) {
      const bool in_rows = (load->variables & ~VariablesOf(nest.rows)) == 0;
      if (in_rows && load->index.StrideAlong(across) == 1 && load->DependsOn(along) &&
          load->index.StrideAlong(along) != 1) {
        schedule.transposed.push_back(load);
      }
    }
    if (schedule.transposed.empty()) continue;
    std::erase_if(schedule.loops, [&](const RowLoop& loop) { return loop.variable == across; });
    schedule.loops.back().lanes = side;
    // Two squares of f32 use all of each cache line that they read.
    schedule.loops.insert(schedule.loops.end() - 1,
                          {across, std::max(side, LanesFor(across->extent, 2 * side))});
    return true;
  }
  return false;
}

// Returns the nest's cost.
double ScheduleLanes(const Nest& nest, int register_lanes, Schedule& schedule) {
  const Nodes roots = nest.Roots();
  Nodes candidates(llvm::reverse(nest.rows));
  if (!nest.reductions.empty()) candidates.insert(candidates.begin(), nest.columns.back());
  const Node* best = nullptr;
  double least = NestCost(nest, nullptr, 1);
  for (const Node* variable : candidates) {
    if ((variable->variables & nest.ordered) != 0 || !CanVectorize(roots, variable)) continue;
    const double cost = NestCost(nest, variable, LanesFor(variable->extent, register_lanes));
    // An outer loop must be clearly better, since it visits memory out of order.
    if (cost < least * (best == nullptr ? 1 : 0.8)) {
      best = variable;
      least = cost;
    }
  }
  if (best == nullptr) return least;
  // Several registers at once hide the latency of a sum or a polynomial.
  const int body = BodyCost(roots, best);
  const bool is_column = !llvm::is_contained(nest.rows, best);
  const bool gathers = llvm::any_of(UnconditionalLoads(roots), [&](const Node* load) {
    return load->DependsOn(best) && load->index.StrideAlong(best) != 1;
  });
  const int registers = gathers || body > kLongBody ? 1 : nest.reductions.empty() ? 2 : 4;
  const int lanes = LanesFor(best->extent, std::min(register_lanes * registers, 32));
  if (is_column) schedule.column_lanes = lanes;
  for (RowLoop& loop : schedule.loops) {
    if (loop.variable == best) loop.lanes = lanes;
  }
  return least;
}

double ScheduleOrdering(const Nest& nest, int register_lanes, Schedule& schedule) {
  const Ordering& ordering = *nest.ordering;
  const auto length = static_cast<double>(ordering.left->extent);
  const auto kept = static_cast<double>(ordering.position->extent);
  if (ordering.key != nullptr && CanVectorize(ordering.scanned_key, ordering.scan.back())) {
    schedule.column_lanes =
        LanesFor(ordering.scan.back()->extent, std::min(4 * register_lanes, 32));
  }
  const double moves = kept * std::log2(length + 1) * kOrderingStepCycles;
  return static_cast<double>(PointCount(nest.rows)) * (length + moves);
}

// Gives each task the inner loops whole, and as much of the next one as makes it worth starting.
void CutIntoTasks(const Nest& nest, double cycles, Schedule& schedule) {
  double wanted = kTaskCycles * static_cast<double>(PointCount(nest.rows)) / std::max(cycles, 1.0);
  for (RowLoop& loop : schedule.loops) {
    const bool is_ordered = (loop.variable->variables & nest.ordered) != 0;
    loop.chunk = is_ordered ? loop.variable->extent : loop.lanes;
    wanted /= static_cast<double>(loop.chunk);
  }
  // Threads that share out the columns of a scatter should not share cache lines.
  if (nest.ordered != 0) wanted = std::max(wanted, 16.0);
  for (RowLoop& loop : llvm::reverse(schedule.loops)) {
    const double steps = std::clamp(std::ceil(wanted), 1.0, static_cast<double>(loop.chunks()));
    loop.chunk *= static_cast<int64_t>(steps);
    wanted /= steps;
    schedule.tasks *= loop.chunks();
  }
  schedule.task_cycles = cycles / static_cast<double>(schedule.tasks);
}

}  // namespace

int CostOf(const Node* node) {
  switch (node->kind) {
    case Kind::kElementwise:
      return ElementwiseCost(*node);
    case Kind::kLoad:
      return kAccessCost;
    case Kind::kQuotient:
    case Kind::kClamp:
    case Kind::kChoose:
    case Kind::kIndex:
      return 4;
    default:
      return 0;
  }
}

int LanesFor(int64_t extent, int widest) {
  int lanes =
      static_cast<int>(std::bit_floor(static_cast<uint64_t>(std::min<int64_t>(extent, widest))));
  while (lanes > 8 && static_cast<int64_t>(llvm::alignTo(extent, lanes)) > extent + extent / 8) {
    lanes /= 2;
  }
  return lanes;
}

Schedule ChooseSchedule(const Nest& nest, int vector_bytes) {
  Schedule schedule;
  for (const Node* row : nest.rows) schedule.loops.push_back({row});
  const int register_lanes = RegisterLanes(nest.Roots(), vector_bytes);
  double cost = 0;
  if (nest.ordering) {
    cost = ScheduleOrdering(nest, register_lanes, schedule);
  } else if (ScheduleTranspose(nest, register_lanes, schedule)) {
    cost = NestCost(nest, nest.rows.back(), schedule.loops.back().lanes);
  } else {
    cost = ScheduleLanes(nest, register_lanes, schedule);
  }
  CutIntoTasks(nest, cost / kInstructionsPerCycle, schedule);
  return schedule;
}

}  // namespace gemmsmith
