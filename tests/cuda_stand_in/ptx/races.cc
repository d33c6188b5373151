#include "tests/cuda_stand_in/ptx/races.h"

#include <bit>
#include <cstdint>
#include <memory>

namespace gemmsmith::stand_in::ptx {
namespace {

// Added to a reader's number when others of its warp have read too.
constexpr uint16_t kAndItsWarp = 1 << 10;
constexpr uint16_t kSeveralWarps = 1 << 11;

// 400 MB of history. Addresses that a launch first touches after that go unwatched.
constexpr size_t kMaxPages = 1 << 15;

bool InWarpOf(uint16_t accessor, int thread) {
  return (accessor & ~kAndItsWarp) / kWarpSize == thread / kWarpSize;
}

}  // namespace

RaceDetector::RaceDetector(uint64_t granule, bool per_block)
    : granule_shift_(std::countr_zero(granule)), per_block_(per_block) {}

bool RaceDetector::Precedes(Access access, int thread) const {
  if (access.time < block_start_) return access.time == 0 || per_block_;
  return access.thread == thread || access.time < barrier_ ||
         (InWarpOf(access.thread, thread) && access.time < warp_barriers_[thread / kWarpSize]);
}

RaceDetector::Cell* RaceDetector::CellsAt(uint64_t address) {
  const uint64_t index = address >> granule_shift_;
  if (const uint64_t number = index >> kPageShift; number != last_page_number_) {
    if (pages_.size() >= kMaxPages && !pages_.contains(number)) return nullptr;
    std::unique_ptr<Page>& page = pages_[number];
    if (page == nullptr) page = std::make_unique<Page>();
    last_page_number_ = number;
    last_page_ = page.get();
  }
  return &(*last_page_)[index % last_page_->size()];
}

const char* RaceDetector::Read(uint64_t address, uint64_t bytes, int thread, bool non_coherent) {
  Cell* cells = CellsAt(address);
  for (uint64_t i = 0; cells != nullptr && i < bytes >> granule_shift_; ++i) {
    Cell& cell = cells[i];
    if (cell.write.time != 0) {
      if (non_coherent) return "a write in this launch, which ld.global.nc need not see";
      if (!Precedes(cell.write, thread)) return "another thread's write";
    }
    if (Precedes(cell.read, thread)) {
      cell.read = {now_, static_cast<uint16_t>(thread)};
    } else if (cell.read.time >= block_start_) {
      const int readers = InWarpOf(cell.read.thread, thread) ? thread | kAndItsWarp : kSeveralWarps;
      cell.read = {now_, static_cast<uint16_t>(readers)};
    }
  }
  return nullptr;
}

const char* RaceDetector::Write(uint64_t address, uint64_t bytes, int thread, bool changes_value) {
  Cell* cells = CellsAt(address);
  for (uint64_t i = 0; cells != nullptr && i < bytes >> granule_shift_; ++i) {
    Cell& cell = cells[i];
    if (!Precedes(cell.read, thread)) return "another thread's read";
    if (changes_value && !Precedes(cell.write, thread)) return "another thread's write";
    cell.write = {now_, static_cast<uint16_t>(thread)};
  }
  return nullptr;
}

}  // namespace gemmsmith::stand_in::ptx
