"""Ops and small graphs from vision, speech and language models, at the sizes that they have there.

Each is built only when it is wanted, after the random generator has been seeded.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax.numpy as jnp
import torch
import torch.nn.functional as F
from jax import lax
from torch import Tensor, nn

from benchmarks.cases import Forward


@dataclass(frozen=True)
class Op:
    module: Forward
    inputs: tuple[Tensor, ...]
    # The same in JAX, where PyTorch cannot export it. It takes the module's weights first.
    in_jax: Callable[..., Any] | None = None


Input: TypeAlias = Tensor | tuple[int, ...]  # A shape stands for normal values.


def _op(function: Any, *inputs: Input, weights: Any = None, in_jax: Any = None) -> Op:
    tensors = tuple(x if isinstance(x, Tensor) else torch.randn(x) for x in inputs)
    return Op(Forward(function, weights), tensors, in_jax)


def _layers(shape: tuple[int, ...], *layers: nn.Module) -> Op:
    return _op(nn.Sequential(*layers), shape)


def _conv(channels: int, features: int, side: int, taps: int, **window: Any) -> Op:
    padding = taps // 2 * window.get("dilation", 1)
    layer = nn.Conv2d(channels, features, taps, padding=padding, **window)
    return _layers((1, channels, side, side), layer)


def _unit(channels: int, features: int, taps: int, groups: int = 1) -> nn.Module:
    layer = nn.Conv2d(channels, features, taps, padding=taps // 2, groups=groups, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(features), nn.ReLU())


def _residual(shape: tuple[int, ...], *layers: nn.Module) -> Op:
    block = nn.Sequential(*layers)
    return _op(lambda x: x + block(x), shape, weights=block)


def _squeeze_and_excite() -> Op:
    gate = nn.Sequential(nn.Conv2d(240, 10, 1), nn.SiLU(), nn.Conv2d(10, 240, 1), nn.Sigmoid())
    return _op(lambda x: x * gate(x.mean((2, 3), keepdim=True)), (4, 240, 28, 28), weights=gate)


def _attention(queries: tuple[int, ...], keys: tuple[int, ...], *mask: Input, **kind: Any) -> Op:
    return _op(lambda *x: F.scaled_dot_product_attention(*x, **kind), queries, keys, keys, *mask)


def _windowed(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    behind = torch.arange(q.shape[2])[:, None] - torch.arange(k.shape[2])
    return F.scaled_dot_product_attention(q, k, v, (behind >= 0) & (behind < 256))


def _swiglu() -> Op:
    layers = nn.ModuleList(nn.Linear(*x, bias=False) for x in [(576, 1536)] * 2 + [(1536, 576)])
    gate, up, down = layers
    return _op(lambda x: down(F.silu(gate(x)) * up(x)), (64, 576), weights=layers)


def _rotary(x: Tensor, angles: Tensor) -> Tensor:
    low, high = x.chunk(2, -1)
    return x * angles.cos() + torch.cat([-high, low], -1) * angles.sin()


def _pooled(states: Tensor, mask: Tensor) -> Tensor:
    return F.normalize((states * mask).sum(1) / mask.sum(1))


def _distinct(rows: int, columns: int) -> Tensor:
    """Without ties, which each engine may break in its own way."""
    return torch.stack([torch.randperm(columns) for _ in range(rows)]) / (columns / 8)


def _recurrence() -> Op:
    layer = nn.Linear(16, 16, bias=False)

    def steps(xs: Tensor) -> Tensor:
        state = xs[0]
        for x in xs:
            state = torch.tanh(layer(state) + x)
        return state

    def in_jax(weight: Any, xs: Any) -> Any:
        return lax.scan(lambda state, x: (jnp.tanh(weight @ state + x), None), xs[0], xs)[0]

    return _op(steps, (2000, 16), weights=layer, in_jax=in_jax)


def _smoothing() -> Op:
    def steps(xs: Tensor) -> Tensor:
        states = [xs[0]]
        for x in xs:
            states.append(states[-1] * 0.9 + x)
        return torch.stack(states[1:])

    def in_jax(xs: Any) -> Any:
        return lax.scan(lambda state, x: (state * 0.9 + x,) * 2, xs[0], xs)[1]

    return _op(steps, (8000, 4), in_jax=in_jax)


def _scanned_layers() -> Op:
    stack = nn.ParameterList([torch.randn(12, 512, 512) / 24])

    def steps(x: Tensor) -> Tensor:
        for weight in stack[0]:
            x = x + torch.tanh(x @ weight)
        return x

    def in_jax(weights: Any, x: Any) -> Any:
        return lax.scan(lambda x, weight: (x + jnp.tanh(x @ weight), None), x, weights)[0]

    return _op(steps, (32, 512), weights=stack, in_jax=in_jax)


def _integer_product() -> Op:
    a, b = (torch.randint(-64, 64, (rows, 1024), dtype=torch.int8) for rows in (128, 1024))
    return _op(
        torch._int_mm, a, b, in_jax=lambda a, b: lax.dot(a, b, preferred_element_type=jnp.int32)
    )


_IMAGE = (1, 64, 112, 112)
_TOKENS = (8, 128, 768)
_LOGITS = (32, 32000)

_VISION: dict[str, Callable[[], Op]] = {
    "conv_7x7_stem": lambda: _conv(3, 64, 224, 7, stride=2),
    "conv_3x3_64_on_56": lambda: _conv(64, 64, 56, 3),
    "conv_3x3_256_on_14": lambda: _conv(256, 256, 14, 3),
    "conv_3x3_512_on_7": lambda: _conv(512, 512, 7, 3),
    "conv_3x3_320_on_64": lambda: _conv(320, 320, 64, 3),
    "conv_3x3_to_rgb": lambda: _conv(128, 3, 128, 3),
    "conv_3x3_strided": lambda: _conv(128, 128, 56, 3, stride=2),
    "conv_3x3_dilated": lambda: _conv(128, 128, 33, 3, dilation=6),
    "conv_3x3_grouped": lambda: _conv(256, 256, 28, 3, groups=32),
    "conv_1x1_on_56": lambda: _conv(256, 64, 56, 1),
    "conv_1x1_on_14": lambda: _conv(1024, 256, 14, 1),
    "conv_3d": lambda: _layers((1, 32, 8, 28, 28), nn.Conv3d(32, 64, 3, padding=1)),
    "depthwise_3x3": lambda: _conv(144, 144, 56, 3, groups=144),
    "depthwise_3x3_strided": lambda: _conv(96, 96, 112, 3, groups=96, stride=2),
    "depthwise_7x7": lambda: _conv(96, 96, 56, 7, groups=96),
    "patch_embedding": lambda: _layers((1, 3, 224, 224), nn.Conv2d(3, 768, 16, 16)),
    "transposed_2x2": lambda: _layers((1, 128, 48, 48), nn.ConvTranspose2d(128, 64, 2, 2)),
    "transposed_4x4": lambda: _layers((1, 128, 32, 32), nn.ConvTranspose2d(128, 64, 4, 2, 1)),
    "max_pool": lambda: _layers(_IMAGE, nn.MaxPool2d(3, 2, 1)),
    "average_pool": lambda: _layers(_IMAGE, nn.AvgPool2d(2)),
    "global_pool": lambda: _layers((8, 2048, 7, 7), nn.AdaptiveAvgPool2d(1)),
    "batch_norm": lambda: _layers(_IMAGE, nn.BatchNorm2d(64), nn.ReLU()),
    "group_norm": lambda: _layers((1, 320, 64, 64), nn.GroupNorm(32, 320), nn.SiLU()),
    "instance_norm": lambda: _layers(_IMAGE, nn.InstanceNorm2d(64)),
    "upsample_nearest": lambda: _layers((1, 256, 32, 32), nn.Upsample(scale_factor=2)),
    "upsample_bilinear": lambda: _layers((1, 64, 64, 64), nn.Upsample(128, mode="bilinear")),
    "pixel_shuffle": lambda: _layers(_IMAGE, nn.PixelShuffle(2)),
    "reflection_pad": lambda: _layers(_IMAGE, nn.ReflectionPad2d(3)),
    "to_channels_last": lambda: _op(lambda x: x.permute(0, 2, 3, 1).contiguous(), _IMAGE),
    "bottleneck": lambda: _residual(
        (1, 512, 28, 28), _unit(512, 128, 1), _unit(128, 128, 3), _unit(128, 512, 1)
    ),
    "inverted_residual": lambda: _residual(
        (1, 32, 28, 28), _unit(32, 192, 1), _unit(192, 192, 3, groups=192), _unit(192, 32, 1)
    ),
    "squeeze_and_excite": _squeeze_and_excite,
    "vit_attention": lambda: _attention((1, 12, 197, 64), (1, 12, 197, 64)),
    "swin_attention": lambda: _attention((64, 3, 49, 32), (64, 3, 49, 32), (1, 3, 49, 49)),
    "tiny_products": lambda: _op(torch.bmm, (100_000, 3, 3), (100_000, 3, 3)),
}

_SPEECH: dict[str, Callable[[], Op]] = {
    "whisper_stem": lambda: _layers(
        (1, 80, 3000), nn.Conv1d(80, 384, 3, 1, 1), nn.GELU(), nn.Conv1d(384, 384, 3, 2, 1)
    ),
    "waveform_conv": lambda: _layers((1, 1, 32000), nn.Conv1d(1, 512, 10, 5)),
    "positional_conv": lambda: _layers((1, 768, 100), nn.Conv1d(768, 768, 128, 1, 64, groups=16)),
    "conformer_depthwise": lambda: _layers((1, 512, 500), nn.Conv1d(512, 512, 31, groups=512)),
    "vocoder_dilated": lambda: _layers((1, 128, 4000), nn.Conv1d(128, 128, 7, dilation=3)),
    "vocoder_upsample": lambda: _layers((1, 256, 500), nn.ConvTranspose1d(256, 128, 16, 8, 4)),
    "stft": lambda: _layers((1, 1, 160_000), nn.Conv1d(1, 402, 400, 160)),
    "inverse_stft": lambda: _layers((1, 514, 500), nn.ConvTranspose1d(514, 1, 512, 128)),
    "log_mel": lambda: _op(lambda m, x: (m**2 @ x**2).log10(), (80, 201), (201, 3000)),
    "glu": lambda: _layers((4, 500, 1024), nn.GLU()),
    "lstm_cell": lambda: _op(nn.LSTMCell(512, 512), (8, 512)),
    "small_recurrence": _recurrence,
    "smoothing": _smoothing,
    "cumsum": lambda: _op(lambda x: x.cumsum(-1), torch.rand(8, 48000)),
    "logcumsumexp": lambda: _op(
        lambda x: x.logcumsumexp(1), (8, 8192), in_jax=lambda x: lax.cumlogsumexp(x, 1)
    ),
}

_LANGUAGE: dict[str, Callable[[], Op]] = {
    "linear_1_row": lambda: _layers((1, 2048), nn.Linear(2048, 2048)),
    "linear_8_rows": lambda: _layers((8, 768), nn.Linear(768, 3072)),
    "linear_gelu": lambda: _layers((128, 768), nn.Linear(768, 3072), nn.GELU()),
    "vocabulary_head": lambda: _layers((4, 512), nn.Linear(512, 32000, bias=False)),
    "swiglu": _swiglu,
    "scanned_layers": _scanned_layers,
    "long_sum": lambda: _op(torch.matmul, (8, 100_000), (100_000, 16)),
    "row_dots": lambda: _op(lambda *x: torch.einsum("ij,ij->i", *x), (100_000, 16), (100_000, 16)),
    "integer_product": _integer_product,
    "embedding": lambda: _op(nn.Embedding(30000, 768), torch.randint(30000, _TOKENS[:2])),
    "layer_norm": lambda: _layers(_TOKENS, nn.LayerNorm(768)),
    "rms_norm": lambda: _layers(_TOKENS, nn.RMSNorm(768)),
    "gelu_tanh": lambda: _layers(_TOKENS, nn.GELU("tanh")),
    "rotary": lambda: _op(_rotary, (1, 16, 512, 64), (512, 64)),
    "mean_pooling": lambda: _op(_pooled, _TOKENS, torch.rand(8, 128, 1).round()),
    "causal_attention": lambda: _attention((1, 8, 1024, 64), (1, 8, 1024, 64), is_causal=True),
    "padded_attention": lambda: _attention(
        (4, 12, 128, 64), (4, 12, 128, 64), torch.arange(128) < torch.randint(64, 128, (4, 1, 1, 1))
    ),
    "window_attention": lambda: _op(_windowed, *[(1, 4, 2048, 64)] * 3),
    "decode_attention": lambda: _attention((1, 32, 1, 64), (1, 8, 2048, 64), enable_gqa=True),
    "softmax": lambda: _layers((12, 256, 256), nn.Softmax(-1)),
    "log_softmax": lambda: _layers(_LOGITS, nn.LogSoftmax(-1)),
    "cross_entropy": lambda: _op(F.cross_entropy, _LOGITS, torch.randint(32000, (32,))),
    "argmax": lambda: _op(lambda x: x.argmax(-1), _LOGITS),
    "top_k": lambda: _op(lambda x: x.topk(50), _distinct(8, 32000)),
    "nucleus": lambda: _op(
        lambda x: x.sort(descending=True)[0].softmax(-1).cumsum(-1), _distinct(2, 32000)
    ),
    "expert_routing": lambda: _op(lambda x: x.softmax(-1).topk(2), _distinct(2048, 64)),
    "scatter_add": lambda: _op(
        lambda x, i, rows: x.index_add(0, i, rows), (512, 768), torch.randperm(512), (512, 768)
    ),
}

OPS = _VISION | _SPEECH | _LANGUAGE
