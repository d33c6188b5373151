// One attempt at a fusion's loop nest, and the better layouts that it brings to light.

#ifndef GEMMSMITH_COMPILER_CODEGEN_DRAFT_H_
#define GEMMSMITH_COMPILER_CODEGEN_DRAFT_H_

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/codegen/expression_builder.h"
#include "compiler/codegen/plan.h"

namespace gemmsmith {

// The numbers offset + the sum of variable * stride, with one variable for each axis.
struct Space {
  struct Axis {
    int64_t extent;
    int64_t stride;
  };

  explicit Space(int64_t count = 1) {
    if (count > 1) axes.push_back({count, 1});
  }

  int64_t offset = 0;
  std::vector<Axis> axes;  // Outermost first.
};

// A nest's loops. Each space starts with one axis, which is split wherever an index divides it.
struct Layout {
  Space rows;
  // By the number of elements, and then by the depth among reductions of that many.
  std::map<std::pair<int64_t, int>, Space> reduced;
};

// Builds one nest for one layout.
class Draft {
 public:
  Draft(mlir::MLIRContext* context, Layout layout);

  Loops Columns(int64_t count, VariableSet taken = 0);

  // A layout in which fewer indices need a division, if there is one. Call it last.
  std::optional<Layout> Split();

  // Two layouts that share the rows between them, and meet where a branch changes sides.
  std::vector<Layout> Cut() const;

  Nest nest;
  ExpressionBuilder builder;
  Index row;

 private:
  Loops Instantiate(Space& space);
  std::vector<Layout> CutAtSignChange(Index index) const;

  Layout layout_;
  std::map<std::pair<int64_t, int>, Loops> columns_;
  std::map<int64_t, std::pair<Space*, size_t>> axes_;  // By the variable's number.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_CODEGEN_DRAFT_H_
