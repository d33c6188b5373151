"""Special functions and the bits of floats, as PyTorch's primitives name them."""

import math
from collections.abc import Sequence
from functools import partial

import torch

from gemmsmith._torch.graph import Operand, Value, broadcast_all
from gemmsmith._torch.registry import Result, lowers
from gemmsmith._torch.spelling import INTEGER_OF_SIZE

# From here, the asymptotic series of I0 and I1 reach an f64's precision before they diverge.
_LARGE_FOR_BESSEL = 25
# From here erfc(x) nears the end of an f64's range, and the asymptotic series is exact.
_LARGE_FOR_ERFC = 20
# Enough for either on its side of those limits.
_POWER_TERMS, _ASYMPTOTIC_TERMS = 48, 16


def _bits(x: Value) -> Value:
    return x.apply("bitcast_convert", dtype=INTEGER_OF_SIZE[x.dtype.itemsize])


def _wide(out: Result, x: Operand) -> Value:
    return out.cast(x).to(torch.float64)


@lowers("prims.signbit")
def _sign_bit(out: Result, x: Value) -> Value:
    return (_bits(x) if x.dtype.is_floating_point else x).compare("LT", 0)


@lowers("prims.nextafter")
def _next_after(out: Result, a: Operand, b: Operand) -> Value:
    x, goal = broadcast_all([out.cast(a), out.cast(b)])
    bits = _bits(x)
    outwards = goal.compare("GT", x).compare("EQ", x.compare("GT", 0))
    least = (_bits(goal) & bits.identity_of("maximum")) | 1
    stepped = x.compare("EQ", 0).select(least, outwards.select(bits + 1, bits - 1))
    moved = x.compare("EQ", goal).select(goal, stepped.apply("bitcast_convert", dtype=x.dtype))
    return (x.is_nan() | goal.is_nan()).select(x + goal, moved)


@lowers("prims.frexp")
def _fraction_and_exponent(out: Result, x: Value) -> list[Value]:
    x = x.to(torch.float64)
    is_subnormal = x.apply("abs").compare("LT", torch.finfo(x.dtype).tiny)
    bits = _bits(is_subnormal.select(x * 2.0**64, x))
    field = bits.apply("shift_right_logical", 52) & 0x7FF
    fraction = ((bits & ~(0x7FF << 52)) | (1022 << 52)).apply("bitcast_convert", dtype=x.dtype)
    ordinary = field.compare("NE", 0) & field.compare("NE", 0x7FF)
    exponent = field - is_subnormal.select(field.like(1022 + 64), 1022)
    return [ordinary.select(fraction, x), ordinary.select(exponent, 0)]


@lowers("prims.hypot")
def _hypotenuse(out: Result, a: Operand, b: Operand) -> Value:
    x, y = (_wide(out, each).apply("abs") for each in (a, b))
    larger = x.apply("maximum", y)
    ratio = larger.compare("EQ", 0).select(larger, x.apply("minimum", y) / larger)
    infinite = x.compare("EQ", math.inf) | y.compare("EQ", math.inf)
    return (~infinite).select(larger * (ratio * ratio + 1).apply("sqrt"), math.inf)


@lowers("prims.lgamma")
def _log_gamma(out: Result, x: Value) -> Value:
    return out.cast(x).apply("chlo.lgamma")


@lowers("prims.digamma")
def _digamma(out: Result, x: Value) -> Value:
    """At zero, PyTorch gives the limit from the side that the sign names."""
    x = out.cast(x)
    return x.compare("EQ", 0).select(x.like(-1) / x, x.apply("chlo.digamma"))


@lowers("polygamma")
def _polygamma(out: Result, order: int, x: Value) -> Value:
    if order == 0:
        return _digamma(out, x)
    return _zeta(out, order + 1, x) * ((-1.0) ** (order + 1) * math.factorial(order))


@lowers("prims.zeta")
def _zeta(out: Result, s: Operand, q: Operand) -> Value:
    """At every pole, PyTorch gives infinity."""
    s, q = _wide(out, s), _wide(out, q)
    is_pole = q.compare("LE", 0) & q.compare("EQ", q.apply("floor")) & s.compare("GE", 1)
    return (~is_pole).select(s.apply("chlo.zeta", q), math.inf)


def _series(x: Value, ratios: Sequence[float]) -> Value:
    """1 + r0 x + r0 r1 x^2 + ..."""
    total = x.like(1)
    for ratio in reversed(ratios):
        total = total * x * ratio + 1
    return total


def _modified_bessel(order: int, scaled: bool, out: Result, x: Value) -> Value:
    """Of the first kind. The `scaled` ones are divided by exp(|x|)."""
    x = _wide(out, x)
    size = x.apply("abs")
    small = _series(x * x / 4, [1 / (k * (k + order)) for k in range(1, _POWER_TERMS)])
    ratios = [((2 * k - 1) ** 2 - 4 * order) / (8 * k) for k in range(1, _ASYMPTOTIC_TERMS)]
    large = _series(x.like(1) / size, ratios) * (size * (2 * math.pi)).apply("rsqrt")
    if order == 1:
        small, large = small * x / 2, large * x.apply("sign")
    if scaled:
        small = small / size.apply("exponential")
    else:
        large = large * size.apply("exponential")
    return size.compare("LT", _LARGE_FOR_BESSEL).select(small, large)


for _order in (0, 1):
    lowers(f"prims.bessel_i{_order} special_modified_bessel_i{_order}")(
        partial(_modified_bessel, _order, False)
    )
    lowers(f"prims.bessel_i{_order}e")(partial(_modified_bessel, _order, True))


def _scaled_erfc(x: Value) -> Value:
    ratios = [0.5 - k for k in range(1, _ASYMPTOTIC_TERMS)]
    large = _series(x.like(1) / (x * x), ratios) / (x * math.sqrt(math.pi))
    small = (x * x).apply("exponential") * x.apply("chlo.erfc")
    return x.compare("LT", _LARGE_FOR_ERFC).select(small, large)


lowers("prims.erfcx")(lambda out, x: _scaled_erfc(_wide(out, x)))


@lowers("prims.ndtri")
def _normal_quantile(out: Result, p: Value) -> Value:
    """In the tails, 2p - 1 would lose p's digits, so Newton's method solves for its logarithm."""
    p = _wide(out, p)
    tail = p.apply("minimum", p.like(1) - p)
    logarithm = tail.apply("log")
    z = (logarithm * -1).apply("sqrt")
    for _ in range(5):  # It starts within a third, and each step doubles the digits.
        scaled = _scaled_erfc(z)
        z += ((scaled / 2).apply("log") - z * z - logarithm) * scaled * (math.sqrt(math.pi) / 2)
    in_tail = tail.compare("GT", 0) & tail.compare("LT", 0.01)
    return in_tail.select(z * (p - 0.5).apply("sign"), (p * 2 - 1).apply("chlo.erf_inv")) * 2**0.5
