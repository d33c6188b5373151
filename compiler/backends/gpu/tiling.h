// The search space of the tiled GEMM, and the code of one of its points.

#ifndef GEMMSMITH_COMPILER_BACKENDS_GPU_TILING_H_
#define GEMMSMITH_COMPILER_BACKENDS_GPU_TILING_H_

#include <cstdint>
#include <string>

#include "compiler/backends/gpu/gemm_code.h"

namespace gemmsmith::gpu {

struct Tiling {
  int64_t threads() const { return threads_down * threads_across; }
  int64_t tile_rows() const { return threads_down * rows; }
  int64_t tile_columns() const { return threads_across * columns; }

  // The elements of A's and B's lines in shared memory.
  int64_t a_pitch() const { return tile_rows() + padding; }
  int64_t b_pitch() const { return tile_columns() + padding * vector; }

  int64_t threads_down = 1;
  int64_t threads_across = 1;
  int64_t rows = 1;  // Of the sums that a thread keeps in registers.
  int64_t columns = 1;
  int64_t depth = 1;    // The steps along K that are staged together, or else unrolled.
  int64_t vector = 1;   // The columns that are loaded and multiplied at once.
  int64_t padding = 0;  // 1 shifts each line in shared memory to other banks.
  int64_t stages = 0;   // 1 if the factors go through shared memory.
  int64_t packs = 0;    // 1 if a B that is no weight is first copied into panels.
};

void WriteTile(const proto::Problem& problem, Form form, const Tiling& tiling, Block& block,
               const Tile& tile);

}  // namespace gemmsmith::gpu

#endif  // GEMMSMITH_COMPILER_BACKENDS_GPU_TILING_H_
