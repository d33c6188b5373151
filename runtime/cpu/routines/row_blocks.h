// Gathers the true rows of a padded GEMM into blocks.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_ROW_BLOCKS_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_ROW_BLOCKS_H_

#include <cstdint>
#include <span>

#include "absl/container/inlined_vector.h"
#include "runtime/limits.h"

namespace gemmsmith {

class RowBlocks {
 public:
  // Blocks are about equal, and have at most `most` rows. Runs are cut only at whole tiles. A block
  // holds several runs only if it may have `gaps`.
  RowBlocks(const Runs& rows, int64_t most, int64_t tile, bool gaps);

  int64_t size() const { return std::ssize(starts_) - 1; }
  std::span<const Stretch> operator[](int64_t block) const {
    return {pieces_.data() + starts_[block], pieces_.data() + starts_[block + 1]};
  }

 private:
  Runs pieces_;
  absl::InlinedVector<int64_t, 16> starts_;  // Of each block among the pieces, and then their end.
};

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_ROW_BLOCKS_H_
