"""Convolutions of every kind give XLA's answers, and the CPU never stores their windows."""

import random
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from harness import opt_tool, results, stats, tool
from jax_model import DEVICES, check, normal, write

CHANNELS_LAST = ("NHWC", "HWIO", "NHWC")


def random_convolution(seed):
    dice = random.Random(seed)
    spatial = "HWD"[: dice.choice([1, 2, 2, 3])]

    def each(*choices):
        return [dice.choice(choices) for _ in spatial]

    groups, channels, features = (
        dice.choice([1, 1, 2, 9]),
        dice.choice([1, 3, 8]),
        dice.randint(1, 5),
    )
    by_batch = dice.random() < 0.15
    is_transposed = seed % 2
    sides = each(4, 5, 9)
    sizes = (
        {"N": 2 * groups, "C": channels} if by_batch else {"N": 2, "C": channels * groups},
        {"I": channels, "O": features * groups},
    )
    sizes[0].update(zip(spatial, sides, strict=True))
    sizes[1].update(
        zip(spatial, each(1, 2, 3, 4, 5) if is_transposed else each(1, 2, 3), strict=True)
    )
    layouts = ["".join(dice.sample(x + spatial, len(spatial) + 2)) for x in ("NC", "IO", "NC")]
    window = {
        "window_strides": each(1, 1, 1, 1, 2) if is_transposed else each(1, 2, 3),
        "padding": list(zip(each(-1, 0, 1, 4), each(0, 2, 3), strict=True)),
        "lhs_dilation": each(1, 2, 3, 7) if is_transposed else None,
        "rhs_dilation": each(1, 1, 1, 2),
        "batch_group_count" if by_batch else "feature_group_count": groups,
    }
    arrays = [
        normal(*(size[x] for x in layout)) for size, layout in zip(sizes, layouts, strict=False)
    ]
    return (
        lambda x, w: lax.conv_general_dilated(x, w, dimension_numbers=tuple(layouts), **window),
        *arrays,
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_convolutions(seed):
    flags = [
        ["--device=cuda"],
        ["--autotune-level=4", "--crash-on-verification-failure"],
        [],
        [],
        [],
    ]
    check(*random_convolution(seed), flags=flags[seed % 5], weights=[1] if seed % 3 else [])


@pytest.mark.parametrize("dilation", [1, 2])
@pytest.mark.parametrize("channels", [1, 2])
def test_windows_along_one_dimension_overlap_on_cuda(dilation, channels):
    def convolve(x, w):
        return lax.conv_general_dilated(
            x, w, (3,), "VALID", None, (dilation,), ("NWC", "WIO", "NWC")
        )

    check(convolve, normal(1, 60, channels), normal(5, channels, 12), flags=["--device=cuda"])


def same(x, w, **options):
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", **options)


@pytest.mark.parametrize("device", DEVICES)
def test_channels_stay_last_from_one_convolution_to_the_next(device):
    def network(x, first, second, bias):
        y = jax.nn.relu(same(x, first) + bias[:, None, None])
        y = lax.reduce_window(y, -jnp.inf, lax.max, (1, 1, 3, 2), (1, 1, 2, 2), "SAME")
        return same(jnp.concatenate([y, y * y], 1), second) + y

    arrays = normal(2, 3, 12, 10), normal(7, 3, 3, 3), normal(7, 14, 3, 3), normal(7)
    check(network, *arrays, weights=[1, 2, 3], flags=[f"--device={device}"])
    graph = opt_tool("model.mlir", "--passes=legalize", "--stop-early").stdout
    assert "tensor<2x6x5x14xf32>" in graph
    assert "tensor<2x14x6x5xf32>" not in graph


@pytest.mark.parametrize(("taps", "groups"), [(3, 1), (7, 32)])
def test_windows_are_not_stored(taps, groups):
    x, w = normal(1, 32, 256, 256), normal(32, 32 // groups, taps, taps)
    words = write(lambda x, w: same(x, w, feature_group_count=groups), x, w)
    assert stats(words[0])["arena_bytes"] < 3 * x.nbytes


def test_a_transposed_convolution_multiplies_no_holes():
    x, w = normal(1, 6, 50), normal(4, 6, 256)
    check(lambda x, w: lax.conv_general_dilated(x, w, (1,), [(255, 255)], (128,)), x, w)
    assert stats("model.mlir")["flops_per_call"] < 1.1 * 2 * 50 * w.size


def test_the_log_shows_the_race_and_the_highest_precision_keeps_winograd_out():
    for precision, is_raced in (("default", True), ("highest", False)):
        check(
            lambda x, w, p=precision: same(x, w, dimension_numbers=CHANNELS_LAST, precision=p),
            normal(1, 16, 16, 64),
            normal(3, 3, 64, 64),
            weights=[1],
            flags=["--autotune-level=4", "--autotune-log=log.pb"],
        )
        shown = tool("autotune-tool", "show", "--all", "log.pb").stdout
        assert "convolution f32 256x64x576" in shown
        assert ("Winograd" in shown) == is_raced


def test_a_nan_and_an_infinity_reach_only_their_own_windows():
    x = normal(1, 16, 16, 64)
    x[0, 5, 5, 0], x[0, 12, 2, 9] = np.nan, np.inf
    graph = check(
        lambda x, w: same(x, w, dimension_numbers=CHANNELS_LAST),
        x,
        normal(3, 3, 64, 64),
        weights=[1],
    )
    assert "winograd" in graph


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("image", "kernel", "layouts", "stride"),
    [
        ((1, 100, 32), (7, 32, 1), ("NWC", "WIO", "NWC"), 1),
        ((1, 32, 100), (1, 32, 7), ("NCW", "OIW", "NCW"), 1),
        ((1, 8, 5, 3), (2, 5, 3, 1), CHANNELS_LAST, 1),
        ((1, 15, 3, 16), (3, 3, 16, 1), CHANNELS_LAST, 2),
    ],
)
def test_one_output_channel(device, image, kernel, layouts, stride):
    def convolve(x, w):
        strides = [stride] * (x.ndim - 2)
        return jnp.tanh(lax.conv_general_dilated(x, w, strides, "VALID", None, None, layouts))

    check(convolve, normal(*image), normal(*kernel) / 16, flags=[f"--device={device}"])


def test_a_quantised_convolution_is_close():
    x, w = normal(1, 64, 9, 9), normal(64, 64, 3, 3)
    (actual,) = results(*write(same, x, w, weights=[1]), "--quantize=int8")
    expected = np.asarray(same(x, w))
    assert 0 < np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected)


