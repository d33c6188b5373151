"""Models as files for opt-tool."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from gemmsmith._arrays import Array
from gemmsmith._files import write_by_rename


def quoted(text: str) -> str:
    """An MLIR string."""
    plain = range(ord(" "), ord("~") + 1)
    escaped = (chr(b) if b in plain and b not in b'"\\' else f"\\{b:02X}" for b in text.encode())
    return f'"{"".join(escaped)}"'


def is_torch_module(model: object) -> bool:
    """Whether it is PyTorch's, or one that `from_torch` made. Asking does not import PyTorch."""
    homes = map(sys.modules.get, ("torch.nn", "gemmsmith._torch.frontend"))
    return isinstance(model, tuple(getattr(home, "Module", ()) for home in homes))


def positional_names(function: Callable[..., object]) -> list[str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:
        return []
    return [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def distinct(names: Iterable[str]) -> list[str]:
    """Adds underscores to each name that has come before."""
    seen: dict[str, None] = {}
    for name in names:
        while name in seen:
            name += "_"
        seen[name] = None
    return list(seen)


@dataclass(frozen=True, repr=False)
class Exported:
    """A StableHLO module, with its weights and its example inputs by argument name.

    `shapes` names the sizes that vary, and `ranges` has the bounded ones, as `compile` takes them.
    """

    mlir: str
    weights: Mapping[str, Array]
    inputs: Mapping[str, Array]
    shapes: Mapping[str, str] = field(default_factory=dict)
    ranges: Mapping[str, tuple[int, int]] = field(default_factory=dict)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes model.mlir, weights.safetensors and inputs.safetensors."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        save_tensors(Path(folder) / "weights.safetensors", self.weights)
        save_tensors(Path(folder) / "inputs.safetensors", self.inputs)
        write_by_rename(Path(folder) / "model.mlir", lambda path: path.write_text(self.mlir))


def save_tensors(path: Path, arrays: Mapping[str, Array]) -> None:
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    write_by_rename(path, lambda scratch: save_file(dense, scratch))
