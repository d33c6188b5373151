#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <type_traits>

#include "absl/strings/str_cat.h"
#include "tests/cuda_stand_in/numbers.h"
#include "tests/cuda_stand_in/ptx/operations.h"

namespace gemmsmith::stand_in::ptx {
namespace {

// The hardware's f32 arithmetic gives one NaN, whatever went in.
float Quiet(float x) { return std::isnan(x) ? std::bit_cast<float>(0x7FFFFFFF) : x; }
double Quiet(double x) { return x; }

// A NaN loses to a number, and -0 is less than +0.
template <typename T>
T Least(T x, T y) {
  return Quiet(std::isnan(y) || x < y || (x == y && std::signbit(x)) ? x : y);
}

template <typename T>
T Greatest(T x, T y) {
  return Quiet(std::isnan(y) || x > y || (x == y && !std::signbit(x)) ? x : y);
}

template <typename T>
struct Fma {
  T operator()(T x, T y, T z) const { return Quiet(std::fma(x, y, z)); }
};

#ifdef __x86_64__
// The baseline instruction set would call libm for each lane of the commonest instruction.
template <typename T>
[[gnu::target("avx2,fma")]] void HardwareFma(std::byte* result, const std::byte* registers,
                                             const Register* operands) {
  Lanewise<Fma<T>>::Loop(result, registers, operands, std::make_index_sequence<3>());
}
#endif

template <typename T>
void AddArithmetic(OperationTable& t, const std::string& type) {
  Define(t, "mov", type, [](T x) { return x; });
  Define(t, "selp", type, [](T x, T y, bool first) { return first ? x : y; });
  Define(t, "add add.rn", type, [](T x, T y) { return Quiet(x + y); });
  Define(t, "sub sub.rn", type, [](T x, T y) { return Quiet(x - y); });
  Define(t, "mul mul.rn", type, [](T x, T y) { return Quiet(x * y); });
  Define(t, "div.rn", type, [](T x, T y) { return Quiet(x / y); });
  Define(t, "rcp.rn rcp.approx", type, [](T x) { return Quiet(1 / x); });
  Define(t, "sqrt.rn", type, [](T x) { return Quiet(std::sqrt(x)); });
  Define(t, "rsqrt.approx", type, [](T x) { return Quiet(1 / std::sqrt(x)); });
  Define(t, "neg", type, [](T x) { return -x; });
  Define(t, "abs", type, [](T x) { return std::abs(x); });
  Define(t, "copysign", type, [](T sign, T x) { return std::copysign(x, sign); });
  Define(t, "min", type, [](T x, T y) { return Least(x, y); });
  Define(t, "max", type, [](T x, T y) { return Greatest(x, y); });
  Define(t, "$flush", type, [](T x) {
    return std::abs(x) < std::numeric_limits<T>::min() ? std::copysign(T{0}, x) : x;
  });
  Define(t, "$saturate", type, [](T x) { return x > 0 ? std::min(x, T{1}) : T{0}; });
  Operation fma = Lanewise<Fma<T>>::Describe();
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) fma.compute = HardwareFma<T>;
#endif
  Define(t, "fma.rn mad.rn", type, fma);

