"""Products, attention, convolution, pooling and normalisation."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from gemmsmith._torch.graph import Value, accumulator, concatenate
from gemmsmith._torch.lowerings.pointwise import scaled
from gemmsmith._torch.lowerings.reductions import reduce_windows, softmax
from gemmsmith._torch.registry import Result, lowers
from gemmsmith._torch.sizes import Scalar, Size, broadcast_shapes, known
from gemmsmith._torch.spelling import array, pairs

_DROPOUT = "dropout is random; call the module's eval()"


def _require_one_type(*operands: Value | None) -> None:
    """PyTorch refuses a mixture, but only when it runs the op."""
    if len(types := {str(x.dtype) for x in operands if x is not None}) > 1:
        raise NotImplementedError(f"its operands mix the types {' and '.join(sorted(types))}")


def dot(a: Value, b: Value, batch: int, b_dim: int, dtype: torch.dtype | None = None) -> Value:
    """Contracts a's last dimension with `b_dim`. Both start with `batch` shared dimensions."""
    _require_one_type(a, b)
    b_dim, shared = b.axis(b_dim), list(range(batch))
    numbers = (
        f"#stablehlo.dot<lhs_batching_dimensions = {shared}, rhs_batching_dimensions = {shared}, "
        f"lhs_contracting_dimensions = [{a.rank - 1}], rhs_contracting_dimensions = [{b_dim}]>"
    )
    shape = (*a.shape[:-1], *b.shape[batch:b_dim], *b.shape[b_dim + 1 :])
    dtype = dtype or a.dtype
    return a.graph.emit("dot_general", [a, b], shape, dtype, dot_dimension_numbers=numbers)


def with_common_batch(*matrices: Value) -> list[Value]:
    batch = broadcast_shapes(*(x.shape[:-2] for x in matrices))
    return [x.expand((*batch, *x.shape[-2:])) for x in matrices]


@lowers("matmul.default mm.default bmm.default mv.default dot.default")
def _matmul(out: Result, a: Value, b: Value, dtype: torch.dtype | None = None) -> Value:
    if a.rank == 1 or b.rank <= 2:
        return dot(a, b, 0, max(b.rank - 2, 0), dtype)
    a, b = with_common_batch(a, b)
    return dot(a, b, a.rank - 2, -2, dtype)


@lowers("_grouped_mm.default transformers.grouped_mm_fallback")
def _grouped_matmul(
    out: Result, a: Value, b: Value, ends: Value | None, bias: Value | None = None, *_: object
) -> Value:
    """PyTorch leaves the rows after the last group unwritten, and here they are 0."""
    if bias is not None or b.rank != 3 or (a.rank == 3) != (ends is None):
        raise NotImplementedError("only groups of rows are supported, with no bias")
    if ends is None:
        return _matmul(out, a, b, out.dtype)
    _require_one_type(a, b)
    ends = ends.fixed_from(0).to(torch.int32)
    starts = concatenate([ends.like(0).reshape([1]), ends.slice(0, 0, -1)], 0)
    numbers = (
        "#chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1], "
        "lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>"
    )
    operands = [a.fixed_from(1), b.fixed_from(0), ends - starts]
    return a.graph.emit(
        "chlo.ragged_dot", operands, out.shape, out.dtype, ragged_dot_dimension_numbers=numbers
    )


@lowers("_int_mm.default")
def _integer_matmul(out: Result, a: Value, b: Value) -> Value:
    return dot(a.to(out.dtype), b.to(out.dtype), 0, 0)


@lowers("_weight_int8pack_mm.default")
def _matmul_by_codes(out: Result, a: Value, codes: Value, scales: Value) -> Value:
    wide = accumulator(a.dtype)
    return dot(a.to(wide), codes.to(wide), 0, 1) * scales.to(wide)


def _skips_product(op: Any, out: Result, *operands: Value) -> bool:
    """Whether an alpha of 0 hides a NaN. It does where PyTorch calls BLAS, by type and size."""
    nans = (
        torch.full(list(map(int, x.shape)), math.nan, dtype=x.dtype, device=out.example.device)
        for x in operands
    )
    return not op(*nans, beta=0, alpha=0).isnan().any()


