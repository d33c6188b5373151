// Exponentials, logarithms, and the functions that are made from them.

#include <cmath>
#include <numbers>

#include "compiler/codegen/math/approximation.h"
#include "compiler/codegen/math/functions.h"

namespace gemmsmith {
namespace {

using std::numbers::ln2;

// ln 2 is `Ln2High` + `Ln2Low`, and any exponent times the first is exact.
double Ln2High(Val x) { return ByType(x, 0x1.62e4p-1, 0x1.62e42feep-1); }
double Ln2Low(Val x) { return ByType(x, ln2 - 0x1.62e4p-1, 1.9082149292705877e-10); }

// x = n ln 2 + rest.
struct Reduced {
  Val biased;  // n + bias. Only its low bits, which suffice for an exponent, are right.
  Val n;
  Val rest;
};

Reduced ReduceByLn2(Val x, int bias) {
  // Adding this pushes the fraction out of the mantissa, and leaves n + bias in the low bits.
  const double shifter = std::ldexp(1.5, MantissaBits(x)) + bias;
  const Val shifted = Fma(x, std::numbers::log2e, shifter);
  const Val n = shifted - shifter;
  return {BitsOf(shifted), n, Fma(n, -Ln2Low(x), Fma(n, -Ln2High(x), x))};
}

Val PowerOfTwo(Val biased, Val like) {
  return Bitcast(biased << MantissaBits(like), like.element());
}

constexpr Curve kExpm1OverX = {[](long double r) { return std::expm1(r) / r; }, -0.35, 0.35};

Val Expm1OfRest(Val r) { return Fma(r * r, ApproximateSlope(kExpm1OverX, r), r); }

Val ExpOfRest(Val r) {
  static constexpr Curve kExp = {[](long double r) { return std::exp(r); }, -0.35, 0.35};
  return Fma(ApproximateSlope(kExp, r), r, 1.0);
}

// x = 2^exponent * (1 + fraction), with 1 + fraction within a factor of sqrt(2) of 1.
struct Split {
  Val exponent;
  Val fraction;
};

Split SplitForLog(Val x) {
  const int mantissa = MantissaBits(x);
  const Val subnormal = x < std::ldexp(1.0, 1 - ExponentBias(x));
  const Val bits = BitsOf(Select(subnormal, x * 0x1p60, x));
  const Val n = ShiftRightSigned(bits - BitsOf(x.Like(std::numbers::sqrt2 / 2)), mantissa);
  const Val exponent = Cast(Cast(n, x.code().Int(32)), x.element());
  return {Select(subnormal, exponent - 60.0, exponent),
          Bitcast(bits - (n << mantissa), x.element()) - 1.0};
}

Val WithLogsEdges(Val x, Val log) {
  return Select(x > 0.0, Select(x == kInfinity, x, log),
                Select(x == 0.0, x.Like(-kInfinity), kNaN));
}

// The sum of z^k / (2k + `kFirst`), which is atanh(s) / s for z = s^2 and `kFirst` = 1.
template <int kFirst>
long double AtanhSeries(long double z) {
  long double sum = 0;
  for (int k = 20; k >= 0; --k) sum = sum * z + 1.0L / (2 * k + kFirst);
  return sum;
}

constexpr double kLargestSquare = 0.0295;  // Of s = f / (2 + f), for a Split's fraction f.

// For a positive, finite x.
Val LogPlus(Val x, Val correction) {
  const auto [exponent, f] = SplitForLog(x);
  const Val s = f / (f + 2.0);
  const Val z = s * s;
  const Val rest = (z + z) * Approximate({AtanhSeries<3>, 0, kLargestSquare, 0, 4}, z);
  // log(1 + f) = 2 atanh(s) = 2s + s * rest, and 2s = f - s f.
  const Val small = Fma(s, rest - f, Fma(exponent, Ln2Low(x), correction));
  return Fma(exponent, Ln2High(x), f + small);
}

// Good to 2^-64 of itself, since pow multiplies the error by up to 745.
TwoFloats PreciseLog(Val x) {
  const auto [exponent, f] = SplitForLog(x);
  const TwoFloats divisor = ExactSum(f, 2.0);
  const Val s = f / divisor.high;
  const Val s_low = Fma(-s, divisor.low, Fma(-s, divisor.high, f)) / divisor.high;
  const TwoFloats z = ExactProduct(s, s);
  const TwoFloats cube = ExactProduct(z.high, s);
  const Val cube_low = Fma(z.high * 3.0, s_low, Fma(z.low, s, cube.low));
  // 2 atanh(s) = 2s + s^3 * (2/3 + 2z * (1/5 + ...)).
  const Val tail = (z.high + z.high) * Approximate({AtanhSeries<5>, 0, kLargestSquare}, z.high);
  const TwoFloats factor = ExactSum(tail, 2.0 / 3);
  const TwoFloats third = ExactProduct(cube.high, factor.high);
  const Val third_low =
      Fma(cube_low, factor.high, Fma(cube.high, factor.low + 0x1p-53 / 3, third.low));
  const TwoFloats first = ExactSum(exponent * Ln2High(x), s + s);
  const TwoFloats sum = ExactSum(first.high, third.high);
  return ExactSum(sum.high,
                  Fma(exponent, Ln2Low(x), (first.low + sum.low) + Fma(s_low, 2.0, third_low)));
}

// For an x that is not negative.
Val PowOfSize(Val x, Val y) {
  if (x.code().avoids_f64()) return Intrinsic("llvm.pow", {x, y});
  if (x.bits() == 32) {
    const mlir::Type wide = x.code().F64();
    return Cast(Exp(Cast(y, wide) * Log(Cast(x, wide))), x.element());
  }
  const TwoFloats log = PreciseLog(x);
  const TwoFloats product = ExactProduct(y, WithLogsEdges(x, log.high));
  const Val low = Select(Abs(product.high) < 1000.0, Fma(y, log.low, product.low), 0.0);
  return ScaledExp({product.high, low});
}

}  // namespace

Val ScaledExp(TwoFloats x, Val factor, int power_of_two) {
  const Val& like = x.high;
  const double lowest = ByType(like, -104, -746);
  const Reduced reduced = ReduceByLn2(Min(ByType(like, 100, 720), Max(lowest, x.high)),
                                      2 * ExponentBias(like) + power_of_two);
  const Val r = x.low.is_literal() ? reduced.rest : reduced.rest + x.low;
  const Val mantissa = factor.is_literal() ? ExpOfRest(r) : Fma(factor, Expm1OfRest(r), factor);
  // Two steps reach the subnormals and the largest exponent. The bits above n shift out.
  const Val n = reduced.biased;
  const Val half = n >> 1;
  // Multiplying by 0 is far quicker than underflowing to it, and masked scores do so often.
  const Val last = Select(x.high < lowest, 0.0, PowerOfTwo(n - half, like));
  return mantissa * PowerOfTwo(half, like) * last;
}

Val Exp(Val x) { return ScaledExp({x, 0.0}); }

Val ExpOfNonPositive(Val x) {
  const double lowest = ByType(x, -87.33654, -708.3964185322641);
  const Reduced reduced = ReduceByLn2(Max(lowest, x), ExponentBias(x));
  return Select(x < lowest, 0.0, ExpOfRest(reduced.rest) * PowerOfTwo(reduced.biased, x));
}

Val Expm1(Val x) {
  const Reduced reduced = ReduceByLn2(Min(ByType(x, 89, 710), Max(-40.0, x)), ExponentBias(x) - 1);
  const Val small = Expm1OfRest(reduced.rest);
  const Val half_scale = PowerOfTwo(reduced.biased, x);
  const Val large = Fma(half_scale, small, half_scale - 0.5) * 2.0;
  return CopySign(Select(reduced.n == 0.0, small, large), x);
}

Val Logistic(Val x) {
  const Val e = Exp(-Abs(x));
  return Select(x < 0.0, e, 1.0) / (e + 1.0);
}

Val Sinh(Val x) {
  static constexpr Curve kOverX = {
      [](long double z) { return std::sinh(std::sqrt(z)) / std::sqrt(z); }, 0, 2.25};
  const Val a = Abs(x);
  const Val z = a * a;
  const Val half = ScaledExp({a, 0.0}, 1.0, -1);
  return CopySign(Select(a < 1.5, Fma(a * z, ApproximateSlope(kOverX, z), a), half - 0.25 / half),
                  x);
}

Val Cosh(Val x) {
  const Val half = ScaledExp({Abs(x), 0.0}, 1.0, -1);
  return half + 0.25 / half;
}

Val Tanh(Val x) {
  const Reduced reduced = ReduceByLn2(Min(40.0, Abs(x) * 2.0), ExponentBias(x));
  const Val scale = PowerOfTwo(reduced.biased, x);
  const Val e = Fma(scale, Expm1OfRest(reduced.rest), scale - 1.0);
  return CopySign(e / (e + 2.0), x);
}

Val Log(Val x) { return WithLogsEdges(x, LogPlus(x, 0.0)); }

Val Log1p(Val x) {
  const Val sum = x + 1.0;
  const Val lost = (x - (sum - 1.0)) / sum;
  return CopySign(WithLogsEdges(sum, LogPlus(sum, lost)), x);
}

Val Asinh(Val x) {
  const Val a = Abs(x);
  const Val huge = a > 0x1p60;
  const Val log = Log1p(Select(huge, a, a + a * a / (Sqrt(Fma(a, a, 1.0)) + 1.0)));
  return CopySign(Select(huge, log + ln2, log), x);
}

Val Acosh(Val x) {
  const Val t = x - 1.0;
  const Val huge = x > 0x1p60;
  const Val log = Log1p(Select(huge, x, t + Sqrt(Fma(t, t, t + t))));
  return Select(x < 1.0, kNaN, Select(huge, log + ln2, log));
}

Val Atanh(Val x) {
  const Val a = Abs(x);
  return CopySign(Log1p((a + a) / (1.0 - a)) * 0.5, x);
}

Val Pow(Val x, Val y) {
  const int lanes = std::max(x.lanes(), y.lanes());
  x = Widen(x, lanes);
  y = Widen(y, lanes);
  const Val a = Abs(x);
  const Val size = Select((a == 1.0) & (y == y), 1.0, PowOfSize(a, y));
  const Val whole = RoundToEven(y) == y;
  const Val odd = whole & (RoundToEven(y * 0.5) != y * 0.5);
  const Val undefined = (x < 0.0) & (a < kInfinity) & ~whole;
  const Val power = Select(undefined, kNaN, Select(odd, CopySign(size, x), size));
  return Select((y == 0.0) | (x == 1.0), 1.0, power);
}

Val Cbrt(Val x) {
  const Val a = Abs(x);
  const Val guess = Exp(Log(a) * (1.0 / 3));
  const Val root = Fma(a / (guess * guess) - guess, 1.0 / 3, guess);
  return Select((a > 0.0) & (a < kInfinity), CopySign(root, x), x);
}

}  // namespace gemmsmith
