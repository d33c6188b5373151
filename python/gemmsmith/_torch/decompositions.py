"""How ATen ops are broken into those that have a lowering."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.export import exported_program
from torch.export._trace import _ignore_backend_decomps

from gemmsmith._torch.compositions import COMPOSITIONS
from gemmsmith._torch.lowerings.resizing import NEAREST
from gemmsmith._torch.registry import find_lowering

aten = torch.ops.aten

# PyTorch would break these up while it traces, hiding their meaning, adding copies, or giving
# other values than the op itself.
_KEPT_WHOLE = (
    "addmv baddbmm dot index_add index_copy index_fill linalg_vector_norm linear matmul mv "
    "native_group_norm _native_batch_norm_legit_no_training scaled_dot_product_attention "
    "_scaled_dot_product_flash_attention_for_cpu reflection_pad1d reflection_pad2d "
    "reflection_pad3d replication_pad1d replication_pad2d replication_pad3d unfold"
)
_FLASH_ATTENTION = aten._scaled_dot_product_flash_attention_for_cpu.default
_LINEAR = [aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d]


def tracing_table() -> dict[Any, Any]:
    """The decompositions that apply while a model is traced. Importing a library may add some."""
    table: dict[Any, Any] = torch.export.default_decompositions().materialize()
    names = {f"aten.{name}" for name in _KEPT_WHOLE.split()}
    kept = [op for op in table if str(op.overloadpacket) in names and find_lowering(op)]
    return {op: table[op] for op in table.keys() - {*kept, *_OWN, *NEAREST}}


@functools.cache
def _split_table() -> Any:
    return exported_program._split_decomp_table_to_cia_and_python_decomp(dict(tracing_table()))


@contextlib.contextmanager
def whole_ops_kept() -> Iterator[dict[Any, Any]]:
    """Makes other tracers treat composite ops as torch.export does, and gives their table."""
    composite, table = _split_table()
    with _ignore_backend_decomps(), exported_program._override_composite_implicit_decomp(composite):
        yield table


def find_decomposition(op: object) -> Callable[..., Any] | None:
    """For an op that tracing has left whole. It serves where a lowering does not."""
    # PyTorch's own gives the probabilities in place of this op's second result.
    if not isinstance(op, torch._ops.OpOverload) or op == _FLASH_ATTENTION:
        return None
    found: Callable[..., Any] | None = _OWN.get(op) or torch._decomp.decomposition_table.get(op)
    return found


def _linear(
    op: Any, x: Tensor, sizes: list[int] | None, corners: bool, scales: list[float] | None
) -> Any:
    """On the CPU a side that keeps its size is copied, whatever its scale."""
    given = x.shape[2:]
    factors: list[float | None] = [None] * len(given)
    if sizes is None and scales is not None:
        sizes = [int(n * scale) for n, scale in zip(given, scales, strict=True)]
        factors = [None if x.is_cpu and sizes[i] == n else scales[i] for i, n in enumerate(given)]
    return torch._decomp.decomposition_table[op](x, sizes, corners, *factors)


def _self_attend(
    inputs: tuple[Tensor, Tensor, Tensor],
    heads: int,
    weight: Tensor,
    bias: Tensor,
    mask: Tensor | None,
    mask_type: int | None,
) -> tuple[Tensor, Tensor]:
    """The merged heads, and the probabilities. A mask of type 1 is of each batch's padded keys."""
    q, k, v = (
        F.linear(x, w, b).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, w, b in zip(inputs, weight.chunk(3), bias.chunk(3), strict=True)
    )
    scores = q @ k.mT * q.shape[-1] ** -0.5
    if mask is not None:
        hidden = mask[:, None, None] if mask_type == 1 else mask
        scores = scores.masked_fill(hidden.bool(), -torch.inf)
    probabilities = scores.softmax(-1)
    return (probabilities @ v).transpose(1, 2).flatten(2), probabilities


def _multi_head_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    _width: int,
    heads: int,
    weight: Tensor,
    bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    """What nn.MultiheadAttention calls when no gradient is needed."""
    mixed, probabilities = _self_attend((q, k, v), heads, weight, bias, mask, mask_type)
    weights = probabilities.mean(1) if average_attn_weights else probabilities
    return F.linear(mixed, out_weight, out_bias), weights if need_weights else None


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """What nn.TransformerEncoderLayer calls when no gradient is needed."""
    weight, bias, out_weight, out_bias, gelu, norm_first, eps = rest[:7]
    norms, first, second = (rest[7:9], rest[9:11]), rest[11:13], rest[13:15]
    mask, mask_type, *_ = *rest[15:], None, None

    def attend(x: Tensor) -> Tensor:
        mixed, _ = _self_attend((x, x, x), heads, weight, bias, mask, mask_type)
        return F.linear(mixed, out_weight, out_bias)

    def feed_forward(x: Tensor) -> Tensor:
        return F.linear((F.gelu if gelu else F.relu)(F.linear(x, *first)), *second)

    for block, norm in zip((attend, feed_forward), norms, strict=True):
        if norm_first:
            x = x + block(F.layer_norm(x, [width], *norm, eps))
        else:
            x = F.layer_norm(x + block(x), [width], *norm, eps)
    return x


_OWN: dict[Any, Callable[..., Any]] = {
    **COMPOSITIONS,
    **{op.vec: functools.partial(_linear, op.default) for op in _LINEAR},
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
