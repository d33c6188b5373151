// The tensor cores' instructions, whose matrices are spread over the registers of a whole warp.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_TILES_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_TILES_H_

#include <array>
#include <cstddef>
#include <cstdint>

#include "tests/cuda_stand_in/ptx/program.h"

namespace gemmsmith::stand_in::ptx {

using Tile = std::array<std::array<uint16_t, 8>, 8>;

// Writes the tile to one register, as ldmatrix does.
void DealTile(const Tile& tile, bool transposed, std::byte* lanes);

void MultiplyTiles(const TileProduct& product, std::byte* registers);

}  // namespace gemmsmith::stand_in::ptx

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_PTX_TILES_H_
