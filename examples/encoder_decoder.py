"""Writes encoder_decoder.mlir: a small Transformer that scores the next token of several beams.

It is ordinary JAX with no hints. Each beam gets its own copy of the encoder's states and projects
its own keys and values, which is the waste that the rewrites find and remove.
"""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

import gemmsmith

WIDTH, HEADS, HIDDEN, VOCABULARY, DECODER_LAYERS = 128, 4, 512, 1000, 2
SOURCES, SOURCE_LENGTH, BEAMS, PREFIX_LENGTH = 2, 48, 4, 6

Weights = Any  # Nested dictionaries and lists of arrays.


def dense(p: Weights, x: jax.Array) -> jax.Array:
    return jnp.dot(x, p["kernel"]) + jnp.asarray(p["bias"])


def normalize(x: jax.Array) -> jax.Array:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)


def attend(p: Weights, x: jax.Array, memory: jax.Array, visible: jax.Array) -> jax.Array:
    q, k, v = (
        dense(p[name], y).reshape(*y.shape[:2], HEADS, -1).swapaxes(1, 2)
        for name, y in (("q", x), ("k", memory), ("v", memory))
    )
    scores = q @ k.swapaxes(2, 3) / (WIDTH // HEADS) ** 0.5 + jnp.where(visible, 0.0, -1e9)
    mixed = (jax.nn.softmax(scores) @ v).swapaxes(1, 2).reshape(x.shape)
    return normalize(x + dense(p["out"], mixed))


def feed_forward(p: Weights, x: jax.Array) -> jax.Array:
    return normalize(x + dense(p["down"], jax.nn.gelu(dense(p["up"], x))))


def next_token(
    weights: Weights, source: jax.Array, source_mask: jax.Array, prefixes: jax.Array
) -> jax.Array:
    def embed(tokens: jax.Array) -> jax.Array:
        return normalize(weights["tokens"][tokens] + weights["positions"][: tokens.shape[1]])

    visible = source_mask[:, None, None, :] != 0
    states = embed(source)
    states = attend(weights["encoder"]["self"], states, states, visible)
    states = feed_forward(weights["encoder"], states)

    states, visible = (jnp.repeat(x, BEAMS, axis=0) for x in (states, visible))
    x = embed(prefixes)
    for layer in weights["decoder"]:
        x = attend(layer["self"], x, x, jnp.tri(PREFIX_LENGTH, dtype=bool))
        x = attend(layer["cross"], x, states, visible)
        x = feed_forward(layer, x)
    return jax.nn.log_softmax(x[:, -1] @ weights["tokens"].T)


def weight_shapes() -> Weights:
    def linear(inputs: int, outputs: int) -> Weights:
        return {"kernel": jnp.zeros((inputs, outputs)), "bias": jnp.zeros(outputs)}

    attention = {name: linear(WIDTH, WIDTH) for name in ("q", "k", "v", "out")}
    layer = {"self": attention, "up": linear(WIDTH, HIDDEN), "down": linear(HIDDEN, WIDTH)}
    return {
        "tokens": jnp.zeros((VOCABULARY, WIDTH)),
        "positions": jnp.zeros((SOURCE_LENGTH, WIDTH)),
        "encoder": layer,
        "decoder": [{**layer, "cross": attention}] * DECODER_LAYERS,
    }


if __name__ == "__main__":
    tokens = jnp.zeros((SOURCES, SOURCE_LENGTH), jnp.int32)
    prefixes = jnp.zeros((SOURCES * BEAMS, PREFIX_LENGTH), jnp.int32)
    inputs = (weight_shapes(), tokens, tokens, prefixes)
    exported = gemmsmith.export(next_token, inputs, weight_argnums=[0])
    header = (
        "// A small encoder-decoder, written by encoder_decoder.py. "
        f"Its weights are arg0-arg{len(exported.weights) - 1}.\n"
    )
    Path(__file__).with_suffix(".mlir").write_text(header + exported.mlir)
