// The exponentials of attention, which know more about their arguments than exp does. In f32 each
// is within about 2 ULP of a power of two.

#ifndef GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_EXPONENTIAL_H_
#define GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_EXPONENTIAL_H_

#include "compiler/codegen/code.h"

namespace gemmsmith {

// An exponential is a chain of some 40 cycles, and a core looks only two or three of them ahead.
// So this many are written as one long vector, whose parts LLVM then takes in turn at each step.
inline constexpr int kChains = 4;

// Adding this rounds a small f32 to the nearest integer, which its lowest bits then hold.
inline constexpr double kRounder = 0x1.8p23;

// Combines halves until `lanes` are left.
Val Fold(Val vector, int lanes, Val (*combine)(Val, Val));

// exp(x) for an x that is at most 0 or NaN. Results that would be subnormal may be 0.
Val NonPositiveExp(Val x);

// 2^x for an f32 within 126 of 0.
Val BoundedPowerOfTwo(Val x);

}  // namespace gemmsmith

#endif  // GEMMSMITH_COMPILER_BACKENDS_CPU_MICROKERNELS_EXPONENTIAL_H_
