"""Gemmsmith compiles StableHLO, JAX and PyTorch models for the machine in front of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from gemmsmith import _native
from gemmsmith._arrays import TensorInfo
from gemmsmith._compile import compile, load
from gemmsmith._errors import (
    CheckFailedError,
    Error,
    InvalidArgumentError,
    NotFoundError,
    OutOfMemoryError,
)
from gemmsmith._export import Exported, is_torch_module
from gemmsmith._model import Model
from gemmsmith._options import Options
from gemmsmith._quantization import QuantizationReport, quantization_report

if TYPE_CHECKING:
    import torch

    from gemmsmith._jax import Function
    from gemmsmith._torch.frontend import Module

_Module = TypeVar("_Module", bound="torch.nn.Module")

__version__ = _native.version()
__all__ = [
    "CheckFailedError",
    "Error",
    "Exported",
    "InvalidArgumentError",
    "Model",
    "NotFoundError",
    "Options",
    "OutOfMemoryError",
    "QuantizationReport",
    "TensorInfo",
    "compile",
    "export",
    "from_torch",
    "jit",
    "load",
    "load_torch",
    "optimize",
    "quantization_report",
    "save_torch",
]


def jit(
    function: Callable[..., Any],
    *,
    static_argnums: int | Iterable[int] = (),
    static_argnames: str | Iterable[str] = (),
    weight_argnums: int | Iterable[int] = (),
    context_argnums: int | Iterable[int] = (),
    **options: Unpack[Options],
) -> Function:
    """Like jax.jit. Arguments and results may be pytrees.

    The arrays that `function` closes over are weights, and so are the JAX arrays at
    `weight_argnums`, which are packed again only when a call brings other arrays. Likewise, work
    on the arguments at `context_argnums` is kept for as long as calls bring the same JAX arrays.
    """
    from gemmsmith._jax import Function

    return Function(
        function, static_argnums, static_argnames, weight_argnums, context_argnums, options
    )


def _as_call(inputs: object) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(inputs, Mapping):
        return (), dict(inputs)
    return tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}


def from_torch(
    module: Callable[..., Any] | torch.export.ExportedProgram | str | os.PathLike[str],
    example_inputs: object = None,
    *,
    context: Iterable[int] = (),
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None = None,
    **options: Unpack[Options],
) -> Module:
    """Compiles a module for inference. The result is called as the module is.

    It may also be a function, an exported program, or the path of one that has been saved.
    `example_inputs` is a tensor, a tuple of positional arguments or a mapping of keyword arguments.
    A size becomes symbolic when a second value of it comes, or at once if `dynamic_shapes` names it
    as torch.export's would. `context` lists the positional arguments that `bind` takes.
    """
    from gemmsmith._torch.frontend import Module
    from gemmsmith._torch.sources import as_module
    from gemmsmith._torch.trace import Settings

    settings = Settings(tuple(sorted(set(context))), dynamic_shapes)
    compiled = Module(as_module(module), settings, options)
    if example_inputs is not None:
        compiled.specialize(*_as_call(example_inputs))
    return compiled


def optimize(module: _Module, *, skip_padding: bool = False, **options: Unpack[Options]) -> _Module:
    """A module that stands wherever `module` did, and runs compiled for any batch and length.

    It is an instance of the module's class, and shares all its state. On the CPU, a module with
    16-bit weights keeps them so, but computes and answers as `module.float()` would. With
    `skip_padding`, the tokens that `attention_mask` hides take no work, and their rows are zeros.
    """
    from gemmsmith._torch import optimized

    twin: _Module = optimized.optimize(module, options, skip_padding)
    return twin


def save_torch(
    module: torch.nn.Module | Module,
    folder: str | os.PathLike[str],
    example_inputs: object,
    *,
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None = None,
    **options: Unpack[Options],
) -> None:
    """Writes a module's executable and weights, for `load_torch`, run-tool or the C API.

    It serves calls like `example_inputs`, with every size that the Dims of `dynamic_shapes` allow.
    A module from `optimize` or `from_torch` brings its own options.
    """
    from gemmsmith._torch import saving

    saving.save(module, folder, *_as_call(example_inputs), dynamic_shapes, options)


def load_torch(
    folder: str | os.PathLike[str], *, device: str | None = None, threads: int | None = None
) -> torch.nn.Module:
    """Loads what `save_torch` wrote. It is native code: trust it as you would a shared library."""
    from gemmsmith._torch.saved import SavedModule

    return SavedModule(folder, device, threads)


def export(
    model: Callable[..., Any],
    example_inputs: object,
    *,
    weight_argnums: int | Iterable[int] = (),
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None = None,
) -> Exported:
    """Turns a PyTorch module or a JAX function into StableHLO, for opt-tool or `compile`.

    `example_inputs` and `dynamic_shapes` are as in `from_torch`, and `weight_argnums` as in `jit`.
    """
    if is_torch_module(model):
        from gemmsmith._torch.export import Export
        from gemmsmith._torch.optimized import recipe

        if weight_argnums != ():
            raise InvalidArgumentError("weight_argnums is for JAX; a module's weights are its own")
        module, settings, _ = recipe(model)
        return Export(module, *_as_call(example_inputs), dynamic_shapes, settings).exported
    if dynamic_shapes is not None:
        raise InvalidArgumentError("dynamic_shapes is for PyTorch; for JAX, use jax.export")
    from gemmsmith import _jax_lowering

    return _jax_lowering.export(model, *_as_call(example_inputs), weight_argnums)
