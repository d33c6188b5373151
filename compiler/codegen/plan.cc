#include "compiler/codegen/plan.h"

#include <deque>
#include <functional>
#include <map>
#include <utility>

#include "base/status_macros.h"
#include "compiler/codegen/draft.h"
#include "ir/types.h"
#include "llvm/ADT/MapVector.h"

namespace gemmsmith {
namespace {

using Kind = Node::Kind;

// Each cut repeats the code of the ops after the seam, so cutting stops at this many nodes.
constexpr int kMaxCutNodes = 4000;
constexpr int kMaxSplitRounds = 8;

class Planner {
 public:
  explicit Planner(FusionOp fusion)
      : fusion_(fusion), yielded_(fusion.getBody().front().back().getOperands()) {}

  absl::StatusOr<std::vector<Nest>> Run() {
    llvm::MapVector<int64_t, std::vector<int>> by_count;
    llvm::SmallPtrSet<mlir::Operation*, 2> planned;
    for (int result = 0; result < std::ssize(yielded_); ++result) {
      mlir::Operation* op = yielded_[result].getDefiningOp();
      if (CountOf(yielded_[result]) == 0) continue;
      GS_RETURN_IF_ERROR(CheckInPlace(result));
      if (!IsWholeKernel(op)) {
        by_count[CountOf(yielded_[result])].push_back(result);
      } else if (planned.insert(op).second) {
        GS_RETURN_IF_ERROR(PlanWholeKernel(op));
      }
    }
    for (auto reduce : fusion_.getBody().getOps<stablehlo::ReduceOp>()) {
      const int64_t rows = CountOf(reduce.getResult(0));
      const int64_t all = CountOf(reduce.getInputs()[0]);
      if (all <= rows || (!by_count.contains(rows) && !by_count.contains(all))) continue;
      const size_t before = nests_.size();
      GS_RETURN_IF_ERROR(Add(rows, [&](Draft& draft) {
        FillRows(draft, all / rows, by_count.lookup(rows), by_count.lookup(all));
      }));
      const auto reduces = [](const Nest& nest) { return !nest.reductions.empty(); };
      if (llvm::all_of(llvm::drop_begin(nests_, before), reduces)) {
        by_count.erase(rows);
        by_count.erase(all);
      } else {
        nests_.resize(before);
      }
      break;
    }
    for (const auto& entry : by_count) {
      GS_RETURN_IF_ERROR(Add(entry.first, [&](Draft& draft) {
        draft.nest.row = draft.row;
        draft.nest.stores = StoresAt(draft, entry.second, draft.row);
      }));
    }
    return std::move(nests_);
  }

 private:
  static bool Updates(mlir::Operation* op) {
    return mlir::isa_and_nonnull<stablehlo::DynamicUpdateSliceOp, stablehlo::ScatterOp>(op);
  }

  static bool IsWholeKernel(mlir::Operation* op) {
    return Updates(op) || mlir::isa_and_nonnull<stablehlo::SortOp, stablehlo::TopKOp, ScanOp>(op);
  }

  absl::Status CheckInPlace(int result) {
    const int64_t declared = fusion_.getInPlace() ? (*fusion_.getInPlace())[result] : -1;
    bool agrees = declared == -1;
    if (auto value = mlir::dyn_cast<mlir::OpResult>(yielded_[result]);
        value && Updates(value.getOwner())) {
      auto target = mlir::dyn_cast<mlir::BlockArgument>(
          value.getOwner()->getOperand(value.getResultNumber()));
      agrees = target && target.hasOneUse() && target.getArgNumber() == declared &&
               llvm::all_of(value.getOwner()->getResults(),
                            [&](mlir::Value other) { return llvm::count(yielded_, other) == 1; });
    }
    if (agrees) return absl::OkStatus();
    return absl::InvalidArgumentError(
        "a fusion's in_place must name the operand of each scatter and dynamic_update_slice that "
        "it yields, and no other; such an operand may have no other use");
  }

