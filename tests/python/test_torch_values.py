"""Values at the edges: bad indices, exact powers, fractional scales and narrow types."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_harness import CPU, both_doors, from_torch

import gemmsmith

# Each has four rows to index, and says whether -1 is the last.
INDEXING = {
    "embedding": (lambda x, i: F.embedding(i, x), False),
    "index_select": (lambda x, i: x.index_select(0, i), False),
    "gather": (lambda x, i: x.gather(0, i[None]), False),
    "scatter": (lambda x, i: x.scatter(0, i[None], 1.0), False),
    "index_copy": (lambda x, i: x.index_copy(0, i, x[:2]), False),
    "index_add": (lambda x, i: x.index_add(0, i, x[:2], alpha=2), False),
    "one_hot": (lambda x, i: F.one_hot(i, 4), False),
    "cross_entropy": (lambda x, i: F.cross_entropy(x.T[:2], i), False),
    "subscript": (lambda x, i: x[i], True),
    "index_put": (lambda x, i: x.index_put((i,), x[0]), True),
    "index_fill": (lambda x, i: x.index_fill(0, i, 2.0), True),
}


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_raises(name):
    function, wraps = INDEXING[name]
    compiled, x = from_torch(function), torch.randn(4, 3)
    for bad in (4, -5, 2**32 + 1, *[-1] * (not wraps)):
        with pytest.raises(gemmsmith.CheckFailedError):
            compiled(x, torch.tensor([0, bad]))
    index = torch.tensor([0, -1 if wraps else 3])
    assert_close(compiled(x, index), function(x, index))


@both_doors
def test_a_bad_token_is_named_at_the_default_level(door):
    compiled = door(torch.nn.Embedding(10, 4), {"device": "cpu"})
    with pytest.raises(IndexError, match=r"index 50000 is out of range .* size is 10"):
        compiled(torch.tensor([3, 50000]))


def test_an_export_keeps_its_checks(tmp_path):
    exported = gemmsmith.export(torch.nn.Embedding(10, 4), torch.tensor([1]))
    gemmsmith.compile(exported.mlir, exported.weights, **CPU).save(tmp_path / "model.gsx")
    with pytest.raises(gemmsmith.CheckFailedError, match="index -100 "):
        gemmsmith.load(tmp_path / "model.gsx", exported.weights)([-100])


@both_doors
def test_a_failed_assertion_raises(door):
    # pytest rewrites the assert statements in this file.
    scope = {}
    exec("def function(x):\n assert (x > 0).all(), 'must be \"positive\"'\n return x * 2", scope)
    compiled = door(scope["function"])
    assert compiled(torch.ones(2)).tolist() == [2, 2]
    with pytest.raises(AssertionError, match='must be "positive"'):
        compiled(-torch.ones(2))


@pytest.mark.parametrize("divide", [torch.floor_divide, torch.remainder, torch.fmod])
def test_integer_division_by_zero_raises(divide):
    with pytest.raises(gemmsmith.CheckFailedError, match="divided by zero"):
        from_torch(divide)(torch.tensor([4, 4]), torch.tensor([2, 0]))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
def test_exact_powers(dtype):
    most = int(math.log2(torch.finfo(dtype).max)) - 2
    k = torch.arange(-most, most).to(dtype)
    twos = k.double().exp2().to(dtype)
    tens = torch.tensor(
        [float(f"1e{n}") for n in range(-most * 3 // 10, most * 3 // 10)], dtype=dtype
    )

    def function(k, twos, tens):
        return k.exp2(), 2**k, twos.log2(), tens.log10().floor(), tens.log10().ceil()

    assert_close(from_torch(function)(k, twos, tens), function(k, twos, tens), atol=0, rtol=0)


@pytest.mark.parametrize(
    ("mode", "rank"),
    [("nearest", 1), ("nearest", 2), ("nearest-exact", 3), ("linear", 1), ("bilinear", 2)],
)
def test_fractional_scales(mode, rank):
    random.seed(rank)
    sides = [1, 4, 7, 70 if rank < 3 else 10]
    images = [torch.randn(1, channels, *random.choices(sides, k=rank)) for channels in (1, 4) * 3]
    scales = [random.choices([1.05, 1.2, 1.75, 2.0, 2.1], k=rank) for _ in images]

    def function(*images):
        return [
            F.interpolate(x, None, scale, mode) for x, scale in zip(images, scales, strict=True)
        ]

    assert_close(from_torch(function)(*images), function(*images))


@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_antialiased_resizing(mode):
    def function(x):
        return (
            F.interpolate(x, (4, 5), mode=mode, antialias=True),
            F.interpolate(x, (20, 3), mode=mode, antialias=True, align_corners=True),
            F.interpolate(x, scale_factor=(1.05, 0.37), mode=mode, antialias=True),
        )

    x = torch.randn(2, 3, 12, 17)
    assert_close(from_torch(function)(x), function(x))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_wider_tensor_of_rank_0(dtype):
    def function(x, scalar):
        return x * scalar, x / scalar, x + scalar, x < scalar

    inputs = torch.tensor([1e-3, 0, 0.3, -6e4], dtype=dtype), torch.tensor(100_333.0)
    assert_close(from_torch(function)(*inputs), function(*inputs), atol=0, rtol=0)


@pytest.mark.parametrize("size", [3, 40])
def test_an_alpha_of_0(size):
    def function(c, nan):
        return (
            torch.addmm(c, nan, nan, beta=2, alpha=0),
            torch.addmv(c[0], nan, nan[0], alpha=0),
            torch.baddbmm(c, nan[None], nan[None], alpha=0),
        )

    inputs = torch.randn(size, size), torch.full((size, size), math.nan)
    actual = from_torch(function)(*inputs)
    assert_close(actual, function(*inputs), equal_nan=True)
    assert actual[0].isfinite().all()


@pytest.mark.parametrize("narrow", [torch.float16, torch.bfloat16])
def test_a_narrowing_cast_after_a_product_rounds(narrow):
    def function(x, w, b):
        products = [(x @ (w + i)).to(narrow) for i in range(4)]
        return products[0].float(), products[1] + b, products[2] - b.to(narrow), products[3] * 0.75

    inputs = [torch.randint(40, shape).float() for shape in ((9, 32), (32, 17), (17,))]
    assert_close(
        from_torch(function, {"device": "cpu"})(*inputs), function(*inputs), atol=0, rtol=0
    )


@pytest.mark.parametrize("rounded", ["scores", "probabilities"])
def test_a_narrowing_cast_inside_attention_rounds(rounded):
    def cast(x, name):
        return x.bfloat16().float() if name == rounded else x

    def function(q, k, v):
        return cast(cast(q @ k.T, "scores").softmax(-1), "probabilities") @ v

    inputs = [torch.randint(-16, 16, (24, 16)) / 8 for _ in range(3)]
    assert_close(from_torch(function)(*inputs), function(*inputs))
