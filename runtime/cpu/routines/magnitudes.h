// How large a matrix's elements are, which decides the shortcuts that attention may take.

#ifndef GEMMSMITH_RUNTIME_CPU_ROUTINES_MAGNITUDES_H_
#define GEMMSMITH_RUNTIME_CPU_ROUTINES_MAGNITUDES_H_

#include <cstdint>

#include "runtime/cpu/routines/matrix.h"

namespace gemmsmith {

// Whether a floating-point matrix has no infinity and no NaN.
bool AllFinite(const char* data, Matrix matrix, int64_t rows, int64_t columns);

// Of a matrix whose elements fit in f32.
struct Magnitudes {
  float longest_row = 0;  // Its 2-norm, or infinity if that overflows or is a NaN.
  float least = 0;        // The least magnitude but 0, or infinity if there is none.
};
Magnitudes MagnitudesOf(const char* data, const Matrix& matrix, int64_t rows, int64_t columns);

}  // namespace gemmsmith

#endif  // GEMMSMITH_RUNTIME_CPU_ROUTINES_MAGNITUDES_H_
