"""Eigendecomposition from each custom call that JAX exports, on both devices, against NumPy."""

from pathlib import Path

import numpy as np
import pytest

from harness import Array, results, save_arguments

BATCH = (2, 4)


def module(call: str, n: int, element: str, lower: bool) -> str:
    batch = "x".join(map(str, BATCH))
    matrices, values = f"tensor<{batch}x{n}x{n}x{element}>", f"tensor<{batch}x{n}x{element}>"
    types = [matrices, values, f"tensor<{batch}xi32>"]
    layout = "dense<[2, 3, 1, 0]> : tensor<4xindex>"
    layouts = (
        f"operand_layouts = [{layout}], result_layouts = [{layout}, "
        "dense<[2, 1, 0]> : tensor<3xindex>, dense<[1, 0]> : tensor<2xindex>]"
    )
    if call == "lapack":
        target = f"lapack_{'s' if element == 'f32' else 'd'}syevd_ffi"
        uplo = ord("L" if lower else "U")
        config = f"mhlo.backend_config = {{mode = 86 : ui8, uplo = {uplo} : ui8}}, {layouts}"
    elif call == "cusolver":
        target = "cusolver_syevd_ffi"
        config = f"mhlo.backend_config = {{lower = {str(lower).lower()}}}, {layouts}"
    else:
        target, types = "Eigh", types[:2]
        config = f'backend_config = "{int(lower)},1,100,1e-6"'
    return f"""
    func.func @main(%a: {matrices}) -> ({matrices}, {values}) {{
      %0:{len(types)} = stablehlo.custom_call @{target}(%a) {{{config}}}
          : ({matrices}) -> ({", ".join(types)})
      return %0#0, %0#1 : {matrices}, {values}
    }}"""


def hard_matrices(n: int) -> tuple[Array, Array]:
    """Symmetric matrices whose elements are near 1, and a scale for each. The last has a NaN."""
    matrices = np.random.default_rng(n).normal(size=(8, n, n))
    matrices += matrices.mT.copy()
    matrices[1] = 0
    matrices[2] = np.eye(n)
    matrices[3] = np.eye(n) + np.outer(matrices[0, 0], matrices[0, 0])
    matrices[7, 0, -1] = matrices[7, -1, 0] = np.nan
    return matrices, np.array([1, 1, 1, 1, 2.0**100, 2.0**-100, 1, 1])[:, None, None]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize(
    ("call", "n", "element", "lower", "level"),
    [
        ("lapack", 2, "f32", True, 0),
        ("lapack", 40, "f64", False, 0),
        ("cusolver", 3, "f32", False, 4),
        ("cusolver", 3, "f64", True, 0),
        ("xla", 32, "f32", False, 0),
        ("xla", 33, "f32", True, 4),
    ],
)
def test_eigh(device: str, call: str, n: int, element: str, lower: bool, level: int) -> None:
    dtype = np.dtype("float32" if element == "f32" else "float64")
    matrices, scales = hard_matrices(n)
    read = np.tri(n, dtype=bool) if lower else np.tri(n, dtype=bool).T
    stored = np.where(read, matrices * scales, np.nan).astype(dtype).reshape(*BATCH, n, n)
    Path("eigh.mlir").write_text(module(call, n, element, lower))

    flags = [f"--device={device}", f"--autotune-level={level}", *save_arguments([stored])]
    vectors, values = results("eigh.mlir", *flags)

    vectors = vectors.reshape(-1, n, n).astype(np.float64)
    values = values.reshape(-1, 1, n) / scales
    assert np.isnan(vectors[-1]).all()
    assert np.isnan(values[-1]).all()
    tolerance = 8 * np.sqrt(n) * np.finfo(dtype).eps
    for a, v, w in zip(matrices[:-1], vectors[:-1], values[:-1, 0], strict=True):
        expected = np.linalg.eigvalsh(a)
        norm = np.abs(expected).max()
        assert np.abs(w - expected).max() <= tolerance * norm
        assert np.abs(a @ v - v * w).max() <= tolerance * norm
        assert np.abs(v.T @ v - np.eye(n)).max() <= tolerance
