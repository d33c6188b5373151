"""Weights that are given in 8 or 4 bits stay that narrow, and integer dots are exact GEMMs."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest

from harness import Array, opt_tool, results, save_arguments, stats

N, K, GROUP = 96, 256, 32
both_devices = pytest.mark.parametrize("device", ["--device=cpu", "--device=cuda"])
rng = np.random.default_rng(0)


def codes(*shape: int, low: int = -128, high: int = 127) -> Array:
    return rng.integers(low, high + 1, shape).astype(np.int8 if low < 0 else np.uint8)


def reals(*shape: int, dtype: type = np.float32) -> Array:
    return rng.uniform(0.5, 1.5, shape).astype(dtype)


def write(function: Callable[..., object], *arrays: Array) -> str:
    Path("model.mlir").write_text(jax.jit(function).lower(*arrays).as_text())
    return "model.mlir"


def spread(parameter: jax.Array, group: int = GROUP, count: int = K) -> jax.Array:
    return jnp.repeat(parameter, group, axis=1)[:, :count].astype(jnp.float32)


def nibbles(packed: jax.Array) -> jax.Array:
    return jnp.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1)


def in_groups(x, q, s, z):
    centred = q.reshape(N, -1, GROUP).astype(jnp.int32) - z[..., None].astype(jnp.int32)
    return x @ (centred * s[..., None].astype(jnp.float32)).reshape(N, K).T


def from_words(x, words, s):
    unpacked = (words[:, None] >> jnp.arange(0, 32, 4)[:, None]) & 15
    return x @ ((unpacked.reshape(K, N) - 8) * spread(s).T)


def merged(x, q, s, r, t):
    return x @ (q * s[:, None]).T, x @ (r * spread(t, 128)).T


# Each takes f32 activations and then its weights.
SPELLINGS = {
    "by tensor": (lambda x, q, s: x @ (q * s), [codes(K, N), reals()]),
    "by channel": (lambda x, q, s: x @ (q * s[:, None]).T, [codes(N, K), reals(N)]),
    "divided": (lambda x, q, s: x @ (q / s), [codes(K, N), reals(N)]),
    "after the product": (lambda x, q, s: (x @ q.astype(x.dtype)) * s, [codes(K, N), reals(N)]),
    "along the sum": (lambda x, q, s: x @ (q * s[:, None]), [codes(K, N), reals(K)]),
    "weight first": (lambda x, q, s: (q * s[:, None]) @ x.T, [codes(N, K), reals(N)]),
    "zero points in groups": (
        in_groups,
        [codes(N, K, low=0, high=255), reals(N, 8, dtype=np.float16), codes(N, 8, low=0)],
    ),
    "groups that do not divide": (
        lambda x, q, s: x @ (q * spread(s, 48)).T,
        [codes(N, K), reals(N, 6)],
    ),
    "groups of 20": (lambda x, q, s: x @ (q * spread(s, 20)).T, [codes(N, K), reals(N, 13)]),
    "scales by index": (
        lambda x, q, s: x @ (q * s[:, jnp.arange(K) // 48]).T,
        [codes(N, K), reals(N, 6)],
    ),
    "nibbles with offsets": (
        lambda x, q, s, m: x @ (nibbles(q) * spread(s) + spread(m)).T,
        [codes(N, K // 2, low=0, high=255), *(reals(N, 8, dtype=np.float16) for _ in "sm")],
    ),
    "nibbles in words": (
        from_words,
        [rng.integers(-(2**31), 2**31, (K // 8, N), np.int32), reals(N, 8)],
    ),
    "rounded to bf16": (
        lambda x, q, s: x @ (q * s).astype(jnp.bfloat16).astype(x.dtype),
        [codes(K, N), reals(N)],
    ),
    "merged": (merged, [codes(N, K), reals(N), codes(N, K), reals(N, 2)]),
    "a batch": (
        lambda x, q, s: jnp.einsum("mk,bkn->bmn", x, q * s[:, None]),
        [codes(3, K, N), reals(3, N)],
    ),
}


def check(function, x: Array, weights: list[Array], *flags: str, stored: int = 0) -> None:
    words = [write(function, x, *weights), *flags]
    arrays = [w.view(np.int8) if w.dtype == ml_dtypes.int4 else w for w in weights]
    files = save_arguments([x, *arrays], range(1, len(weights) + 1))
    got = results(*words, *files, "--stats=stats.json", "-o", "tuned.mlir")
    for actual, expected in zip(
        got, jax.tree.leaves(function(x, *map(jnp.array, weights))), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=2e-5 * np.abs(expected).max())
    prepared = stats(*words, files[0])["prepared_weight_bytes"]
    assert prepared <= 1.15 * (stored or sum(w.nbytes for w in weights))


@both_devices
@pytest.mark.parametrize("name", SPELLINGS)
def test_a_dequantised_weight_stays_narrow(name: str, device: str) -> None:
    function, weights = SPELLINGS[name]
    for rows in (1, 37) if "cpu" in device else (3,):
        check(function, rng.standard_normal((rows, K), np.float32), weights, device)
    opt_tool("tuned.mlir", device, "--run", "--verify")


@both_devices
def test_i4_takes_half_a_byte(device: str) -> None:
    q, s = codes(N, K, low=-8, high=7).astype(ml_dtypes.int4), reals(N, 8)
    function = lambda x, q, s: x @ (q.astype(x.dtype) * spread(s)).T  # noqa: E731
    check(function, reals(5, K), [q, s], device, stored=q.size // 2 + s.nbytes)


@pytest.mark.parametrize("bits", [4, 8])
def test_a_tied_table_is_held_once(bits: int) -> None:
    def function(ids, q, s):
        table = (nibbles(q).astype(jnp.float32) - 8 if bits == 4 else q) * spread(s, 64, 100)
        return table[ids] @ table.T

    q = codes(12003, 50, low=0, high=255) if bits == 4 else codes(12003, 100)
    check(function, np.array([0, 12002, 77], np.int32), [q, reals(12003, 2, dtype=np.float16)])


@both_devices
def test_a_large_weight_stays_narrow(device: str) -> None:
    shapes = (((2, 4096), "f4"), ((8192, 4096), "i1"), ((8192, 32), "f4"))
    function = lambda x, q, s: x @ (q * spread(s, 128, 4096)).T  # noqa: E731
    model = write(function, *(jax.ShapeDtypeStruct(*each) for each in shapes))
    counts = stats(model, device, "--weight-args=arg1,arg2")
    assert counts["prepared_weight_bytes"] <= 1.05 * 8192 * 4096
    assert counts["arena_bytes"] < 8192 * 4096


def test_level_4_checks_encoded_candidates() -> None:
    for name in ("zero points in groups", "nibbles with offsets", "rounded to bf16"):
        function, weights = SPELLINGS[name]
        words = [write(function, reals(9, K), *weights), f"--weight-args=arg1-arg{len(weights)}"]
        flags = ["--autotune-level=4", "--crash-on-verification-failure"]
        assert stats(*words, *flags)["candidates_timed"] > 1


@both_devices
@pytest.mark.parametrize("seed", range(8))
def test_an_integer_dot_is_an_exact_gemm(seed: int, device: str) -> None:
    dice = np.random.default_rng(seed)
    m, n, k = dice.integers(4, 40, 3) * (4 if seed == 0 else 1)
    lows = [-128 if seed & bit == 0 else 0 for bit in (1, 2)]
    a, b = (
        codes(2, m, k, low=lows[0], high=lows[0] + 255),
        codes(2, k, n, low=lows[1], high=lows[1] + 255),
    )
    if seed == 4:
        a[:], b[:] = -128, -128
    dtype = np.int16 if seed == 5 else np.int32
    words = [write(lambda a, b: a.astype(dtype) @ b.astype(dtype), a, b), device]
    words += [*save_arguments([a, b], [1] * (seed % 2)), "--autotune-level=4"]
    (got,) = results(*words, "--crash-on-verification-failure", "--stats=stats.json")
    np.testing.assert_array_equal(got, (a.astype(np.int64) @ b).astype(dtype))
    assert '"gemms": 1' in Path("stats.json").read_text()


@both_devices
def test_a_dot_of_wide_integers_wraps(device: str) -> None:
    a, b = (rng.integers(-(2**31), 2**31, shape, np.int32) for shape in ((7, 33), (33, 19)))
    (got,) = results(write(jnp.matmul, a, b), device, *save_arguments([a, b]))
    np.testing.assert_array_equal(got, a @ b)


def test_uniform_quantised_types() -> None:
    scales, zeros = rng.integers(1, 9, N) / 64, rng.integers(0, 16, N)
    pairs = ",".join(f"{s}:{z}" for s, z in zip(scales, zeros, strict=True))
    weight = f"tensor<{K}x{N}x!quant.uniform<u4:f32:1, {{{pairs}}}>>"
    x, y = f"tensor<5x{K}xf32>", f"tensor<5x{N}xf32>"
    bytes_, sums = (t.replace("f32", "!quant.uniform<i8:f32, 0.25:3>") for t in (x, y))
    Path("model.mlir").write_text(f"""
