#include "runtime/cpu/routines/codes.h"

#include <algorithm>
#include <cstring>

namespace gemmsmith {
namespace {

// One row of words. It is inlined where a stride is known, so that its loops become wide loads.
template <int kBits>
[[gnu::always_inline]] inline void PackWords(const uint8_t* __restrict from, int64_t row_stride,
                                             int64_t column_stride, int64_t rows, int64_t columns,
                                             uint32_t bias, char* __restrict to) {
  for (int64_t column = 0; column < columns; ++column) {
    uint32_t word = 0;
    for (int64_t row = 0; row < rows; ++row) {
      const uint32_t code = from[row * row_stride + column * column_stride] & ((1 << kBits) - 1);
      word |= code << (row % 4 * 8 + row / 4 * 4);
    }
    word ^= bias;
    std::memcpy(to + column * sizeof word, &word, sizeof word);
  }
}

template <int kBits>
void PackPanel(const uint8_t* from, const Matrix& source, char* to, const CodePanels& panels,
               int64_t rows, int64_t columns) {
  constexpr int64_t kPerWord = 32 / kBits;
  const uint32_t bias = source.type == proto::U8 ? 0 : kBits == 8 ? 0x80808080 : 0x88888888;
  for (int64_t row = 0; row < panels.padded_depth; row += kPerWord) {
    const uint8_t* in = from + source.Offset(std::min(row, rows - 1), 0);
    char* out = to + panels.Bytes(row);
    if (row + kPerWord > rows) {
      PackWords<kBits>(in, source.row_stride, source.column_stride, rows - row, columns, bias, out);
    } else if (source.row_stride == 1) {
      PackWords<kBits>(in, 1, source.column_stride, kPerWord, columns, bias, out);
    } else {
      PackWords<kBits>(in, source.row_stride, source.column_stride, kPerWord, columns, bias, out);
    }
    PackWords<kBits>(in, 0, 0, /*rows=*/0, panels.columns - columns, bias, out + 4 * columns);
  }
}

}  // namespace

void PackCodes(const char* from, const Matrix& source, char* to, const CodePanels& panels,
               int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; column += panels.columns) {
    (panels.bits == 8
         ? PackPanel<8>
         : PackPanel<4>)(reinterpret_cast<const uint8_t*>(from + source.Offset(0, column)), source,
                         to, panels, rows, std::min(panels.columns, columns - column));
    to += panels.Bytes(panels.padded_depth);
  }
}

}  // namespace gemmsmith
