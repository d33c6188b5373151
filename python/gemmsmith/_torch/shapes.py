"""Ops that make, move and index elements."""

from collections.abc import Sequence
from itertools import accumulate

import torch

from gemmsmith._torch.graph import Scalar, Value, array, broadcast_all, concatenate
from gemmsmith._torch.pointwise import scaled
from gemmsmith._torch.registry import Result, lowers
from gemmsmith._torch.sizes import Size, is_static, known, same, slice_span


@lowers("alias clone detach lift_fresh_copy _to_copy view.default _unsafe_view squeeze unsqueeze")
@lowers("prims.convert_element_type")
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


@lowers("select.int")
def _select(out: Result, x: Value, dim: int, index: Size) -> Value:
    return x.narrow(x.axis(dim), index + x.shape[dim] if index < 0 else index, 1)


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


class Indices:
    """Index tensors for some dimensions of `x`. Their shape goes before the `at`th of the rest."""

    def __init__(self, x: Value, indices: dict[int, Value], at: int) -> None:
        same_type = len({index.dtype for index in indices.values()}) == 1
        parts = broadcast_all([i if same_type else i.to(torch.int64) for i in indices.values()])
        batch = parts[0].shape
        rest = [size for dim, size in enumerate(x.shape) if dim not in indices]
        self.x = x
        self.dims = list(indices)
        self.vectors = concatenate([part.reshape((*batch, 1)) for part in parts], len(batch))
        self.shape = (*rest[:at], *batch, *rest[at:])
        self.rest_dims = [*range(at), *range(at + len(batch), len(self.shape))]

    def gather(self) -> Value:
        x = self.x
        if 0 in self.shape:
            return x.like(0).expand(self.shape)
        numbers = (
            f"#stablehlo.gather<offset_dims = {self.rest_dims}, "
            f"collapsed_slice_dims = {self.dims}, start_index_map = {self.dims}, "
            f"index_vector_dim = {self.vectors.rank - 1}>"
        )
        sizes = [1 if dim in self.dims else size for dim, size in enumerate(x.shape)]
        op, operands, attributes = "gather", [x, self.vectors], {"dimension_numbers": numbers}
        if is_static(sizes):
            attributes["slice_sizes"] = array(sizes)
        else:
            op, operands = "dynamic_gather", [*operands, x.graph.sizes(sizes)]
        return x.graph.emit(op, operands, self.shape, x.dtype, **attributes)

    def scatter(self, update: Value | Scalar, add: bool) -> Value:
        x = self.x
        numbers = (
            f"#stablehlo.scatter<update_window_dims = {self.rest_dims}, "
            f"inserted_window_dims = {self.dims}, scatter_dims_to_operand_dims = {self.dims}, "
            f"index_vector_dim = {self.vectors.rank - 1}>"
        )
        update = x.like(update)
        update = update.reshape(update.shape[max(update.rank - len(self.shape), 0) :])
        operands = [x, self.vectors, update.expand(self.shape)]
        region = x.graph.region([x.dtype] * 2, lambda old, new: [old + new if add else new])
        return x.graph.emit(
            "scatter", operands, x.shape, x.dtype, region, scatter_dimension_numbers=numbers
        )


def _in_range(index: Value, x: Value, dim: int, from_end: bool = False) -> Value:
    """Ends the run unless `index` lies in a dimension of `x`, where StableHLO would clamp it."""
    size, wide = x.shape[dim] if x.rank else 1, index.to(torch.int64)
    valid = wide.compare("GE", -size if from_end else 0) & wide.compare("LT", size)
    offenders = (~valid).select(wide, wide.identity_of("maximum"))
    shown = [offenders.reduce("maximum", range(index.rank))]
    if not is_static([size]):
        shown.append(wide.like(size))
    spelt = size if is_static([size]) else "{1}"
    message = f"index {{0}} is out of range for dimension {dim}, whose size is {spelt}"
    x.graph.require(valid, message, *shown)
    return index


def _subscripts(x: Value, indices: Sequence[Value | None], check: bool = True) -> Indices:
    """As in x[:, i, j]. Negative indices count from the end."""
    given = {dim: index for dim, index in enumerate(indices) if index is not None}
    if any(index.dtype in (torch.bool, torch.uint8) for index in given.values()):
        raise NotImplementedError("the shape depends on a mask's values; use torch.where")
    if check and all(0 not in index.shape for index in given.values()):
        given = {dim: _in_range(index, x, dim, from_end=True) for dim, index in given.items()}
    wrapped = {d: i.compare("LT", 0).select(i + x.shape[d], i) for d, i in given.items()}
    adjacent = max(given) - min(given) + 1 == len(given)
    return Indices(x, wrapped, min(given) if adjacent else 0)


