"""Complex tensors, as pairs of real ones. At a function's edge the pair is a last dimension."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from gemmsmith._torch.graph import Value, broadcast_all, concatenate
from gemmsmith._torch.lowerings.layers import dot
from gemmsmith._torch.registry import LOWERINGS, Result, find_lowering
from gemmsmith._torch.sizes import SYMBOLIC, Size

# A Fourier transform up to this long is one product, whose matrix of roots takes 128 KiB in f32 and
# so stays in L2. A longer one is split by a factor, which saves arithmetic but adds transposes.
_LONGEST_DIRECT_TRANSFORM = 128


@dataclass(frozen=True, eq=False)
class Complex:
    real: Value
    imag: Value

    @staticmethod
    def unpack(pairs: Value) -> "Complex":
        parts = (pairs.narrow(pairs.rank - 1, i, 1).reshape(pairs.shape[:-1]) for i in (0, 1))
        return Complex(*parts)

    def pack(self) -> Value:
        parts = [part.reshape((*part.shape, 1)) for part in (self.real, self.imag)]
        return concatenate(parts, self.real.rank)

    def map(self, function: Callable[[Value], Value]) -> "Complex":
        return Complex(function(self.real), function(self.imag))

    def conjugate(self) -> "Complex":
        return Complex(self.real, self.imag.apply("negate"))

    def times(
        self, other: "Complex", product: Callable[[Value, Value], Any] = Value.__mul__
    ) -> "Complex":
        return Complex(
            product(self.real, other.real) - product(self.imag, other.imag),
            product(self.real, other.imag) + product(self.imag, other.real),
        )


def concerns(node: torch.fx.Node) -> bool:
    values = pytree.tree_leaves([each.meta.get("val") for each in (node, *node.all_input_nodes)])
    return any(
        isinstance(x, complex) or (isinstance(x, torch.Tensor) and x.is_complex())
        for x in (*values, *node.args)
    )


def _cast(out: Result, x: Any) -> Complex:
    """In the wider of its own precision and the result's."""
    if isinstance(x, Complex):
        dtype = torch.promote_types(x.real.dtype, out.dtype)
        return x.map(lambda part: part.to(dtype))
    if isinstance(x, complex):
        return Complex(out.cast(x.real), out.cast(x.imag))
    real = out.cast(x)
    return Complex(real, real.like(0).expand(real.shape))


# The arguments that hold elements, as opposed to indices, sizes and settings.
_DATA = {"a", "fill_value", "other", "s", "self", "source", "src", "tensors", "value", "values"}


def _each_part(out: Result, *arguments: Any) -> Complex | list[Complex]:
    """For an op that is linear over the reals."""
    names = [argument.name for argument in out.node.target._schema.arguments]
    parts: list[list[Any]] = [[], []]
    for name, argument in zip(names, arguments, strict=True):
        if name not in _DATA and isinstance(argument, Complex | complex):
            raise NotImplementedError(f"its {name} is complex")
        for which, taken in zip(("real", "imag"), parts, strict=True):
            if name not in _DATA:
                taken.append(argument)
            elif isinstance(argument, list):
                taken.append([getattr(_cast(out, x), which) for x in argument])
            else:
                taken.append(getattr(_cast(out, argument), which))
    lowering: Any = find_lowering(out.node.target)
    real, imag = (lowering(out, *taken) for taken in parts)
    return Complex(real, imag) if isinstance(real, Value) else list(map(Complex, real, imag))


def _convert(out: Result, x: Any, *_: object) -> Complex | Value:
    if out.example.is_complex():
        return _cast(out, x)
    is_true = x.real.compare("NE", 0) | x.imag.compare("NE", 0)
    result: Value = is_true if out.dtype == torch.bool else x.real
    return result


def _divide(out: Result, a: Any, b: Any, *_: object) -> Complex:
    """Scaling the divisor first keeps its square from overflowing."""
    x, y = _cast(out, a), _cast(out, b)
    scale = y.real.apply("abs").apply("maximum", y.imag.apply("abs"))
    unit = y.map(lambda part: part / scale)
    norm = y.real * unit.real + y.imag * unit.imag
    quotient, is_zero = x.times(unit.conjugate()), scale.compare("EQ", 0)
    return Complex(
        is_zero.select(x.real / scale, quotient.real / norm),
        is_zero.select(x.imag / scale, quotient.imag / norm),
    )


def _polar(size: Value, angle: Value) -> Complex:
    return Complex(size * angle.apply("cosine"), size * angle.apply("sine"))


def _equal(out: Result, a: Any, b: Any) -> Value:
    examples = torch.fx.node.map_arg(out.node.args, lambda node: node.meta["val"])
    dtype = torch.result_type(*(0 if isinstance(x, SYMBOLIC) else x for x in examples)).to_real()
    common = dataclasses.replace(out, dtype=dtype)
    x, y = (_cast(common, each).map(lambda part: part.to(dtype)) for each in (a, b))
    return x.real.compare("EQ", y.real) & x.imag.compare("EQ", y.imag)


