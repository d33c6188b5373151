"""A mask that follows from positions is never stored, and the keys that it hides are skipped."""

import random
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import stats
from jax_model import check, normal

MASKS = {
    "causal": lambda i, j: j <= i,
    "window": lambda i, j: (j <= i) & (i - j < 37),
    "band": lambda i, j: abs(i - j) < 20,
    "anticausal": lambda i, j: j >= i,
    "sink_and_window": lambda i, j: (j <= i) & ((i - j < 37) | (j < 4)),
    "chunks": lambda i, j: i // 48 == j // 48,
    "empty_rows": lambda i, j: (j < i - 30) & (j > i - 90),
}


def attention(mask, low=-jnp.inf):
    def attend(q, k, v, offset):
        keep = mask(jnp.arange(q.shape[1])[:, None] + offset, jnp.arange(k.shape[1]))
        return jax.nn.softmax(jnp.where(keep, q @ k.swapaxes(1, 2) / 4, low)) @ v

    return attend


@pytest.mark.parametrize("seed", range(3 * len(MASKS)))
def test_random_sizes(seed):
    dice = random.Random(seed)
    queries, keys = dice.randint(16, 300), dice.randint(128, 700)
    arrays = normal(2, queries, 16), normal(2, keys, 16, seed=1), normal(2, keys, 8)
    function = attention([*MASKS.values()][seed % len(MASKS)], dice.choice([-jnp.inf, -1e30]))
    tuned = ["--autotune-level=4", "--crash-on-verification-failure"]
    flags = [[], tuned, ["--device=cuda"], []][seed % 4]
    graph = check(function, *arrays, np.int32(dice.randint(0, 200)), flags=flags)
    assert "key_start" in graph


@pytest.mark.parametrize("operand", range(3))
def test_a_nan_outside_the_window_comes_out_as_written(operand):
    arrays = [normal(1, 300, 16, seed=seed) for seed in range(3)]
    arrays[operand][0, 3, 5] = np.nan
    check(attention(MASKS["window"]), *arrays, np.int32(0))


@pytest.mark.parametrize("fixed", [False, True])
@pytest.mark.parametrize("name", MASKS)
def test_a_long_mask_is_not_stored(name, fixed):
    x = jax.ShapeDtypeStruct((1, 32768, 16), np.float32)
    function = jax.jit(attention(MASKS[name]), static_argnums=[3] * fixed)
    Path("model.mlir").write_text(function.lower(x, x, x, 0).as_text())
    counts = stats("model.mlir")
    assert counts["arena_bytes"] + counts["prepared_weight_bytes"] < 16 << 20


def test_a_mask_that_is_an_argument_is_read():
    def attend(q, k, v, keep):
        return jax.nn.softmax(jnp.where(keep, q @ k.swapaxes(1, 2), -1e30)) @ v

    keep = np.triu(normal(200, 200) > 0, 50)
    keep[150:, 0] = True
    graph = check(attend, *(normal(8, 200, 4, seed=seed) for seed in range(3)), keep)
    assert "key_start" in graph
