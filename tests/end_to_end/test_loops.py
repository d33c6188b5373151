"""Scans and loops give XLA's answers, and cost what their work does."""

import functools
import random

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from harness import results, stats
from jax_model import DEVICES, check, normal, write

IN_ONE_KERNEL = "gemmsmith.most_trips"


@pytest.mark.parametrize("seed", range(20))
def test_random_cumulative_ops(seed):
    dice = random.Random(seed)
    scan = [lax.cumsum, lax.cummax, lax.cummin, lax.cumprod, lax.cumlogsumexp][seed % 5]
    shape = [dice.randint(1, 19) for _ in range(dice.randint(0, 2))]
    axis = dice.randint(0, len(shape))
    shape.insert(axis, dice.choice([2, 7, 256, 257, 1000]))
    x = 1 + normal(*shape) / 100 if scan is lax.cumprod else normal(*shape)
    if seed % 3 == 0:
        x.flat[dice.randrange(x.size)] = np.nan
    flags = [f"--device={DEVICES[seed % 4 == 0]}"]
    graph = check(lambda x: scan(x, axis, reverse=seed % 2 == 1), x, flags=flags)
    assert "gemmsmith.scan" in graph
    assert "gemmsmith.windows" not in graph


def test_a_long_sum_of_integers_is_exact():
    check(jnp.cumsum, np.random.default_rng(0).integers(-1000, 1000, 70_001, np.int32))


def test_a_sum_of_halves_does_not_stall():
    x = np.ones(4096, ml_dtypes.bfloat16)
    check(lambda x: jnp.cumsum(x)[-1], x, tolerance=0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("padding", [(299, 0), (0, 299)])
def test_a_scan_keeps_the_order_of_its_operands(device, padding):
    def compose(f, g):
        return f[0] * g[0], f[1] * g[0] + g[1]

    def recurrence(*x):
        return lax.reduce_window(x, (1.0, 0.0), compose, (300,), (1,), [padding])

    arrays = 1 + normal(300) / 50, normal(300)
    steps = np.stack(arrays, 1).astype(np.float64)
    windows = (steps[max(i - padding[0], 0) : i + padding[1] + 1] for i in range(300))
    expected = np.array([functools.reduce(compose, window) for window in windows]).T
    actual = results(*write(recurrence, *arrays), f"--device={device}")
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def _swap_and_branch(x):
    def body(state):
        i, a, b = state
        return i + 1, lax.cond(i % 3 == 0, lambda: b + 1, lambda: b * a.sum() / 100), a

    return lax.while_loop(lambda state: state[0] < 20, body, (0, x[0], x[1]))


def _pop(x):
    def body(i, state):
        heap, total = state
        return heap.at[i].set(heap[-1 - i] * 2), total + heap[i]

    return lax.fori_loop(0, 30, body, (x, x[0]))


def _bubble(x):
    def body(i, x):
        a, b = x[i % 59], x[i % 59 + 1]
        return x.at[i % 59].set(jnp.minimum(a, b)).at[i % 59 + 1].set(jnp.maximum(a, b))

    return lax.fori_loop(0, 500, body, x)


SMALL_LOOPS = {
    "count": lambda x: lax.fori_loop(0, 1000, lambda i, x: x * 0.99 + i, x[0, 0]),
    "no_trips": lambda x: lax.while_loop(lambda x: x.sum() > 1e9, jnp.sin, x),
    "outputs": lambda x: lax.scan(lambda c, x: (c * 0.9 + x, c), x[0], x, reverse=True),
    "product": lambda x: lax.scan(lambda c, y: (jnp.tanh(x[:8] @ c / 8 + y),) * 2, x[0], x),
    "swap_and_branch": _swap_and_branch,
    "pop": _pop,
    "bubble": _bubble,
    "two_readers": lambda x: lax.fori_loop(0, 9, lambda i, s: (s[0].at[i].add(1), s[0]), (x, x)),
    "transpose": lambda x: lax.fori_loop(0, 5, lambda i, x: x.T + i * x[0], x[:8]),
    "inner": lambda x: lax.scan(
        lambda c, x: (lax.fori_loop(0, 7, lambda i, c: c / 2 + x, c), c), x[0], x
    ),
}


@pytest.mark.parametrize("name", SMALL_LOOPS)
def test_a_small_loop_runs_in_one_kernel(name):
    assert check(SMALL_LOOPS[name], normal(60, 8)).count(IN_ONE_KERNEL) == 1
    check(SMALL_LOOPS[name], normal(60, 8), flags=["--verify"])


@pytest.mark.parametrize("name", ["outputs", "pop"])
@pytest.mark.parametrize("flag", ["--device=cuda", "--disable-passes=fuse-small-loops"])
def test_a_small_loop_also_runs_as_launches(name, flag):
    assert IN_ONE_KERNEL not in check(SMALL_LOOPS[name], normal(60, 8), flags=[flag])


def test_a_loop_longer_than_one_launch_goes_on():
    check(lambda x: lax.fori_loop(0, 5_000_001, lambda i, x: x * 3 + i, x), np.int32(1))


def test_a_loop_with_much_work_keeps_its_threads():
    graph = check(lambda x: lax.fori_loop(0, 3, lambda i, x: jnp.sin(x), x), normal(100_000))
    assert IN_ONE_KERNEL not in graph


@pytest.mark.parametrize("device", DEVICES)
def test_a_read_of_the_old_array_does_not_copy_it(device):
    x = normal(50_000, 8)
    check(_pop, x, flags=[f"--device={device}"])
    assert stats("model.mlir", f"--device={device}")["arena_bytes"] < 1.5 * x.nbytes


def _layers(x, weights, biases):
    return lax.scan(lambda x, w: (jnp.tanh(x @ w[0] / 8 + w[1]), x[0]), x, (weights, biases))


@pytest.mark.parametrize("device", DEVICES)
def test_scanned_layers_are_unrolled(device):
    arrays = normal(5, 64), normal(3, 64, 64), normal(3, 64)
    graph = check(_layers, *arrays, weights=[1, 2], flags=[f"--device={device}"])
    assert "stablehlo.while" not in graph
    assert graph.count("gemmsmith.gemm") == 3


def test_scanned_layers_are_packed_once():
    arrays = normal(5, 256), normal(3, 256, 256), normal(3, 256)
    assert "PREPACKED" in check(_layers, *arrays, weights=[1, 2]).upper()
    held = stats("model.mlir", "--weight-args=arg1-arg2")["prepared_weight_bytes"]
    assert held < 1.1 * arrays[1].nbytes


def test_a_scan_over_inputs_stays_a_loop():
    assert "stablehlo.while" in check(_layers, normal(5, 64), normal(3, 64, 64), normal(3, 64))
