// Each function moves its argument up by a recurrence, and then sums an asymptotic series.

#include "compiler/import/special_functions.h"

#include <array>
#include <cmath>
#include <numbers>

#include "ir/stablehlo/elementwise.h"
#include "ir/stablehlo/ops.h"
#include "ir/types.h"

namespace gemmsmith {
namespace {

using mlir::Value;
using enum Elementwise;
using enum stablehlo::ComparisonDirection;

// From an argument of 12, the last of these terms is below an f64's precision.
constexpr int kShift = 12;

// The Bernoulli numbers B2, B4, ...
constexpr std::array<double, 9> kBernoulli = {1.0 / 6,   -1.0 / 30,     1.0 / 42,
                                              -1.0 / 30, 5.0 / 66,      -691.0 / 2730,
                                              7.0 / 6,   -3617.0 / 510, 43867.0 / 798};

class Formulas {
 public:
  Formulas(mlir::ImplicitLocOpBuilder& builder, Value like)
      : builder_(builder), type_(TypeOf(like).clone(builder.getF64Type())) {}

  Value Convert(Value value, mlir::Type element) {
    return CreateElementwise(builder_, builder_.getLoc(), kConvert, value, element);
  }
  Value Widen(Value value) { return Convert(value, type_.getElementType()); }

  // By the Euler-Maclaurin formula. It holds for q > -kShift / 2 or so, and a lower q is reflected:
  // for a whole s, the terms below zero are zeta(s, 1 - f) - zeta(s, 1 - q), f being q's fraction.
  Value Zeta(Value s, Value q) {
    const Value negative = Is(q, LT, 0);
    const Value fraction = Op(kSubtract, q, Op(kFloor, q));
    const Value below = Op(kSubtract, PositiveZeta(s, Op(kSubtract, Number(1), fraction)),
                           PositiveZeta(s, Op(kSubtract, Number(1), q)));
    const Value above = PositiveZeta(s, Op(kSelect, negative, fraction, q));
    const Value odd = Is(Op(kRemainder, s, Number(2)), NE, 0);
    const Value both = Op(kAdd, above, Op(kSelect, odd, Op(kNegate, below), below));
    Value result = Op(kSelect, negative, both, above);
    result = Op(kSelect, IsPole(q), Op(kSelect, odd, Number(NAN), Number(INFINITY)), result);
    result = Op(kSelect, Op(kAnd, Is(q, LE, 0), Op(kNot, IsWhole(s))), Number(NAN), result);
    result = Op(kSelect, Is(s, EQ, 1), Number(INFINITY), result);
    return Op(kSelect, Is(s, LT, 1), Number(NAN), result);
  }

  Value Polygamma(Value n, Value x) {
    const Value order = Op(kAdd, n, Number(1));
    const Value size = Op(kMultiply, Op(kExponential, PositiveLogGamma(order)), Zeta(order, x));
    const Value even = Is(Op(kRemainder, n, Number(2)), EQ, 0);
    Value result = Op(kSelect, even, Op(kNegate, size), size);
    result = Op(kSelect, Is(n, EQ, 0), Digamma(x), result);
    return Op(kSelect, Op(kAnd, IsWhole(n), Is(n, GE, 0)), result, Number(NAN));
  }

  // Below zero, digamma(x) = digamma(1 - x) - pi / tan(pi * x).
  Value Digamma(Value x) {
    const Value negative = Is(x, LT, 0);
    const Value y = Op(kSelect, negative, Op(kSubtract, Number(1), x), x);
    const Value a = Op(kAdd, y, Number(kShift));
    Value result = Op(kSubtract, Op(kLog, a), Op(kDivide, Number(0.5), a));
    result = Op(kSubtract, result, Series(a, [](double k) { return 1 / k; }));
    for (int k = kShift - 1; k >= 0; --k) {
      result = Op(kSubtract, result, Op(kDivide, Number(1), Op(kAdd, y, Number(k))));
    }
    const Value pi = Number(std::numbers::pi);
    const Value angle = Op(kMultiply, pi, Op(kSubtract, x, Op(kRoundNearestEven, x)));
    const Value reflected = Op(kSubtract, result, Op(kDivide, pi, Op(kTan, angle)));
    return Op(kSelect, IsPole(x), Number(NAN), Op(kSelect, negative, reflected, result));
  }

  // Below zero, gamma(x) * gamma(1 - x) = pi / sin(pi * x).
  Value LogGamma(Value x) {
    const Value negative = Is(x, LT, 0);
    const Value log = PositiveLogGamma(Op(kSelect, negative, Op(kSubtract, Number(1), x), x));
    const Value pi = Number(std::numbers::pi);
    const Value angle = Op(kMultiply, pi, Op(kSubtract, x, Op(kRoundNearestEven, x)));
    const Value both = Op(kLog, Op(kDivide, pi, Op(kAbs, Op(kSine, angle))));
    Value result = Op(kSelect, negative, Op(kSubtract, both, log), log);
    result = Op(kSelect, Op(kOr, Is(x, EQ, 1), Is(x, EQ, 2)), Number(0), result);
    return Op(kSelect, Op(kOr, IsPole(x), Is(x, EQ, INFINITY)), Number(INFINITY), result);
  }

