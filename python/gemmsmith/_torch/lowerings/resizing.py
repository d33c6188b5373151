"""Resizing that PyTorch's decompositions lack, or do otherwise than its kernels."""

from functools import partial
from typing import Any

import torch
from torch.utils import _pytree as pytree

from gemmsmith._torch.graph import Value
from gemmsmith._torch.lowerings.indexing import Indices
from gemmsmith._torch.registry import Result, lowers


def _nearest(op: Any, out: Result, x: Value, *sizes_and_scales: object) -> Value:
    """PyTorch's kernels round fractional scales in several ways, so it is asked where it reads."""
    x = x.fixed_from(1)
    sizes_and_scales = pytree.tree_map_only(torch.SymInt, int, sizes_and_scales)
    # Which kernel runs depends on the strides, and on whether there are four channels.
    probe = (1, min(x.shape[1], 4), *x.shape[2:])
    layout = torch._prims_common.suggest_memory_format(out.example)
    for dim in range(2, x.rank):
        ramp = torch.arange(x.shape[dim], dtype=torch.float32, device=out.example.device)
        image = ramp.view(-1, *[1] * (x.rank - 1 - dim)).expand(probe)
        read = op(image.contiguous(memory_format=layout), *sizes_and_scales)
        index = read[tuple(slice(None) if d == dim else 0 for d in range(x.rank))]
        if index.equal(ramp.repeat_interleave(len(index) // len(ramp))):
            x = x.repeat_each(dim, len(index) // len(ramp))
        else:
            x = Indices(x, {dim: x.graph.constant(index.int())}, dim).gather()
    return x


NEAREST = [
    getattr(torch.ops.aten, f"{kind}{rank}d").vec
    for kind in ("upsample_nearest", "_upsample_nearest_exact")
    for rank in (1, 2, 3)
]
for _op in NEAREST:
    lowers(str(_op))(partial(_nearest, _op))


def _antialiased(
    op: Any, out: Result, x: Value, sizes: list[int], corners: bool, *scales: float | None
) -> Value:
    """Filters one side at a time. Resizing an identity matrix gives the filter's weights."""
    if not x.dtype.is_floating_point:
        raise NotImplementedError("only floating-point images are supported")
    x, sizes = x.widened().fixed_from(2), list(map(int, sizes))
    for dim in (3, 2):
        n = x.shape[dim]
        identity = torch.eye(n, dtype=x.dtype, device=out.example.device)[None, None]
        matrix = op(identity, [sizes[dim - 2], n], corners, scales[dim - 2], None)[0, 0]
        taps = int(matrix.count_nonzero(1).max())
        index = matrix.abs().topk(taps).indices
        windows = Indices(x, {dim: x.graph.constant(index.int())}, dim).gather()
        weights = x.graph.constant(matrix.gather(1, index)).broadcast(windows.shape, [dim, dim + 1])
        terms = weights.compare("NE", 0).select(windows * weights, 0)
        x = terms.reduce("add", [dim + 1]).reshape(x.resized(dim, sizes[dim - 2]))
    return x


for _op in (torch.ops.aten._upsample_bilinear2d_aa, torch.ops.aten._upsample_bicubic2d_aa):
    lowers(str(_op.default))(partial(_antialiased, _op.default))
