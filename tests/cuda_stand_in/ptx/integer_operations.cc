#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "tests/cuda_stand_in/ptx/operations.h"

namespace gemmsmith::stand_in::ptx {
namespace {

template <typename T>
constexpr uint32_t kBits = 8 * sizeof(T);

uint64_t LowBits(uint32_t count) { return count >= 64 ? ~uint64_t{0} : (uint64_t{1} << count) - 1; }

// Unsigned, and wide enough that C++ does not promote it to int.
template <typename T>
LaneOf<T> Wrapping(T x) {
  return static_cast<LaneOf<T>>(x);
}

template <typename T>
T HighProduct(T a, T b) {
  using Wide = std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>;
  return static_cast<T>(static_cast<Wide>(a) * b >> kBits<T>);
}

template <typename T>
T ExtractField(T a, uint32_t position, uint32_t length) {
  position &= 0xFF;
  length &= 0xFF;
  if (length == 0) return 0;
  const uint32_t inside = position >= kBits<T> ? 0 : std::min(length, kBits<T> - position);
  const uint64_t field = inside == 0 ? 0 : Wrapping(a) >> position & LowBits(inside);
  const bool negative =
      std::is_signed_v<T> && (Wrapping(a) >> std::min(position + length - 1, kBits<T> - 1) & 1);
  return static_cast<T>(negative ? field | ~LowBits(inside) : field);
}

uint64_t Join(uint32_t low, uint32_t high) { return uint64_t{high} << 32 | low; }

uint32_t Permute(uint32_t a, uint32_t b, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    uint32_t byte = Join(a, b) >> 8 * (selectors & 7) & 0xFF;
    if ((selectors & 8) != 0) byte = (byte >> 7) * 0xFF;
    result |= byte << 8 * i;
  }
  return result;
}

// What is the same for signed and unsigned operands.
template <typename T>
void AddWrapping(OperationTable& t) {
  const std::string b = absl::StrCat("b", kBits<T>);
  const std::string numbers = absl::StrCat("u", kBits<T>, " s", kBits<T>);
  const std::string all = absl::StrCat(b, " ", numbers);
  Define(t, "mov", all, [](T x) { return x; });
  Define(t, "selp", all, [](T x, T y, bool first) { return first ? x : y; });
  Define(t, "add", numbers, [](T x, T y) -> T { return x + y; });
  Define(t, "sub", numbers, [](T x, T y) -> T { return x - y; });
  Define(t, "neg", absl::StrCat("s", kBits<T>), [](T x) -> T { return -x; });
  Define(t, "mul.lo", numbers, [](T x, T y) -> T { return Wrapping(x) * y; });
  Define(t, "mad.lo", numbers, [](T x, T y, T z) -> T { return Wrapping(x) * y + z; });
  Define(t, "setp.eq", all, [](T x, T y) { return x == y; });
  Define(t, "setp.ne", all, [](T x, T y) { return x != y; });
  Define(t, "and", b, [](T x, T y) -> T { return x & y; });
  Define(t, "or", b, [](T x, T y) -> T { return x | y; });
  Define(t, "xor", b, [](T x, T y) -> T { return x ^ y; });
  Define(t, "not", b, [](T x) -> T { return ~x; });
  Define(t, "shl", b, [](T x, uint32_t n) -> T { return n < kBits<T> ? Wrapping(x) << n : 0; });
  Define(t, "$exch", b, [](T, T y) { return y; });
  Define(t, "$cas", b, [](T x, T expected, T y) { return x == expected ? y : x; });
  if constexpr (kBits<T> >= 32) {
    Define(t, "popc", b, [](T x) -> uint32_t { return std::popcount(x); });
    Define(t, "clz", b, [](T x) -> uint32_t { return std::countl_zero(x); });
    Define(t, "brev", b, [](T x) -> T { return __builtin_bitreverse64(x) >> (64 - kBits<T>); });
    Define(t, "bfi", b, [](T field, T x, uint32_t position, uint32_t length) -> T {
      if ((position &= 0xFF) >= kBits<T>) return x;
      const uint64_t mask = LowBits(length & 0xFF) << position;
      return (x & ~mask) | (field << position & mask);
    });
    Define(t, "$add", numbers, [](T x, T y, bool carry) -> T { return x + y + carry; });
    Define(t, "$sub", numbers, [](T x, T y, bool borrow) -> T { return x - y - borrow; });
    Define(t, "$add.carry", numbers, [](T x, T y, bool carry) { return carry ? x >= ~y : x > ~y; });
    Define(t, "$sub.carry", numbers, [](T x, T y, bool borrow) { return borrow ? x <= y : x < y; });
  }
}

template <typename T>
void AddOrdered(OperationTable& t) {
  constexpr bool kSigned = std::is_signed_v<T>;
  const std::string type = absl::StrCat(kSigned ? "s" : "u", kBits<T>);
  Define(t, "min", type, [](T x, T y) { return x < y ? x : y; });
  Define(t, "max", type, [](T x, T y) { return x < y ? y : x; });
  Define(t, kSigned ? "setp.lt" : "setp.lt setp.lo", type, [](T x, T y) { return x < y; });
  Define(t, kSigned ? "setp.le" : "setp.le setp.ls", type, [](T x, T y) { return x <= y; });
  Define(t, kSigned ? "setp.gt" : "setp.gt setp.hi", type, [](T x, T y) { return x > y; });
  Define(t, kSigned ? "setp.ge" : "setp.ge setp.hs", type, [](T x, T y) { return x >= y; });
  Define(t, "mul.hi", type, [](T x, T y) { return HighProduct(x, y); });
  Define(t, "mad.hi", type, [](T x, T y, T z) -> T { return Wrapping(HighProduct(x, y)) + z; });
  // The result of a division by 0 is unspecified, so it is one that nothing would expect.
  constexpr T kUnspecified = 0x5A5A;
  Define(t, "div", type, [](T x, T y) -> T {
    if (kSigned && y == T(-1)) return -Wrapping(x);
    return y == 0 ? kUnspecified : x / y;
  });
  Define(t, "rem", type, [](T x, T y) -> T {
    if (kSigned && y == T(-1)) return 0;
    return y == 0 ? kUnspecified : x % y;
  });
  Define(t, "shr", kSigned ? type : absl::StrCat(type, " b", kBits<T>), [](T x, uint32_t n) -> T {
    return kSigned || n < kBits<T> ? x >> std::min(n, kBits<T> - 1) : 0;
  });
  if constexpr (kSigned) {
    Define(t, "abs", type, [](T x) -> T { return x < 0 ? -Wrapping(x) : Wrapping(x); });
  }
  if constexpr (kBits<T> < 64) {
    using Unsigned = std::conditional_t<kBits<T> == 16, uint32_t, uint64_t>;
    Define(t, "mul.wide", type, [](T x, T y) { return static_cast<Unsigned>(x) * y; });
    Define(t, "mad.wide", type,
           [](T x, T y, Unsigned z) { return static_cast<Unsigned>(x) * y + z; });
  }
  if constexpr (kBits<T> >= 32) {
    Define(t, "bfe", type, [](T x, uint32_t at, uint32_t n) { return ExtractField(x, at, n); });
  }
}

// Conversions pass through 64 bits.
template <typename T>
void AddConversions(OperationTable& t) {
  const std::string type = absl::StrCat(std::is_signed_v<T> ? "s" : "u", kBits<T>);
  Define(t, "$widen", type, [](T x) { return static_cast<uint64_t>(x); });
  Define(t, "$narrow", type, [](uint64_t x) { return static_cast<T>(x); });
}

}  // namespace