func.func @main(%x: {x}, %w: {weight}) -> ({y}, {y}) {{
  %hybrid = stablehlo.dot %x, %w : ({x}, {weight}) -> {y}
  %q = stablehlo.uniform_quantize %x : ({x}) -> {bytes_}
  %sums = stablehlo.dot %q, %w : ({bytes_}, {weight}) -> {sums}
  %whole = stablehlo.uniform_dequantize %sums : ({sums}) -> {y}
  return %hybrid, %whole : {y}, {y}
}}""")
    inputs, q = rng.standard_normal((5, K), np.float32), codes(K, N, low=0, high=15)
    files = save_arguments([inputs, q], [1])
    hybrid, whole = results("model.mlir", *files)

    def rounded(numbers: Array) -> Array:
        return (np.clip(np.rint(numbers * 4 + 3), -128, 127) - 3) / 4

    weights = (q - zeros) * scales
    np.testing.assert_allclose(hybrid, inputs @ weights, atol=1e-4)
    np.testing.assert_array_equal(whole, rounded(rounded(inputs) @ weights))
    assert stats("model.mlir", files[0])["prepared_weight_bytes"] < 0.6 * q.size


def test_a_quantised_type_that_expresses_f64_computes_in_it() -> None:
    Path("model.mlir").write_text("""
