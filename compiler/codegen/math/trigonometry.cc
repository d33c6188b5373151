// The circular functions and their inverses, and the remainder.

#include <cmath>
#include <numbers>

#include "compiler/codegen/math/approximation.h"
#include "compiler/codegen/math/functions.h"
#include "llvm/ADT/APInt.h"

namespace gemmsmith {
namespace {

using std::numbers::pi;

constexpr double kHalfPi[] = {pi / 2, 6.123233995736766e-17, -1.4973849048591698e-33};

// The largest f64 has 1024 bits before its point, and cancellation may eat 120 after it.
constexpr int kDigitBits = 48;
constexpr int kDigits = 26;

// 2 / pi in base 2^kDigitBits, by Machin's formula.
std::vector<double> DigitsOfTwoOverPi() {
  constexpr unsigned kPoint = kDigitBits * (kDigits + 1);
  constexpr unsigned kWidth = 2 * kPoint + 64;
  const auto arccot = [](uint64_t n) {
    llvm::APInt sum(kWidth, 0);
    llvm::APInt power = llvm::APInt::getOneBitSet(kWidth, kPoint).udiv(n);
    for (uint64_t k = 1; !power.isZero(); k += 2, power = power.udiv(n * n)) {
      sum = k % 4 == 1 ? sum + power.udiv(k) : sum - power.udiv(k);
    }
    return sum;
  };
  const llvm::APInt ratio =
      llvm::APInt::getOneBitSet(kWidth, 2 * kPoint + 1).udiv(arccot(5) * 16 - arccot(239) * 4);
  std::vector<double> digits;
  for (int i = 1; i <= kDigits; ++i) {
    digits.push_back(
        static_cast<double>(ratio.extractBitsAsZExtValue(kDigitBits, kPoint - i * kDigitBits)));
  }
  return digits;
}

// x = quarters * pi / 2 + rest, where only `quarters` modulo 4 matters.
struct Angle {
  Val quarters;
  Val rest;
};

// Multiplies an f64 by one digit of 2 / pi at a time, exactly, and drops the whole turns.
Angle ReduceHugeAngle(Val x, int digit_count) {
  static const auto& digits = *new std::vector<double>(DigitsOfTwoOverPi());
  Code& code = x.code();
  const Val table = code.StackArray(code.F64(), digit_count);
  for (int i = 0; i < digit_count; ++i) {
    code.Store(x.Like(digits[i]), code.Address(table, code.F64(), i));
  }
  const Val zero = Widen(x.Like(0.0), x.lanes());
  const Cell scaled(x);
  const Cell quarters(zero);
  const Cell high(zero);
  const Cell low(zero);
  code.For(0, digit_count, 1, [&](Val i) {
    scaled.Set(scaled.Get() * std::ldexp(1.0, -kDigitBits));
    const TwoFloats product =
        ExactProduct(scaled.Get(), code.Load(code.F64(), code.Address(table, code.F64(), i)));
    for (const Val& part : {product.high, product.low}) {
      const TwoFloats sum = ExactSum(high.Get(), Fma(RoundToEven(part * 0.25), -4.0, part));
      const Val whole = RoundToEven(sum.high);
      const TwoFloats fraction = ExactSum(sum.high - whole, low.Get() + sum.low);
      quarters.Set(quarters.Get() + whole);
      high.Set(fraction.high);
      low.Set(fraction.low);
    }
  });
  return {quarters.Get(),
          Fma(high.Get(), kHalfPi[0], Fma(high.Get(), kHalfPi[1], low.Get() * kHalfPi[0]))};
}

// `quarters` is an integer as wide as x.
Angle ReduceAngle(Val x) {
  Code& code = x.code();
  const Val wide = Cast(x, code.F64());
  const Val n = RoundToEven(wide * (2 / pi));
  Val near = wide;
  for (double part : kHalfPi) near = Fma(n, -part, near);
  const Cell quarters(n);
  const Cell rest(near);
  const Val huge = Abs(wide) > 0x1p36;
  code.If(AnyLane(huge), [&] {
    const Angle angle = ReduceHugeAngle(wide, x.bits() == 32 ? 6 : kDigits);
    quarters.Set(Select(huge, angle.quarters, n));
    rest.Set(Select(huge, angle.rest, near));
  });
  return {Cast(BitsOf(quarters.Get() + 0x1.8p52), code.Int(x.bits())),
          Cast(rest.Get(), x.element())};
}

constexpr double kLargestSquare = 0.618;  // Just above (pi / 4)^2.

Val SinOfRest(Val r) {
  static constexpr Curve kOverX = {
      [](long double z) { return std::sin(std::sqrt(z)) / std::sqrt(z); }, 0, kLargestSquare};
  const Val z = r * r;
  return Fma(r * z, ApproximateSlope(kOverX, z), r);
}

Val CosOfRest(Val r) {
  static constexpr Curve kCos = {[](long double z) { return std::cos(std::sqrt(z)); }, 0,
                                 kLargestSquare, 0, 0.1};
  const Val z = r * r;
  return Fma(z, ApproximateSlope(kCos, z), 1.0);
}

Val SinOfAngle(const Angle& angle) {
  const Val size = Select((angle.quarters & 1) == 0, SinOfRest(angle.rest), CosOfRest(angle.rest));
  return Select((angle.quarters & 2) == 0, size, -size);
}

}  // namespace

Val Sin(Val x) {
  if (x.code().avoids_f64()) return Intrinsic("llvm.sin", {x});
  return Select(x == 0.0, x, SinOfAngle(ReduceAngle(x)));
}

Val Cos(Val x) {
  if (x.code().avoids_f64()) return Intrinsic("llvm.cos", {x});
  const Angle angle = ReduceAngle(x);
  return SinOfAngle({angle.quarters + 1, angle.rest});
}

Val Tan(Val x) {
  if (x.code().avoids_f64()) return Intrinsic("llvm.tan", {x});
  static constexpr Curve kOverX = {
      [](long double z) { return std::tan(std::sqrt(z)) / std::sqrt(z); }, 0, kLargestSquare};
  const auto [quarters, r] = ReduceAngle(x);
  const Val z = r * r;
  const Val tangent = Fma(r * z, ApproximateSlope(kOverX, z), r);
  return Select(x == 0.0, x, Select((quarters & 1) == 0, tangent, -1.0 / tangent));
}

Val Atan2(Val y, Val x) {
  static constexpr Curve kOverX = {
      [](long double z) { return std::atan(std::sqrt(z)) / std::sqrt(z); }, 0, 1, 0, 0.1};
  const Val rise = Abs(y);
  const Val run = Abs(x);
  const Val steep = rise > run;
  const Val ratio = Select(steep, run, rise) / Select(steep, rise, run);
  // Two zeros or two infinities have no ratio, but do have an angle.
  const Val t = Select(rise == run, Select(rise == 0.0, ratio.Like(0.0), 1.0), ratio);
  const Val z = t * t;
  const Val flat = Fma(t * z, ApproximateSlope(kOverX, z), t);
  const Val right = Select(steep, pi / 2 - flat, flat);
  return CopySign(Select(BitsOf(x) < 0, pi - right, right), y);
}

Val Atan(Val x) { return Atan2(x, x.Like(1.0)); }
Val Asin(Val x) { return Atan2(x, Sqrt(Fma(-x, x, 1.0))); }
Val Acos(Val x) { return Atan2(Sqrt(Fma(-x, x, 1.0)), x); }

Val Fmod(Val x, Val y) {
  Code& code = x.code();
  const Val defined = (Abs(x) < kInfinity) & (Abs(y) > 0.0);
  const Val divisor = Select(defined, Abs(y), 1.0);
  const Cell rest(Select(defined, Abs(x), 0.0));
  // Long division, with digits so short that their products with the divisor subtract exactly.
  const double base = std::ldexp(1.0, MantissaBits(x) - 2);
  const auto subtract_digit = [&] {
    const Val r = rest.Get();
    const Cell shifted(divisor);
    const auto too_small = [&] { return shifted.Get() * base <= r; };
    code.While([&] { return AnyLane(too_small()); },
               [&] { shifted.Set(Select(too_small(), shifted.Get() * base, shifted.Get())); });
    const Val d = shifted.Get();
    const Val left = Fma(-Intrinsic("llvm.trunc", {r / d}), d, r);
    rest.Set(Select(r >= divisor, Select(left < 0.0, left + d, left), r));
  };
  code.While([&] { return AnyLane(rest.Get() >= divisor); }, subtract_digit);
  return Select(defined, CopySign(rest.Get(), x), kNaN);
}

}  // namespace gemmsmith
