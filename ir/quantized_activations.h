// How a GEMM quantises its activations, and what it then needs of its weights.
//
// Each group of 32 activations along K becomes a step, and codes from -127 to 127. A processor is
// fastest if it can sum their products with a weight's codes in 16 bits, in two halves: the
// products whose position modulo 4 is 0 or 1, and the others. With 4-bit weights such a sum always
// fits. With 8-bit weights it is at most the product of the two halves' 2-norms, so both are
// limited. For weights and activations as they come, that costs about a third of a bit.

#ifndef GEMMSMITH_IR_QUANTIZED_ACTIVATIONS_H_
#define GEMMSMITH_IR_QUANTIZED_ACTIVATIONS_H_

#include <cstdint>
#include <span>

namespace gemmsmith {

inline constexpr int kActivationGroup = 32;
inline constexpr double kLargestActivationCode = 127;

// The norms of a half, before rounding adds up to 2 to each: 240 * 136 is under 2^15. Weights get
// the larger share since a column has one scale, which its largest half sets.
inline constexpr double kWeightNorm = 238;
inline constexpr double kActivationNorm = 134;

// The step of one group, which may be short. Its codes are the nearest multiples of that. For 8-bit
// weights, the sum of each two neighbours must be a code too: x86 multiplies them by bytes of up to
// 255, and would saturate. A group with an infinity or a NaN has a step of NaN.
double ActivationStep(std::span<const double> group, int weight_bits);

}  // namespace gemmsmith

#endif  // GEMMSMITH_IR_QUANTIZED_ACTIVATIONS_H_
