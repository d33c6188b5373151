#include "passes/autotune/sampling.h"

#include <algorithm>
#include <random>

namespace gemmsmith {
namespace {

std::vector<Position> AllPositions(int64_t matrices, int64_t rows, int64_t columns) {
  std::vector<Position> positions;
  positions.reserve(matrices * rows * columns);
  for (int64_t i = 0; i < matrices * rows * columns; ++i) {
    positions.push_back({i / (rows * columns), i / columns % rows, i % columns});
  }
  return positions;
}

}  // namespace

std::vector<Position> SamplePositions(int64_t matrices, int64_t rows, int64_t columns,
                                      int64_t limit) {
  if (matrices * rows * columns <= limit) return AllPositions(matrices, rows, columns);

  std::vector<Position> positions;
  for (const int64_t matrix : {int64_t{0}, matrices - 1}) {
    for (const int64_t row : {int64_t{0}, rows - 1}) {
      positions.insert(positions.end(), {{matrix, row, 0}, {matrix, row, columns - 1}});
    }
  }

  std::mt19937_64 random(static_cast<uint64_t>(limit));
  const auto any = [&](int64_t size) { return static_cast<int64_t>(random() % size); };

  // Three quarters go to the diagonal. It takes an index from each of `steps` equal parts of a
  // dimension that is longer than that, and random ones once it has passed the end of a short one.
  const int64_t steps = limit - limit / 4;
  const auto along = [&](int64_t step, int64_t size) {
    if (size <= steps) return step < size ? step : any(size);
    const int64_t part = size / steps;
    return step * part + std::min(step, size % steps) + any(part);
  };
  for (int64_t step = 0; step < steps; ++step) {
    positions.push_back({along(step, matrices), along(step, rows), along(step, columns)});
  }

  // The edges are walked backwards from the last corner, where both tiles are partial.
  for (int64_t step = 0; step < limit / 16; ++step) {
    const int64_t matrix = any(matrices);
    const int64_t row = step < rows && step % 4 != 3 ? rows - 1 - step : any(rows);
    const int64_t column = step < columns && step % 4 != 3 ? columns - 1 - step : any(columns);
    positions.insert(positions.end(), {{matrix, 0, column},
                                       {matrix, rows - 1, column},
                                       {matrix, row, 0},
                                       {matrix, row, columns - 1}});
  }

  std::ranges::sort(positions);
  positions.erase(std::ranges::unique(positions).begin(), positions.end());
  return positions;
}

}  // namespace gemmsmith
