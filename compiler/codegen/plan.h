// What a fusion computes, as loop nests that a CPU or GPU driver can schedule.

#ifndef GEMMSMITH_COMPILER_CODEGEN_PLAN_H_
#define GEMMSMITH_COMPILER_CODEGEN_PLAN_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "compiler/codegen/expression.h"
#include "ir/ops.h"

namespace gemmsmith {

// Buffers are numbered as in a launch: the fusion's operands, then its results.
struct Store {
  int buffer = 0;
  Index index;
  const Node* value = nullptr;
};

// The stored values, and the atoms of their indices.
Nodes RootsOf(llvm::ArrayRef<Store> stores);

// A sort or a top-k of each row. The nest's stores put the element `left` at `position`.
struct Ordering {
  const Node* left = nullptr;  // Variables over the row's elements.
  const Node* right = nullptr;
  const Node* position = nullptr;  // Over the elements that are kept: all of them, or k.

  // One of these is set. Elements that tie keep their order.
  const Node* before = nullptr;  // Sort: whether `left` must come before `right`.
  const Node* key = nullptr;     // Top-k: the element `left`. Greater in the total order is first.

  // For a top-k: `key` once more, over variables that run through the row in order. A row that was
  // made by a reshape needs no division this way.
  Nodes scan;
  const Node* scanned_key = nullptr;
};

// Dimensions are merged wherever all indices allow, so an elementwise fusion has one variable. None
// has an extent of 1, except in an Ordering. Variables are listed outermost first.
struct Nest {
  std::unique_ptr<Graph> graph;

  // Each point of `rows` is independent of the others, unless `ordered` says otherwise.
  Nodes rows;

  // Where the results are `all_rows` equal parts in a row, the number of the part that a point of
  // `rows` writes. Empty for an update, a scan, a sort or a top-k.
  std::optional<Index> row;
  int64_t all_rows = 1;

  // With `reductions`, a row runs those in order, and then loops over `columns` for `stores`.
  // The reductions here depend on no variable but `rows`, and run over `columns`. Any
  // others are left to the emitter, which folds them serially.
  std::vector<const Reduction*> reductions;
  Nodes columns;

  std::vector<Store> stores;      // For each point of the rows and columns.
  std::vector<Store> row_stores;  // For each point of the rows.

  // For a scatter. Stores happen only where `guard`, if set, holds, and may read what they replace,
  // so no point may run twice. Points that differ only in the `ordered` variables may store to one
  // place: one thread must run them, in order.
  bool accumulates = false;
  const Node* guard = nullptr;
  VariableSet ordered = 0;

  std::optional<Ordering> ordering;

  // For a scan. Its one variable is the only column, and at each of its points the stores take the
  // results so far.
  const Reduction* running = nullptr;

  // Every node that the nest needs: those of its stores, the guard, and so on.
  Nodes Roots() const;
};

// Nests write disjoint elements and read none of each other's, so they may run at the same time.
// There is one for each size of result, and for each part of a concatenate or a pad, so that these
// need no branch. A nest refers to the fusion's ops, and must not outlive them.
absl::StatusOr<std::vector<Nest>> PlanFusion(FusionOp fusion);

// The number of points that the variables span.
int64_t PointCount(llvm::ArrayRef<const Node*> variables);

// Whether `roots` may be emitted with several lanes along `variable`: no branch depends on it.
bool CanVectorize(llvm::ArrayRef<const Node*> roots, const Node* variable);

// The loads behind `roots`, not counting those that only a kChoose needs.
Nodes UnconditionalLoads(llvm::ArrayRef<const Node*> roots);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_PLAN_H_