void Define(OperationTable& table, const char* names, const std::string& types,
            const Operation& operation) {
  for (const absl::string_view name : absl::StrSplit(names, ' ')) {
    for (const absl::string_view type : absl::StrSplit(types, ' ')) {
      table[absl::StrCat(name, ".", type)] = operation;
    }
  }
}

void AddIntegerOperations(OperationTable& t) {
  AddWrapping<uint16_t>(t);
  AddWrapping<uint32_t>(t);
  AddWrapping<uint64_t>(t);
  [&]<typename... T>(T...) {
    (AddOrdered<T>(t), ...);
    (AddConversions<T>(t), ...);
  }(int16_t{}, int32_t{}, int64_t{}, uint16_t{}, uint32_t{}, uint64_t{});
  AddConversions<int8_t>(t);
  AddConversions<uint8_t>(t);

  Define(t, "mov", "pred", [](bool x) { return x; });
  Define(t, "not", "pred", [](bool x) { return !x; });
  Define(t, "and", "pred", [](bool x, bool y) { return x && y; });
  Define(t, "or", "pred", [](bool x, bool y) { return x || y; });
  Define(t, "xor", "pred", [](bool x, bool y) { return x != y; });

  using U32 = uint32_t;
  Define(t, "prmt", "b32", [](U32 x, U32 y, U32 selectors) { return Permute(x, y, selectors); });
  Define(t, "shf.l.wrap", "b32",
         [](U32 x, U32 y, U32 n) -> U32 { return Join(x, y) << (n & 31) >> 32; });
  Define(t, "shf.r.wrap", "b32", [](U32 x, U32 y, U32 n) -> U32 { return Join(x, y) >> (n & 31); });
  Define(t, "shf.l.clamp", "b32",
         [](U32 x, U32 y, U32 n) -> U32 { return Join(x, y) << std::min(n, 32U) >> 32; });
  Define(t, "shf.r.clamp", "b32",
         [](U32 x, U32 y, U32 n) -> U32 { return Join(x, y) >> std::min(n, 32U); });

  Define(t, "$pack", "b32", [](uint16_t low, uint16_t high) { return U32{high} << 16 | low; });
  Define(t, "$pack", "b64", [](U32 low, U32 high) { return Join(low, high); });
  Define(t, "$low", "b32", [](U32 x) -> uint16_t { return x; });
  Define(t, "$low", "b64", [](uint64_t x) -> U32 { return x; });
  Define(t, "$high", "b32", [](U32 x) -> uint16_t { return x >> 16; });
  Define(t, "$high", "b64", [](uint64_t x) -> U32 { return x >> 32; });
}

}  // namespace gemmsmith::stand_in::ptx
