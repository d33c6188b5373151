"""Decompositions that PyTorch lacks, in its own ops, with no shape that depends on a value."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

aten = torch.ops.aten

Composition = TypeVar("Composition", bound=Callable[..., Any])
COMPOSITIONS: dict[Any, Callable[..., Any]] = {}


def _composes(*ops: Any) -> Callable[[Composition], Composition]:
    def register(function: Composition) -> Composition:
        COMPOSITIONS.update(dict.fromkeys(ops, function))
        return function

    return register


def _positions(x: Tensor, dim: int = -1) -> Tensor:
    return torch.arange(x.shape[dim], device=x.device)


@_composes(aten.searchsorted.Tensor, aten.searchsorted.Scalar)
def _search(
    ordered: Tensor,
    x: Tensor | float,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Bisects as PyTorch does, so that NaNs go the same way."""
    ordered = ordered if sorter is None else ordered.gather(-1, sorter)
    count = int(ordered.shape[-1])
    low = ordered.new_zeros(getattr(x, "shape", ()), dtype=torch.int64)
    high = low + count
    for _ in range(count.bit_length()):
        middle = (low + high) >> 1
        inside = middle.clamp(max=count - 1)
        pivot = (
            aten._unsafe_index(ordered, [inside])
            if ordered.ndim == 1
            else ordered.gather(-1, inside)
        )
        before = (pivot > x if right or side == "right" else pivot >= x) | (low == high)
        low, high = torch.where(before, low, middle + 1), torch.where(before, middle, high)
    return low.int() if out_int32 else low


@_composes(aten.bucketize.Tensor, aten.bucketize.Scalar)
def _bucketize(x: Tensor | float, boundaries: Tensor, **how: Any) -> Tensor:
    return _search(boundaries, x, **how)


@_composes(aten.histc.default)
def _histogram(x: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    x = x.flatten()
    low, high = x.new_full((), min), x.new_full((), max)
    if min == max and x.numel() > 0:
        low, high = x.min(), x.max()
        torch._assert_async((high - low).isfinite(), "the range of a histogram is not finite")
    widening = (low == high).to(x.dtype)
    low, high = low - widening, high + widening
    inside = (x >= low) & (x <= high)
    places = torch.where(inside, (x - low) * bins / (high - low), 0).long().clamp(max=bins - 1)
    return places.new_zeros(bins).index_add(0, places, inside.long()).to(x.dtype)


@_composes(aten.masked_scatter.default)
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    torch._assert_async(mask.sum() <= source.numel(), "masked_scatter has too few elements to take")
    if source.numel() == 0:
        return x.clone()
    places = mask.flatten().cumsum(0).view(mask.shape) - 1
    return torch.where(mask, aten._unsafe_index(source.flatten(), [places.clamp(min=0)]), x)


@_composes(aten.put.default)
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).view(x.shape)