def _roots(like: Value, rows: int, columns: int, order: int, sign: int) -> Complex:
    """exp(sign * 2 pi i * row * column / order)."""
    row, column = (like.graph.iota((rows, columns), dim) for dim in (0, 1))
    steps = (row * column + order // 2).apply("remainder", order) - order // 2
    return _polar(like.like(1), steps.to(like.dtype) * (sign * 2 * math.pi / order))


def _transform_rows(x: Complex, sign: int) -> Complex:
    """Cooley and Tukey's split, into factors that are as equal as they can be."""
    *batch, length = x.real.shape
    n, last = int(length), len(batch)
    p = max(d for d in range(1, math.isqrt(n) + 1) if n % d == 0)
    if n <= _LONGEST_DIRECT_TRANSFORM or p == 1:
        return x.times(_roots(x.real, n, n, n, sign), lambda a, b: dot(a, b, 0, 0))

    def swapped(grid: Complex) -> Complex:
        return grid.map(lambda part: part.move(last, last + 1))

    columns = _transform_rows(swapped(x.map(lambda part: part.reshape((*batch, p, n // p)))), sign)
    rows = _transform_rows(swapped(columns.times(_roots(x.real, n // p, p, n, sign))), sign)
    return swapped(rows).map(lambda part: part.reshape((*batch, n)))


def _transform(x: Complex, dims: Sequence[int], normalization: int, forward: bool) -> Complex:
    """`normalization` is 1 to divide by the root of the length, and 2 by the length."""
    last = x.real.rank - 1
    for dim in dims:
        rows = x.map(partial(Value.move, source=dim, destination=last))
        rows = _transform_rows(rows.map(lambda part: part.fixed_from(last)), -1 if forward else 1)
        divisor = int(rows.real.shape[-1]) ** (normalization / 2)
        x = Complex(*(part.move(last, dim) / divisor for part in (rows.real, rows.imag)))
    return x


def _of_reals(out: Result, x: Value, dims: list[int], normalization: int, _half: bool) -> Complex:
    result = _transform(_cast(out, x), dims[-1:], normalization, forward=True)
    kept = result.map(lambda part: part.narrow(dims[-1], 0, out.shape[dims[-1]]))
    return _transform(kept, dims[:-1], normalization, forward=True)


def _to_reals(out: Result, x: Complex, dims: list[int], normalization: int, length: Size) -> Value:
    dim, n = dims[-1], int(length)
    half = _transform(x, dims[:-1], normalization, forward=False)
    half = half.map(lambda part: part.narrow(dim, 0, n // 2 + 1))
    flip: Any = partial(LOWERINGS["aten.flip"], out)
    rest = half.conjugate().map(lambda part: flip(part.narrow(dim, 1, (n - 1) // 2), [dim]))
    whole = Complex(
        *(concatenate(pair, dim) for pair in zip(*map(_parts, (half, rest)), strict=True))
    )
    return _transform(whole, [dim], normalization, forward=False).real


def _parts(x: Complex) -> tuple[Value, Value]:
    return x.real, x.imag


_LINEAR = (
    "add alias cat clone constant_pad_nd copy cumsum detach diagonal expand fill flip full "
    "full_like gather index index_select lift_fresh_copy mean neg permute repeat scalar_tensor "
    "select select_scatter slice slice_scatter split_with_sizes squeeze sub sum unfold unsqueeze "
    "_unsafe_view where empty broadcast_in_dim collapse_view reshape rev split_dim transpose "
    "view_of"
)
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys([*_LINEAR.split(), "view.default"], _each_part),
    **dict.fromkeys(["_to_copy", "convert_element_type"], _convert),
    **dict.fromkeys(["_conj", "conj_physical", "_conj_physical"], lambda out, x: x.conjugate()),
    **dict.fromkeys(
        ["matmul", "mm", "bmm", "mv", "dot"],
        lambda out, a, b, *_: a.times(b, partial(LOWERINGS["aten.mm.default"], out)),
    ),
    "_assert_tensor_metadata": lambda *_: [],
    "view_as_complex": lambda out, x: Complex.unpack(x),
    "view_as_real": lambda out, x: x.pack(),
    "complex": lambda out, a, b: Complex(*broadcast_all([a, b])),
    "polar": lambda out, size, angle: _polar(size, angle),
    "abs": lambda out, x: LOWERINGS["prims.hypot"](out, x.real, x.imag),
    "angle": lambda out, x: x.imag.apply("atan2", x.real),
    "exp": lambda out, x: _polar(x.real.apply("exponential"), x.imag),
    "mul": lambda out, a, b: _cast(out, a).times(_cast(out, b)),
    "div": _divide,
    "reciprocal": lambda out, x: _divide(out, 1, x),
    "eq": _equal,
    "ne": lambda out, a, b: ~_equal(out, a, b),
    "_fft_c2c": lambda out, *arguments: _transform(*arguments),
    "_fft_r2c": _of_reals,
    "_fft_c2r": _to_reals,
}


def find_rule(op: object) -> Callable[..., Any] | None:
    """A lowering whose Result has the type of the parts."""
    name = str(op).partition(".")[2]
    rule = _RULES.get(name) or _RULES.get(name.partition(".")[0])
    return None if rule is _each_part and find_lowering(op) is None else rule