def _along(x: Value, dim: int, index: Value) -> Indices:
    """As torch.gather and torch.scatter read `index`."""
    x, index = x.reshape(x.shape or (1,)), index.reshape(index.shape or (1,))
    indices = {d: x.graph.iota(index.shape, d, index.dtype) for d in range(x.rank)}
    return Indices(x, indices | {x.axis(dim): _in_range(index, x, x.axis(dim))}, 0)


def _slices(x: Value, dim: int, index: Value) -> Indices:
    """As torch.index_select reads `index`."""
    dim = x.axis(dim)
    return Indices(x.reshape(x.shape or (1,)), {dim: _in_range(index, x, dim)}, dim)


@lowers("embedding")
def _embedding(out: Result, table: Value, index: Value, *_: object) -> Value:
    return _slices(table, 0, index).gather()


@lowers("index_select.default")
def _index_select(out: Result, x: Value, dim: int, index: Value) -> Value:
    return _slices(x, dim, index).gather()


@lowers("index_copy.default")
def _index_copy(out: Result, x: Value, dim: int, index: Value, new: Value) -> Value:
    return _slices(x, dim, index.reshape(index.shape or (1,))).scatter(new, add=False)


@lowers("index_add.default")
def _index_add(out: Result, x: Value, dim: int, index: Value, new: Value, alpha: Scalar) -> Value:
    return _slices(x, dim, index.reshape(index.shape or (1,))).scatter(scaled(new, alpha), add=True)


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(out: Result, x: Value, dim: int, index: Value, new: Value | Scalar) -> Value:
    return _subscripts(x.reshape(x.shape or (1,)), [*[None] * x.axis(dim), index]).scatter(
        new, False
    )


@lowers("index.Tensor")
def _index(out: Result, x: Value, indices: list[Value | None]) -> Value:
    return _subscripts(x, indices).gather()


@lowers("_unsafe_index")
def _unchecked_index(out: Result, x: Value, indices: list[Value | None]) -> Value:
    """PyTorch's decompositions use it for indices that they have computed themselves."""
    return _subscripts(x, indices, check=False).gather()


@lowers("_assert_async")
def _assert(out: Result, condition: Value, message: str = "an assertion failed") -> list[Value]:
    out.graph.require(condition, message)
    return []


@lowers("_assert_tensor_metadata")
def _checked_while_tracing(out: Result, *_: object) -> list[Value]:
    return []


@lowers("_assert_scalar")
def _assert_constant(out: Result, condition: bool, message: str) -> list[Value]:
    return _assert(out, out.cast(condition), message)


@lowers("gather.default")
def _gather(out: Result, x: Value, dim: int, index: Value, *_: object) -> Value:
    return _along(x, dim, index).gather()


@lowers("index_put.default")
def _index_put(out: Result, x: Value, indices: list[Value | None], new: Value, add: bool) -> Value:
    *skipped, mask = indices
    if mask is not None and mask.dtype == torch.bool and not any(skipped) and new.rank == 0:
        mask = mask.broadcast(x.shape, range(len(skipped), len(skipped) + mask.rank))
        return mask.select(x + new if add else x.like(new), x)
    return _subscripts(x, indices).scatter(new, add)


@lowers("scatter.src scatter.value")
def _scatter(
    out: Result, x: Value, dim: int, index: Value, new: Value | Scalar, add: bool = False
) -> Value:
    if isinstance(new, Value):
        for d, size in enumerate(index.shape if new.rank else ()):
            new = new.narrow(d, 0, size)
    return _along(x, dim, index).scatter(new, add)


@lowers("scatter_add.default")
def _scatter_add(out: Result, x: Value, dim: int, index: Value, new: Value) -> Value:
    return _scatter(out, x, dim, index, new, add=True)


def _diagonal_of(x: Value, length: Size, offset: int, row_dim: int, column_dim: int) -> Indices:
    steps = x.graph.iota([length], 0)
    indices = {
        x.axis(row_dim): steps + max(-offset, 0),
        x.axis(column_dim): steps + max(offset, 0),
    }
    return Indices(x, dict(sorted(indices.items())), x.rank - 2)


@lowers("diagonal.default")
def _diagonal(out: Result, x: Value, *which: int) -> Value:
    return _diagonal_of(x, out.shape[-1], *which).gather()


@lowers("diagonal_scatter")
def _diagonal_scatter(out: Result, x: Value, new: Value, *which: int) -> Value:
    return _diagonal_of(x, new.shape[-1], *which).scatter(new, add=False)