@_composes(aten.nonzero_static.default)
def _first_nonzeros(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    counts = (x.flatten() != 0).cumsum(0)
    found = _search(counts, torch.arange(size, device=x.device), right=True)[:, None]
    if x.ndim == 0 or x.numel() == 0:
        return found.new_full((size, x.ndim), fill_value)
    places = [found // math.prod(x.shape[d + 1 :]) % n for d, n in enumerate(x.shape)]
    return torch.where(found < x.numel(), torch.cat(places, 1), fill_value)


@_composes(aten.repeat_interleave.Tensor)
def _repeated_positions(counts: Tensor, *, output_size: int | None = None) -> Tensor:
    if output_size is None:
        raise NotImplementedError
    valid = (counts.sum() == output_size) & (counts >= 0).all()
    torch._assert_async(valid, "the repeats are negative, or do not add up to output_size")
    places = torch.arange(output_size, device=counts.device)
    return _search(counts.cumsum(0), places, right=True).to(counts.dtype)


def _ranked(
    x: Tensor, dim: int, keepdim: bool, rank_of: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The element of each sorted row that `rank_of` picks, and where it came from."""
    values, indices = torch.atleast_1d(x).movedim(dim, -1).sort(stable=True)
    rank = rank_of(values)[..., None]
    value, index = (each.gather(-1, rank).movedim(-1, dim) for each in (values, indices))
    return (value, index) if keepdim and x.ndim else (value.squeeze(dim), index.squeeze(dim))


@_composes(aten.kthvalue.default)
def _kth_value(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    return _ranked(x, dim, keepdim, lambda r: r.new_full(r.shape[:-1], k - 1, dtype=torch.int64))


def _median(skips_nans: bool, x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
    def middle(rows: Tensor) -> Tensor:
        numbers = (~rows.isnan()).sum(-1)  # The NaNs come after them.
        rank = (numbers - 1).clamp(min=0) // 2
        return rank if skips_nans else torch.where(numbers < rows.shape[-1], numbers, rank)

    if dim is not None:
        return _ranked(x, dim, keepdim, middle)
    return _ranked(x.flatten(), 0, False, middle)[0] if x.numel() else x.new_full((), math.nan)


_composes(aten.median.default, aten.median.dim)(partial(_median, False))
_composes(aten.nanmedian.default, aten.nanmedian.dim)(partial(_median, True))


@_composes(aten.mode.default)
def _mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    def end_of_longest_run(rows: Tensor) -> Tensor:
        starts = torch.where(rows != rows.roll(1, -1), _positions(rows), 0)
        return (_positions(rows) - starts.cummax(-1)[0]).argmax(-1)

    return _ranked(x, dim, keepdim, end_of_longest_run)


@_composes(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(x: Tensor, sizes: list[int]) -> tuple[Tensor, Tensor]:
    """A window that is shorter than the longest repeats its last element."""
    count = len(sizes)
    places = x.new_zeros((), dtype=torch.int64)
    for dim, (size, n) in enumerate(zip(sizes, map(int, x.shape[-count:]), strict=True)):
        bins = torch.arange(size, device=x.device)[:, None]
        taps = torch.arange(-(-n // size) + 1, device=x.device)
        along = torch.minimum(bins * n // size + taps, ((bins + 1) * n - 1) // size)
        shape = [1] * (2 * count)
        shape[dim], shape[count + dim] = along.shape
        places = places * n + along.view(shape)
    places = places.flatten(count)
    values, best = x.flatten(-count)[..., places].max(-1)
    return values, places.expand(*best.shape, -1).gather(-1, best[..., None])[..., 0]


@_composes(aten.embedding_renorm.default)
def _limit_norms(table: Tensor, indices: Tensor, most: float, order: float) -> Tensor:
    rows = table[indices.flatten()]
    norms = torch.linalg.vector_norm(rows, order, 1, keepdim=True)
    return table.index_put(
        [indices.flatten()], torch.where(norms > most, rows * (most / (norms + 1e-7)), rows)
    )


@_composes(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scale_gradients: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Tensor | None = None,
    has_end: bool = False,
    padding: int = -1,
) -> tuple[Tensor]:
    """The other results serve only the gradient. Padding goes to one more bag, which is dropped."""
    count = offsets.shape[0] - has_end
    if has_end:  # Whether PyTorch reads the indices after it depends on the mode and the type.
        torch._assert_async(
            offsets[-1] == indices.shape[0], "the last offset is not the number of indices"
        )
    bags = _search(offsets[:count], _positions(indices), right=True) - 1
    bags = torch.where(indices == padding, count, bags)
    rows = table.index_select(0, indices)
    rows = rows if weights is None else rows * weights[:, None]
    results = table.new_zeros(count + 1, table.shape[1])
    if mode == 0:
        return (results.index_add(0, bags, rows)[:count],)
    reduction = "mean" if mode == 1 else "amax"
    return (results.index_reduce(0, bags, rows, reduction, include_self=False)[:count],)


@_composes(aten.addbmm.default)
def _add_products(c: Tensor, a: Tensor, b: Tensor, **factors: float) -> Tensor:
    return torch.addmm(c, a.transpose(0, 1).flatten(1), b.flatten(0, 1), **factors)


@_composes(aten._cdist_forward.default)
def _distances(a: Tensor, b: Tensor, order: float, _method: int | None) -> Any:
    return torch.linalg.vector_norm(a[..., None, :] - b[..., None, :, :], order, -1)


@_composes(aten._pdist_forward.default)
def _distances_within(x: Tensor, order: float = 2) -> Any:
    first, second = torch.triu_indices(len(x), len(x), 1, device=x.device)
    return torch.linalg.vector_norm(x[first] - x[second], order, -1)
