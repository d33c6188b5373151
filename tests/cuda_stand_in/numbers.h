// Floating-point formats narrower than double, and PTX's four ways to round to them.

#ifndef GEMMSMITH_TESTS_CUDA_STAND_IN_NUMBERS_H_
#define GEMMSMITH_TESTS_CUDA_STAND_IN_NUMBERS_H_

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace gemmsmith::stand_in {

enum class Rounding : uint8_t { kNearestEven, kTowardZero, kDown, kUp };

struct FloatFormat {
  int digits;        // Of the significand, with its leading 1.
  int max_exponent;  // The largest finite value is just below 2^(max_exponent + 1).
};

inline constexpr FloatFormat kF16 = {11, 15};
inline constexpr FloatFormat kBf16 = {8, 127};
inline constexpr FloatFormat kTf32 = {11, 127};
inline constexpr FloatFormat kF32 = {24, 127};

inline double RoundToInteger(double x, Rounding rounding) {
  switch (rounding) {
    case Rounding::kTowardZero:
      return std::trunc(x);
    case Rounding::kDown:
      return std::floor(x);
    case Rounding::kUp:
      return std::ceil(x);
    default:
      return std::rint(x);
  }
}

// Whether a value of this sign that lies between two others goes to the one nearer to 0.
inline bool Truncates(Rounding rounding, bool negative) {
  return rounding == Rounding::kTowardZero ||
         rounding == (negative ? Rounding::kUp : Rounding::kDown);
}

inline double PowerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

inline int ExponentOf(double x) {
  return static_cast<int>(std::bit_cast<uint64_t>(x) >> 52 & 0x7FF) - 1023;
}

inline double RoundTo(FloatFormat format, double x, Rounding rounding = Rounding::kNearestEven) {
  if (!std::isfinite(x)) return x;
  const int last_place = std::max(ExponentOf(x), 1 - format.max_exponent) + 1 - format.digits;
  const double rounded =
      RoundToInteger(x * PowerOfTwo(-last_place), rounding) * PowerOfTwo(last_place);
  const double largest = (2 - PowerOfTwo(1 - format.digits)) * PowerOfTwo(format.max_exponent);
  if (std::abs(rounded) <= largest) return rounded;
  return std::copysign(Truncates(rounding, x < 0) ? largest : double{INFINITY}, x);
}

// The two 16-bit formats. Like the hardware, they turn every NaN into 0x7FFF.
struct Half {
  static constexpr FloatFormat kFormat = kF16;

  static Half From(double x, Rounding rounding = Rounding::kNearestEven) {
    if (std::isnan(x)) return {0x7FFF};
    const double magnitude = std::abs(RoundTo(kF16, x, rounding));
    const int exponent = std::max(ExponentOf(magnitude), -14);
    const int field =
        std::isinf(magnitude)
            ? 0x7C00
            : ((exponent + 14) << 10) + static_cast<int>(magnitude * PowerOfTwo(10 - exponent));
    return {static_cast<uint16_t>(field | (std::signbit(x) ? 0x8000 : 0))};
  }

  explicit operator double() const {
    const int exponent = bits >> 10 & 31;
    const int fraction = bits & 1023;
    double magnitude = fraction == 0 ? INFINITY : NAN;
    if (exponent == 0) magnitude = fraction * 0x1p-24;
    if (exponent != 0 && exponent != 31) magnitude = (1024 + fraction) * PowerOfTwo(exponent - 25);
    return bits >> 15 != 0 ? -magnitude : magnitude;
  }

  uint16_t bits;
};

struct Bfloat {
  static constexpr FloatFormat kFormat = kBf16;

  static Bfloat From(double x, Rounding rounding = Rounding::kNearestEven) {
    if (std::isnan(x)) return {0x7FFF};
    const auto exact = static_cast<float>(RoundTo(kBf16, x, rounding));
    return {static_cast<uint16_t>(std::bit_cast<uint32_t>(exact) >> 16)};
  }

  explicit operator double() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

  uint16_t bits;
};

}  // namespace gemmsmith::stand_in

#endif  // GEMMSMITH_TESTS_CUDA_STAND_IN_NUMBERS_H_
