#include "tests/cuda_stand_in/ptx/tiles.h"

#include <cstring>

#include "tests/cuda_stand_in/numbers.h"

namespace gemmsmith::stand_in::ptx {

// Four lanes hold each row, two elements apiece. So a register, lane after lane, is a Tile.
void DealTile(const Tile& tile, bool transposed, std::byte* lanes) {
  Tile dealt;
  for (int i = 0; i < 8; ++i) {
    for (int j = 0; j < 8; ++j) dealt[i][j] = transposed ? tile[j][i] : tile[i][j];
  }
  std::memcpy(lanes, &dealt, sizeof(dealt));
}

void MultiplyTiles(const TileProduct& product, std::byte* registers) {
  using Rows = std::array<std::array<double, 16>, 16>;
  const auto read = [&](Register from, Rows& to, int row, int column) {
    Tile tile;
    std::memcpy(&tile, registers + from.offset, sizeof(tile));
    for (int i = 0; i < 8; ++i) {
      for (int j = 0; j < 8; ++j) {
        to[row + i][column + j] = product.is_bf16 ? static_cast<double>(Bfloat{tile[i][j]})
                                                  : static_cast<double>(Half{tile[i][j]});
      }
    }
  };
  Rows a;
  Rows b;  // Transposed.
  for (int i = 0; i < 4; ++i) read(product.a[i], a, i % 2 * 8, i / 2 * 8);
  for (int i = 0; i < 2; ++i) read(product.b[i], b, 0, i * 8);
  std::array<std::array<float, kWarpSize>, 4> sums;
  for (int i = 0; i < 4; ++i) {
    std::memcpy(&sums[i], registers + product.c[i].offset, sizeof(sums[i]));
    for (int lane = 0; lane < kWarpSize; ++lane) {
      double sum = sums[i][lane];
      for (int k = 0; k < 16; ++k) sum += a[lane / 4 + i / 2 * 8][k] * b[lane % 4 * 2 + i % 2][k];
      // Measurements of the hardware find that it truncates its sums.
      sums[i][lane] = static_cast<float>(RoundTo(kF32, sum, Rounding::kTowardZero));
    }
  }
  for (int i = 0; i < 4; ++i)
    std::memcpy(registers + product.d[i].offset, &sums[i], sizeof(sums[i]));
}

}  // namespace gemmsmith::stand_in::ptx
