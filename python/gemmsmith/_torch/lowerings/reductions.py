"""Reductions, scans and sorts."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from gemmsmith._torch.graph import Value, accumulator
from gemmsmith._torch.registry import Result, lowers
from gemmsmith._torch.sizes import Size, is_static, known
from gemmsmith._torch.spelling import array, pairs

Dims = int | Sequence[int] | None


def _dims(x: Value, dims: Dims) -> list[int]:
    """No dimensions means all of them."""
    return [dims] if isinstance(dims, int) else list(dims or range(x.rank))


def _reduce(op: str, out: Result, x: Value, dims: Dims = None, *_: object) -> Value:
    x = out.cast(x)
    return (x.widened() if op in ("add", "multiply") else x).reduce(op, _dims(x, dims))


def _reduce_all(op: str, out: Result, x: Value, *_: object) -> Value:
    return _reduce(op, out, x)


def _test(op: str, out: Result, x: Value, dims: Dims = None, *_: object) -> Value:
    x = x.to(torch.bool)
    return x if dims == [] else x.reduce(op, _dims(x, dims))


lowers("sum.dim_IntList")(partial(_reduce, "add"))
lowers("sum.default")(partial(_reduce_all, "add"))
lowers("prod.dim_int")(partial(_reduce, "multiply"))
lowers("prod.default")(partial(_reduce_all, "multiply"))
lowers("amax max.default")(partial(_reduce, "maximum"))
lowers("amin min.default")(partial(_reduce, "minimum"))
lowers("any")(partial(_test, "or"))


@lowers("mean.dim")
def _mean(out: Result, x: Value, dims: Dims = None, *_: object) -> Value:
    return x.to(accumulator(out.dtype)).mean(_dims(x, dims))


@lowers("mean.default")
def _mean_all(out: Result, x: Value, *_: object) -> Value:
    return _mean(out, x)


@lowers("var.correction")
def _variance(out: Result, x: Value, dims: Dims, correction: float | None, *_: object) -> Value:
    x, axes = x.widened(), _dims(x, dims)
    centred = x - x.mean(axes)
    count = math.prod(x.shape[dim] for dim in axes) - (1 if correction is None else correction)
    squares = (centred * centred).reduce("add", axes)
    return squares / squares.like(torch.sym_max(count, 0))


@lowers("var_mean.correction")
def _variance_and_mean(out: Result, x: Value, dims: Dims, *rest: Any) -> list[Value]:
    return [_variance(out, x, dims, *rest), _mean(out, x, dims)]


@lowers("linalg_vector_norm.default")
def _norm(out: Result, x: Value, order: float, dims: Dims, *_: object) -> Value:
    x, axes = x.to(accumulator(out.dtype)), _dims(x, dims)
    if order == 2:
        return (x * x).reduce("add", axes).apply("sqrt")
    if order == 0:
        return x.like(x.compare("NE", 0)).reduce("add", axes)
    if math.isinf(order):
        return x.apply("abs").reduce("maximum" if order > 0 else "minimum", axes)
    return x.apply("abs").apply("power", order).reduce("add", axes).apply("power", 1 / order)


def _extreme(op: str, out: Result, x: Value, dim: int | None, *_: object) -> list[Value]:
    """The extreme value, which is NaN if any is, and its first index."""
    if dim is None or x.rank == 0:
        x, dim = x.reshape([math.prod(x.shape)]), 0
    dim = x.axis(dim)
    best = x.reduce(op, [dim])
    found = x.compare("EQ", best) | x.is_nan()
    return [best, found.select(x.graph.iota(x.shape, dim), x.shape[dim]).reduce("minimum", [dim])]


lowers("max.dim")(partial(_extreme, "maximum"))
lowers("min.dim")(partial(_extreme, "minimum"))
lowers("argmax")(lambda *arguments: _extreme("maximum", *arguments)[1])
lowers("argmin")(lambda *arguments: _extreme("minimum", *arguments)[1])


def softmax(x: Value, dim: int) -> Value:
    exponentials = (x - x.reduce("maximum", [dim])).apply("exponential")
    return exponentials / exponentials.reduce("add", [dim])


@lowers("_softmax")
def _softmax(out: Result, x: Value, dim: int, *_: object) -> Value:
    return softmax(x.widened(), dim)


@lowers("_log_softmax")
def _log_softmax(out: Result, x: Value, dim: int, *_: object) -> Value:
    x = x.widened()
    shifted = x - x.reduce("maximum", [dim])
    return shifted - shifted.apply("exponential").reduce("add", [dim]).apply("log")


def reduce_windows(
    x: Value,
    op: str,
    shape: Sequence[Size],
    window: Sequence[Size],
    padding: Sequence[tuple[Size, Size]],
    **attributes: str,
) -> Value:
    return x.graph.emit(
        "reduce_window",
        [x, x.identity_of(op)],
        shape,
        x.dtype,
        x.combiner(op),
        window_dimensions=array(window),
        padding=pairs(padding),
        **attributes,
    )


def _scan(op: str, out: Result, x: Value, dim: int, *_: object) -> Value:
    x = out.cast(x).widened()
    if known(math.prod(x.shape) <= 1):
        return x
    window = [size if d == x.axis(dim) else 1 for d, size in enumerate(x.shape)]
    padding = [(size - 1, 0) for size in window]
    if is_static(window):
        return reduce_windows(x, op, x.shape, window, padding)
    ones = x.graph.sizes([1] * x.rank)
    amounts = x.graph.sizes(n for pair in padding for n in pair).reshape((x.rank, 2))
    return x.graph.emit(
        "custom_call",
        [x, x.identity_of(op), x.graph.sizes(window), ones, ones, ones, amounts],
        x.shape,
        x.dtype,
        call_target_name='"stablehlo.dynamic_reduce_window"',
        called_computations=f"[{x.graph.reducer(op, x.dtype)}]",
    )


lowers("cumsum.default")(partial(_scan, "add"))
lowers("cumprod.default")(partial(_scan, "multiply"))


def _running_extreme(op: str, out: Result, x: Value, dim: int) -> list[Value]:
    """Of equal elements, PyTorch gives the last one's index."""
    best = _scan(op, out, x, dim)
    if x.rank == 0:
        return [best, x.like(0)]
    places = (best.compare("EQ", x) | x.is_nan()).select(x.graph.iota(x.shape, x.axis(dim)), 0)
    return [best, _scan("maximum", replace(out, dtype=torch.int64), places, dim)]


