"""Compiles and loads models."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Unpack

from gemmsmith import _build, _native
from gemmsmith._arguments import Key, Weights, donors, indices_of, weight_files
from gemmsmith._arrays import ROLES, describe, is_open, shape_of
from gemmsmith._errors import InvalidArgumentError
from gemmsmith._model import Model
from gemmsmith._options import (
    NamedSizes,
    Options,
    Shapes,
    StrPath,
    settings_of,
    size_settings,
    spell_shape,
)
from gemmsmith._program import Program, build
from gemmsmith._symbolic import SymbolicModel


def open_model(
    model: StrPath, settings: _build.Settings
) -> tuple[_native.Compilation, str, bytes | None]:
    """Also gives the model's name and its text. A file's text is read only for the cache."""
    if not isinstance(model, str | os.PathLike):
        raise InvalidArgumentError(
            f"the model must be a path or StableHLO text, not a {type(model).__name__}; "
            "gemmsmith.jit takes JAX functions, and gemmsmith.from_torch modules"
        )
    native = _build.native_settings(settings)
    if _is_text(model):
        text = str(model).encode()
        return _native.Compilation("<text>", text, native), "<text>", text

    def read() -> bytes | None:
        path = Path(model)
        return path.read_bytes() if _build.cache_of(settings) and path.is_file() else None

    before = read()
    compilation = _native.Compilation(os.fspath(model), None, native)
    return compilation, os.fspath(model), before if before == read() else None


def _is_text(model: StrPath) -> bool:
    return isinstance(model, str) and ("\n" in model or ("func.func" in model and "{" in model))


def _declare(
    compilation: _native.Compilation, weights: Iterable[Key], context: Iterable[Key]
) -> None:
    arguments = describe(compilation.arguments())
    for index in indices_of(arguments, weights, "weights"):
        compilation.set_role(index, ROLES.index("weight"))
    for index in indices_of(arguments, context, "context"):
        compilation.set_role(index, ROLES.index("context"))


def compile(
    model: StrPath,
    weights: Weights = None,
    context: Iterable[Key] = (),
    *,
    donate: Iterable[Key] = (),
    copy_weights: bool = True,
    shapes: Shapes | None = None,
    ranges: NamedSizes | None = None,
    bounds: NamedSizes | None = None,
    **options: Unpack[Options],
) -> Model:
    """Compiles and tunes a StableHLO model, given as a path or as text.

    Arguments are named by their position in the module's function, or by name. `weights` maps them
    to arrays, or is the path of a safetensors file, a checkpoint's index or its folder, or a list
    of paths. `context` lists those that `Model.bind` takes, and `donate` those that calls may
    overwrite. With `copy_weights=False` the model may go on reading the weights' memory or files,
    which must then not change.

    A model with `?` sizes takes any, and is compiled for a bound when a call first needs that.
    `shapes` fixes or names such sizes, as in {"x": "b, s, 48"}. `ranges` gives a named size its
    least and greatest value, as in {"s": (1, 512)}; once all have one, the model is compiled now,
    and can be saved. `bounds` lists the sizes that one is padded to, in place of the usual ones.
    """
    files = [("weights", path) for path in weight_files(weights)]
    settings = settings_of(options) + size_settings(shapes, ranges, bounds)
    compilation, name, text = open_model(model, settings + files)
    arguments = describe(compilation.arguments())
    arrays = weights if isinstance(weights, Mapping) else {}
    if open_weights := [
        ("shape", spell_shape(index, shape_of(array)))
        for index, array in zip(
            indices_of(arguments, arrays, "weights"), arrays.values(), strict=True
        )
        if is_open(arguments[index])
    ]:
        settings += open_weights
        compilation, name, text = open_model(model, settings)
        arguments = describe(compilation.arguments())
    _declare(compilation, arrays, context)
    donated = donors(describe(compilation.arguments()), donate)

    path = None if _is_text(model) else Path(model).absolute()
    if any(map(is_open, arguments)):
        return SymbolicModel.create(
            model, path, settings, compilation, weights, copy_weights, donated
        )
    program = build(compilation, name, text, settings)
    program.sources |= {path: "model"} if path else {}
    return Model(program, program.bind(weights, copy_weights), donated)


def compile_to_file(
    path: Path,
    model: StrPath,
    weights: Iterable[Key],
    context: Iterable[Key] = (),
    *,
    shapes: Shapes | None = None,
    ranges: NamedSizes | None = None,
    bounds: NamedSizes | None = None,
    **options: object,
) -> None:
    """Saves an executable without loading it, so `cpu` or `target` may name another machine.

    `weights` only lists those arguments, and every size must be fixed or have a range.
    """
    settings = settings_of(options) + size_settings(shapes, ranges, bounds)
    compilation = open_model(model, settings)[0]
    _declare(compilation, weights, context)
    _build.save(compilation, path)


def load(
    path: StrPath,
    weights: Weights = None,
    *,
    donate: Iterable[Key] = (),
    copy_weights: bool = True,
    device: str | None = None,
    threads: int | None = None,
    entry: str | None = None,
) -> Model:
    """Loads an executable file. It is native code: trust it as you would a shared library."""
    settings = settings_of({"device": device, "threads": threads, "entry": entry})
    program = Program(_native.Executable.load(os.fspath(path), settings))
    return Model(program, program.bind(weights, copy_weights), donors(program.arguments, donate))
