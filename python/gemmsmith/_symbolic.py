"""The Model for sizes that have no range, which are compiled as calls bring them."""

from __future__ import annotations

import os
import weakref
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from gemmsmith import _native
from gemmsmith._arguments import Key, Weights, check_count, few, weight_arrays, weight_files
from gemmsmith._arrays import VARIES, TensorInfo, describe, is_open, on_host, shape_of
from gemmsmith._bounds import Bounds, Sizes, Source
from gemmsmith._errors import Error, InvalidArgumentError
from gemmsmith._kept_weights import KeptWeights
from gemmsmith._model import Model
from gemmsmith._options import StrPath


class SymbolicModel(Model):
    """A model whose arguments have sizes that vary. Threads may share it."""

    def __init__(
        self, bounds: Bounds, weights: KeptWeights, context: Mapping[int, Any] | None = None
    ) -> None:
        self._bounds = bounds
        self._weights = weights
        self._context = dict(context or {})
        roles = ("call",) if context else ("context", "call")
        self._parameters = tuple(info for info in self.arguments if info.role in roles)
        self._varying = [
            (i, info.index) for i, info in enumerate(self._parameters) if VARIES in info.shape
        ]
        self._context_sizes = _sizes_of(
            {self.arguments[index]: array for index, array in self._context.items()}
        )
        self._with_context: weakref.WeakKeyDictionary[Model, Model] = weakref.WeakKeyDictionary()

    @staticmethod
    def create(
        model: StrPath,
        path: Path | None,
        settings: list[tuple[str, str]],
        compilation: _native.Compilation,
        weights: Weights,
        copy_weights: bool,
        donated: list[int],
    ) -> SymbolicModel:
        """`compilation` has read the model, and has the arguments' roles. A text has no `path`."""
        arguments = describe(compilation.arguments())
        source = Source(
            name="<text>" if path is None else os.fspath(model),
            text=str(model).encode() if path is None else path.read_bytes(),
            path=path,
            settings=settings,
            arguments=arguments,
            results=describe(compilation.results()),
            donated=donated,
        )
        return SymbolicModel(Bounds(source), _keep(arguments, weights, copy_weights))

    @property
    def arguments(self) -> tuple[TensorInfo, ...]:
        return self._bounds.source.arguments

    @property
    def results(self) -> tuple[TensorInfo, ...]:
        return self._bounds.source.results

    @property
    def device(self) -> str:
        if (bound := self._bounds.latest()) is None:
            raise Error("a model whose sizes vary opens its device on its first call")
        return bound.program.executable.device()

    @property
    def mlir(self) -> str:
        _needs_sizes("its graph")

    @property
    def stats(self) -> dict[str, int]:
        _needs_sizes("its statistics")

    @property
    def autotune_log(self) -> str:
        _needs_sizes("its log")

    @property
    def explanations(self) -> tuple[str, ...]:
        _needs_sizes("its explanations")

    def save(self, path: StrPath) -> None:
        _needs_sizes("an executable")

    def save_weights(self, path: StrPath) -> None:
        _needs_sizes("prepared weights")

    def __repr__(self) -> str:
        return f"<gemmsmith.Model ({few(self._parameters)}) -> ({few(self.results)})>"

    def __call__(
        self,
        *arguments: Any,
        donate: Iterable[Key] | None = None,
        out: Sequence[Any] | None = None,
        stream: int | None = None,
    ) -> tuple[Any, ...]:
        check_count(self._parameters, arguments, "the model")
        sizes = tuple([(index, shape_of(arguments[i])) for i, index in self._varying])
        model = self._bounds.get(self._context_sizes + sizes, self._weights)
        if self._context:
            if (bound := self._with_context.get(model)) is None:
                bound = self._with_context[model] = model.bind(*self._context.values())
            model = bound
        return model(*arguments, donate=donate, out=out, stream=stream)

    def compile_ahead(self, sizes: Sizes) -> None:
        """Compiles what a call with these sizes would, given by the arguments' positions."""
        self._bounds.get(sizes, self._weights)

    def specialize(self, *shapes: Sequence[int]) -> Model:
        check_count(self._parameters, shapes, "specialize")
        given = zip(self._parameters, shapes, strict=True)
        sizes = self._context_sizes + tuple((info.index, tuple(shape)) for info, shape in given)
        source = self._bounds.source
        model = source.bind(source.compile_exactly(sizes), self._weights)
        return model.bind(*self._context.values()) if self._context else model

    def bind(self, *context: Any, stream: int | None = None) -> Model:
        wanted = [info for info in self._parameters if info.role == "context"]
        if not wanted:
            raise InvalidArgumentError("the model has no context to bind; compile it with context=")
        check_count(wanted, context, "bind")
        given = dict(zip(wanted, context, strict=True))
        if not any(is_open(info) for info in self._parameters if info not in given):
            return self._bounds.get(_sizes_of(given), self._weights).bind(*context, stream=stream)
        # The work on the context has to wait for the sizes of a call.
        if stream is not None:
            raise InvalidArgumentError(
                "bind keeps a copy of the context until a call gives the other sizes, and so takes "
                "no stream; wait for the stream first"
            )
        copies = {info.index: on_host(value, info).copy() for info, value in given.items()}
        return SymbolicModel(self._bounds, self._weights, copies)

    def with_weights(self, weights: Weights, *, copy_weights: bool = True) -> Model:
        kept = _keep(self.arguments, weights, copy_weights)
        # While this model still holds what it prepared, the new one can share what is unchanged.
        if (bound := self._bounds.latest()) is not None:
            self._bounds.bind(bound, kept)
        return SymbolicModel(self._bounds, kept)


def _sizes_of(values: Mapping[TensorInfo, Any]) -> Sizes:
    return tuple((info.index, shape_of(x)) for info, x in values.items() if VARIES in info.shape)


def _keep(arguments: Sequence[TensorInfo], weights: Weights, copy: bool) -> KeptWeights:
    paths = weight_files(weights)
    return KeptWeights({} if paths else weight_arrays(arguments, weights), paths, copy=copy)


def _needs_sizes(what: str) -> NoReturn:
    raise Error(
        f"a model whose sizes vary has {what} only for given sizes; compile it with ranges=, or "
        "use model.specialize(*shapes)"
    )