lowers("cummax.default")(partial(_running_extreme, "maximum"))
lowers("cummin.default")(partial(_running_extreme, "minimum"))


@lowers("logcumsumexp.default")
def _running_log_sum(out: Result, x: Value, dim: int) -> Value:
    def log_add(a: Value, b: Value) -> list[Value]:
        gap = a.compare("EQ", b).select(a.like(0), (a - b).apply("abs").apply("negate"))
        return [a.apply("maximum", b) + gap.apply("exponential").apply("log_plus_one")]

    x = x.widened()
    if known(math.prod(x.shape) <= 1):
        return x
    window = [int(size) if d == x.axis(dim) else 1 for d, size in enumerate(x.shape)]
    return x.graph.emit(
        "reduce_window",
        [x, x.like(-math.inf)],
        x.shape,
        x.dtype,
        x.graph.region([x.dtype] * 2, log_add),
        window_dimensions=array(window),
        padding=pairs([(size - 1, 0) for size in window]),
    )


def _ordered(x: Value) -> Value:
    """PyTorch sorts every NaN last, but the total order puts a negative one first."""
    return x.is_nan().select(x.like(math.nan), x) if x.dtype.is_floating_point else x


@lowers("sort.default")
def _sort(out: Result, x: Value, dim: int, descending: bool) -> list[Value]:
    def precedes(a: Value, b: Value, *_: Value) -> list[Value]:
        a, b = (b, a) if descending else (a, b)
        return [a.compare("LT", b) | (b.is_nan() & ~a.is_nan())]

    x = x.reshape(x.shape or (1,))
    return x.graph.emit_many(
        "sort",
        [x, x.graph.iota(x.shape, x.axis(dim))],
        [(x.shape, x.dtype), (x.shape, torch.int64)],
        x.graph.region([x.dtype, x.dtype, torch.int64, torch.int64], precedes),
        dimension=f"{x.axis(dim)} : i64",
        is_stable="true",
    )


@lowers("sort.stable")
def _stable_sort(out: Result, x: Value, _stable: bool, dim: int, descending: bool) -> list[Value]:
    return _sort(out, x, dim, descending)


@lowers("topk")
def _top_k(out: Result, x: Value, k: Size, dim: int, largest: bool, *_: object) -> list[Value]:
    dim, last = x.axis(dim), x.rank - 1
    if not largest or x.rank == 0 or not is_static([k]):
        return [part.slice(dim, 0, k) for part in _sort(out, x, dim, largest)]
    rows = _ordered(x).move(dim, last)
    results = [(rows.resized(last, k), dtype) for dtype in (x.dtype, torch.int32)]
    parts = x.graph.emit_many("chlo.top_k", [rows], results, k=f"{int(k)} : i64")
    return [part.move(last, dim) for part in parts]