  // Adds the nests for `count` rows.
  absl::Status Add(int64_t count, llvm::function_ref<void(Draft&)> fill) {
    std::deque<Layout> pending = {{.rows = Space(count)}};
    int nodes = 0;
    for (int round = 0; !pending.empty();) {
      Draft draft(fusion_.getContext(), std::move(pending.front()));
      pending.pop_front();
      draft.nest.all_rows = count;
      fill(draft);
      GS_RETURN_IF_ERROR(draft.builder.status());
      if (draft.nest.graph->variable_count() > Graph::kMaxVariables) {
        return absl::UnimplementedError("a fusion has too many loops; split the fusion");
      }
      if (std::optional<Layout> finer = round < kMaxSplitRounds ? draft.Split() : std::nullopt) {
        pending.push_front(*std::move(finer));
        ++round;
        continue;
      }
      round = 0;
      nodes += draft.nest.graph->node_count();
      const bool may_cut = !draft.nest.accumulates && nodes < kMaxCutNodes;
      const std::vector<Layout> halves = may_cut ? draft.Cut() : std::vector<Layout>();
      pending.insert(pending.end(), halves.begin(), halves.end());
      if (halves.empty()) nests_.push_back(std::move(draft.nest));
    }
    return absl::OkStatus();
  }

  int Buffer(int64_t result) { return static_cast<int>(fusion_.getNumOperands() + result); }

  // Stores `node` in each result that yields `value`.
  void AddStores(Nest& nest, mlir::Value value, const Index& index, const Node* node) {
    for (int result = 0; result < std::ssize(yielded_); ++result) {
      if (yielded_[result] == value) nest.stores.push_back({Buffer(result), index, node});
    }
  }

  std::vector<Store> StoresAt(Draft& draft, llvm::ArrayRef<int> results, const Index& index) {
    std::vector<Store> stores;
    for (int result : results) {
      const mlir::Value value = yielded_[result];
      const Coordinates at = draft.builder.Unflatten(index, ShapeOf(value));
      stores.push_back({Buffer(result), index, draft.builder.At(value, at)});
    }
    return stores;
  }

  void FillRows(Draft& draft, int64_t length, llvm::ArrayRef<int> per_row,
                llvm::ArrayRef<int> full) {
    Nest& nest = draft.nest;
    const Loops columns = draft.Columns(length);
    nest.row = draft.row;
    nest.columns = columns.variables;
    nest.row_stores = StoresAt(draft, per_row, draft.row);
    nest.stores = StoresAt(draft, full, draft.row * length + columns.number);
    std::map<int, const Reduction*> found;
    WalkCertain(nest.Roots(), [&](const Node* node) {
      if (node->reduction && node->reduction->variables == nest.columns &&
          (node->variables & ~VariablesOf(nest.rows)) == 0) {
        found[node->reduction->results[0]->id] = node->reduction;
      }
      return true;
    });
    llvm::append_range(nest.reductions, llvm::make_second_range(found));
  }

  absl::Status PlanWholeKernel(mlir::Operation* op) {
    if (auto update = mlir::dyn_cast<stablehlo::DynamicUpdateSliceOp>(op)) {
      if (CountOf(update.getUpdate()) == 0) return absl::OkStatus();
      return Add(CountOf(update.getUpdate()), [&](Draft& draft) { FillUpdate(draft, update); });
    }
    if (auto scatter = mlir::dyn_cast<stablehlo::ScatterOp>(op)) {
      if (CountOf(scatter.getUpdates()[0]) == 0) return absl::OkStatus();
      return Add(CountOf(scatter.getUpdates()[0]),
                 [&](Draft& draft) { FillScatter(draft, scatter); });
    }
    const mlir::Value input = op->getOperand(0);
    if (auto scan = mlir::dyn_cast<ScanOp>(op)) {
      return Add(CountOf(input) / ShapeOf(input)[scan.getDimension()],
                 [&](Draft& draft) { FillScan(draft, scan); });
    }
    auto sort = mlir::dyn_cast<stablehlo::SortOp>(op);
    const int64_t rank = RankOf(input);
    const int64_t dimension = ((sort ? sort.getDimension() : -1) + rank) % rank;
    return Add(CountOf(input) / ShapeOf(input)[dimension],
               [&](Draft& draft) { FillOrdering(draft, op, dimension); });
  }

  void FillUpdate(Draft& draft, stablehlo::DynamicUpdateSliceOp op) {
    const llvm::ArrayRef<int64_t> window = ShapeOf(op.getUpdate());
    const Coordinates at = draft.builder.Unflatten(draft.row, window);
    const Coordinates target = draft.builder.Shift(at, op.getStartIndices(), window, ShapeOf(op));
    AddStores(draft.nest, op, Flatten(target, ShapeOf(op)), draft.builder.At(op.getUpdate(), at));
  }

