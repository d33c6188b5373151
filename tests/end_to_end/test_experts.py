"""ragged_dot as a grouped GEMM."""

from pathlib import Path

import jax
import numpy as np
import pytest

from harness import opt_tool, results, save_arguments, stats
from jax_model import normal


def export(platform, *arrays):
    exported = jax.export.export(jax.jit(jax.lax.ragged_dot), platforms=[platform])(*arrays)
    Path("model.mlir").write_text(exported.mlir_module())


@pytest.mark.parametrize("seed", range(14))
def test_random_groups(seed):
    random = np.random.default_rng(seed)
    rows, groups, k, n = (int(random.choice(x)) for x in ([1, 7, 40], [2, 5], [3, 32], [5, 48]))
    # Some groups are empty, and the last rows may be in none.
    sizes = np.bincount(random.integers(0, groups + seed % 2, rows), minlength=groups + 1)[:groups]
    arrays = normal(rows, k), normal(groups, k, n), sizes.astype(np.int32)
    export(["cpu", "tpu"][seed // 2 % 2], *arrays)
    device = ["cpu", "cpu", "cuda"][seed % 3] if seed < 12 else "opencl"
    flags = [
        f"--device={device}",
        f"--autotune-level={4 * (seed < 12)}",
        "--crash-on-verification-failure",
    ]
    found = results("model.mlir", *flags, *save_arguments(arrays, weights=[1][: seed % 5]))[0]
    np.testing.assert_allclose(found, jax.lax.ragged_dot(*arrays), atol=2e-5)


@pytest.mark.parametrize("platform", ["cpu", "tpu"])
def test_the_cost_is_that_of_one_matrix_for_each_row(platform):
    export(platform, normal(64, 32), normal(16, 32, 48), np.zeros(16, np.int32))
    # In JAX's form for the CPU, a matrix's NaNs reach other groups. A small product works that out.
    assert stats("model.mlir")["flops_per_call"] == 2 * 64 * (32 + 16 * (platform == "cpu")) * 48


@pytest.mark.parametrize("device", ["--device=cpu", "--device=cuda"])
def test_quantised_experts(device):
    arrays = normal(6, 128), normal(4, 128, 128), np.array([1, 0, 3, 2], np.int32)
    export("tpu", *arrays)
    words = ["model.mlir", device, "--quantize=int8", *save_arguments(arrays, weights=[1])]
    assert "quantising 1 layer" in opt_tool(*words, "--verify", "--autotune-level=4").stderr
    exact = jax.lax.ragged_dot(*arrays)
    assert np.linalg.norm(results(*words)[0] - exact) < 0.02 * np.linalg.norm(exact)
