"""Runs the built tools as a user does. Relative paths are in the test's scratch folder."""

import json
import os
import subprocess
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  (lets safetensors read bfloat16)
import numpy as np
import pytest
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Array = NDArray[Any]
Word = str | Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / "bazel-bin/tools"
STAND_IN = ROOT / "bazel-bin/tests/cuda_stand_in/lib"
MODELS = ROOT / "tests/models"
WEIGHT_ARGS: dict[str, str] = json.loads((MODELS / "weights.json").read_text())


def need_driver(vendor: str) -> None:
    """Only Debian's toolchain brings OpenCL's drivers. With any other, they may be missing."""
    is_missing = not Path("/etc/OpenCL/vendors", vendor).exists()
    if is_missing and os.environ.get("GEMMSMITH_TOOLCHAIN") != "/usr/lib/llvm-22":
        pytest.skip(f"{vendor} is not installed")


def tool(
    name: str, *words: Word, status: int = 0, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    """Runs a tool, which must exit with `status`. CUDA is the stand-in, and OpenCL is PoCL."""
    if "--device=cuda" in words:
        devices = {"LD_LIBRARY_PATH": str(STAND_IN), "CUDA_STAND_IN_ABORT": "1"}
    elif "--device=opencl" in words:
        devices = {"OCL_ICD_VENDORS": os.environ.get("OCL_ICD_VENDORS", "pocl.icd")}
        need_driver(devices["OCL_ICD_VENDORS"])
    else:
        devices = {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [TOOLS / name, *words],
        input=stdin,
        capture_output=True,
        text=True,
        env=os.environ | devices,
        timeout=600,
        check=False,
    )
    assert done.returncode == status, done.stderr
    return done


def as_cuda_12(folder: Path) -> None:
    """Gives the stand-in's cuBLAS names that an installed CUDA 13 does not have."""
    folder.mkdir(parents=True)
    for name in ("libcublas", "libcublasLt"):
        (folder / f"{name}.so.12").symlink_to(STAND_IN / f"{name}.so.13")


def opt_tool(*words: Word, status: int = 0, stdin: str = "") -> subprocess.CompletedProcess[str]:
    """Times nothing, unless `words` name a level."""
    return tool("opt-tool", "--autotune-level=0", *words, status=status, stdin=stdin)


def model(name: str) -> list[Word]:
    """The words that name one of the test models and declare its weights."""
    return [MODELS / f"{name}.mlir", f"--weight-args={WEIGHT_ARGS[name]}"]


def stats(*words: Word) -> dict[str, int]:
    opt_tool(*words, "--stats=stats.json")
    return json.loads(Path("stats.json").read_text())


def save_arguments(arrays: Sequence[Array], weights: Collection[int] = ()) -> list[Word]:
    """Writes the arguments to files, and returns the flags that read them."""
    flags: list[Word] = []
    for flag, is_weight in (("weights", True), ("inputs", False)):
        if chosen := {f"arg{i}": a for i, a in enumerate(arrays) if (i in weights) == is_weight}:
            save_file(chosen, f"{flag}.safetensors")
            flags.append(f"--{flag}={flag}.safetensors")
    return flags


def load_results(path: Word) -> list[Array]:
    tensors = load_file(path)
    return [tensors[f"result{i}"] for i in range(len(tensors))]


def results(*words: Word) -> list[Array]:
    """Arguments that `words` do not give are random."""
    opt_tool("--seed=0", *words, "--outputs=results.safetensors")
    return load_results("results.safetensors")


def assert_same_bits(actual: Sequence[Array], expected: Sequence[Array]) -> None:
    assert len(actual) == len(expected) > 0
    for a, e in zip(actual, expected, strict=True):
        assert (a.dtype, a.shape) == (e.dtype, e.shape)
        np.testing.assert_array_equal(a.reshape(-1).view(np.uint8), e.reshape(-1).view(np.uint8))
