"""Ops that read and write elements by their indices."""

import math
import operator
from collections.abc import Sequence

import torch

from gemmsmith._torch.graph import Value, broadcast_all, concatenate
from gemmsmith._torch.lowerings.pointwise import scaled
from gemmsmith._torch.registry import Result, lowers
from gemmsmith._torch.sizes import Scalar, Size, is_static, memory_order, same
from gemmsmith._torch.spelling import array

# By PyTorch's names for them.
_REDUCTIONS = {
    "sum": "add",
    "mean": "add",
    "prod": "multiply",
    "amax": "maximum",
    "amin": "minimum",
}


class Indices:
    """Index tensors for some dimensions of `x`. Their shape goes before the `at`th of the rest.

    Along a `batching` dimension, which only a scatter may have, each index stays in its own slice.
    """

    def __init__(
        self, x: Value, indices: dict[int, Value], at: int, batching: Sequence[int] = ()
    ) -> None:
        same_type = len({index.dtype for index in indices.values()}) == 1
        parts = broadcast_all([i if same_type else i.to(torch.int64) for i in indices.values()])
        batch = parts[0].shape
        rest = [size for dim, size in enumerate(x.shape) if dim not in (*indices, *batching)]
        self.x = x
        self.batching = list(batching)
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

    def scatter(
        self, update: Value | Scalar, op: str | None = None, into: Value | None = None
    ) -> Value:
        """Without an `op` to combine them, updates replace the elements. `into` stands for `x`."""
        x = into or self.x
        numbers = (
            f"#stablehlo.scatter<update_window_dims = {self.rest_dims}, "
            f"inserted_window_dims = {self.dims}, scatter_dims_to_operand_dims = {self.dims}, "
            f"input_batching_dims = {self.batching}, "
            f"scatter_indices_batching_dims = {self.batching}, "
            f"index_vector_dim = {self.vectors.rank - 1}>"
        )
        update = x.like(update)
        update = update.reshape(update.shape[max(update.rank - len(self.shape), 0) :])
        operands = [x, self.vectors, update.expand(self.shape)]
        region = x.graph.region([x.dtype] * 2, lambda old, new: [old.apply(op, new) if op else new])
        return x.graph.emit(
            "scatter", operands, x.shape, x.dtype, region, scatter_dimension_numbers=numbers
        )

    def reduce(self, update: Value, reduction: str, include_self: bool) -> Value:
        x, op = self.x, _REDUCTIONS[reduction]
        start = x if include_self else self.scatter(x.identity_of(op))
        total = self.scatter(update, op, start)
        if reduction != "mean":
            return total
        counts = self.scatter(1, "add", x.graph.full(x.shape, include_self, torch.int64))
        counts = counts.apply("maximum", 1)
        if x.dtype.is_floating_point:
            return total / counts
        wide = total.to(torch.int64)
        return wide / counts - wide.apply("remainder", counts).compare("LT", 0)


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


def _along(x: Value, dim: int, index: Value, scatters: bool = True) -> Indices:
    """As torch.gather and torch.scatter read `index`. Batches can be scattered in parallel."""
    x, index = x.reshape(x.shape or (1,)), index.reshape(index.shape or (1,))
    dim = x.axis(dim)
    batching = [
        d for d in range(x.rank) if scatters and d != dim and same(x.shape[d], index.shape[d])
    ]
    indices = {
        d: x.graph.iota(index.shape, d, index.dtype) for d in range(x.rank) if d not in batching
    }
    return Indices(x, indices | {dim: _in_range(index, x, dim)}, 0, batching)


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
    return _slices(x, dim, index.reshape(index.shape or (1,))).scatter(new)


@lowers("index_add.default")
def _index_add(out: Result, x: Value, dim: int, index: Value, new: Value, alpha: Scalar) -> Value:
    return _slices(x, dim, index.reshape(index.shape or (1,))).scatter(scaled(new, alpha), "add")


@lowers("index_fill.int_Scalar index_fill.int_Tensor")
def _index_fill(out: Result, x: Value, dim: int, index: Value, new: Value | Scalar) -> Value:
    return _subscripts(x.reshape(x.shape or (1,)), [*[None] * x.axis(dim), index]).scatter(new)


@lowers("index.Tensor")
def _index(out: Result, x: Value, indices: list[Value | None]) -> Value:
    return _subscripts(x, indices).gather()


@lowers("select.int")
def _select(out: Result, x: Value, dim: int, index: Size | Value) -> Value:
    if isinstance(index, Value):
        return _subscripts(x, [*[None] * x.axis(dim), index]).gather()
    return x.narrow(x.axis(dim), index + x.shape[dim] if index < 0 else index, 1)


@lowers("_unsafe_index")
def _unchecked_index(out: Result, x: Value, indices: list[Value | None]) -> Value:
    """PyTorch's decompositions use it for indices that they have computed themselves."""
    return _subscripts(x, indices, check=False).gather()


