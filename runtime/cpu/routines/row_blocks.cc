#include "runtime/cpu/routines/row_blocks.h"

#include <algorithm>

#include "runtime/cpu/routines/matrix.h"

namespace gemmsmith {

RowBlocks::RowBlocks(const Runs& rows, int64_t most, int64_t tile, bool gaps) {
  const int64_t total =
      gaps || rows.empty() ? CountOf(rows) : std::ranges::max(rows, {}, &Stretch::count).count;
  const int64_t even = total == 0 ? 0 : RoundUp(CeilDiv(total, CeilDiv(total, most)), tile);
  int64_t room = 0;
  for (Stretch rest : rows) {
    if (!gaps) room = 0;
    while (rest.count > 0) {
      if (room < std::min(tile, rest.count)) {
        starts_.push_back(std::ssize(pieces_));
        room = std::min(even, most);
      }
      const int64_t count = rest.count <= room ? rest.count : room / tile * tile;
      pieces_.push_back({rest.first, count});
      rest = {rest.first + count, rest.count - count};
      room -= count;
    }
  }
  starts_.push_back(std::ssize(pieces_));
}

}  // namespace gemmsmith
