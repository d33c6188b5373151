// The groups of rows in a grouped GEMM.
//
// Each group starts where the one before it ends, and ends before the row that its entry in `ends`
// names. An entry out of order gives an empty group, and the last group takes all the rows that
// remain, so that any numbers divide all the rows.

#ifndef GEMMSMITH_RUNTIME_GROUPS_H_
#define GEMMSMITH_RUNTIME_GROUPS_H_

#include <algorithm>
#include <cstdint>
#include <span>

namespace gemmsmith {

// Calls `visit(group, first, end)` for each group that has rows.
template <typename Visit>
void ForEachGroup(std::span<const int32_t> ends, int64_t rows, Visit visit) {
  int64_t first = 0;
  for (int64_t group = 0; group < std::ssize(ends); ++group) {
    const int64_t end =
        group + 1 == std::ssize(ends) ? rows : std::clamp<int64_t>(ends[group], first, rows);
    if (end > first) visit(group, first, end);
    first = end;
  }
}

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_GROUPS_H_