  // The place that the update at `at` goes to. Sets the nest's `guard` and `ordered`.
  static Index ScatterTarget(Draft& draft, stablehlo::ScatterOp op, const Coordinates& at) {
    Nest& nest = draft.nest;
    const auto numbers = op.getScatterDimensionNumbers();
    const llvm::ArrayRef<int64_t> shape = ShapeOf(op.getResult(0));
    const int64_t vector_dimension = numbers.getIndexVectorDim();
    Coordinates batch;
    for (int64_t d = 0; d < std::ssize(at); ++d) {
      if (!llvm::is_contained(numbers.getUpdateWindowDims(), d)) batch.push_back(at[d]);
    }
    Coordinates target(shape.size());
    llvm::SmallVector<int64_t> window(shape.size(), 1);
    const int64_t* next = numbers.getUpdateWindowDims().begin();
    for (int64_t d = 0; d < std::ssize(shape); ++d) {
      if (llvm::is_contained(numbers.getInsertedWindowDims(), d) ||
          llvm::is_contained(numbers.getInputBatchingDims(), d)) {
        continue;
      }
      window[d] = ShapeOf(op.getUpdates()[0])[*next];
      target[d] = at[*next++];
    }
    Coordinates colliding = batch;
    for (auto [d, paired] :
         llvm::zip(numbers.getInputBatchingDims(), numbers.getScatterIndicesBatchingDims())) {
      target[d] = std::exchange(colliding[paired - (paired > vector_dimension ? 1 : 0)], 0);
    }
    for (auto [component, d] : llvm::enumerate(numbers.getScatterDimsToOperandDims())) {
      const Node* start =
          draft.builder.IndexComponent(op.getScatterIndices(), batch, vector_dimension, component);
      Node guard = {.kind = Kind::kInRange,
                    .type = mlir::IntegerType::get(op.getContext(), 1),
                    .operands = {start},
                    .extent = shape[d] - window[d] + 1};
      if (nest.guard != nullptr) guard.operands.push_back(nest.guard);
      nest.guard = nest.graph->Add(std::move(guard));
      colliding.push_back(target[d]);
      target[d] = target[d] + nest.graph->Clamp(start, shape[d] - window[d]);
    }
    if (!op.getUniqueIndices()) {
      for (const Index& coordinate : colliding) nest.ordered |= coordinate.variables();
    }
    return Flatten(target, shape);
  }

  void FillScatter(Draft& draft, stablehlo::ScatterOp op) {
    Nest& nest = draft.nest;
    nest.accumulates = true;
    const Coordinates at = draft.builder.Unflatten(draft.row, ShapeOf(op.getUpdates()[0]));
    const Index target = ScatterTarget(draft, op, at);
    Nodes arguments;
    for (mlir::Value result : op.getResults()) {
      // Other points may change the element, so it must be read at each one.
      arguments.push_back(
          nest.graph->Add({.kind = Kind::kLoad,
                           .type = ElementOf(result),
                           .index = target,
                           .number = Buffer(llvm::find(yielded_, result) - yielded_.begin()),
                           .variables = VariablesOf(nest.rows)}));
    }
    for (mlir::Value update : op.getUpdates()) arguments.push_back(draft.builder.At(update, at));
    const Nodes values = draft.builder.Apply(op.getUpdateComputation(), arguments);
    for (auto [result, value] : llvm::zip(op.getResults(), values)) {
      AddStores(nest, result, target, value);
    }
  }

  void FillScan(Draft& draft, ScanOp op) {
    Nest& nest = draft.nest;
    const llvm::ArrayRef<int64_t> shape = ShapeOf(op.getResult(0));
    llvm::SmallVector<int64_t> others(shape);
    nest.columns = {nest.graph->NewVariable(std::exchange(others[op.getDimension()], 1))};
    Coordinates at = draft.builder.Unflatten(draft.row, others);
    at[op.getDimension()] = Index::Of(nest.columns[0]);
    Reduction running = {.variables = nest.columns};
    for (mlir::Value input : op.getInputs()) {
      running.inputs.push_back(draft.builder.At(input, at));
      running.left.push_back(nest.graph->NewArgument(ElementOf(input)));
      running.right.push_back(nest.graph->NewArgument(ElementOf(input)));
    }
    running.initial = running.inputs;  // So the results depend on the column.
    running.combined = draft.builder.Apply(
        op.getBody(),
        llvm::to_vector(llvm::concat<const Node* const>(running.left, running.right)));
    nest.running = nest.graph->Add(std::move(running));
    for (auto [result, value] : llvm::zip(op.getResults(), nest.running->results))
      AddStores(nest, result, Flatten(at, shape), value);
  }

