// erf, its complement and its inverse.

#include <cmath>
#include <numbers>

#include "compiler/codegen/math/approximation.h"
#include "compiler/codegen/math/functions.h"

namespace gemmsmith {
namespace {

constexpr long double kSlopeAtZero = 2 * std::numbers::inv_sqrtpi_v<long double>;

// erfc(a) = e^(-a^2) * ScaledErfc(t) / (a + kPole), where t = a / (a + kPole) stays below 1.
constexpr double kPole = 2;

long double ScaledErfc(long double t) {
  const long double a = kPole * t / (1 - t);
  const long double square = a * a;
  return std::erfc(a) * std::exp(square) * (1 + std::fma(a, a, -square)) * (a + kPole);
}

// erfinv(x) / x, for w = -log(1 - x^2). Newton's method is applied to the logarithm in the tail.
long double InverseOverX(long double w) {
  const long double x = std::sqrt(-std::expm1(-w));
  const long double complement = std::exp(-w) / (1 + x);
  long double y = std::sqrt(w) * 0.9L;
  for (int i = 0; i < 12; ++i) {
    const long double slope = kSlopeAtZero * std::exp(-y * y);
    y += w < 1 ? (x - std::erf(y)) / slope
               : std::log(std::erfc(y) / complement) * std::erfc(y) / slope;
  }
  return y / x;
}

long double InverseOverXOfRoot(long double root) { return InverseOverX(root * root); }

// The fourth root of erfc is smooth enough for one short polynomial, all the way to where erf
// rounds to 1. With w = 4 (1 - root), two squarings give 1 - erfc, and neither of them cancels.
Val SingleErf(Val a) {
  static constexpr Curve kOverA = {
      [](long double a) { return -4 * std::expm1(std::log1p(-std::erf(a)) / 4) / a - 1; }, 0, 4};
  a = Min(kOverA.high, a);
  const Val w = Fma(a, Approximate(kOverA, a), a);
  const Val squared = Fma(w * -0.125, w, w);
  return Fma(squared * -0.25, squared, squared);
}

Val DoubleErf(Val a) {
  static constexpr Curve kNear = {
      [](long double z) { return std::erf(std::sqrt(z)) / std::sqrt(z) - 1; }, 0, 1, 0, 0.5};
  const Val near = Fma(a, Approximate(kNear, a * a), a);
  return Select(a >= 1.0, 1.0 - Erfc(a), near);
}

}  // namespace

Val Erf(Val x) { return CopySign(x.bits() == 32 ? SingleErf(Abs(x)) : DoubleErf(Abs(x)), x); }

Val Erfc(Val x) {
  // From here on erfc rounds to 0.
  const double end = ByType(x, 10.25, 27.4);
  const Val a = Min(end, Abs(x));
  const Val divisor = a + kPole;
  const Val scaled = Approximate({ScaledErfc, 0, end / (end + kPole), 0.25, 0.1}, a / divisor);
  const Val tail = ScaledExp(ExactProduct(-a, a), scaled / divisor);
  return Select(x < 0.0, 2.0 - tail, tail);
}

Val ErfInv(Val x) {
  const Val w = -Log(Fma(-x, x, 1.0));
  const Val root = Sqrt(w);
  Val tail = Approximate({InverseOverXOfRoot, 2, 4, 3, 0.5}, root);
  if (x.bits() == 64) {
    tail = Select(root < 4.0, tail, Approximate({InverseOverXOfRoot, 4, 6.01, 5, 1}, root));
  }
  const Val ratio = Select(w < 4.0, Approximate({InverseOverX, 0, 4, 1, 0.1}, w), tail);
  return Select(w == kInfinity, w, ratio) * x;
}

}  // namespace gemmsmith