!q = tensor<2x!quant.uniform<i32:f64, 0.1>>
func.func @main(%x: tensor<2xf64>) -> (!q, tensor<2xf64>) {
  %q = stablehlo.uniform_quantize %x : (tensor<2xf64>) -> !q
  %y = stablehlo.uniform_dequantize %q : (!q) -> tensor<2xf64>
  return %q, %y : !q, tensor<2xf64>
}""")
    q, y = results("model.mlir", *save_arguments([np.array([0.3, 12345678.9])]))
    assert q.tolist() == [3, 123456789]
    np.testing.assert_array_equal(y, q * 0.1)


def test_ops_that_mix_equally_quantised_tensors_keep_their_codes() -> None:
    Path("model.mlir").write_text("""
!q = !quant.uniform<i32:f32, 0.1>
func.func @main(%a: tensor<1x!q>, %b: tensor<!q>, %keep: tensor<3xi1>) -> tensor<3x!q> {
  %twice = stablehlo.concatenate %a, %a, dim = 0 : (tensor<1x!q>, tensor<1x!q>) -> tensor<2x!q>
  %padded = stablehlo.pad %twice, %b, low = [0], high = [1], interior = [0]
      : (tensor<2x!q>, tensor<!q>) -> tensor<3x!q>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %part = stablehlo.reshape %b : (tensor<!q>) -> tensor<1x!q>
  %updated = stablehlo.dynamic_update_slice %padded, %part, %one
      : (tensor<3x!q>, tensor<1x!q>, tensor<i32>) -> tensor<3x!q>
  %y = stablehlo.select %keep, %updated, %padded : tensor<3xi1>, tensor<3x!q>
  return %y : tensor<3x!q>
}""")
    a, b = 123456789, -987654321
    files = save_arguments([np.int32([a]), np.array(b, np.int32), np.array([False, True, False])])
    assert results("model.mlir", *files)[0].tolist() == [a, b, b]


def test_arithmetic_on_i4_wraps_and_conversions_saturate() -> None:
    Path("model.mlir").write_text("""
func.func @main(%x: tensor<4xf32>, %b: tensor<2xui8>) -> (tensor<4xi4>, tensor<2x2xi4>) {
  %q = stablehlo.convert %x : (tensor<4xf32>) -> tensor<4xi4>
  %c = stablehlo.constant dense<[1, -1, 3, -8]> : tensor<4xi4>
  %sum = stablehlo.add %q, %c : tensor<4xi4>
  %parts = stablehlo.bitcast_convert %b : (tensor<2xui8>) -> tensor<2x2xi4>
  return %sum, %parts : tensor<4xi4>, tensor<2x2xi4>
}""")
    arguments = [np.array([100, -100, 2.7, 1], np.float32), np.array([0x7F, 0x81], np.uint8)]
    total, parts = results("model.mlir", *save_arguments(arguments))
    assert (total.tolist(), parts.tolist()) == ([-8, 7, 5, -7], [[-1, 7], [1, -8]])


def test_an_unsigned_difference_wraps():
    codes = np.arange(32 * 64, dtype=np.uint8).reshape(32, 64)

    def product(x, codes, zero):
        return x @ (codes.astype(jnp.uint32) - zero[:, None]).astype(jnp.float32).T

    arrays = np.ones((4, 64), np.float32), codes, np.full(32, 100, np.uint32)
    found = results(write(product, *arrays), *save_arguments(arrays, weights=[1, 2]))[0]
    np.testing.assert_allclose(found, product(*map(jnp.asarray, arrays)), rtol=1e-5)