  void FillOrdering(Draft& draft, mlir::Operation* op, int64_t dimension) {
    Nest& nest = draft.nest;
    llvm::SmallVector<int64_t> others(ShapeOf(op->getOperand(0)));
    const int64_t length = std::exchange(others[dimension], 1);
    const llvm::ArrayRef<int64_t> kept = ShapeOf(op->getResult(0));
    Ordering& ordering = nest.ordering.emplace();
    ordering.left = nest.graph->NewVariable(length);
    ordering.right = nest.graph->NewVariable(length);
    ordering.position = nest.graph->NewVariable(kept[dimension]);
    const auto at = [&](const Node* variable) {
      Coordinates coordinates = draft.builder.Unflatten(draft.row, others);
      coordinates[dimension] = Index::Of(variable);
      return coordinates;
    };
    const Index target = Flatten(at(ordering.position), kept);
    auto sort = mlir::dyn_cast<stablehlo::SortOp>(op);
    if (!sort) {
      ordering.key = draft.builder.At(op->getOperand(0), at(ordering.left));
      const Loops scan = draft.Columns(length);
      Coordinates scanned = at(ordering.left);
      scanned[dimension] = scan.number;
      ordering.scan = length == 1 ? Nodes{ordering.left} : scan.variables;
      ordering.scanned_key = draft.builder.At(op->getOperand(0), scanned);
      AddStores(nest, op->getResult(0), target, ordering.key);
      AddStores(nest, op->getResult(1), target,
                nest.graph->Add({.kind = Kind::kIndex,
                                 .type = ElementOf(op->getResult(1)),
                                 .index = Index::Of(ordering.left)}));
      return;
    }
    Nodes arguments;
    for (auto [input, result] : llvm::zip(sort.getInputs(), sort.getResults())) {
      arguments.push_back(draft.builder.At(input, at(ordering.left)));
      AddStores(nest, result, target, arguments.back());
      arguments.push_back(draft.builder.At(input, at(ordering.right)));
    }
    ordering.before = draft.builder.Apply(sort.getComparator(), arguments)[0];
  }

  FusionOp fusion_;
  llvm::SmallVector<mlir::Value> yielded_;
  std::vector<Nest> nests_;
};

}  // namespace

Nodes RootsOf(llvm::ArrayRef<Store> stores) {
  Nodes roots;
  for (const Store& store : stores) {
    roots.push_back(store.value);
    for (const Index::Term& term : store.index.terms) roots.push_back(term.atom);
  }
  return roots;
}

Nodes Nest::Roots() const {
  Nodes roots = RootsOf(stores);
  llvm::append_range(roots, RootsOf(row_stores));
  if (guard != nullptr) roots.push_back(guard);
  if (ordering) roots.push_back(ordering->before != nullptr ? ordering->before : ordering->key);
  if (ordering && ordering->scanned_key != nullptr) roots.push_back(ordering->scanned_key);
  return roots;
}

absl::StatusOr<std::vector<Nest>> PlanFusion(FusionOp fusion) { return Planner(fusion).Run(); }

int64_t PointCount(llvm::ArrayRef<const Node*> variables) {
  int64_t count = 1;
  for (const Node* variable : variables) count *= variable->extent;
  return count;
}

bool CanVectorize(llvm::ArrayRef<const Node*> roots, const Node* variable) {
  VariableSet branching = 0;
  Walk(roots, [&](const Node* node) {
    if (node->kind == Kind::kChoose) branching |= node->index.variables();
    if (node->kind == Kind::kInRange) branching |= node->variables;
    return true;
  });
  return (branching & variable->variables) == 0;
}

Nodes UnconditionalLoads(llvm::ArrayRef<const Node*> roots) {
  Nodes loads;
  WalkCertain(roots, [&](const Node* node) {
    if (node->kind == Kind::kLoad) loads.push_back(node);
    return true;
  });
  return loads;
}

}  // namespace gemmsmith
