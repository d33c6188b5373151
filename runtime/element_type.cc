#include "runtime/element_type.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>
#include <type_traits>

namespace gemmsmith {
namespace {

struct Traits {
  absl::string_view name;
  int bytes;
  int fraction_bits;  // 0 unless it is a float.
};

const Traits& TraitsOf(ElementType type) {
  static constexpr std::array<Traits, proto::ElementType_ARRAYSIZE> kTraits = {{
      {"unknown", 0, 0},
      {"i1", 1, 0},
      {"i8", 1, 0},
      {"i16", 2, 0},
      {"i32", 4, 0},
      {"i64", 8, 0},
      {"ui8", 1, 0},
      {"ui16", 2, 0},
      {"ui32", 4, 0},
      {"ui64", 8, 0},
      {"f16", 2, 10},
      {"bf16", 2, 7},
      {"f32", 4, 23},
      {"f64", 8, 52},
  }};
  return kTraits[proto::ElementType_IsValid(type) ? type : 0];
}

// A 16-bit float with `kFraction` bits of fraction.
template <int kFraction>
struct Short {
  static constexpr int kTopExponent = (1 << (15 - kFraction)) - 1;
  static constexpr int kBias = kTopExponent / 2;
  static constexpr int kInfinity = kTopExponent << kFraction;

  Short() = default;

  explicit Short(double value) {
    const int sign = std::signbit(value) ? 0x8000 : 0;
    int magnitude = kInfinity;
    if (std::isnan(value)) {
      magnitude |= 1 << (kFraction - 1);
    } else if (std::isfinite(value)) {
      const int exponent = std::max(
          static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 0x7FF) - 1023, 1 - kBias);
      // The leading 1 adds the last unit of the exponent field, and rounding up carries into it.
      const double units = std::nearbyint(std::ldexp(std::abs(value), kFraction - exponent));
      magnitude =
          std::min(kInfinity, ((exponent + kBias - 1) << kFraction) + static_cast<int>(units));
    }
    bits = static_cast<uint16_t>(sign | magnitude);
  }

  explicit operator double() const {
    const int exponent = (bits & 0x7FFF) >> kFraction;
    const uint64_t fraction = bits & ((1 << kFraction) - 1);
    const uint64_t wide_exponent = exponent == kTopExponent ? 0x7FF : exponent - kBias + 1023;
    const double magnitude =
        exponent == 0 ? std::ldexp(static_cast<double>(fraction), 1 - kBias - kFraction)
                      : std::bit_cast<double>(wide_exponent << 52 | fraction << (52 - kFraction));
    return (bits & 0x8000) != 0 ? -magnitude : magnitude;
  }

  uint16_t bits = 0;
};

// Calls `function` with a value of the C++ type that holds `type`.
template <typename Function>
auto WithType(ElementType type, Function function) {
  switch (type) {
    case proto::I8:
      return function(int8_t{});
    case proto::I16:
      return function(int16_t{});
    case proto::I32:
      return function(int32_t{});
    case proto::I64:
      return function(int64_t{});
    case proto::U16:
      return function(uint16_t{});
    case proto::U32:
      return function(uint32_t{});
    case proto::U64:
      return function(uint64_t{});
    case proto::F16:
      return function(Short<10>{});
    case proto::BF16:
      return function(Short<7>{});
    case proto::F32:
      return function(float{});
    case proto::F64:
      return function(double{});
    default:
      return function(uint8_t{});
  }
}

template <typename T>
T FromDouble(double value) {
  if constexpr (std::is_integral_v<T>) {
    using Limits = std::numeric_limits<T>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<double>(Limits::min())) return Limits::min();
    if (value >= static_cast<double>(Limits::max())) return Limits::max();
  }
  return static_cast<T>(value);
}

}  // namespace

int64_t ByteWidth(ElementType type) { return TraitsOf(type).bytes; }

bool IsFloat(ElementType type) { return TraitsOf(type).fraction_bits != 0; }

absl::string_view ElementTypeName(ElementType type) { return TraitsOf(type).name; }

double Epsilon(ElementType type) {
  return IsFloat(type) ? std::ldexp(1.0, -TraitsOf(type).fraction_bits) : 0.0;
}

double LoadElement(ElementType type, const void* data, int64_t index) {
  return WithType(type, [&](auto element) {
    std::memcpy(&element, static_cast<const std::byte*>(data) + index * int64_t{sizeof(element)},
                sizeof(element));
    return static_cast<double>(element);
  });
}

void StoreElement(ElementType type, void* data, int64_t index, double value) {
  if (type == proto::I1) value = value != 0 ? 1 : 0;
  WithType(type, [&](auto element) {
    element = FromDouble<decltype(element)>(value);
    std::memcpy(static_cast<std::byte*>(data) + index * int64_t{sizeof(element)}, &element,
                sizeof(element));
  });
}

}  // namespace gemmsmith
