#include "runtime/cpu/routines/codes.h"

#include <algorithm>
#include <bit>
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

// The same for four dense rows of bytes, in whole vectors. Returns the columns that it has done.
int64_t InterleaveRows(const uint8_t* from, int64_t row_stride, int64_t columns, uint8_t bias,
                       char* to) {
  using Bytes = uint8_t __attribute__((vector_size(8)));
  // No processor foresees reads so far apart. This many rows take about the last cache's latency.
  constexpr int64_t kRowsAhead = 32;
  for (int row = 0; row < 4; ++row) __builtin_prefetch(from + (row + kRowsAhead) * row_stride);
  int64_t column = 0;
  for (; column + 8 <= columns; column += 8) {
    const auto pairs = [&](int row) {
      Bytes x, y;
      std::memcpy(&x, from + row * row_stride + column, sizeof x);
      std::memcpy(&y, from + (row + 1) * row_stride + column, sizeof y);
      return __builtin_shufflevector(x, y, 0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15);
    };
    using Pairs = uint16_t __attribute__((vector_size(16)));
    const auto x = std::bit_cast<Pairs>(pairs(0) ^ bias), y = std::bit_cast<Pairs>(pairs(2) ^ bias);
    const Pairs words[] = {__builtin_shufflevector(x, y, 0, 8, 1, 9, 2, 10, 3, 11),
                           __builtin_shufflevector(x, y, 4, 12, 5, 13, 6, 14, 7, 15)};
    std::memcpy(to + 4 * column, words, sizeof words);
  }
  return column;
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
    } else if (kBits == 8 && source.column_stride == 1) {
      const int64_t done = InterleaveRows(in, source.row_stride, columns, bias, out);
      PackWords<kBits>(in + done, source.row_stride, 1, kPerWord, columns - done, bias,
                       out + 4 * done);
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
