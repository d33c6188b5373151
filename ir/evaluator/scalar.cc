#include "ir/evaluator/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>

#include "llvm/Support/MathExtras.h"

namespace gemmsmith::evaluator {
namespace {

using enum Elementwise;

bool IsSigned(ElementType type) {
  return type == proto::I8 || type == proto::I16 || type == proto::I32 || type == proto::I64;
}

Bits Mask(int width) { return llvm::maskTrailingOnes<Bits>(width); }

// Both supported architectures are little-endian, so an element lies at the start of its Bits.
double Decode(ElementType type, Bits bits) { return LoadElement(type, &bits, 0); }

Bits Encode(ElementType type, double value) {
  Bits bits = 0;
  StoreElement(type, &bits, 0, value);
  return bits;
}

// Newton's method on log(erfc), which is nearly a parabola, or near 0 on erf itself.
double InverseErf(double y) {
  const double size = std::abs(y);
  if (!(size < 1)) return size == 1 ? y * INFINITY : NAN;
  const bool tail = size > 0.5;
  double x = tail ? std::sqrt(-std::log(1 - size)) : size;
  for (int step = 0; step < 8; ++step) {
    const double slope = 2 * std::numbers::inv_sqrtpi * std::exp(-x * x);
    x += (tail ? std::log(std::erfc(x) / (1 - size)) * std::erfc(x) : size - std::erf(x)) / slope;
  }
  return std::copysign(x, y);
}

double Larger(double a, double b) {
  return std::isnan(a) || a > b || (a == b && !std::signbit(a)) ? a : b;
}

double Smaller(double a, double b) { return -Larger(-a, -b); }

// clang-format off
double OnFloats(Elementwise kind, double a, double b, double c) {
  switch (kind) {
    case kAbs: return std::abs(a);
    case kAcos: return std::acos(a);
    case kAcosh: return std::acosh(a);
    case kAdd: return a + b;
    case kAsin: return std::asin(a);
    case kAsinh: return std::asinh(a);
    case kAtan: return std::atan(a);
    case kAtan2: return std::atan2(a, b);
    case kAtanh: return std::atanh(a);
    case kCbrt: return std::cbrt(a);
    case kCeil: return std::ceil(a);
    case kClamp: return Smaller(Larger(b, a), c);
    case kCosh: return std::cosh(a);
    case kCosine: return std::cos(a);
    case kDivide: return a / b;
    case kErf: return std::erf(a);
    case kErfInv: return InverseErf(a);
    case kErfc: return std::erfc(a);
    case kExponential: return std::exp(a);
    case kExponentialMinusOne: return std::expm1(a);
    case kFloor: return std::floor(a);
    case kIsFinite: return std::isfinite(a) ? 1 : 0;
    case kLog: return std::log(a);
    case kLogPlusOne: return std::log1p(a);
    case kLogistic: return a < 0 ? std::exp(a) / (1 + std::exp(a)) : 1 / (1 + std::exp(-a));
    case kMaximum: return Larger(a, b);
    case kMinimum: return Smaller(a, b);
    case kMultiply: return a * b;
    case kNegate: return -a;
    case kPower: return std::pow(a, b);
    case kRemainder: return std::fmod(a, b);
    case kRoundNearestAfz: return std::round(a);
    case kRoundNearestEven: return std::nearbyint(a);
    case kRsqrt: return 1 / std::sqrt(a);
    case kSign: return a == 0 || std::isnan(a) ? a : std::copysign(1.0, a);
    case kSine: return std::sin(a);
    case kSinh: return std::sinh(a);
    case kSqrt: return std::sqrt(a);
    case kSquare: return a * a;
    case kSubtract: return a - b;
    case kTan: return std::tan(a);
    case kTanh: return std::tanh(a);
    default: return NAN;  // The verifier allows no other op on floats.
  }
}
// clang-format on

// The result may have bits above the type's.
Bits IntegerPower(ElementType type, Bits base, Bits exponent) {
  if (ToIndex(type, exponent) < 0 && base != 1 && ToIndex(type, base) != -1) return 0;
  Bits result = 1;
  for (; exponent != 0; exponent >>= 1, base *= base) {
    if ((exponent & 1) != 0) result *= base;
  }
  return result;
}

// As in XLA, x / 0 has every bit set, and the most negative value over -1 is itself.
Bits Quotient(ElementType type, Bits a, Bits b) {
  if (b == 0) return ~Bits{0};
  if (!IsSigned(type)) return a / b;
  return ToIndex(type, b) == -1 ? -a : ToIndex(type, a) / ToIndex(type, b);
}

// clang-format off
Bits OnIntegers(Elementwise kind, ElementType type, Bits a, Bits b, Bits c) {
  const int width = BitWidth(type);
  const Bits shifts = width;
  const auto less = [&](Bits x, Bits y) { return OrderKey(type, x) < OrderKey(type, y); };
  switch (kind) {
    case kAbs: return less(a, 0) ? -a : a;
    case kAdd: return type == proto::I1 ? a | b : a + b;
    case kAnd: return a & b;
    case kClamp: return std::min(std::max(b, a, less), c, less);
    case kCountLeadingZeros: return width - std::bit_width(a);
    case kDivide: return Quotient(type, a, b);
    case kMaximum: return std::max(a, b, less);
    case kMinimum: return std::min(a, b, less);
    case kMultiply: return a * b;
    case kNegate: return -a;
    case kNot: return ~a;
    case kOr: return a | b;
    case kPopcnt: return std::popcount(a);
    case kPower: return IntegerPower(type, a, b);
    case kRemainder: return a - Quotient(type, a, b) * b;
    case kShiftLeft: return b < shifts ? a << b : 0;
    case kShiftRightArithmetic: return llvm::SignExtend64(a, width) >> std::min<Bits>(b, 63);
    case kShiftRightLogical: return b < shifts ? a >> b : 0;
    case kSign: return less(a, 0) ? ~Bits{0} : static_cast<Bits>(a != 0);
    case kSquare: return a * a;
    case kSubtract: return a - b;
    case kXor: return a ^ b;
    default: return 0;  // The verifier allows no other op on integers.
  }
}
// clang-format on

bool Compare(const ScalarOp& op, Bits a, Bits b) {
  if (IsFloat(op.type) && !op.total_order) {
    const double x = Decode(op.type, a);
    const double y = Decode(op.type, b);
    if (std::isunordered(x, y)) return op.if_unordered;
    if (x == y) return op.if_equal;
  }
  if (a == b) return op.if_equal;
  return OrderKey(op.type, a) < OrderKey(op.type, b) ? op.if_less : op.if_greater;
}

// Rounds the fraction to even, and then flushes what the narrower exponent cannot reach.
Bits ReducePrecision(const ScalarOp& op, Bits bits) {
  if (std::isnan(Decode(op.type, bits))) return bits;
  const int fraction = -std::ilogb(Epsilon(op.type));
  const int exponent = BitWidth(op.type) - 1 - fraction;
  const Bits sign = bits & ~Mask(exponent + fraction);
  Bits size = bits ^ sign;
  if (const int dropped = fraction - op.mantissa_bits; dropped > 0) {
    size = (size + Mask(dropped - 1) + (size >> dropped & 1)) & ~Mask(dropped);
  }
  if (op.exponent_bits < exponent) {
    const Bits bias = Mask(exponent - 1);
    const Bits reach = Mask(op.exponent_bits - 1);
    if (size >> fraction > bias + reach) return sign | Mask(exponent) << fraction;
    if (size >> fraction <= bias - reach) return sign;
  }
  return sign | size;
}

}  // namespace

int BitWidth(ElementType type) {
  return type == proto::I1 ? 1 : 8 * static_cast<int>(ByteWidth(type));
}

int64_t ToIndex(ElementType type, Bits bits) {
  if (IsSigned(type)) return llvm::SignExtend64(bits, BitWidth(type));
  return static_cast<int64_t>(std::min<Bits>(bits, std::numeric_limits<int64_t>::max()));
}

int64_t OrderKey(ElementType type, Bits bits) {
  const int64_t value = llvm::SignExtend64(bits, BitWidth(type));
  if (IsFloat(type)) return value < 0 ? value ^ std::numeric_limits<int64_t>::max() : value;
  return IsSigned(type) ? value : static_cast<int64_t>(bits ^ Bits{1} << 63);
}

Bits Convert(ElementType from, ElementType to, Bits bits) {
  if (from == to) return bits;
  if (IsFloat(from)) return Encode(to, Decode(from, bits));
  if (to == proto::I1) return static_cast<Bits>(bits != 0);
  const bool negative = ToIndex(from, bits) < 0;
  if (negative) bits = ToIndex(from, bits);
  if (!IsFloat(to)) return bits & Mask(BitWidth(to));
  Bits size = negative ? -bits : bits;
  // On the way to a narrower float, bits that a double would round off must stay visible.
  if (to != proto::F64 && size >> 53 != 0 && (size & Mask(11)) != 0) {
    size = (size & ~Mask(11)) | Bits{1} << 11;
  }
  return Encode(to, negative ? -static_cast<double>(size) : static_cast<double>(size));
}

Bits ScalarOp::Apply(Bits a, Bits b, Bits c) const {
  if (kind == kSelect) return a != 0 ? b : c;
  if (kind == kBitcastConvert) return a;
  if (kind == kConvert) return Convert(type, result, a);
  if (kind == kCompare) return static_cast<Bits>(Compare(*this, a, b));
  if (kind == kReducePrecision) return ReducePrecision(*this, a);
  if (!IsFloat(type)) return OnIntegers(kind, type, a, b, c) & Mask(BitWidth(type));
  return Encode(result, OnFloats(kind, Decode(type, a), Decode(type, b),
                                 kind == kClamp ? Decode(type, c) : 0));
}

void ScalarProgram::operator()(const Bits* given, Bits* returned) {
  std::copy_n(given, arguments, slots.begin());
  for (const Step& step : steps) {
    const auto [a, b, c] = step.operands;
    slots[step.result] = step.op.Apply(slots[a], slots[b], slots[c]);
  }
  for (int slot : results) *returned++ = slots[slot];
}

ScalarFunction FunctionOf(const ScalarOp& op, int operands) {
  return [op, operands](const Bits* given, Bits* returned) {
    *returned = op.Apply(given[0], operands > 1 ? given[1] : 0, operands > 2 ? given[2] : 0);
  };
}

}  // namespace gemmsmith::evaluator
