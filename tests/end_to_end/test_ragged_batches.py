"""Tokens that the caller padded a batch with. --verify leaves NaN in the rows that are skipped."""

import random
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import Array, load_results, opt_tool, save_arguments
from symbolic_graphs import export, positions

WIDTH = 32
SKIPS = "each sequence is computed only as far as its mask keeps tokens"


def encoder(x: Any, w: Any, mask: Any, causal: bool) -> Any:
    kept = mask[:, None, None, :] != 0
    if causal:
        kept &= jnp.arange(x.shape[1])[:, None] >= jnp.arange(x.shape[1])
    for layer in (w, w.T):
        heads = (x @ layer).reshape(*x.shape[:2], 2, -1)
        scores = jnp.einsum("bqhd,bkhd->bhqk", heads, heads)
        scores += jnp.where(kept, 0, jnp.finfo(jnp.float32).min)
        mixed = jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), heads).reshape(x.shape)
        x = jax.nn.standardize(x + jnp.tanh(mixed @ layer))
    return x


def last(mask: Any) -> Any:
    return (mask * positions(mask)).max(1).astype(jnp.int32)


# What becomes of the last states, and whether padded tokens are then out of sight.
HEADS: dict[str, tuple[Callable[[Any, Any, Any], Any], bool]] = {
    "masked_mean": (lambda y, w, m: (y * m[..., None]).sum(1) / (m.sum(1)[:, None] + 1), True),
    "first_token": (lambda y, w, m: jnp.tanh(y[:, 0] @ w), True),
    "last_kept": (lambda y, w, m: y[positions(m.T), last(m)], True),
    "zeroed": (lambda y, w, m: jnp.where(m[..., None] != 0, y @ w, 0), True),
    "filled": (lambda y, w, m: jnp.where(m[..., None] == 0, -9, y).max(1), True),
    "another_mask": (lambda y, w, m: y * m[::-1, :, None], True),
    "all_pairs": (lambda y, w, m: jnp.einsum("aid,bjd->abij", *[y * m[..., None]] * 2), True),
    "every_token": (lambda y, w, m: y, False),
    "plain_mean": (lambda y, w, m: y.mean(1), False),
    "last_token": (lambda y, w, m: y[:, -1], False),
}


def random_masks(dice: random.Random, batch: int, length: int) -> Array:
    """Mostly padded on the right, but also on the left, with holes, or with nothing kept."""
    masks = np.zeros((batch, length), np.float32)
    for mask in masks:
        mask[: dice.randint(1, length)] = 1
        kind = dice.randrange(8)
        if kind == 0:
            mask[:] = mask[::-1].copy()
        elif kind == 1:
            mask[dice.randrange(length)] = 0
        elif kind == 2:
            mask[:] = 0
    return masks


def run(function: Callable[..., Any], arrays: list[Array], bounds: tuple[int, int]) -> str:
    export(function, f"b, s, {WIDTH}", f"{WIDTH}, {WIDTH}", "b, s")
    sizes = [f"--shape=arg0=b,s,{WIDTH}", "--shape=arg2=b,s"]
    for name, bound in zip("bs", bounds, strict=True):
        sizes += [f"--range={name}=1:{bound}", f"--bounds={name}={bound}"]
    flags = *save_arguments(arrays, [1]), "--outputs=y.safetensors", "--verify", "--explain"
    done = opt_tool("m.mlir", *sizes, *flags)
    (actual,) = load_results("y.safetensors")
    np.testing.assert_allclose(actual, jax.jit(function)(*arrays), rtol=1e-3, atol=1e-4)
    return done.stderr


def arguments(seed: int, batch: int, length: int) -> list[Array]:
    numbers = np.random.default_rng(seed)
    x = numbers.uniform(-1, 1, (batch, length, WIDTH)).astype(np.float32)
    w = numbers.uniform(-0.2, 0.2, (WIDTH, WIDTH)).astype(np.float32)
    return [x, w, random_masks(random.Random(seed), batch, length)]


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("head", HEADS)
def test_padded_tokens_are_skipped_only_where_they_cannot_be_seen(head: str, causal: bool) -> None:
    finish, skips = HEADS[head]
    seed = list(HEADS).index(head) * 2 + causal
    dice = random.Random(seed)
    bounds = dice.choice([(1, 32), (2, 8), (8, 8), (8, 32), (16, 130)])
    arrays = arguments(
        seed, dice.randint((bounds[0] + 1) // 2, bounds[0]), dice.randint(2, bounds[1])
    )

    def function(x: Any, w: Any, mask: Any) -> Any:
        return finish(encoder(x, w, mask, causal), w, mask)

    assert (SKIPS in run(function, arrays, bounds)) == skips


def test_a_nan_in_a_padded_token_reaches_the_result_as_written() -> None:
    def function(x: Any, w: Any, mask: Any) -> Any:
        return encoder(x, w, mask, causal=False)[:, 0]

    x, w, mask = arguments(0, 3, 20)
    mask[:] = np.arange(20) < 5
    x[1, 17, 3] = np.nan
    assert SKIPS in run(function, [x, w, mask], (8, 32))
    assert np.isnan(load_results("y.safetensors")[0]).all(1).tolist() == [False, True, False]