def _add_matmul(
    op: Any, out: Result, c: Value, a: Value, b: Value, beta: Scalar, alpha: Scalar
) -> Value:
    _require_one_type(c, a, b)
    if alpha == 0 and a.dtype.is_floating_point and _skips_product(op, out, c, a, b):
        product = out.cast(0, accumulator(a.dtype)).expand(out.shape)
    else:
        product = scaled(_matmul(out, a, b, accumulator(a.dtype)), alpha)
    # With a beta of 0, PyTorch does not read C, which is often uninitialised.
    return product if beta == 0 else product + scaled(c.widened(), beta)


for _name in ("addmm", "addmv", "baddbmm"):
    lowers(f"{_name}.default")(partial(_add_matmul, getattr(torch, _name)))


@lowers("linear.default")
def _linear(out: Result, x: Value, weight: Value, bias: Value | None) -> Value:
    _require_one_type(x, bias)
    product = dot(x, weight, 0, -1)
    return product if bias is None else product + bias


@lowers("scaled_dot_product_attention.default")
def _attention(
    out: Result,
    q: Value,
    k: Value,
    v: Value,
    mask: Value | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    grouped: bool,
) -> Value:
    if dropout:
        raise NotImplementedError(_DROPOUT)
    _require_one_type(q, k, v)
    if grouped:
        k, v = (x.repeat_each(x.rank - 3, q.shape[-3] // x.shape[-3]) for x in (k, v))
    q, k, v = with_common_batch(q, k, v)
    scores = dot(q, k, q.rank - 2, -1, accumulator(q.dtype))
    scores = scaled(scores, q.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        rows, columns = (out.graph.iota(scores.shape[-2:], dim, torch.int32) for dim in (0, 1))
        scores = rows.compare("GE", columns).select(scores, -math.inf)
    if mask is not None:
        scores += mask.select(scores.like(0), -math.inf) if mask.dtype == torch.bool else mask
    mixed = dot(softmax(scores, -1).to(v.dtype), v, q.rank - 2, -2)
    if mask is None:
        return mixed
    # A row that is masked whole gives zeros. Were the weights zeroed instead of the result, a row
    # of them might not sum to 1, and the bias of V's projection could not be moved past them.
    visible = mask if mask.dtype == torch.bool else mask.compare("NE", -math.inf)
    return visible.reduce("or", [-1]).select(mixed, 0)


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def _flash_attention(out: Result, q: Value, k: Value, v: Value, *rest: Any) -> list[Value]:
    dropout, causal, mask, scale = rest
    return [_attention(out, q, k, v, mask, dropout, causal, scale, grouped=True)]


def _each(values: Sequence[int], count: int) -> list[int]:
    """One value may stand for every spatial dimension."""
    return list(values) * (count if len(values) == 1 else 1)


def _per_channel(x: Value, values: Value) -> Value:
    return values.broadcast(x.shape, [1])


@lowers("convolution")
def _convolution(
    out: Result,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    extra: list[int],
    groups: int,
) -> Value:
    _require_one_type(x, weight, bias)
    count = weight.rank - 2
    stride, padding, dilation, extra = (_each(v, count) for v in (stride, padding, dilation, extra))
    amounts = [[amount, amount] for amount in padding]
    if transposed:
        inputs, outputs, *window = weight.shape
        weight = weight.apply("reverse", dimensions=array(range(2, weight.rank)))
        weight = weight.reshape((groups, inputs // groups, outputs, *window)).move(2, 1)
        weight = weight.reshape((groups * outputs, inputs // groups, *window))
        low = [d * (n - 1) - p for d, n, p in zip(dilation, window, padding, strict=True)]
        amounts = [[amount, amount + more] for amount, more in zip(low, extra, strict=True)]
    space = ", ".join(map(str, range(count)))
    y = out.graph.emit(
        "convolution",
        [x, weight],
        out.shape,
        out.dtype,
        dimension_numbers=f"#stablehlo.conv<[b, f, {space}]x[o, i, {space}]->[b, f, {space}]>",
        padding=pairs(amounts),
        rhs_dilation=array(dilation),
        feature_group_count=f"{int(groups)} : i64",
        batch_group_count="1 : i64",
        **{"lhs_dilation" if transposed else "window_strides": array(stride)},
    )
    return y if bias is None else y + _per_channel(y, bias)


def _pool(
    x: Value,
    op: str,
    sizes: Sequence[Size],
    ceil_mode: bool,
    *geometry: Sequence[int],
    dilation: Sequence[int] = (1,),
) -> Value:
    """Pools the last dimensions to `sizes`. `geometry` is the window, stride and padding."""
    window, stride, padding, dilation = (_each(v, len(sizes)) for v in (*geometry, dilation))
    stride = stride or window
    lead = x.rank - len(sizes)
    amounts: list[tuple[Size, Size]] = [(p, p) for p in padding]
    if ceil_mode:
        spans = (
            (n - 1) * s + (w - 1) * d + 1
            for n, s, w, d in zip(sizes, stride, window, dilation, strict=True)
        )
        amounts = [
            (p, max(int(span - n - p), 0))
            for p, span, n in zip(padding, spans, x.shape[lead:], strict=True)
        ]
    return reduce_windows(
        x,
        op,
        (*x.shape[:lead], *sizes),
        [1] * lead + window,
        [(0, 0)] * lead + amounts,
        window_strides=array([1] * lead + stride),
        window_dilations=array([1] * lead + dilation),
    )


@lowers("max_pool2d_with_indices")
def _max_pool(
    out: Result,
    x: Value,
    window: list[int],
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    ceil_mode: bool,
) -> list[Value]:
    sizes = out.shape[-2:]
    return [_pool(x, "maximum", sizes, ceil_mode, window, stride, padding, dilation=dilation)]


def _average_pool(
    count: int,
    out: Result,
    x: Value,
    window: list[int],
    stride: list[int],
    padding: list[int],
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> Value:
    x, sizes, padding = x.widened(), out.shape[-count:], _each(padding, count)
    sums = _pool(x, "add", sizes, ceil_mode, window, stride, padding)
    if divisor:
        return sums / divisor
    counted = [n + 2 * p * count_padding for n, p in zip(x.shape[-count:], padding, strict=True)]
    ones = x.like(1).expand(counted)
    padding = [0] if count_padding else padding
    return sums / _pool(ones, "add", sizes, ceil_mode, window, stride, padding)


lowers("avg_pool2d")(partial(_average_pool, 2))
lowers("avg_pool3d")(partial(_average_pool, 3))


@lowers("_adaptive_avg_pool2d _adaptive_avg_pool3d")
def _adaptive_average_pool(out: Result, x: Value, sizes: list[int]) -> Value:
    x = x.widened()
    for dim, size in enumerate(sizes, x.rank - len(sizes)):
        n = x.shape[dim] if known(size == 1) else int(x.shape[dim])
        bins = [x.slice(dim, i * n // size, -(-(i + 1) * n // size)) for i in range(size)]
        x = concatenate([part.mean([dim]) for part in bins], dim)
    return x


def _standardized(x: Value, dims: Sequence[int], epsilon: float) -> Value:
    centred = x - x.mean(dims)
    return centred * ((centred * centred).mean(dims) + epsilon).apply("rsqrt")


def _affine(x: Value, weight: Value | None, bias: Value | None) -> Value:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _channel_affine(x: Value, *parameters: Value | None) -> Value:
    return _affine(x, *(p and _per_channel(x, p) for p in parameters))


@lowers("native_layer_norm")
def _layer_norm(
    out: Result, x: Value, shape: list[int], weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    return [_affine(_standardized(x.widened(), range(-len(shape), 0), eps), weight, bias)]


@lowers("native_group_norm.default")
def _group_norm(
    out: Result,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    eps: float,
) -> list[Value]:
    grouped = x.widened().reshape((batch, groups, channels // groups * pixels))
    return [_channel_affine(_standardized(grouped, [2], eps).reshape(x.shape), weight, bias)]


@lowers("_native_batch_norm_legit_no_training.default")
def _batch_norm(
    out: Result,
    x: Value,
    weight: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    eps: float,
) -> list[Value]:
    scale = _affine((variance.widened() + eps).apply("rsqrt"), weight, None)
    return [_channel_affine(x.widened() - _per_channel(x, mean), scale, bias)]


@lowers("native_dropout")
def _dropout(out: Result, x: Value, probability: float, training: bool | None) -> list[Value]:
    if probability and training is not False:
        raise NotImplementedError(_DROPOUT)
    return [x]
