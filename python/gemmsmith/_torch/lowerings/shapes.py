"""Ops that make and move elements."""

from itertools import accumulate

import torch

from gemmsmith._torch.graph import Value, concatenate
from gemmsmith._torch.lowerings.pointwise import scaled
from gemmsmith._torch.registry import Result, lowers
from gemmsmith._torch.sizes import Scalar, Size, is_static, known, same, slice_span
from gemmsmith._torch.spelling import array


@lowers("alias clone detach lift_fresh_copy _to_copy view.default _unsafe_view squeeze unsqueeze")
def _same_elements(out: Result, x: Value, *_: object) -> Value:
    return x


@lowers("view.dtype")
def _reinterpret(out: Result, x: Value, *_: object) -> Value:
    if x.dtype.itemsize != out.dtype.itemsize:
        raise NotImplementedError("the types' sizes differ")
    return x.apply("bitcast_convert", dtype=out.dtype)


@lowers("full.default full_like")
def _full(out: Result, _shape: object, value: Scalar, *_: object) -> Value:
    return out.cast(value).expand(out.shape)


@lowers("scalar_tensor")
def _scalar(out: Result, value: Scalar, *_: object) -> Value:
    return out.cast(value)


@lowers("empty empty_strided empty_permuted")
def _empty(out: Result, *_: object) -> Value:
    return out.cast(0).expand(out.shape)


@lowers("arange.start_step")
def _arange(out: Result, start: Scalar, _end: Scalar, step: Scalar, *_: object) -> Value:
    exact = all(isinstance(n, torch.SymInt) or float(n).is_integer() for n in (start, step))
    x = out.graph.iota(out.shape, 0, torch.int64 if exact else torch.float64)
    return scaled(x, step) if known(start == 0) else scaled(x, step) + start


@lowers("expand")
def _expand(out: Result, x: Value, *_: object) -> Value:
    return x.expand(out.shape)


@lowers("copy fill")
def _copy(out: Result, _old: Value, new: Value | Scalar, *_: object) -> Value:
    source = out.cast(new)
    return source.reshape(source.shape[max(source.rank - len(out.shape), 0) :]).expand(out.shape)


@lowers("permute")
def _permute(out: Result, x: Value, order: list[int]) -> Value:
    return x.permute([x.axis(dim) for dim in order])


@lowers("slice.Tensor")
def _slice(out: Result, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    return x.slice(x.axis(dim), start, end, step)


@lowers("split_with_sizes")
def _split(out: Result, x: Value, sizes: list[int], dim: int) -> list[Value]:
    ends = accumulate(sizes)
    return [x.narrow(x.axis(dim), end - size, size) for size, end in zip(sizes, ends, strict=True)]


@lowers("cat")
def _cat(out: Result, values: list[Value], dim: int) -> Value:
    # PyTorch lets an empty vector join tensors of any rank.
    parts = [out.cast(value) for value in values if not any(same(n, 0) for n in value.shape)]
    return concatenate(parts, dim % len(out.shape)) if parts else _empty(out)


@lowers("flip")
def _flip(out: Result, x: Value, dims: list[int]) -> Value:
    return x.apply("reverse", dimensions=array(map(x.axis, dims))) if x.rank else x


def _pad(x: Value, value: Scalar, padding: dict[int, tuple[Size, Size, Size]]) -> Value:
    """`padding` gives a dimension's amounts before, after and between the elements."""
    amounts = [padding.get(dim, (0, 0, 0)) for dim in range(x.rank)]
    low, high, between = zip(*amounts, strict=True)
    shape = [
        n + a + b + (c and c * max(n - 1, 0)) for n, (a, b, c) in zip(x.shape, amounts, strict=True)
    ]
    if not is_static([*low, *high, *between]):
        operands = [x, x.like(value), *map(x.graph.sizes, (low, high, between))]
        return x.graph.emit("dynamic_pad", operands, shape, x.dtype)
    return x.graph.emit(
        "pad",
        [x, x.like(value)],
        shape,
        x.dtype,
        edge_padding_low=array(low),
        edge_padding_high=array(high),
        interior_padding=array(between),
    )


@lowers("constant_pad_nd")
def _constant_pad(out: Result, x: Value, amounts: list[int], value: Scalar) -> Value:
    pairs = enumerate(zip(amounts[::2], amounts[1::2], strict=True))
    return _pad(x, value, {x.rank - 1 - i: (low, high, 0) for i, (low, high) in pairs})


def _pad_from_edges(x: Value, amounts: list[int], reflects: bool) -> Value:
    """Every part is cut from `x` itself, so that one kernel can write them all."""
    if not amounts:
        return x
    *inner, low, high = amounts
    dim = x.rank - len(amounts) // 2
    size = x.shape[dim]
    parts = [x]
    for place, count, edge in ((0, low, 0), (2, high, size - 1)):
        if count > 0 and reflects:
            inside = x.narrow(dim, edge - count if place else 1, count)
            parts.insert(place, inside.apply("reverse", dimensions=array([dim])))
        elif count > 0:
            parts.insert(place, x.narrow(dim, edge, 1).expand(x.resized(dim, count)))
    padded = concatenate([_pad_from_edges(part, inner, reflects) for part in parts], dim)
    return padded.narrow(dim, max(-low, 0), size + low + high)


@lowers("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflection_pad(out: Result, x: Value, amounts: list[int]) -> Value:
    return _pad_from_edges(x, amounts, reflects=True)


@lowers("replication_pad1d replication_pad2d replication_pad3d")
def _replication_pad(out: Result, x: Value, amounts: list[int]) -> Value:
    return _pad_from_edges(x, amounts, reflects=False)


@lowers("repeat")
def _repeat(out: Result, x: Value, counts: list[int]) -> Value:
    sizes = (1,) * (len(counts) - x.rank) + x.shape
    shape = [n for pair in zip(counts, sizes, strict=True) for n in pair]
    return x.reshape(sizes).broadcast(shape, range(1, len(shape), 2))


@lowers("slice_scatter")
def _slice_scatter(
    out: Result, x: Value, update: Value, dim: int, start: int | None, end: int | None, step: int
) -> Value:
    dim = x.axis(dim)
    first, count = slice_span(x.shape[dim], start, end, step)
    if count == 0:
        return x
    update = x.like(update).reshape(x.resized(dim, count))
    if step == 1:
        starts = [out.cast(first if d == dim else 0, torch.int64) for d in range(x.rank)]
        return x.graph.emit("dynamic_update_slice", [x, update, *starts], x.shape, x.dtype)
    padding = {dim: (first, x.shape[dim] - 1 - first - (count - 1) * step, step - 1)}
    mask = _pad(x.graph.full(update.shape, True, torch.bool), False, padding)
    return mask.select(_pad(update, 0, padding), x)


@lowers("select_scatter")
def _select_scatter(out: Result, x: Value, update: Value, dim: int, index: int) -> Value:
    first = index + x.shape[dim] if index < 0 else index
    return _slice_scatter(out, x, update, dim, first, first + 1, 1)


@lowers("_assert_async")
def _assert(out: Result, condition: Value, message: str = "an assertion failed") -> list[Value]:
    out.graph.require(condition, message)
    return []


@lowers("_is_all_true")
def _is_all_true(out: Result, x: Value) -> Value:
    return x.reduce("and", range(x.rank))


@lowers("_assert_tensor_metadata")
def _checked_while_tracing(out: Result, *_: object) -> list[Value]:
    return []


@lowers("_assert_scalar")
def _assert_scalar(out: Result, condition: bool | Value, message: str) -> list[Value]:
    return _assert(out, out.cast(condition), message)