 private:
  template <typename... Operands>
  Value Op(Elementwise kind, Operands... operands) {
    return CreateElementwise(builder_, builder_.getLoc(), kind, {operands...});
  }

  Value Number(double value) {
    return stablehlo::ConstantOp::create(builder_, mlir::DenseElementsAttr::get(type_, value));
  }

  Value Is(Value value, stablehlo::ComparisonDirection direction, double bound) {
    return stablehlo::CompareOp::create(builder_, value, Number(bound), direction);
  }

  Value IsWhole(Value value) {
    return stablehlo::CompareOp::create(builder_, value, Op(kFloor, value), EQ);
  }

  Value IsPole(Value value) { return Op(kAnd, Is(value, LE, 0), IsWhole(value)); }

  // The sum over k = 1, 2, ... of B2k * weight(2k) / a^2k.
  Value Series(Value a, double (*weight)(double)) {
    const Value square = Op(kSquare, a);
    Value sum = Number(0);
    for (int k = kBernoulli.size(); k > 0; --k) {
      sum = Op(kDivide, Op(kAdd, sum, Number(kBernoulli[k - 1] * weight(2 * k))), square);
    }
    return sum;
  }

  Value PositiveZeta(Value s, Value q) {
    const Value exponent = Op(kNegate, s);
    Value sum = Op(kPower, q, exponent);
    for (int k = 1; k < kShift; ++k) {
      sum = Op(kAdd, sum, Op(kPower, Op(kAdd, q, Number(k)), exponent));
    }
    const Value a = Op(kAdd, q, Number(kShift));
    Value tail = Op(kAdd, Op(kDivide, a, Op(kSubtract, s, Number(1))), Number(0.5));
    Value factor = Op(kDivide, s, Op(kMultiply, a, Number(2)));  // s(s+1).../((2k)! a^(2k-1)).
    for (int k = 1; k <= std::ssize(kBernoulli); ++k) {
      tail = Op(kAdd, tail, Op(kMultiply, factor, Number(kBernoulli[k - 1])));
      const Value rising =
          Op(kMultiply, Op(kAdd, s, Number(2 * k - 1)), Op(kAdd, s, Number(2 * k)));
      const Value divisor = Op(kMultiply, Op(kSquare, a), Number((2 * k + 1) * (2 * k + 2)));
      factor = Op(kMultiply, factor, Op(kDivide, rising, divisor));
    }
    const Value power = Op(kPower, a, exponent);
    return Op(kSelect, Is(power, EQ, 0), sum, Op(kAdd, sum, Op(kMultiply, power, tail)));
  }

  // For x > 0, by Stirling's series. A large x is not moved, since the product would overflow.
  Value PositiveLogGamma(Value x) {
    Value product = x;
    for (int k = 1; k < kShift; ++k) product = Op(kMultiply, product, Op(kAdd, x, Number(k)));
    const Value small = Is(x, LT, kShift);
    const Value a = Op(kSelect, small, Op(kAdd, x, Number(kShift)), x);
    const Value series = Series(a, [](double k) { return 1 / (k * (k - 1)); });
    Value log = Op(kMultiply, Op(kSubtract, a, Number(0.5)), Op(kLog, a));
    log = Op(kAdd, log, Op(kMultiply, a, Op(kSubtract, series, Number(1))));
    log = Op(kAdd, log, Number(std::log(2 * std::numbers::pi) / 2));
    return Op(kSelect, small, Op(kSubtract, log, Op(kLog, product)), log);
  }

  mlir::ImplicitLocOpBuilder& builder_;
  mlir::RankedTensorType type_;
};

}  // namespace

Value CreateZeta(mlir::ImplicitLocOpBuilder& builder, Value s, Value q) {
  Formulas formulas(builder, s);
  const Value wide = formulas.Widen(s);
  return formulas.Convert(formulas.Zeta(wide, formulas.Widen(q)), ElementOf(s));
}

Value CreateLogGamma(mlir::ImplicitLocOpBuilder& builder, Value x) {
  Formulas formulas(builder, x);
  return formulas.Convert(formulas.LogGamma(formulas.Widen(x)), ElementOf(x));
}

Value CreateDigamma(mlir::ImplicitLocOpBuilder& builder, Value x) {
  Formulas formulas(builder, x);
  return formulas.Convert(formulas.Digamma(formulas.Widen(x)), ElementOf(x));
}

Value CreatePolygamma(mlir::ImplicitLocOpBuilder& builder, Value n, Value x) {
  Formulas formulas(builder, n);
  const Value wide = formulas.Widen(n);
  return formulas.Convert(formulas.Polygamma(wide, formulas.Widen(x)), ElementOf(n));
}

}  // namespace gemmsmith