  Define(t, "setp.eq", type, [](T x, T y) { return x == y; });
  Define(t, "setp.ne", type, [](T x, T y) { return x < y || x > y; });
  Define(t, "setp.lt", type, [](T x, T y) { return x < y; });
  Define(t, "setp.le", type, [](T x, T y) { return x <= y; });
  Define(t, "setp.gt", type, [](T x, T y) { return x > y; });
  Define(t, "setp.ge", type, [](T x, T y) { return x >= y; });
  Define(t, "setp.equ", type, [](T x, T y) { return !(x < y || x > y); });
  Define(t, "setp.neu", type, [](T x, T y) { return x != y; });
  Define(t, "setp.ltu", type, [](T x, T y) { return !(x >= y); });
  Define(t, "setp.leu", type, [](T x, T y) { return !(x > y); });
  Define(t, "setp.gtu", type, [](T x, T y) { return !(x <= y); });
  Define(t, "setp.geu", type, [](T x, T y) { return !(x < y); });
  Define(t, "setp.num", type, [](T x, T y) { return !std::isunordered(x, y); });
  Define(t, "setp.nan", type, [](T x, T y) { return std::isunordered(x, y); });
  Define(t, "testp.finite", type, [](T x) { return std::isfinite(x); });
  Define(t, "testp.infinite", type, [](T x) { return std::isinf(x); });
  Define(t, "testp.notanumber", type, [](T x) { return std::isnan(x); });
}

// These exist only for f32.
void AddSingle(OperationTable& t) {
  Define(t, "min.NaN", "f32",
         [](float x, float y) { return std::isunordered(x, y) ? Quiet(NAN) : Least(x, y); });
  Define(t, "max.NaN", "f32",
         [](float x, float y) { return std::isunordered(x, y) ? Quiet(NAN) : Greatest(x, y); });
  Define(t, "div.full div.approx", "f32",
         [](float x, float y) { return Quiet(static_cast<float>(static_cast<double>(x) / y)); });
  Define(t, "sqrt.approx", "f32", [](float x) { return Quiet(std::sqrt(x)); });
  Define(t, "ex2.approx", "f32", [](float x) { return Quiet(std::exp2(x)); });
  Define(t, "lg2.approx", "f32", [](float x) { return Quiet(std::log2(x)); });
  Define(t, "sin.approx", "f32", [](float x) { return Quiet(std::sin(x)); });
  Define(t, "cos.approx", "f32", [](float x) { return Quiet(std::cos(x)); });
  Define(t, "tanh.approx", "f32", [](float x) { return Quiet(std::tanh(x)); });
}

// Rounds an integer to `digits` bits at once, since going through double would round twice.
double RoundInteger(uint64_t magnitude, bool negative, uint32_t digits, uint32_t rounding_bits) {
  const auto rounding = static_cast<Rounding>(rounding_bits);
  const int dropped = std::max(0, 64 - std::countl_zero(magnitude) - static_cast<int>(digits));
  uint64_t kept = magnitude >> dropped;
  if (const uint64_t rest = magnitude - (kept << dropped); rest != 0) {
    const uint64_t half = uint64_t{1} << (dropped - 1);
    kept += rounding == Rounding::kNearestEven ? rest + (kept & 1) > half
                                               : !Truncates(rounding, negative);
  }
  const double value = static_cast<double>(kept) * PowerOfTwo(dropped);
  return negative ? -value : value;
}

template <typename T>
void AddToInteger(OperationTable& t) {
  using Limits = std::numeric_limits<T>;
  Define(t, "$from_double", absl::StrCat(std::is_signed_v<T> ? "s" : "u", 8 * sizeof(T)),
         [](double x, uint64_t for_nan) -> T {
           if (std::isnan(x)) return static_cast<T>(for_nan);
           if (x <= static_cast<double>(Limits::min())) return Limits::min();
           return x >= static_cast<double>(Limits::max()) ? Limits::max() : static_cast<T>(x);
         });
}

// Conversions pass through double. An operand named `mode` is a Rounding.
void AddConversions(OperationTable& t) {
  Define(t, "$to_double", "f16", [](uint16_t x) { return static_cast<double>(Half{x}); });
  Define(t, "$to_double", "bf16", [](uint16_t x) { return static_cast<double>(Bfloat{x}); });
  Define(t, "$to_double", "f32", [](float x) { return static_cast<double>(x); });
  Define(t, "$to_double", "f64", [](double x) { return x; });
  Define(t, "$to_double", "u64", [](uint64_t x, uint32_t digits, uint32_t mode) {
    return RoundInteger(x, /*negative=*/false, digits, mode);
  });
  Define(t, "$to_double", "s64", [](uint64_t x, uint32_t digits, uint32_t mode) {
    return x >> 63 != 0 ? RoundInteger(-x, true, digits, mode)
                        : RoundInteger(x, false, digits, mode);
  });
  Define(t, "$round", "f64",
         [](double x, uint32_t mode) { return RoundToInteger(x, static_cast<Rounding>(mode)); });
  Define(t, "$from_double", "f16",
         [](double x, uint32_t mode) { return Half::From(x, static_cast<Rounding>(mode)).bits; });
  Define(t, "$from_double", "bf16",
         [](double x, uint32_t mode) { return Bfloat::From(x, static_cast<Rounding>(mode)).bits; });
  Define(t, "$from_double", "f32", [](double x, uint32_t mode) {
    return static_cast<float>(mode == 0 ? x : RoundTo(kF32, x, static_cast<Rounding>(mode)));
  });
  Define(t, "$from_double", "f64", [](double x, uint32_t) { return x; });
  [&]<typename... T>(T...) { (AddToInteger<T>(t), ...); }(
      int8_t{}, int16_t{}, int32_t{}, int64_t{}, uint8_t{}, uint16_t{}, uint32_t{}, uint64_t{});
}

}  // namespace

void AddFloatOperations(OperationTable& table) {
  AddArithmetic<float>(table, "f32");
  AddArithmetic<double>(table, "f64");
  AddSingle(table);
  AddConversions(table);
}

}  // namespace gemmsmith::stand_in::ptx
