#include "compiler/lowering/arena.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <utility>

#include "runtime/device.h"

namespace gemmsmith {
namespace {

// The free parts of a block that grows when none of them is large enough.
class Gaps {
 public:
  int64_t size() const { return size_; }

  int64_t Take(int64_t bytes) {
    if (const auto best = by_size_.lower_bound({bytes, 0}); best != by_size_.end()) {
      const auto [room, offset] = *best;
      Remove(by_offset_.find(offset));
      if (room > bytes) Insert(offset + bytes, room - bytes);
      return offset;
    }
    const int64_t offset = JoinGapBefore(size_);
    size_ = offset + bytes;
    return offset;
  }

  void Return(int64_t offset, int64_t bytes) {
    int64_t end = offset + bytes;
    if (const auto next = by_offset_.find(end); next != by_offset_.end()) {
      end += next->second;
      Remove(next);
    }
    offset = JoinGapBefore(offset);
    Insert(offset, end - offset);
  }

 private:
  // Removes the gap that ends at `offset`, if there is one, and returns where it began.
  int64_t JoinGapBefore(int64_t offset) {
    auto gap = by_offset_.lower_bound(offset);
    if (gap == by_offset_.begin()) return offset;
    --gap;
    const auto [begin, bytes] = *gap;
    if (begin + bytes != offset) return offset;
    Remove(gap);
    return begin;
  }

  void Insert(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  void Remove(std::map<int64_t, int64_t>::iterator gap) {
    by_size_.erase({gap->second, gap->first});
    by_offset_.erase(gap);
  }

  int64_t size_ = 0;
  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

}  // namespace

ArenaLayout LayOutArena(std::span<const Lifetime> buffers) {
  std::vector<size_t> order(buffers.size());
  std::iota(order.begin(), order.end(), 0);
  // Of those born together, the longest-lived goes first, so that the others leave one gap.
  std::ranges::stable_sort(order, {},
                           [&](size_t i) { return std::pair(buffers[i].first, -buffers[i].last); });
  std::vector<int64_t> offsets(buffers.size());
  Gaps gaps;
  std::multimap<int64_t, size_t> deaths;
  for (const size_t i : order) {
    if (buffers[i].bytes == 0) continue;
    while (!deaths.empty() && deaths.begin()->first < buffers[i].first) {
      const size_t dead = deaths.extract(deaths.begin()).mapped();
      gaps.Return(offsets[dead], AlignBuffer(buffers[dead].bytes));
    }
    offsets[i] = gaps.Take(AlignBuffer(buffers[i].bytes));
    deaths.emplace(buffers[i].last, i);
  }
  return {std::move(offsets), gaps.size()};
}

}  // namespace gemmsmith
