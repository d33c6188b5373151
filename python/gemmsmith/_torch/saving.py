"""Saves a module as the folder that `SavedModule` loads."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from gemmsmith._compile import compile
from gemmsmith._errors import InvalidArgumentError
from gemmsmith._export import positional_names
from gemmsmith._options import Options, StrPath
from gemmsmith._torch import saved
from gemmsmith._torch.export import Export
from gemmsmith._torch.graph import Value
from gemmsmith._torch.optimized import recipe


def _constant(value: object, place: str) -> dict[str, object]:
    if value is not None and type(value) not in (bool, int, float, str):
        raise InvalidArgumentError(f"cannot save {place}, which is a {type(value).__name__}")
    return {"constant": value}


def _output(value: object) -> dict[str, object]:
    if isinstance(value, Value | torch.SymInt):
        return {"result": "tensor" if isinstance(value, Value) else "int"}
    return _constant(value, "a result")


def _modules(structure: Any) -> Iterator[str]:
    """Those that define the containers in a pytree."""
    if not structure.is_leaf():
        yield structure.type.__module__
        for child in structure.children():
            yield from _modules(child)


def _describe_call(
    export: Export, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    names = positional_names(module.forward)
    leaves = zip(saved.leaves(names, args, kwargs).items(), export.function.leaf_names, strict=True)
    try:
        structure = pytree.treespec_dumps(export.result_structure)
    except (NotImplementedError, TypeError) as error:
        raise InvalidArgumentError(f"cannot save the structure of the result: {error}") from None
    return {
        "version": saved.VERSION,
        "positional": names,
        "inputs": {
            path: {"argument": name} if name else _constant(value, path)
            for (path, value), name in leaves
        },
        "outputs": list(map(_output, export.function.outputs)),
        "structure": structure,
        "imports": sorted(set(_modules(export.result_structure))),
        "changed": export.function.changed,
    }


def save(
    module: Any,
    folder: StrPath,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    dynamic_shapes: object,
    options: Options,
) -> None:
    module, settings, own_options = recipe(module)
    if not isinstance(module, torch.nn.Module):
        raise InvalidArgumentError(f"save_torch takes a module, not a {type(module).__name__}")
    export = Export(module, args, kwargs, dynamic_shapes or settings.dynamic_shapes, settings)
    exported, call = export.exported, _describe_call(export, module, args, kwargs)
    sizes = {n for shape in exported.shapes.values() for n in shape.split(",") if not n.isdecimal()}
    if unbounded := sorted(sizes - exported.ranges.keys()):
        raise InvalidArgumentError(
            f"a saved module needs a bound for {unbounded[0]}; declare it with Dim(name, max=...)"
        )
    gpus = (x.device for x in export.function.weights.values() if x.is_cuda)
    options = {"device": str(next(gpus, "cpu")), **own_options, **options}
    model = compile(
        exported.mlir,
        exported.weights,
        copy_weights=False,
        shapes=exported.shapes,
        ranges=exported.ranges,
        **options,
    )

    Path(folder).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".gemmsmith-") as name:
        scratch = Path(name)
        exported.save(scratch)
        model.save(scratch / saved.EXECUTABLE)
        if options.get("quantize"):
            model.save_weights(scratch / "weights.safetensors")
        (scratch / saved.CALL).write_text(json.dumps(call | {"widen": settings.widen}, indent=1))
        # The description goes first and comes last, so that half a folder never loads.
        (Path(folder) / saved.CALL).unlink(missing_ok=True)
        for path in sorted(scratch.iterdir(), key=lambda path: path.name == saved.CALL):
            path.replace(Path(folder) / path.name)
