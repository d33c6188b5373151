"""Each ATen op's StableHLO spelling, against PyTorch. A group of cases compiles as one module."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import pytest
import torch
import torch.nn.functional as F
from torch_harness import Function

import gemmsmith

Cases = dict[str, Callable[[SimpleNamespace], Any]]


def inputs() -> dict[str, torch.Tensor]:
    torch.manual_seed(0)
    special = [0.0, -0.0, 1.5, -2.5, torch.inf, -torch.inf, torch.nan, 1.5]
    return {
        "x": torch.randn(2, 3, 4),
        "y": torch.randn(3, 4),
        "v": torch.randn(4),
        "unit": torch.rand(5),
        "special": torch.tensor(special),
        "n": torch.tensor([-7, -4, 0, 5, 9]),
        "d": torch.tensor([2, -3, 4, -2, 3], dtype=torch.int32),
        "i": torch.tensor([[2, 0], [1, 2]]),
        "mask": torch.tensor([[True, False, True, True], [False] * 4, [True, True, False, False]]),
        "half": torch.randn(3, 4).bfloat16(),
        "image": torch.randn(2, 4, 7, 6),
        "filters": torch.randn(4, 2, 3, 2),
        "q": torch.randn(2, 4, 3, 8),
        "k": torch.randn(2, 2, 4, 8),
    }


def assigned(x: torch.Tensor, where: Any, value: Any) -> torch.Tensor:
    x = x.clone()
    x[where] = value
    return x


UNARY = (
    "abs acos asin asinh atan atanh cos cosh erf erfc erfinv exp exp2 expm1 log log10 log1p log2 "
    "neg reciprocal rsqrt sigmoid sin sinh sqrt tan tanh"
)
POINTWISE: Cases = {
    "unary": lambda t: [getattr(torch, name)(t.unit) for name in UNARY.split()],
    "rounding": lambda t: [
        f(t.special) for f in (torch.ceil, torch.floor, torch.round, torch.trunc)
    ],
    "classes": lambda t: [
        f(t.special) for f in (torch.isnan, torch.isinf, torch.isfinite, torch.sign)
    ],
    "arithmetic": lambda t: (torch.add(t.x, t.y, alpha=2), 1 - t.x, t.x * t.v, 2 / t.x, t.n / t.d),
    "integers": lambda t: (t.n // t.d, t.n % t.d, t.n.fmod(t.d), t.n.div(2, rounding_mode="trunc")),
    "floored": lambda t: (t.x // 0.3, t.x % -0.7),
    "bits": lambda t: (
        t.n & t.d,
        t.n | 3,
        t.n ^ t.d,
        ~t.n,
        t.n << 2,
        t.n >> 1,
        t.x.view(torch.int32),
    ),
    "logic": lambda t: (
        ~t.mask,
        t.mask & (t.y > 0),
        torch.logical_or(t.mask, t.y),
        t.mask + t.mask,
    ),
    "promotion": lambda t: (
        t.n > 4.5,
        t.d == t.n,
        t.n * 0.5,
        t.half + t.y,
        t.half * 0.1,
        t.y.bool(),
    ),
    "powers": lambda t: (t.x**2, t.x**3, t.unit**0.5, t.unit**-0.5, t.unit**1.7, 2**t.x, t.n**2),
    "choices": lambda t: (t.y.masked_fill(t.mask, -1e9), t.x.clamp(-1, None), t.x.maximum(t.y)),
    "activations": lambda t: [
        f(t.x)
        for f in (F.relu, F.gelu, F.silu, F.elu, F.leaky_relu, F.relu6, F.softplus, F.hardswish)
    ],
    "tanh gelu": lambda t: F.gelu(t.x, approximate="tanh"),
}
SHAPES: Cases = {
    "diagonal_scatter": lambda t: t.y.diagonal_scatter(t.v[:3], 1),
    "views": lambda t: (
        t.x.permute(2, 0, 1).flatten(1),
        t.y.T[None].expand(2, -1, -1),
        t.x.flip(1, -1),
    ),
    "slices": lambda t: (t.x[:, -2:, ::3], t.x[-1], t.x[..., 1], t.x[:, 5:], *t.x.chunk(3, -1)),
    "joins": lambda t: (torch.cat([t.x, t.y[None], t.x[:0]]), torch.stack([t.n, t.d], -1)),
    "repeats": lambda t: (t.y.repeat(2, 1, 3), t.x.repeat_interleave(2, dim=1), t.y.roll(1, 1)),
    "pads_from_edges": lambda t: [
        F.pad(t.x[None], amounts, mode=mode)
        for mode in ("reflect", "replicate")
        for amounts in ((1, 2, 0, 1), (-1, 2, 1, -1), (2, -2, 1, 0, 1, 1))
    ],
    "pads": lambda t: (F.pad(t.x, (1, -1, 0, 2), value=3), F.pad(t.x, (2, 1), mode="reflect")),
    "fills": lambda t: (
        torch.arange(1, 2, 0.25),
        torch.full_like(t.n, 3),
        torch.tensor([[1.5, 2]]),
    ),
    "triangles": lambda t: (t.y.tril(), t.x.triu(1), t.x.diagonal(1, 2, 1), torch.eye(3)),
    "lookups": lambda t: (F.embedding(t.i, t.y), t.x.index_select(1, t.i[0]), t.y.gather(0, t.i)),
    "subscripts": lambda t: (t.x[:, -t.i], t.x[t.i % 2, :, t.i[0]], t.x[:, t.i, t.i]),
    "assignments": lambda t: (
        assigned(t.x, (slice(None), 1), t.v),
        assigned(t.y, (..., slice(1, None, 2)), 5),
        assigned(t.y, t.i[0], t.v),
        assigned(t.y, t.mask, 2.0),
    ),
    "scatters": lambda t: (
        t.y.scatter(1, t.i, t.x[0]),
        t.y.scatter_add(0, t.i * 0, t.y),
        t.y.index_copy(0, t.i[0], t.x[:, 0]),
        t.y.index_add(0, t.i[0] * 0, t.x[:, 0]),
    ),
}
REDUCTIONS: Cases = {
    "sums": lambda t: (
        t.x.sum(),
        t.x.sum((0, -1), True),
        t.mask.sum(1),
        t.x.prod(1),
        t.half.mean(0),
    ),
    "spread": lambda t: (t.x.var(1), t.x.std(), t.x.norm(dim=1), t.x.norm(1), F.normalize(t.y)),
    "extremes": lambda t: (
        *t.x.max(1),
        t.x.amin((0, 2)),
        t.x.argmin(),
        t.n.max(),
        t.special.argmax(),
    ),
    "truth": lambda t: (t.mask.any(1), t.mask.all(0), t.mask.any()),
    "softmax": lambda t: (t.x.softmax(1), t.x.log_softmax(-1), t.half.softmax(0), t.x.logsumexp(1)),
    "scans": lambda t: (t.x.cumsum(1), t.mask.cumsum(1), t.y.cumprod(0)),
    "order": lambda t: (*t.x.topk(2, 1), *t.y.topk(1, largest=False), *t.special.sort(stable=True)),
}
LAYERS: Cases = {
    "products": lambda t: (t.x @ t.y.T, t.y @ t.x.mT, t.v @ t.x.mT, t.y @ t.v, t.v @ t.v),
    "linear": lambda t: (F.linear(t.x, t.y, t.v[:3]), torch.einsum("bij,kj->bki", t.x, t.y)),
    "baddbmm": lambda t: (
        torch.baddbmm(t.v[:3], t.x, t.x.mT, beta=2, alpha=0.5),
        torch.addmm(t.special[6], t.y, t.y.T, beta=0),
    ),
    "attention": lambda t: (
        F.scaled_dot_product_attention(t.q, t.k, t.k, t.mask, enable_gqa=True),
        F.scaled_dot_product_attention(t.q[:, :2], t.k, t.k, t.y, scale=0.3),
        F.scaled_dot_product_attention(t.k, t.k, t.k, is_causal=True),
        torch._scaled_dot_product_flash_attention_for_cpu(t.q, t.q, t.q, scale=0.3)[0],
    ),
    "convolution": lambda t: (
        F.conv2d(t.image, t.filters, t.v, stride=2, padding=(1, 0), dilation=(1, 2), groups=2),
        F.conv_transpose2d(t.image, t.filters, None, 2, 1, output_padding=1, groups=2),
        F.conv1d(t.x, t.x[..., :2], padding=1),
    ),
    "pooling": lambda t: (
        F.max_pool2d(t.image, 3, 2, 1, ceil_mode=True),
        F.max_pool3d(t.image[None], 2, return_indices=True),
        F.avg_pool2d(t.image, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(t.image, 2, padding=1, count_include_pad=False),
        F.adaptive_avg_pool2d(t.image, (3, 4)),
        F.interpolate(t.image, scale_factor=2),
        F.interpolate(t.image, (4, 9), mode="bilinear"),
    ),
    "norms": lambda t: (
        F.layer_norm(t.x, (3, 4), t.y, t.y),
        F.rms_norm(t.x, (4,), t.v),
        F.group_norm(t.image, 2, t.v, t.v),
        F.batch_norm(t.image, t.v, t.v.abs(), t.v, t.v),
        F.instance_norm(t.image),
    ),
}


def relative(x):
    """So that the tolerance means something for values of any size."""
    return x.sign(), x.abs().log()


def gathered(t):
    return t.i.flatten().repeat(3, 1)


BINARY = "add div eq fmod ge gt le lt maximum minimum mul ne remainder sub"
SPECIAL: Cases = {
    "bits": lambda t: [
        f(t.special[:, None], t.special)
        for f in (torch.copysign, torch.fmax, torch.fmin, torch.hypot)
    ],
    "next": lambda t: t.special[:, None].nextafter(t.special).nan_to_num(0).view(torch.int32),
    "signs": lambda t: (t.special.signbit(), t.special.angle(), *t.special.frexp()),
    "prims_of_one": lambda t: [
        getattr(torch.ops.prims, name)(t.unit)
        for name in f"{UNARY} acosh ceil floor round sign trunc".replace(
            "erfinv", "erf_inv"
        ).split()
        if name != "sigmoid"
    ],
    "prims_of_two": lambda t: [
        getattr(torch.ops.prims, name)(x, x.flip(0) + 1)
        for name in BINARY.split()
        for x in (t.v, t.n)
    ],
    "prims_that_move": lambda t: torch.ops.prims.cat([torch.ops.prims.rev(t.y, [1]), t.y], 0),
    "negative_zero": lambda t: t.x.copysign(-0.0),
    "subnormal": lambda t: (t.v.double() * 1e-310).frexp(),
    "decimals": lambda t: ((t.x * 99).round(decimals=1), (t.x * 99).round(decimals=-1)),
    "gamma": lambda t: [f(x) for f in (torch.lgamma, torch.digamma) for x in (t.x * 9, t.n * 1.0)],
    "polygamma": lambda t: (t.unit.polygamma(1), t.v.polygamma(2), torch.special.zeta(3, t.unit)),
    "bessel": lambda t: [
        relative(getattr(torch.special, name)(t.image.double() * 20))
        for name in ("i0", "i0e", "i1", "i1e")
    ],
    "erfcx": lambda t: relative(torch.special.erfcx(t.image.double() * 12 + 10)),
    "quantile": lambda t: [
        torch.special.ndtri(x) for x in (t.special, t.unit, t.unit.double() ** 99, 1 - t.unit**5)
    ],
}
SEARCHES: Cases = {
    "search": lambda t: (
        torch.searchsorted(t.y.sort()[0], t.x[0], right=True),
        torch.searchsorted(t.special, t.special, sorter=t.special.argsort()),
        torch.bucketize(t.d, t.n, out_int32=True),
        torch.isin(t.i, t.d),
    ),
    "histc": lambda t: (t.image.histc(7), t.special.histc(4, -2.5, 1.5), t.v[:1].histc(3)),
    "ranks": lambda t: (*t.x.kthvalue(2, 1), *t.x.median(0), t.special.median(), *t.i.mode()),
    "nans": lambda t: (t.special.nanmedian(), *t.special.cummax(0), *t.n.abs().cummin(0)),
    "log_sums": lambda t: (t.special.logcumsumexp(0), (t.x * 99).logcumsumexp(1)),
    "scatter_reduce": lambda t: [
        x.scatter_reduce(1, gathered(t), x * 3, how, include_self=own)
        for x in (t.y, (t.y * 9).long())
        for how in ("sum", "prod", "mean", "amax", "amin")
        for own in (False, True)
    ],
    "index_reduce": lambda t: t.x.index_reduce(2, t.i.flatten(), -t.x, "mean", include_self=False),
    "masked_scatter": lambda t: (t.x.masked_scatter(t.mask, t.image), t.y.put(t.n[1:], t.v)),
    "nonzero": lambda t: (t.mask.nonzero_static(size=7), torch.combinations(t.v)),
    "repeats": lambda t: t.v.repeat_interleave(t.i.flatten(), output_size=5),
    "strides": lambda t: (
        t.image.unfold(2, 3, 2) + 1,
        (t.x + 1).as_strided((3, 2), (2, 5), 4) * 2,
        t.image.contiguous(memory_format=torch.channels_last).as_strided((6, 4), (1, 6)) * 2,
    ),
    "pools": lambda t: (
        *F.adaptive_max_pool2d(t.image, (3, 4), return_indices=True),
        F.adaptive_max_pool3d(t.image, (3, 9, 1)),
        *F.max_pool2d(t.image, 3, 2, 1, return_indices=True),
        F.avg_pool3d(t.image, 3, 2, 1, count_include_pad=False),
        F.adaptive_avg_pool3d(t.image, (3, 2, 4)),
    ),
    "bags": lambda t: [
        F.embedding_bag(
            t.i.flatten(), t.y, t.i[0].flip(0).repeat_interleave(2), mode=mode, padding_idx=1
        )
        for mode in ("sum", "mean", "max")
    ],
    "renorm": lambda t: F.embedding(t.i, t.y.clone(), max_norm=1.5),
    "distances": lambda t: (
        torch.cdist(t.x, t.y, 3),
        F.pdist(t.y),
        t.v.addbmm(t.x.mT, t.x, beta=2),
    ),
    "statistics": lambda t: torch.native_layer_norm(t.x, (4,), t.v, t.v, 1e-5),
}


def definite(t):
    return t.x @ t.x.mT + torch.eye(3)


def pairs(t):
    return torch.view_as_complex(t.q.reshape(2, 4, 3, 4, 2))


MATRICES: Cases = {
    "cholesky": lambda t: [torch.linalg.cholesky(definite(t), upper=x) for x in (False, True)],
    "solves": lambda t: (
        torch.linalg.solve(definite(t).flip(1), t.x),
        torch.cholesky_solve(t.x, definite(t).tril()),
        torch.linalg.solve_triangular(definite(t), t.x, upper=True),
    ),
    "inverse": lambda t: (
        torch.linalg.inv(definite(t)),
        *torch.linalg.slogdet(definite(t).flip(1)),
    ),
    "eigh": lambda t: [x.abs() for x in torch.linalg.eigh(definite(t))],
    "rotary": lambda t: torch.view_as_real(pairs(t) * torch.polar(torch.ones(4), t.v)),
    "complex": lambda t: (pairs(t).conj() / (pairs(t) + 3), pairs(t).abs(), pairs(t).sum(1).imag),
    "cond": lambda t: [torch.cond(x.sum() > 0, torch.sin, torch.cos, (t.x,)) for x in (t.v, -t.v)],
    "while_loop": lambda t: torch.while_loop(
        lambda i, _: i < 3, lambda i, x: (i + 1, x * x), (t.n[2].clone(), t.y)
    ),
    "fft": lambda t: (torch.fft.fft(t.x), torch.fft.irfft(torch.fft.rfft(t.x, dim=1), 3, dim=1)),
    "scalar_index": lambda t: t.x[t.i[1, 0]],
}


class Group(torch.nn.Module):
    def __init__(self, cases: Cases) -> None:
        super().__init__()
        self.cases = cases

    def forward(self, tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
        return {name: case(SimpleNamespace(**tensors)) for name, case in self.cases.items()}


@pytest.mark.filterwarnings("error:Gemmsmith")
@pytest.mark.parametrize(
    "group", ["POINTWISE", "SHAPES", "REDUCTIONS", "LAYERS", "SPECIAL", "SEARCHES", "MATRICES"]
)
def test_ops_match_pytorch(group: str) -> None:
    module = Group(globals()[group])
    compiled = gemmsmith.from_torch(module, device="cpu", autotune_level=0)
    torch.testing.assert_close(compiled(inputs()), module(inputs()), equal_nan=True)


@pytest.mark.filterwarnings("error:Gemmsmith")
def test_real_and_complex_numbers_are_compared_in_their_common_type() -> None:
    def compare(x):
        z = torch.complex(x.float(), x.float() * 0)
        return x == 1j, x != 1 + 0j, x.int() == 0.5 + 0j, x.float() == 1 + 0j, x == z, z == 1

    x = torch.tensor([0, 1, 1 + 1e-12], dtype=torch.float64)
    compiled = gemmsmith.from_torch(compare, device="cpu", autotune_level=0)
    torch.testing.assert_close(compiled(x), compare(x))


def test_the_last_offset_of_embedding_bags_must_end_the_indices() -> None:
    def bags(indices, table, offsets):
        return F.embedding_bag(indices, table, offsets, mode="sum", include_last_offset=True)

    compiled = gemmsmith.from_torch(bags, device="cpu", autotune_level=0)
    given = torch.arange(5), torch.randn(6, 3)
    offsets = torch.tensor([0, 2, 5])
    torch.testing.assert_close(compiled(*given, offsets), bags(*given, offsets))
    with pytest.raises(gemmsmith.CheckFailedError, match="last offset"):
        compiled(*given, torch.tensor([0, 2, 4]))


def test_a_singular_matrix_is_an_error_as_in_pytorch() -> None:
    compiled = gemmsmith.from_torch(lambda a: torch.linalg.inv(a), device="cpu", autotune_level=0)
    torch.testing.assert_close(compiled(2 * torch.eye(3)), torch.eye(3) / 2)
    exported = gemmsmith.export(Function(torch.linalg.inv), (torch.eye(3),))
    for each in (compiled, gemmsmith.compile(exported.mlir, device="cpu", autotune_level=0)):
        with pytest.raises(gemmsmith.CheckFailedError, match="singular"):
            each(torch.ones(3, 3))


def test_a_scatter_along_a_dimension_has_the_others_as_a_batch() -> None:
    given = torch.zeros(8, 100), torch.ones(8, 30, dtype=torch.int64), torch.ones(8, 30)
    exported = gemmsmith.export(Function(lambda x, i, u: x.scatter_add(1, i, u)), given)
    assert "input_batching_dims = [0]" in exported.mlir
