// Finds threads that touch the same memory, at least one of them writing, with no barrier between.
// The verdict does not depend on the order in which the interpreter happens to run them.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_RACES_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_RACES_H_

#include <array>
#include <cstdint>
#include <memory>
#include <unordered_map>

#include "tests/cuda_stand_in/ptx/program.h"

namespace gemmsmith::stand_in::ptx {

// The history of one address space during one launch.
class RaceDetector {
 public:
  // No access is smaller than `granule`, a power of two, and each is aligned to its size.
  // Memory that is `per_block` starts afresh with each block.
  RaceDetector(uint64_t granule, bool per_block);

  void StartBlock() { block_start_ = barrier_ = ++now_; }
  void Barrier() { barrier_ = ++now_; }
  void WarpBarrier(int warp) { warp_barriers_[warp] = ++now_; }

  // These return null, or what the access races with. Threads may all write the same value.
  const char* Read(uint64_t address, uint64_t bytes, int thread, bool non_coherent);
  const char* Write(uint64_t address, uint64_t bytes, int thread, bool changes_value);

 private:
  // `thread` counts within the block, and `time` tells the block.
  struct [[gnu::packed]] Access {
    uint32_t time;  // 0 if there was none.
    uint16_t thread;
  };

  struct Cell {
    Access write;
    Access read;
  };

  static constexpr int kPageShift = 10;
  using Page = std::array<Cell, 1 << kPageShift>;

  bool Precedes(Access access, int thread) const;
  Cell* CellsAt(uint64_t address);

  int granule_shift_;
  bool per_block_;
  uint32_t now_ = 0;
  uint32_t block_start_ = 0;
  uint32_t barrier_ = 0;
  std::array<uint32_t, kWarpSize> warp_barriers_ = {};
  std::unordered_map<uint64_t, std::unique_ptr<Page>> pages_;
  uint64_t last_page_number_ = UINT64_MAX;
  Page* last_page_ = nullptr;
};

}  // namespace gemmsmith::stand_in::ptx

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_RACES_H_
