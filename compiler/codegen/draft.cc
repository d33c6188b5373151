#include "compiler/codegen/draft.h"

#include <cstdlib>
#include <memory>
#include <set>

namespace gemmsmith {
namespace {

using Kind = Node::Kind;

// Leaves variables for the reductions that a split brings to light.
constexpr int kMaxSplitVariables = Graph::kMaxVariables - 16;

}  // namespace

Draft::Draft(mlir::MLIRContext* context, Layout layout)
    : nest{.graph = std::make_unique<Graph>(context)},
      builder(*nest.graph,
              [this](int64_t count, VariableSet taken) { return Columns(count, taken); }),
      layout_(std::move(layout)) {
  const Loops loops = Instantiate(layout_.rows);
  nest.rows = loops.variables;
  row = loops.number;
}

Loops Draft::Columns(int64_t count, VariableSet taken) {
  for (int depth = 0;; ++depth) {
    auto [entry, is_new] = columns_.try_emplace({count, depth});
    if (is_new) {
      entry->second = Instantiate(layout_.reduced.try_emplace(entry->first, count).first->second);
    }
    if (is_new || (VariablesOf(entry->second.variables) & taken) == 0) return entry->second;
  }
}

std::optional<Layout> Draft::Split() {
  std::map<int64_t, std::set<int64_t>> factors;
  Walk(nest.Roots(), [&](const Node* node) {
    if (node->kind != Kind::kQuotient) return true;
    for (const auto& [atom, coefficient] : node->index.terms) {
      if (atom->kind == Kind::kVariable && node->number % coefficient == 0) {
        factors[atom->number].insert(node->number / std::abs(coefficient));
      }
    }
    return true;
  });
  int variables = nest.graph->variable_count();
  // From the last variable, so that the axes of the others stay where they are.
  for (const auto& [variable, inner_extents] : llvm::reverse(factors)) {
    if (!axes_.contains(variable)) continue;
    const auto [space, position] = axes_[variable];
    int64_t taken = 1;
    for (int64_t inner_extent : inner_extents) {
      const Space::Axis axis = space->axes[position];
      const int64_t factor = inner_extent / taken;
      if (inner_extent % taken != 0 || factor == 1 || factor >= axis.extent ||
          axis.extent % factor != 0 || variables >= kMaxSplitVariables) {
        continue;
      }
      space->axes[position] = {axis.extent / factor, axis.stride * factor};
      space->axes.insert(space->axes.begin() + position + 1, {factor, axis.stride});
      taken = inner_extent;
      ++variables;
    }
  }
  return variables > nest.graph->variable_count() ? std::optional(layout_) : std::nullopt;
}

std::vector<Layout> Draft::Cut() const {
  std::vector<Layout> halves;
  Walk(nest.Roots(), [&](const Node* node) {
    if (halves.empty() && node->kind == Kind::kChoose) halves = CutAtSignChange(node->index);
    return halves.empty();
  });
  return halves;
}

Loops Draft::Instantiate(Space& space) {
  Loops loops = {.number = space.offset};
  for (auto [position, axis] : llvm::enumerate(space.axes)) {
    const Node* variable = nest.graph->NewVariable(axis.extent);
    axes_[variable->number] = {&space, position};
    loops.variables.push_back(variable);
    loops.number = loops.number + Index::Of(variable) * axis.stride;
  }
  return loops;
}

std::vector<Layout> Draft::CutAtSignChange(Index index) const {
  const auto is_row = [&](const Index::Term& term) {
    return llvm::is_contained(nest.rows, term.atom);
  };
  if (!llvm::all_of(index.terms, is_row)) return {};
  if (index.terms[0].coefficient < 0) index = -1 - index;
  const auto [variable, step] = index.terms[0];
  // The first value at which the index may stop being negative, and the first at which it must.
  const Index rest = index - Index::Of(variable) * step;
  int64_t seam = llvm::divideCeilSigned(-rest.Highest(), step);
  if (seam <= 0) seam = llvm::divideCeilSigned(-rest.Lowest(), step);
  if (seam <= 0 || seam >= variable->extent) return {};
  const size_t position = axes_.at(variable->number).second;
  std::vector<Layout> halves = {layout_, layout_};
  halves[0].rows.axes[position].extent = seam;
  halves[1].rows.axes[position].extent -= seam;
  halves[1].rows.offset += seam * layout_.rows.axes[position].stride;
  for (Layout& half : halves) {
    std::erase_if(half.rows.axes, [](const Space::Axis& axis) { return axis.extent == 1; });
  }
  return halves;
}

}  // namespace gemmsmith
