"""Elementwise ops."""

import math
from functools import partial

import torch

from gemmsmith._torch.graph import Operand, Value, accumulator
from gemmsmith._torch.registry import Result, lowers
from gemmsmith._torch.sizes import SYMBOLIC, Scalar

_SAME_NAME = "abs atan2 log maximum minimum rsqrt sqrt tan tanh"
_CHLO = "acos acosh asin asinh atan atanh cosh erf erfc sinh"
_DIRECT = {
    **{name: name for name in _SAME_NAME.split()},
    **{name: f"chlo.{name}" for name in _CHLO.split()},
    "bitwise_and __and__": "and",
    "bitwise_left_shift __lshift__": "shift_left",
    "bitwise_not": "not",
    "bitwise_or __or__": "or",
    "bitwise_xor __xor__": "xor",
    "cos": "cosine",
    "erfinv": "chlo.erf_inv",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "logical_and": "and",
    "logical_not": "not",
    "logical_or": "or",
    "logical_xor": "xor",
    "neg": "negate",
    "sigmoid": "logistic",
    "sin": "sine",
}


def _is_exact(number: Scalar, dtype: torch.dtype) -> bool:
    return (
        not isinstance(number, SYMBOLIC) and torch.tensor(float(number)).to(dtype).item() == number
    )


def _operands(out: Result, *operands: Operand, scales: bool = False) -> list[Value]:
    """In the result's type, unless a number would be rounded there: PyTorch keeps it in f32.

    It does the same for a tensor of rank 0 that `scales` another, as a factor or a divisor.
    """
    dtype, last = out.dtype, operands[-1]
    if accumulator(dtype) != dtype:
        numbers = [x for x in operands if not isinstance(x, Value)]
        is_wider = scales and isinstance(last, Value) and last.rank == 0 and last.dtype != dtype
        if is_wider or not all(_is_exact(x, dtype) for x in numbers):
            dtype = accumulator(dtype)
    return [out.cast(x, dtype) for x in operands]


def _direct(op: str, out: Result, *operands: Operand) -> Value:
    first, *others = _operands(out, *operands)
    return first.apply(op, *others)


def _round(op: str, out: Result, x: Value) -> Value:
    return x.apply(op) if x.dtype.is_floating_point else x


def _common_type(a: Operand, b: Operand) -> torch.dtype:
    def stand_in(x: Operand) -> torch.Tensor | Scalar:
        if isinstance(x, Value):
            return torch.empty([1] * x.rank, dtype=x.dtype, device="meta")
        return x.node.pytype(1) if isinstance(x, SYMBOLIC) else x

    dtype: torch.dtype = torch.result_type(stand_in(a), stand_in(b))
    return dtype


def _compare(direction: str, out: Result, a: Operand, b: Operand) -> Value:
    return out.cast(a, _common_type(a, b)).compare(direction, b)


for _names, _op in _DIRECT.items():
    lowers(_names)(partial(_direct, _op))
for _names, _op in ("ceil", "ceil"), ("floor", "floor"), ("round.default", "round_nearest_even"):
    lowers(_names)(partial(_round, _op))
for _names in ("eq", "ne", "lt", "le", "gt", "ge"):
    lowers(_names)(partial(_compare, _names.upper()))


def scaled(x: Value, factor: Scalar) -> Value:
    return x if not isinstance(factor, SYMBOLIC) and factor == 1 else x * factor


@lowers("add")
def _add(out: Result, a: Operand, b: Operand, alpha: Scalar) -> Value:
    x, y = _operands(out, a, b)
    return x + scaled(y, alpha)


@lowers("sub")
def _subtract(out: Result, a: Operand, b: Operand, alpha: Scalar) -> Value:
    x, y = _operands(out, a, b)
    return x - scaled(y, alpha)


@lowers("mul")
def _multiply(out: Result, a: Operand, b: Operand) -> Value:
    x, y = _operands(out, a, b, scales=True)
    return x * y


