"""Times JAX or PyTorch on the encoders that gpu-check times: `peers.py jax|torch [--quick]`.

The model is that of models.cc. Inputs and results stay on the GPU, and f32 products do not use
TF32, since Gemmsmith's do not by default.
"""

import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

Call = Callable[[], object]


class Encoder(NamedTuple):
    type: str
    layers: int
    batch: int
    length: int
    heads: int
    head_size: int

    @property
    def width(self) -> int:
        return self.heads * self.head_size

    def weight_shapes(self) -> list[tuple[int, ...]]:
        """Of one layer: Q, K, V, output, norm, up, down and norm, each with its bias."""
        w, f = self.width, 4 * self.width
        norm = [(w,), (w,)]
        return [(w, w), (w,)] * 4 + norm + [(w, f), (f,), (f, w), (w,)] + norm


ENCODERS = [
    Encoder("f16", 12, 1, 128, 12, 64),
    Encoder("f16", 12, 8, 128, 12, 64),
    Encoder("f32", 12, 8, 128, 12, 64),
]
QUICK_ENCODERS = [Encoder("f32", 1, 1, 8, 2, 8)]


def jax_calls(encoder: Encoder, quick: bool) -> dict[str, Call]:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax
    import jax.numpy as jnp
    import numpy as np

    platform = jax.devices()[0].platform
    if platform == "cpu" and not quick:
        return {}
    dtype = {"f16": jnp.float16, "f32": jnp.float32}[encoder.type]
    generator = np.random.default_rng(0)

    def random(shape: tuple[int, ...]) -> Any:
        return jnp.asarray(0.02 * generator.standard_normal(shape, np.float32), dtype)

    def norm(x: Any, gain: Any, bias: Any) -> Any:
        return jax.nn.standardize(x.astype(jnp.float32)).astype(dtype) * gain + bias

    @jax.jit
    def forward(x: Any, layers: list[list[Any]]) -> Any:
        for w in layers:
            heads = (*x.shape[:2], encoder.heads, encoder.head_size)
            q, k, v = ((x @ w[i] + w[i + 1]).reshape(heads) for i in (0, 2, 4))
            attended = jax.nn.dot_product_attention(q, k, v).reshape(x.shape)
            x = norm(x + attended @ w[6] + w[7], w[8], w[9])
            x = norm(x + jax.nn.gelu(x @ w[10] + w[11]) @ w[12] + w[13], w[14], w[15])
        return x

    weights = [[random(s) for s in encoder.weight_shapes()] for _ in range(encoder.layers)]
    tokens = random((encoder.batch, encoder.length, encoder.width))
    with jax.default_matmul_precision("highest" if encoder.type == "f32" else None):
        compiled = forward.lower(tokens, weights).compile()
    return {f"JAX on {platform}": lambda: compiled(tokens, weights).block_until_ready()}


def torch_calls(encoder: Encoder, quick: bool) -> dict[str, Call]:
    import torch
    from torch.nn import functional

    on_gpu = torch.cuda.is_available()
    if not on_gpu and not quick:
        return {}
    torch.set_grad_enabled(False)
    torch.set_float32_matmul_precision("highest")
    dtype = {"f16": torch.float16, "f32": torch.float32}[encoder.type]

    def random(shape: tuple[int, ...]) -> Any:
        return 0.02 * torch.randn(shape, dtype=dtype, device="cuda" if on_gpu else "cpu")

    weights = [[random(s[::-1]) for s in encoder.weight_shapes()] for _ in range(encoder.layers)]
    tokens = random((encoder.batch, encoder.length, encoder.width))

    def forward() -> Any:
        x = tokens
        for w in weights:
            q, k, v = (
                functional.linear(x, *w[i : i + 2])
                .unflatten(2, (encoder.heads, -1))
                .transpose(1, 2)
                for i in (0, 2, 4)
            )
            attended = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
            x = x + functional.linear(attended, *w[6:8])
            x = functional.layer_norm(x, (encoder.width,), *w[8:10])
            hidden = functional.gelu(functional.linear(x, *w[10:12]), approximate="tanh")
            x = x + functional.linear(hidden, *w[12:14])
            x = functional.layer_norm(x, (encoder.width,), *w[14:16])
        return x

    if not on_gpu:
        return {"PyTorch on cpu": forward}
    forward()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        forward()

    def finished(call: Call) -> Call:
        def run() -> None:
            call()
            torch.cuda.synchronize()

        return run

    return {"PyTorch eager": finished(forward), "PyTorch, CUDA graph": finished(graph.replay)}


def median_seconds(call: Call, count: int) -> float:
    samples = []
    for _ in range(3 + count):
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples[3:])


def main() -> None:
    peer, quick = sys.argv[1], "--quick" in sys.argv
    if importlib.util.find_spec(peer) is None:
        print(f"  {peer} is not installed")
        return
    for encoder in QUICK_ENCODERS if quick else ENCODERS:
        calls = {"jax": jax_calls, "torch": torch_calls}[peer](encoder, quick)
        if not calls:
            print(f"  {peer} is installed, but sees no GPU")
            return
        for name, call in calls.items():
            seconds = median_seconds(call, 3 if quick else 101)
            print(
                f"  {name:<20} {encoder.type}, {encoder.layers} layers, {encoder.batch} x "
                f"{encoder.length} tokens: {seconds * 1e3:8.3f} ms",
                flush=True,
            )


if __name__ == "__main__":
    main()
