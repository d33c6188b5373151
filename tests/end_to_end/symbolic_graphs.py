"""Functions of any batch and length, and a way to export them."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

WIDTH = 8
LAYER = """\
func.func @main(%x: tensor<?x96xf32> loc("x"), %w: tensor<96x192xf32> loc("w"),
                %c: tensor<?x192xf32> loc("c")) -> tensor<?x192xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<?x96xf32>, tensor<96x192xf32>) -> tensor<?x192xf32>
  %1 = stablehlo.add %0, %c : tensor<?x192xf32>
  return %1 : tensor<?x192xf32>
}
"""


def export(function: Callable[..., Any], *shapes: str, constraints: tuple[str, ...] = ()) -> str:
    scope = jax.export.SymbolicScope(constraints)
    specs = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), jnp.float32)
        for shape in shapes
    ]
    exported = jax.export.export(jax.jit(function, keep_unused=True))(*specs)
    Path("m.mlir").write_text(exported.mlir_module())
    return "m.mlir"


def positions(x: Any) -> Any:
    return jnp.arange(x.shape[1])


def attention(x: Any, w: Any) -> Any:
    causal = positions(x)[:, None] >= positions(x)
    scores = jnp.where(causal, (x @ w) @ x.transpose(0, 2, 1), -jnp.inf)
    return jax.nn.softmax(scores) @ x


def moving_slice(x: Any, w: Any) -> Any:
    start = (w[0, 0] > 0).astype(jnp.int32) * 5  # Past the end for some lengths, and so clamped.
    doubled = jnp.concatenate([x, -x], 1)
    return lax.dynamic_slice_in_dim(doubled, start, x.shape[1], 1)


def scan(x: Any, w: Any) -> Any:
    def step(state: Any, row: Any) -> tuple[Any, Any]:
        state = jnp.tanh(state @ w + row)
        return state, state

    return lax.scan(step, x[:, 0], x.transpose(1, 0, 2))[1].transpose(1, 0, 2)


def convolve(x: Any, w: Any) -> Any:
    kernel = jnp.stack([w, w.T, -w])
    return lax.conv_general_dilated(x, kernel, (2,), "SAME", None, None, ("NWC", "WIO", "NWC"))


# Each takes and gives a batch of sequences, of any length from 1.
STEPS: dict[str, Callable[[Any, Any], Any]] = {
    "attention": attention,
    "branch": lambda x, w: lax.cond(w[0, 0] > 0, lambda: x[:, ::-1], lambda: x * 0.5),
    "concatenate": lambda x, w: jnp.concatenate([x[:, :1], x], 1),
    "contract": lambda x, w: x @ (jnp.einsum("bsi,bsj->ij", x, x) / (x.size // 2)),
    "convolve": convolve,
    "cumsum": lambda x, w: jnp.cumsum(x, 1) / (positions(x)[:, None] + 1),
    "from_the_end": lambda x, w: x - x[:, -1:],
    "gather": lambda x, w: jnp.take(x, positions(x) * 3 % x.shape[1], axis=1),
    "mean": lambda x, w: x - x.mean((0, 1)),
    "merge": lambda x, w: jnp.tanh(x.reshape(-1, WIDTH) @ w).reshape(x.shape),
    "moving_slice": moving_slice,
    "pad": lambda x, w: jnp.pad(x, ((0, 0), (x.shape[0], 1), (0, 0))),
    "reverse": lambda x, w: x[::-1, ::-1],
    "scan": scan,
    "scatter": lambda x, w: x.at[:, positions(x) // 2].add(x),
    "softmax": lambda x, w: jax.nn.softmax(x, 1),
    "sort": lambda x, w: jnp.sort(x, 1),
    "top_k": lambda x, w: lax.top_k(x.transpose(0, 2, 1), x.shape[1])[0].transpose(0, 2, 1),
}


def random_graph(seed: int, dice: random.Random) -> Callable[[Any, Any], list[Any]]:
    """Exports three steps to m.mlir. Seeds from 0 end with each step in turn."""
    # After a strided convolution, JAX cannot prove that a sequence is not empty.
    names = dice.sample([name for name in STEPS if name != "convolve"], 2)
    names.append(list(STEPS)[seed % len(STEPS)])

    def function(x: Any, w: Any) -> list[Any]:
        return [x := STEPS[name](x, w) for name in names]

    export(function, f"b, s, {WIDTH}", f"{WIDTH}, {WIDTH}")
    return function
