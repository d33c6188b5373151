// Chooses the elements of a result that are compared with the reference.

#ifndef GEMMSMITH_PASSES_AUTOTUNE_SAMPLING_H_
#define GEMMSMITH_PASSES_AUTOTUNE_SAMPLING_H_

#include <compare>
#include <cstdint>
#include <vector>

namespace gemmsmith {

struct Position {
  int64_t matrix = 0;
  int64_t row = 0;
  int64_t column = 0;

  auto operator<=>(const Position&) const = default;
};

// Sorted and seeded. It is every position if there are at most `limit`. Otherwise it has the
// corners of the first and the last matrix, and then about `limit` positions: along all four edges,
// where tiles are partial, and on a diagonal that meets every matrix, row and column if it is long
// enough.
std::vector<Position> SamplePositions(int64_t matrices, int64_t rows, int64_t columns,
                                      int64_t limit);

}  // namespace gemmsmith

#endif  // GEMMSMITH_PASSES_AUTOTUNE_SAMPLING_H_
