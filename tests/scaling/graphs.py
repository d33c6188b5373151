"""Exports one family of graphs at a size, and prints the flags that it is compiled with."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

# A function, its weights and its other arguments.
Graph = tuple[Callable[..., Any], Any, list[jax.ShapeDtypeStruct]]
WIDTH = 768


def floats(*shape: int) -> Any:
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def linear(inputs: int, outputs: int) -> list[Any]:
    return [floats(inputs, outputs), floats(outputs)]


def dense(x: Array, w: list[Array]) -> Array:
    return x @ w[0] + w[1]


def norm(x: Array, w: list[Array]) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt((centred**2).mean(-1, keepdims=True) + 1e-12) * w[0] + w[1]


def transformer(layers: int, cross: bool) -> Graph:
    def run(weights: list[Any], x: Array, mask: Array, encoded: Array) -> Array:
        bias = jnp.where(mask > 0, 0, -1e30)
        for wq, wk, wv, wo, up, down, first, second in weights:
            source = encoded if cross else x
            q, k, v = (
                dense(y, w).reshape(1, 128, 12, 64)
                for y, w in ((x, wq), (source, wk), (source, wv))
            )
            p = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8 + bias)
            x = norm(x + dense(jnp.einsum("bhqk,bkhd->bqhd", p, v).reshape(x.shape), wo), first)
            x = norm(x + dense(jax.nn.gelu(dense(x, up), approximate=False), down), second)
        return x

    layer = [linear(WIDTH, WIDTH)] * 4 + [linear(WIDTH, 4 * WIDTH), linear(4 * WIDTH, WIDTH)]
    layer += [[floats(WIDTH)] * 2] * 2
    return run, [layer] * layers, [floats(1, 128, WIDTH), floats(128), floats(1, 128, WIDTH)]


def chain(size: int) -> Graph:
    def run(_: Any, x: Array) -> Array:
        for _step in range(20 * size):
            x = jnp.abs(x * 0.5 - x.T)
        return x

    return run, [], [floats(32, 32)]


def heads(size: int) -> Graph:
    def run(weights: list[Array], x: Array) -> Array:
        return jnp.concatenate([jnp.tanh(x[i] @ w) for i, w in enumerate(weights)])

    return run, [floats(16, 16)] * (10 * size), [floats(10 * size, 8, 16)]


def updates(size: int) -> Graph:
    def run(_: Any, cache: Array, x: Array) -> Array:
        for i in range(10 * size):
            cache = jax.lax.dynamic_update_slice(cache, x + cache[i % 64][None], (i % 61, 0))
        return cache

    return run, [], [floats(64, 16), floats(1, 16)]


def loops(size: int) -> Graph:
    def run(w: Array, x: Array) -> list[Array]:
        results = [x]
        for _ in range(4 * size):
            results.append(jax.lax.fori_loop(0, 3, lambda _, y: jnp.tanh(y @ w), results[-1]))
        return results

    return run, floats(16, 16), [floats(8, 16)]


FAMILIES: dict[str, Callable[[int], Graph]] = {
    "bert": lambda size: transformer(size, cross=False),
    "cross_attention": lambda size: transformer(size, cross=True),
    "chain": chain,
    "heads": heads,
    "updates": updates,
    "loops": loops,
}


def main() -> None:
    family, size, path = sys.argv[1:]
    function, weights, others = FAMILIES[family](int(size))
    Path(path).write_text(jax.jit(function, keep_unused=True).lower(weights, *others).as_text())
    if count := len(jax.tree.leaves(weights)):
        print(f"--weight-args=arg0-arg{count - 1}")


if __name__ == "__main__":
    main()
