// A warp's product of a 16 x 16 and a 16 x 8 matrix of f16 or bf16, from sm_80 on.
//
// Thread 4g + t holds pairs of neighbours, each in one i32:
//
//   A: rows g, g + 8, g and g + 8, from columns 2t, 2t, 2t + 8 and 2t + 8.
//   B: column g, from rows 2t and 2t + 8.
//
// Its four sums are columns 2t and 2t + 1 of row g, and then of row g + 8.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CUDA_TENSOR_CORES_H_
#define GEMMSMITH_COMPILER_BACKENDS_CUDA_TENSOR_CORES_H_

#include <array>

#include "compiler/codegen/code.h"
#include "runtime/element_type.h"

namespace gemmsmith::cuda {

using Words = std::array<Val, 4>;

// `sums` and the result have four lanes of f32.
Val MultiplyTiles(ElementType type, const Words& a, Val b0, Val b1, Val sums);

// Loads four 8 x 8 matrices from shared memory, whose rows' addresses come from eight threads each.
// A thread gets row g from column 2t, or if `transposed`, column g from row 2t.
Words LoadTiles(Val row_address, bool transposed);

// Two lanes of i16 as they are, or of f32 rounded to `type`.
Val PackPair(Val pair, ElementType type);

}  // namespace gemmsmith::cuda

#endif  // GEMMSMITH_COMPILER_BACKENDS_CUDA_TENSOR_CORES_H_
