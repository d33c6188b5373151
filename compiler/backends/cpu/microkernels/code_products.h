// The inner loops of the tiles whose B holds 8-bit or 4-bit codes (runtime/cpu/routines/codes.h).

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_CODE_PRODUCTS_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_CODE_PRODUCTS_H_

#include "compiler/backends/cpu/microkernels/tile_code.h"

namespace gemmsmith {

// The sums of the current tile.
Tile CodeProducts(const TileCode& tile);

// Writes the numbers of the current panel to the output.
void WidenCodes(const TileCode& tile);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_CODE_PRODUCTS_H_