@lowers("trunc")
def _truncate(out: Result, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return x
    return x.compare("LT", 0).select(x.apply("ceil"), x.apply("floor"))


def _has_wrong_sign(remainder: Value, divisor: Value) -> Value:
    """Whether a truncating division differs from a flooring one."""
    signs_differ = remainder.compare("LT", 0).compare("NE", divisor.compare("LT", 0))
    return remainder.compare("NE", 0) & signs_differ


def _dividend_and_divisor(out: Result, a: Operand, b: Operand, scales: bool = False) -> list[Value]:
    x, y = _operands(out, a, b, scales=scales)
    if not y.dtype.is_floating_point and 0 not in out.shape and (isinstance(b, Value) or b == 0):
        out.graph.require(y.compare("NE", 0), "an integer is divided by zero")
    return [x, y]


@lowers("fmod")
def _truncated_remainder(out: Result, a: Operand, b: Operand) -> Value:
    x, y = _dividend_and_divisor(out, a, b)
    return x.apply("remainder", y)


@lowers("div")
def _divide(out: Result, a: Operand, b: Operand, rounding: str | None = None) -> Value:
    x, y = _dividend_and_divisor(out, a, b, scales=True)
    if rounding != "floor":
        return _truncate(out, x / y) if rounding else x / y
    remainder = x.apply("remainder", y)
    quotient = (x - remainder) / y - _has_wrong_sign(remainder, y)
    if not x.dtype.is_floating_point:
        return quotient
    return y.compare("EQ", 0).select(x / y, quotient.apply("round_nearest_even"))


@lowers("remainder")
def _remainder(out: Result, a: Operand, b: Operand) -> Value:
    x, y = _dividend_and_divisor(out, a, b)
    remainder = x.apply("remainder", y)
    return _has_wrong_sign(remainder, y).select(remainder + y, remainder)


@lowers("bitwise_right_shift __rshift__")
def _shift_right(out: Result, a: Operand, b: Operand) -> Value:
    kind = "arithmetic" if out.dtype.is_signed else "logical"
    return _direct(f"shift_right_{kind}", out, a, b)


@lowers("reciprocal")
def _reciprocal(out: Result, x: Value) -> Value:
    return out.cast(1) / x


@lowers("pow")
def _power(out: Result, base: Operand, exponent: Operand) -> Value:
    x, y = _operands(out, base, exponent)
    if isinstance(exponent, SYMBOLIC):
        return x.apply("power", y)
    if exponent in (2, 3):
        return x * x if exponent == 2 else x * x * x
    if exponent in (0.5, -0.5):
        return x.apply("sqrt" if exponent == 0.5 else "rsqrt")
    return x.apply("power", y)


def _logarithm(base: int, out: Result, x: Value) -> Value:
    """Exact at the powers of `base`, since its result is often rounded to a whole number."""
    x = out.cast(x).to(torch.float64)
    y = x.apply("log") / math.log(base)
    if out.dtype != torch.float64:
        return y
    whole = y.apply("round_nearest_even")
    # So near a power, the true logarithm is within half a unit in the last place of `whole`.
    distance = (x.like(base).apply("power", whole) / x - 1).apply("abs")
    return distance.compare("LE", whole.apply("abs") * (math.log(base) * 2**-54)).select(whole, y)


lowers("log2")(partial(_logarithm, 2))
lowers("log10")(partial(_logarithm, 10))


@lowers("exp2")
def _exp2(out: Result, x: Value) -> Value:
    return out.cast(2).apply("power", x)


def _ignoring_nan(op: str, out: Result, a: Operand, b: Operand) -> Value:
    x, y = _operands(out, a, b)
    return x.is_nan().select(y, y.is_nan().select(x, x.apply(op, y)))


lowers("prims.fmax")(partial(_ignoring_nan, "maximum"))
lowers("prims.fmin")(partial(_ignoring_nan, "minimum"))


@lowers("sign")
def _sign(out: Result, x: Value) -> Value:
    if not x.dtype.is_signed:
        return x.compare("NE", 0)
    return x.compare("GT", 0).to(x.dtype) - x.compare("LT", 0)


@lowers("isnan")
def _is_nan(out: Result, x: Value) -> Value:
    return x.is_nan()


@lowers("isinf")
def _is_infinite(out: Result, x: Value) -> Value:
    if not x.dtype.is_floating_point:
        return out.graph.full(out.shape, False, torch.bool)
    return x.apply("abs").compare("EQ", math.inf)


@lowers("where.self")
def _where(out: Result, condition: Value, a: Operand, b: Operand) -> Value:
    return condition.to(torch.bool).select(out.cast(a), b)


@lowers("clamp hardtanh")
def _clamp(out: Result, x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = out.cast(x)
    if low is not None:
        x = x.apply("maximum", low)
    return x if high is None else x.apply("minimum", high)


@lowers("relu")
def _relu(out: Result, x: Value) -> Value:
    return x.apply("maximum", 0)


@lowers("gelu")
def _gelu(out: Result, x: Value, approximate: str) -> Value:
    x = x.widened()
    if approximate == "tanh":
        inner = (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)
        return x * ((inner.apply("tanh") + 1) * 0.5)
    return x * 0.5 * ((x * math.sqrt(0.5)).apply("chlo.erf") + 1)


@lowers("angle")
def _angle(out: Result, x: Value) -> Value:
    return out.cast(0).apply("atan2", x)
