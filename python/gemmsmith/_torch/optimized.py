"""Gives a module a twin that shares all its state, and whose `forward` is compiled."""

import functools
from collections.abc import Callable
from typing import Any, SupportsIndex

import torch

from gemmsmith._errors import InvalidArgumentError
from gemmsmith._model import Model, Options
from gemmsmith._torch.frontend import Module
from gemmsmith._torch.trace import Settings

# A batch and a length, in the order that nearly every model takes them. Where the second size is
# something else, such as channels, the model's own ops fix it.
_LEADING_SIZES = 2


def _is_being_traced() -> bool:
    """Whether the call is part of a larger trace. Any thread's trace makes `is_compiling` true."""
    return bool(torch.compiler.is_dynamo_compiling()) or bool(
        torch.compiler.is_compiling() and torch._C._len_torch_dispatch_stack() > 0
    )


class _State:
    """What a twin has of its own."""

    def __init__(self, module: torch.nn.Module, options: Options) -> None:
        self.module, self.options = module, options
        settings = Settings(leading=_LEADING_SIZES, widen=True, forward=True)
        self.compiled = compiled = Module(module, settings, options)

        @functools.wraps(module.forward)  # Libraries read its signature.
        def forward(*args: Any, **kwargs: Any) -> Any:
            if _is_being_traced():
                return module.forward(*args, **kwargs)
            return compiled(*args, **kwargs)

        self.forward: Callable[..., Any] = forward


class Optimized(torch.nn.Module):
    """Comes before the module's own class among a twin's bases."""

    __slots__ = ("_gemmsmith",)  # The twin's __dict__ is the module's.
    _gemmsmith: _State

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Another module of its class, such as a slice of a Sequential, is a plain one."""
        return cls.__bases__[1](*args, **kwargs)

    @property
    def forward(self) -> Callable[..., Any]:
        return self._gemmsmith.forward

    @forward.setter
    def forward(self, function: Callable[..., Any]) -> None:
        self._gemmsmith.forward = function

    @property
    def gemmsmith_models(self) -> list[Model]:
        """What has been compiled so far, oldest first."""
        return self._gemmsmith.compiled.models

    def __reduce_ex__(self, _protocol: SupportsIndex) -> tuple[Any, ...]:
        return optimize, (self._gemmsmith.module, self._gemmsmith.options)


def _twin_class(kind: type[torch.nn.Module]) -> Any:
    """It has the same name, since libraries look models up by that."""
    names = {"__module__": kind.__module__, "__qualname__": kind.__qualname__, "__slots__": ()}
    return type(kind)(kind.__name__, (Optimized, kind), names | {"__doc__": kind.__doc__})  # type: ignore[misc]


def original(module: torch.nn.Module) -> torch.nn.Module:
    """The module of a twin, or else the module itself."""
    return module._gemmsmith.module if isinstance(module, Optimized) else module


def optimize(module: torch.nn.Module, options: Options) -> Any:
    if not isinstance(module, torch.nn.Module):
        raise InvalidArgumentError(
            f"optimize takes a torch.nn.Module, not a {type(module).__name__}; for a pipeline, "
            "write pipe.model = gemmsmith.optimize(pipe.model)"
        )
    module = original(module)
    twin = object.__new__(_twin_class(type(module)))
    object.__setattr__(twin, "__dict__", vars(module))
    object.__setattr__(twin, "_gemmsmith", _State(module, options))
    return twin
