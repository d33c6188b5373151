#include "compiler/backends/cpu/microkernels/exponential.h"

#include <numbers>

#include "compiler/codegen/math/functions.h"

namespace gemmsmith {
namespace {

// The minimax polynomial for 2^f on [-1/2, 1/2] that is exact at 0.
Val PowerOfFraction(Val fraction) {
  Val power = 0.00132647273;
  for (double c : {0.00967151299, 0.0555073358, 0.240222424, 0.693147004, 1.0}) {
    power = Fma(power, fraction, c);
  }
  return power;
}

Val IntoExponent(Val rounded) { return Bitcast(rounded, rounded.code().Int(32)) << 23; }

}  // namespace

Val Fold(Val vector, int lanes, Val (*combine)(Val, Val)) {
  for (int half = vector.lanes() / 2; half >= lanes; half /= 2) {
    vector = combine(Lanes(vector, 0, half), Lanes(vector, half, half));
  }
  return vector;
}

Val NonPositiveExp(Val x) {
  if (x.bits() == 64) return ExpOfNonPositive(x);
  constexpr double kBiased = kRounder + 127;
  const Val bounded = Max(-88.0, x);  // Its integer is -127, whose power has the bits of 0.
  const Val rounded = Fma(bounded, std::numbers::log2e, kBiased);
  const Val fraction = Fma(bounded, std::numbers::log2e, kBiased - rounded);
  return PowerOfFraction(fraction) * Bitcast(IntoExponent(rounded), x.element());
}

Val BoundedPowerOfTwo(Val x) {
  const Val rounded = x + kRounder;
  const Val exponent = IntoExponent(rounded);
  const Val power = PowerOfFraction(x - (rounded - kRounder));
  return Bitcast(Bitcast(power, exponent.element()) + exponent, x.element());
}

}  // namespace gemmsmith
