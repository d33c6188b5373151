// Lays out buffers in one block of memory, which those with disjoint lifetimes share.

#ifndef GEMMSMITH_COMPILER_LOWERING_ARENA_H_
#define GEMMSMITH_COMPILER_LOWERING_ARENA_H_

#include <cstdint>
#include <span>
#include <vector>

namespace gemmsmith {

struct Lifetime {
  int64_t first = 0;  // Both times are included.
  int64_t last = 0;
  int64_t bytes = 0;
};

struct ArenaLayout {
  std::vector<int64_t> offsets;  // Multiples of kBufferAlignment.
  int64_t bytes = 0;
};

// Gives each buffer, in order of birth, the smallest gap that holds it. Takes n log n time.
ArenaLayout LayOutArena(std::span<const Lifetime> buffers);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_LOWERING_ARENA_H_
