"""Tries an installed gemmsmith package on PyTorch's and JAX's own CUDA arrays."""

import importlib.util
from typing import Any

# About 50 ms, in which a call that did not wait for its stream would read old values.
_BUSY_CYCLES = 100_000_000


def check_torch(gemmsmith: Any) -> str:
    import torch

    if not torch.cuda.is_available():
        return "skipped, since it sees no GPU"
    layers = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.GELU()).cuda().eval()
    fast = gemmsmith.from_torch(layers, autotune_level=0)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.no_grad(), torch.cuda.stream(side):
        results = []
        for value in range(4):
            x = torch.zeros(8, 256, device="cuda")
            torch.cuda._sleep(_BUSY_CYCLES)
            x += value
            results.append((fast(x), layers(x)))
        for actual, expected in results:
            torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    return "right on a busy stream, with every result kept"


def check_generation(gemmsmith: Any) -> str:
    import torch
    import transformers

    if not torch.cuda.is_available():
        return "skipped, since PyTorch sees no GPU"
    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 256}
    config = transformers.LlamaConfig(num_hidden_layers=1, num_attention_heads=4, **sizes)
    model: Any = transformers.LlamaForCausalLM(config)
    prompt, settings = torch.tensor([[5]], device="cuda"), {"max_new_tokens": 12}
    expected = model.cuda().eval().generate(prompt, **settings)
    actual = gemmsmith.optimize(model, autotune_level=0).generate(prompt, **settings)
    torch.testing.assert_close(actual, expected)
    return "generate gives its own tokens"


def check_jax(gemmsmith: Any) -> str:
    import jax
    import numpy as np

    if jax.default_backend() != "gpu":
        return "skipped, since it sees no GPU"
    x = jax.numpy.arange(64.0).reshape(8, 8)
    actual = gemmsmith.jit(lambda x: x @ x, autotune_level=0)(x)
    if actual.devices() != x.devices():
        raise AssertionError(f"the result is on {actual.devices()}")
    np.testing.assert_array_equal(actual, np.asarray(x) @ np.asarray(x))
    return "right, and the result stays on the GPU"


def main() -> None:
    checks = {"torch": check_torch, "transformers": check_generation, "jax": check_jax}
    for name, check in checks.items():
        if missing := [x for x in ("gemmsmith", name) if importlib.util.find_spec(x) is None]:
            print(f"  {name}: skipped, since {missing[0]} is not installed")
        else:
            print(f"  {name}: {check(importlib.import_module('gemmsmith'))}", flush=True)


if __name__ == "__main__":
    main()