@pytest.mark.parametrize("groups", [1, 16])
def test_a_range_of_sizes(groups):
    def network(x, w):
        return same(jnp.log(x), w, feature_group_count=groups)

    w = normal(16, 16 // groups, 3, 3)
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("1, 16, h, 12"), np.float32)
    Path("ranged.mlir").write_text(jax.export.export(jax.jit(network))(shape, w).mlir_module())
    for height in (1, 6, 13):
        x = np.exp(normal(1, 16, height, 12))
        arguments = write(network, x, w, weights=[1])[1:]
        (actual,) = results("ranged.mlir", *arguments, "--shape=arg0=1,16,h,12", "--range=h=1:13")
        np.testing.assert_allclose(actual, network(x, w), atol=5e-4)


def test_rewrites_keep_the_highest_precision():
    def convolve(x, w):
        return same(x, w, dimension_numbers=CHANNELS_LAST, precision="highest")

    x, w = normal(1, 16, 16, 32), normal(3, 3, 32, 32)
    merged = check(lambda x, a, b: convolve(x, a) * convolve(x, b), x, w, -w, weights=[1, 2])
    shared = check(lambda x, w: convolve(x, jnp.tile(w, 2)), x, w, weights=[1])
    for graph in (merged, shared):
        assert "exact" in graph
        assert "winograd" not in graph
