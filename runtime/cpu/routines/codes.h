// The packed form of a matrix of 8-bit or 4-bit integers.
//
// It is cut into panels of columns, as any B is. A panel is rows of 32-bit words, with one word for
// each column. A word's bytes hold the codes of four rows of the matrix, or of eight: the first
// four in the low nibbles. A signed code has half its range added, so that none is negative. Rows
// and columns of zeros fill up the panels.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_CODES_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_CODES_H_

#include <cstdint>

#include "runtime/cpu/routines/matrix.h"

namespace gemmsmith {

struct CodePanels {
  // Of so many rows of one panel, which must fill whole words.
  int64_t Bytes(int64_t rows) const { return rows * columns * bits / 8; }

  int bits = 8;
  int64_t columns = 0;
  int64_t padded_depth = 0;
};

void PackCodes(const char* from, const Matrix& source, char* to, const CodePanels& panels,
               int64_t rows, int64_t columns);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_CODES_H_
