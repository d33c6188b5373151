"""Runs a JAX function through opt-tool, beside XLA."""

from pathlib import Path

import jax
import numpy as np

from harness import opt_tool, results, save_arguments

DEVICES = ["cpu", "cuda"]


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def write(function, *arrays, weights=()):
    """Returns the words that name the model and give its arguments."""
    Path("model.mlir").write_text(jax.jit(function, keep_unused=True).lower(*arrays).as_text())
    return ["model.mlir", *save_arguments([np.asarray(x, order="C") for x in arrays], weights)]


def check(function, *arrays, flags=(), weights=(), tolerance=2e-5):
    """The tolerance is relative to a result's largest finite element. Returns the final graph."""
    words = [*write(function, *arrays, weights=weights), *flags]
    expected = jax.tree.leaves(jax.jit(function)(*arrays))
    for actual, wanted in zip(results(*words), map(np.asarray, expected), strict=True):
        assert actual.dtype == wanted.dtype
        actual, exact = actual.astype(np.float64), wanted.astype(np.float64)
        largest = np.abs(exact[np.isfinite(exact)]).max(initial=0) * (wanted.dtype.kind in "fV")
        np.testing.assert_allclose(actual, exact, rtol=0, atol=tolerance * largest, strict=True)
    return opt_tool(*(word for word in words if not word.startswith("--inputs"))).stdout
