"""Runs a saved module, with neither its source nor a tracer nor the compiler."""

import importlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch.utils import _pytree as pytree

from gemmsmith._compile import load
from gemmsmith._errors import InvalidArgumentError, NotFoundError
from gemmsmith._options import StrPath
from gemmsmith._torch.tensors import from_numpy, is_narrow

VERSION = 1
CALL, EXECUTABLE = "call.json", "model.gsx"


def leaves(names: Sequence[str], args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By paths that are the same whether an argument is given by position or by name."""
    given = {names[i] if i < len(names) else f"args[{i}]": value for i, value in enumerate(args)}
    if twice := given.keys() & kwargs.keys():
        raise InvalidArgumentError(f"{min(twice)} is given twice")
    return {
        name + pytree.keystr(path): leaf
        for name, value in (given | kwargs).items()
        for path, leaf in pytree.tree_flatten_with_path(value)[0]
    }


def _to_torch(array: Any) -> torch.Tensor:
    return from_numpy(array) if isinstance(array, np.ndarray) else torch.from_dlpack(array)


def _read_call(path: Path) -> dict[str, Any]:
    try:
        call: dict[str, Any] = json.loads(path.read_bytes())
        if (version := call["version"]) == VERSION:
            return call
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"there is no '{path}'; give a folder that save_torch wrote") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InvalidArgumentError(f"'{path}' is damaged: {error}") from None
    raise InvalidArgumentError(
        f"'{path}' has version {version}, but this Gemmsmith reads {VERSION}; upgrade it"
    )


class SavedModule(torch.nn.Module):
    """It is called as the module was when it was saved. `model` is its executable."""

    def __init__(self, folder: StrPath, device: str | None, threads: int | None) -> None:
        super().__init__()
        folder = Path(folder)
        self._call = call = _read_call(folder / CALL)
        weights = folder / "weights.safetensors"
        self.model = load(folder / EXECUTABLE, weights, device=device, threads=threads)
        try:
            for name in call["imports"]:  # They register the result's containers.
                importlib.import_module(name)
            self._structure = pytree.treespec_loads(call["structure"])
        except (ImportError, NotImplementedError) as error:
            message = f"cannot make the type of the saved module's result: {error}"
            raise InvalidArgumentError(message) from None
        given = {each.get("argument") for each in call["inputs"].values()}
        with safe_open(folder / "inputs.safetensors", "pt") as file:
            buffers = (name for name in call["changed"] if name not in given)
            self._state = {name: file.get_tensor(name).clone() for name in buffers}
        self.eval()

    def _arguments(self, given: dict[str, Any]) -> dict[str, torch.Tensor]:
        wanted = self._call["inputs"]
        if odd := sorted(given.keys() ^ wanted.keys()):
            problem = f"{odd[0]} is {'not among them' if odd[0] in given else 'missing'}"
            raise InvalidArgumentError(f"the saved module takes {', '.join(wanted)}; {problem}")
        tensors = dict(self._state)
        for path, each in wanted.items():
            value = given[path]
            if "argument" in each and isinstance(value, torch.Tensor):
                tensors[each["argument"]] = value
            elif "argument" in each:
                raise InvalidArgumentError(f"{path} must be a tensor, not a {type(value).__name__}")
            elif repr(value) != repr(each["constant"]):
                raise InvalidArgumentError(f"the module was saved for {path}={each['constant']!r}")
        return tensors

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        tensors = self._arguments(leaves(self._call["positional"], args, kwargs))
        inputs = [
            x.float() if self._call["widen"] and is_narrow(x) and info.dtype.itemsize == 4 else x
            for info in self.model.parameters
            for x in [tensors[info.name]]
        ]
        gpu = next((x.device for x in inputs if x.is_cuda), None)
        given = self.model(*inputs, out=[... if gpu else None] * len(self.model.results))
        results = (_to_torch(each).to(gpu or "cpu") for each in given)
        outputs = [
            each["constant"] if "constant" in each else _as(each["result"], next(results))
            for each in self._call["outputs"]
        ]
        for name, new in zip(self._call["changed"], results, strict=True):
            tensors[name].detach().copy_(new)
        return pytree.tree_unflatten(outputs, self._structure)


def _as(kind: str, result: torch.Tensor) -> object:
    return int(result) if kind == "int" else result
