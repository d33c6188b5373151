"""Factorisations and solves as JAX exports them, against NumPy in f64."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import opt_tool, results, save_arguments
from jax_model import normal


def definite(batch, n):
    x = normal(*batch, n, n)
    return x @ x.mT / n + np.eye(n, dtype=np.float32)


def run(function, *arrays, platform="cpu", flags=()):
    exported = jax.export.export(jax.jit(function), platforms=[platform])(*arrays)
    Path("model.mlir").write_text(exported.mlir_module())
    return results("model.mlir", "--crash-on-verification-failure", *flags, *save_arguments(arrays))


def everything(xp, a, general, b):
    linalg = xp.linalg
    return (
        linalg.cholesky(a),
        linalg.solve(general, b),
        linalg.inv(general),
        *linalg.slogdet(general),
    )


@pytest.mark.parametrize(
    ("batch", "n", "platform", "device", "level"),
    [
        ((), 1, "cpu", "cpu", 0),
        ((37,), 3, "cpu", "cpu", 4),
        ((2, 9), 8, "cuda", "cpu", 0),
        ((3,), 32, "tpu", "cpu", 4),
        ((2,), 75, "cpu", "cpu", 0),
        ((37,), 5, "cuda", "cuda", 4),
        ((2,), 41, "cpu", "cuda", 0),
        ((5,), 6, "cpu", "opencl", 0),
    ],
)
def test_values(batch, n, platform, device, level):
    a = definite(batch, n)
    arrays = a, np.ascontiguousarray(a[..., ::-1, :]), normal(*batch, n, 3)
    flags = [f"--device={device}", f"--autotune-level={level}"]
    found = run(lambda *x: everything(jnp, *x), *arrays, platform=platform, flags=flags)
    for actual, expected in zip(
        found, everything(np, *(x.astype(float) for x in arrays)), strict=True
    ):
        np.testing.assert_allclose(actual, expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("n", [5, 40])
def test_every_kind_of_triangular_solve(n):
    names = "left_side", "lower", "transpose_a", "unit_diagonal"
    kinds = [dict(zip(names, map(bool, bits), strict=True)) for bits in np.ndindex(2, 2, 2, 2)]

    def solves(a, b):
        return [jax.lax.linalg.triangular_solve(a, b, **kind) for kind in kinds]

    arrays = definite((3,), n), normal(3, n, n, seed=1)
    for actual, expected in zip(run(solves, *arrays), solves(*arrays), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("device", ["--device=cpu", "--device=cuda"])
@pytest.mark.parametrize("n", [4, 40])
def test_a_bad_matrix_spoils_only_its_own_result(device, n):
    a = definite((6,), n)
    a[1, -1, -1], a[4, 0, 0] = -1, np.nan
    found = run(jnp.linalg.cholesky, a, flags=[device])[0]
    np.testing.assert_allclose(found, jnp.linalg.cholesky(a), atol=1e-5)
    assert np.isnan(found[:, 0, 0]).tolist() == [False, True, False, False, True, False]


@pytest.mark.parametrize(("n", "has_gemms"), [(32, False), (33, True)])
def test_only_large_matrices_are_halved(n, has_gemms):
    run(jnp.linalg.cholesky, definite((2,), n))
    graph = opt_tool("model.mlir").stdout
    assert graph.count("gemmsmith.cholesky") == 1 + has_gemms
    assert ("gemmsmith.gemm " in graph) == has_gemms


def test_the_batch_may_vary():
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4, 4"), np.float32)
    Path("model.mlir").write_text(jax.export.export(jax.jit(jnp.linalg.inv))(spec).mlir_module())
    a = definite((5,), 4)
    found = results("model.mlir", "--shape=arg0=b,4,4", "--range=b=1:16", *save_arguments([a]))[0]
    np.testing.assert_allclose(found, np.linalg.inv(a), atol=1e-5)
