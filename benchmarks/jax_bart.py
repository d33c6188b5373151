"""BART's beam search as one JAX function, on the weights of transformers' BartModel.

It has the structure of the Flax implementation that transformers used to ship: the encoder's states
are repeated for each beam and carried through the loop, and every step projects them again.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

Array = jax.Array
Weights = Mapping[str, Array]
HEADS, LAYERS, START_TOKEN, POSITION_OFFSET = 12, 6, 2, 2


def _linear(w: Weights, name: str, x: Array) -> Array:
    return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]


def _norm(w: Weights, name: str, x: Array) -> Array:
    centred = x - x.mean(-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + 1e-5)
    return centred * scale * w[f"{name}.weight"] + w[f"{name}.bias"]


def _project(w: Weights, name: str, x: Array, which: str) -> list[Array]:
    return [_linear(w, f"{name}.{p}_proj", x).reshape(*x.shape[:2], HEADS, -1) for p in which]


def _attend(w: Weights, name: str, x: Array, k: Array, v: Array, visible: Array) -> Array:
    (q,) = _project(w, name, x, "q")
    bias = jnp.where(visible[:, None, None], 0, jnp.finfo(x.dtype).min)
    weights = jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q / q.shape[-1] ** 0.5, k) + bias)
    mixed = jnp.einsum("bhqk,bkhd->bqhd", weights, v).reshape(x.shape)
    return _norm(w, f"{name}_layer_norm", x + _linear(w, f"{name}.out_proj", mixed))


def _attend_to(w: Weights, name: str, x: Array, memory: Array, visible: Array) -> Array:
    k, v = _project(w, name, memory, "kv")
    return _attend(w, name, x, k, v, visible)


def _feed_forward(w: Weights, layer: str, x: Array) -> Array:
    hidden = jax.nn.gelu(_linear(w, f"{layer}.fc1", x), approximate=False)
    return _norm(w, f"{layer}.final_layer_norm", x + _linear(w, f"{layer}.fc2", hidden))


def _embed(w: Weights, half: str, tokens: Array, positions: Array) -> Array:
    x = (
        w["shared.weight"][tokens]
        + w[f"{half}.embed_positions.weight"][positions + POSITION_OFFSET]
    )
    return _norm(w, f"{half}.layernorm_embedding", x)


def _encode(w: Weights, tokens: Array, visible: Array) -> Array:
    x = _embed(w, "encoder", tokens, jnp.arange(tokens.shape[1]))
    for layer in (f"encoder.layers.{i}" for i in range(LAYERS)):
        x = _feed_forward(w, layer, _attend_to(w, f"{layer}.self_attn", x, x, visible))
    return x


def _decode(
    w: Weights, tokens: Array, at: Array, cache: list[Any], states: Array, visible: Array
) -> tuple[Array, list[Any]]:
    x = _embed(w, "decoder", tokens, at)
    updated = []
    for i, past in enumerate(cache):
        layer = f"decoder.layers.{i}"
        new = _project(w, f"{layer}.self_attn", x, "kv")
        k, v = (jax.lax.dynamic_update_slice_in_dim(*p, at, 1) for p in zip(past, new, strict=True))
        updated.append((k, v))
        x = _attend(w, f"{layer}.self_attn", x, k, v, jnp.arange(k.shape[1])[None] <= at)
        x = _feed_forward(w, layer, _attend_to(w, f"{layer}.encoder_attn", x, states, visible))
    return x[:, 0] @ w["shared.weight"].T, updated


def beam_search(beams: int, length: int) -> Callable[[Weights, Array, Array], Array]:
    def search(weights: Weights, tokens: Array, mask: Array) -> Array:
        sources = len(tokens)
        states = _encode(weights, tokens, mask != 0)
        states, visible = (jnp.repeat(x, beams, axis=0) for x in (states, mask != 0))

        def step(state: Any) -> Any:
            at, sequences, scores, cache, states, visible = state
            last = jax.lax.dynamic_slice_in_dim(sequences, at, 1, 1)
            logits, cache = _decode(weights, last, at, cache, states, visible)
            totals = jax.nn.log_softmax(logits).reshape(sources, beams, -1) + scores[..., None]
            # Twice as many as are kept, as a search that may finish some of them must take.
            scores, best = (
                x[:, :beams] for x in jax.lax.top_k(totals.reshape(sources, -1), 2 * beams)
            )
            parents, chosen = jnp.divmod(best, logits.shape[-1])
            rows = (parents + beams * jnp.arange(sources)[:, None]).ravel()
            sequences, cache = jax.tree.map(lambda x: x[rows], (sequences, cache))
            sequences = jax.lax.dynamic_update_slice_in_dim(
                sequences, chosen.reshape(-1, 1), at + 1, 1
            )
            return at + 1, sequences, scores, cache, states, visible

        empty = jnp.zeros((sources * beams, length, HEADS, states.shape[-1] // HEADS))
        sequences = jnp.full((sources * beams, length), START_TOKEN)
        scores = jnp.tile(jnp.where(jnp.arange(beams) == 0, 0, -1e9), (sources, 1))
        first = (0, sequences, scores, [(empty, empty)] * LAYERS, states, visible)
        final: Array = jax.lax.while_loop(lambda state: state[0] < length - 1, step, first)[1]
        return final[::beams]

    return search
