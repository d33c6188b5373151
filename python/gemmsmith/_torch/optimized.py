"""Gives a module a twin that shares all its state, and whose `forward` is compiled."""

import functools
import sys
import warnings
from collections.abc import Callable
from typing import Any, SupportsIndex

import torch

from gemmsmith._errors import InvalidArgumentError
from gemmsmith._model import Model
from gemmsmith._options import Options
from gemmsmith._torch.frontend import Module
from gemmsmith._torch.trace import Settings

# A batch and a length, in the order that nearly every model takes them. Where the second size is
# something else, such as channels, the model's own ops fix it.
_LEADING_SIZES = 2
_LEAST_TRANSFORMERS = "5.27"


def _is_being_traced() -> bool:
    """Whether the call is part of a larger trace. Any thread's trace makes `is_compiling` true."""
    return bool(torch.compiler.is_dynamo_compiling()) or bool(
        torch.compiler.is_compiling() and torch._C._len_torch_dispatch_stack() > 0
    )


class _State:
    """What a twin has of its own."""

    def __init__(self, module: torch.nn.Module, options: Options, skip_padding: bool) -> None:
        self.module, self.options, self.skip_padding = module, options, skip_padding
        settings = Settings(
            leading=_LEADING_SIZES, widen=True, forward=True, skip_padding=skip_padding
        )
        self.compiled = compiled = Module(module, settings, options)

        @functools.wraps(module.forward)  # Libraries read its signature.
        def forward(*args: Any, **kwargs: Any) -> Any:
            if _is_being_traced():
                return module.forward(*args, **kwargs)
            return compiled(*args, **kwargs)

        self.forward: Callable[..., Any] = forward

    @functools.cached_property
    def generate(self) -> Any:
        from gemmsmith._torch.generation.generator import Generator  # It imports transformers.

        with_options = functools.partial(
            optimize, options=self.options, skip_padding=self.skip_padding
        )
        generator = Generator(self.module, with_options, self.options)
        return functools.update_wrapper(generator, self.module.generate, updated=())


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
        """What has been compiled so far, for calls and then for `generate`."""
        state = self._gemmsmith
        steps: list[Model] = getattr(vars(state).get("generate"), "models", [])
        return state.compiled.models + steps

    def __reduce_ex__(self, _protocol: SupportsIndex) -> tuple[Any, ...]:
        state = self._gemmsmith
        return optimize, (state.module, state.options, state.skip_padding)


def _generates(kind: type[torch.nn.Module]) -> bool:
    """Whether it has the `generate` of a transformers whose searches generation/ follows."""
    if (library := sys.modules.get("transformers")) is None:
        return False
    if not issubclass(kind, library.GenerationMixin):
        return False
    if torch.torch_version.TorchVersion(library.__version__) >= _LEAST_TRANSFORMERS:
        return True
    message = f"generate needs transformers {_LEAST_TRANSFORMERS} or later to compile its searches"
    warnings.warn(message, RuntimeWarning, stacklevel=5)
    return False


def _twin_class(kind: type[torch.nn.Module]) -> Any:
    """It has the same name, since libraries look models up by that."""
    names: dict[str, object] = {"__module__": kind.__module__, "__qualname__": kind.__qualname__}
    names |= {"__doc__": kind.__doc__, "__slots__": ()}
    if _generates(kind):
        names["generate"] = property(
            lambda twin: twin._gemmsmith.generate,
            lambda twin, function: setattr(twin._gemmsmith, "generate", function),
        )
    return type(kind)(kind.__name__, (Optimized, kind), names)  # type: ignore[misc]


def original(module: torch.nn.Module) -> torch.nn.Module:
    """The module of a twin, or else the module itself."""
    return module._gemmsmith.module if isinstance(module, Optimized) else module


def recipe(module: Any) -> tuple[Any, Settings, Options]:
    """The plain module, and how it was compiled if `optimize` or `from_torch` made this one."""
    compiled = module._gemmsmith.compiled if isinstance(module, Optimized) else module
    return compiled.recipe if isinstance(compiled, Module) else (module, Settings(), {})


def optimize(module: torch.nn.Module, options: Options, skip_padding: bool = False) -> Any:
    if not isinstance(module, torch.nn.Module):
        raise InvalidArgumentError(
            f"optimize takes a torch.nn.Module, not a {type(module).__name__}; for a pipeline, "
            "write pipe.model = gemmsmith.optimize(pipe.model)"
        )
    module = original(module)
    twin = object.__new__(_twin_class(type(module)))
    object.__setattr__(twin, "__dict__", vars(module))
    object.__setattr__(twin, "_gemmsmith", _State(module, options, skip_padding))
    return twin