@lowers("gather.default")
def _gather(out: Result, x: Value, dim: int, index: Value, *_: object) -> Value:
    return _along(x, dim, index, scatters=False).gather()


@lowers("index_put.default")
def _index_put(out: Result, x: Value, indices: list[Value | None], new: Value, add: bool) -> Value:
    *skipped, mask = indices
    if mask is not None and mask.dtype == torch.bool and not any(skipped):
        first, end = len(skipped), len(skipped) + mask.rank
        # The chosen places are one dimension of x[mask], along which `new` has to repeat.
        shape = (1,) * (x.rank - mask.rank + 1 - new.rank) + new.shape
        if len(shape) == x.rank - mask.rank + 1 and same(shape[first], 1):
            new = x.like(new).reshape((*shape[:first], *[1] * mask.rank, *shape[first + 1 :]))
            return mask.broadcast(x.shape, range(first, end)).select(x + new if add else new, x)
    return _subscripts(x, indices).scatter(new, "add" if add else None)


def _cut_to(index: Value, new: Value) -> Value:
    for d, size in enumerate(index.shape if new.rank else ()):
        new = new.narrow(d, 0, size)
    return new


@lowers("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def _scatter(
    out: Result, x: Value, dim: int, index: Value, new: Value | Scalar, op: str | None = None
) -> Value:
    return _along(x, dim, index).scatter(_cut_to(index, x.like(new)), op)


@lowers("scatter_add.default")
def _scatter_add(out: Result, x: Value, dim: int, index: Value, new: Value) -> Value:
    return _scatter(out, x, dim, index, new, "add")


@lowers("scatter_reduce.two")
def _scatter_reduce(
    out: Result, x: Value, dim: int, index: Value, new: Value, reduction: str, include_self: bool
) -> Value:
    return _along(x, dim, index).reduce(_cut_to(index, new), reduction, include_self)


@lowers("index_reduce.default")
def _index_reduce(
    out: Result, x: Value, dim: int, index: Value, new: Value, reduction: str, include_self: bool
) -> Value:
    return _slices(x, dim, index.reshape(index.shape or (1,))).reduce(new, reduction, include_self)


@lowers("unfold.default")
def _unfold(out: Result, x: Value, dim: int, size: Size, step: Size) -> Value:
    if x.rank == 0:
        return x.expand(out.shape)
    dim = x.axis(dim)
    starts, taps = (x.graph.iota((out.shape[dim], size), d) for d in (0, 1))
    return Indices(x, {dim: starts * step + taps}, dim).gather().move(dim + 1, x.rank)


def _views_an_input(node: torch.fx.Node) -> bool:
    while getattr(node.target, "is_view", False) or node.target is operator.getitem:
        node = node.args[0]
    return bool(node.op != "call_function")


@lowers("as_strided.default prims.as_strided")
def _as_strided(
    out: Result, x: Value, _shape: object, strides: list[Size], offset: Size | None
) -> Value:
    """Only within a dense tensor's own elements, since nothing else of its storage is known."""
    source = out.node.args[0]
    example = source.meta["val"]
    if not torch._prims_common.is_non_overlapping_and_dense_or_false(example):
        raise NotImplementedError("it views a tensor that has gaps or overlaps")
    if offset is not None and _views_an_input(source):
        raise NotImplementedError("it gives an offset into an input's storage")
    first = 0 if offset is None else offset - example.storage_offset()
    count, steps = math.prod(x.shape), list(zip(out.shape, strides, strict=True))
    if first < 0 or first + sum((n - 1) * stride for n, stride in steps) >= count:
        raise NotImplementedError("it reads beyond the tensor that it views")
    flat = x.permute(memory_order(example)).reshape([count])
    if torch._prims_common.is_non_overlapping_and_dense_or_false(out.example):
        order = memory_order(out.example)
        dense = flat.narrow(0, first, math.prod(out.shape)).reshape([out.shape[d] for d in order])
        return dense.permute([order.index(d) for d in range(dense.rank)])
    index = out.graph.full(out.shape, first, torch.int64)
    for dim, stride in enumerate(strides):
        index += out.graph.iota(out.shape, dim) * stride
    return Indices(flat, {0: index}, 0).gather()


def diagonal_of(x: Value, length: Size, offset: int, row_dim: int, column_dim: int) -> Indices:
    steps = x.graph.iota([length], 0)
    indices = {
        x.axis(row_dim): steps + max(-offset, 0),
        x.axis(column_dim): steps + max(offset, 0),
    }
    return Indices(x, dict(sorted(indices.items())), x.rank - 2)


@lowers("diagonal.default")
def _diagonal(out: Result, x: Value, *which: int) -> Value:
    return diagonal_of(x, out.shape[-1], *which).gather()


@lowers("diagonal_scatter")
def _diagonal_scatter(out: Result, x: Value, new: Value, *which: int) -> Value:
    return diagonal_of(x, new.shape[-1], *which).scatter(new)
