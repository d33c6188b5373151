"""What runs in the emulators: the traps, the test models, and a case for each other kernel."""

import json
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from harness import WEIGHT_ARGS, model, opt_tool, results, save_arguments
from jax_model import normal, write
from test_traps import TOLERANCE, TRAPS, unpack


@dataclass
class Case:
    """Its files are in the current folder."""

    compile_words: list
    expected: list
    tolerance: float  # Relative to a result's largest finite element.

    def compile_for(self, cpu):
        """Writes model.gsx, and returns what run-tool needs to write out.safetensors."""
        files = [word for word in self.compile_words if str(word).endswith(".safetensors")]
        words = [word for word in self.compile_words if not str(word).startswith("--inputs")]
        opt_tool(*words, f"--cpu={cpu}", "--threads=2", "--emit-executable=model.gsx")
        return ["model.gsx", *files, "--seed=0", "--outputs=out.safetensors"]

    def check(self, found, tolerance=0):
        for actual, wanted in zip(found, self.expected, strict=True):
            assert actual.dtype == wanted.dtype
            actual, exact = actual.astype(np.float64), wanted.astype(np.float64)
            largest = np.abs(exact[np.isfinite(exact)]).max(initial=0) * (wanted.dtype.kind in "fV")
            allowed = max(tolerance, self.tolerance) * largest
            np.testing.assert_allclose(actual, exact, rtol=0, atol=allowed, strict=True)


def of_trap(path):
    stored = json.loads(path.with_suffix(".json").read_text())
    inputs = [unpack(tensor) for tensor in stored["inputs"]]
    expected = [unpack(tensor) for tensor in stored["expected"]]
    tolerance = max(TOLERANCE[array.dtype.name] for array in expected)
    return Case([path, *save_arguments(inputs, range(1, len(inputs)))], expected, tolerance)


def of_model(name):
    """The tolerances are those of --verify."""
    return Case(model(name), results(*model(name), "--verify"), 4e-2 if "bf16" in name else 2e-4)


def of_function(function, *arrays, weights=(1,), tolerance=2e-5):
    with jax.enable_x64(any(array.dtype == np.float64 for array in arrays)):
        words = write(function, *arrays, weights=weights)
        return Case(
            words, [*map(np.asarray, jax.tree.leaves(jax.jit(function)(*arrays)))], tolerance
        )


def of_quantized(bits, rows):
    """Codes are multiplied exactly, so every processor that quantises activations agrees."""
    words = write(lambda x, w: x @ w.T, normal(rows, 128), normal(80, 128), weights=[1])
    words.append(f"--quantize={bits}")
    return Case(words, results(*words), 2e-5)


def convolve(x, w):
    groups = x.shape[-1] // w.shape[-2]
    layouts = ("NHWC", "HWIO", "NHWC")
    return jax.lax.conv_general_dilated(
        x, w, (1, 1), "SAME", dimension_numbers=layouts, feature_group_count=groups
    )


def attend(q, k):
    return jax.nn.softmax(q @ k.mT / 4) @ k


def factorize(x):
    positive = x @ x.mT + 8 * jnp.eye(x.shape[-1])
    return (
        jnp.linalg.cholesky(positive),
        jnp.linalg.solve(positive, x),
        jnp.linalg.eigvalsh(positive),
    )


def multiply_bytes(x, w):
    return jnp.dot(x, w, preferred_element_type=jnp.int32)


def as_bytes(*shape):
    return (normal(*shape) * 60).clip(-128, 127).astype(np.int8)


def of_product(kind, tolerance):
    arrays = normal(37, 70).astype(kind), normal(70, 83).astype(kind)
    return of_function(lambda x, w: jnp.tanh(x @ w / 8), *arrays, tolerance=tolerance)


KERNELS = {
    "f64": lambda: of_product(np.float64, 1e-12),
    "f16": lambda: of_product(np.float16, 4e-3),
    "bf16": lambda: of_product(jnp.bfloat16, 2e-2),
    "one_row": lambda: of_function(
        lambda x, w: x @ w.T, normal(1, 300), normal(50, 300), weights=()
    ),
    "bytes": lambda: of_function(multiply_bytes, as_bytes(21, 100), as_bytes(100, 70)),
    "int8_one_row": lambda: of_quantized("int8", 1),
    "int8": lambda: of_quantized("int8", 40),
    "int4_one_row": lambda: of_quantized("int4", 1),
    "int4": lambda: of_quantized("int4", 40),
    "winograd": lambda: of_function(convolve, normal(1, 16, 16, 64), normal(3, 3, 64, 64)),
    "depthwise": lambda: of_function(convolve, normal(1, 9, 9, 32), normal(3, 3, 1, 32)),
    "attention": lambda: of_function(attend, normal(1, 70, 16), normal(1, 1100, 16), weights=()),
    "one_query": lambda: of_function(attend, normal(3, 1, 32), normal(3, 90, 32), weights=()),
    "factorizations": lambda: of_function(factorize, normal(20, 6, 6), weights=()),
}
CASES = (
    {path.stem: lambda path=path: of_trap(path) for path in TRAPS}
    | {name: lambda name=name: of_model(name) for name in WEIGHT_ARGS}
    | KERNELS
)
OUTPUT = Path("out.safetensors")
