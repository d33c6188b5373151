"""Small cases on which compilers have given wrong answers. Each file's first line says why."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from harness import ROOT, Array, results, save_arguments

TRAPS = sorted((ROOT / "tests/traps").glob("*.mlir"))
TOLERANCE = {"float32": 2e-5, "float16": 4e-3}


def unpack(tensor: dict[str, Any]) -> Array:
    return np.array(tensor["values"]).astype(tensor["dtype"]).reshape(tensor["shape"])


@pytest.mark.parametrize("trap", TRAPS, ids=lambda path: path.stem)
@pytest.mark.parametrize(
    ("device", "level", "with_weights"),
    [("cpu", 0, False), ("cpu", 4, True), ("cuda", 0, True), ("cuda", 4, False)],
)
def test_trap(trap: Path, device: str, level: int, with_weights: bool) -> None:
    check_trap(trap, device, level, with_weights)


def check_trap(trap: Path, device: str, level: int, with_weights: bool) -> None:
    case = json.loads(trap.with_suffix(".json").read_text())
    inputs = [unpack(tensor) for tensor in case["inputs"]]
    files = save_arguments(inputs, range(1, len(inputs)) if with_weights else ())
    found = results(trap, f"--device={device}", f"--autotune-level={level}", *files)
    for actual, expected in zip(found, map(unpack, case["expected"]), strict=True):
        tolerance = TOLERANCE[expected.dtype.name]
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)
