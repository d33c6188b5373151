"""Serves a model with symbolic sizes, by compiling it for each size that it meets."""

from __future__ import annotations

import logging
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

from gemmsmith import _build, _model, _native
from gemmsmith._arrays import ROLES, VARIES, TensorInfo, describe, on_host, shape_of
from gemmsmith._errors import Error, InvalidArgumentError
from gemmsmith._kept_weights import KeptWeights
from gemmsmith._model import Key, Model, StrPath, Weights

# The position and shape of each argument that has a varying size, but for the weights.
Sizes = tuple[tuple[int, tuple[int, ...]], ...]

# Enough for every length up to a long paragraph's, at a few megabytes for each.
MAX_SIZES = 256
# Each size that has run keeps its arena, which for a large batch dwarfs its code.
MAX_ARENA_BYTES = 1 << 30

_log = logging.getLogger("gemmsmith")


@dataclass(frozen=True)
class _Source:
    """All that compiling takes, but for the sizes."""

    name: str
    text: bytes
    path: Path | None
    settings: list[tuple[str, str]]
    arguments: tuple[TensorInfo, ...]
    results: tuple[TensorInfo, ...]
    donated: list[int]
    weights: KeptWeights

    def compile(self, sizes: Sizes) -> Model:
        weights = self.weights
        varying = [
            item for item in weights.shapes.items() if VARIES in self.arguments[item[0]].shape
        ]
        settings = self.settings + [_model.shape_setting(*item) for item in (*varying, *sizes)]
        settings += [("weights", path) for path in weights.paths]
        compilation = _native.Compilation(self.name, self.text, _build.native_settings(settings))
        for info in self.arguments:
            if info.role != "call":
                compilation.set_role(info.index, ROLES.index(info.role))
        program = _model.build(compilation, self.name, self.text, settings)
        program.sources |= dict.fromkeys(weights.originals, "weights")
        program.sources |= {self.path: "model"} if self.path else {}
        return Model(program, program.bind(weights.values(), weights.copy), self.donated)

    def spell(self, sizes: Sizes) -> str:
        return ", ".join(str(replace(self.arguments[i], shape=shape)) for i, shape in sizes)


class _Compiled:
    """The sizes that are ready, the least recently used first."""

    def __init__(self, source: _Source) -> None:
        self.source = source
        self._models: OrderedDict[Sizes, tuple[Model, int]] = OrderedDict()
        self._compiles = 0
        self.make_locks()
        _EVERY_COMPILED.add(self)

    def make_locks(self) -> None:
        self._lock = threading.Lock()  # Held only to look at `_models`, or to change it.
        self._compiling = threading.RLock()  # Compiles take turns, since they time and hold much.

    def get(self, sizes: Sizes) -> Model:
        if (model := self._find(sizes)) is not None:
            return model
        with self._compiling:
            return self._find(sizes) or self._add(sizes)

    def latest(self) -> Model | None:
        with self._lock:
            return next(reversed(self._models.values()))[0] if self._models else None

    def _find(self, sizes: Sizes) -> Model | None:
        with self._lock:
            if sizes not in self._models:
                return None
            self._models.move_to_end(sizes)
            return self._models[sizes][0]

    def _add(self, sizes: Sizes) -> Model:
        start = time.perf_counter()
        model = self.source.compile(sizes)
        stats = model.stats
        model._program.drop_compilation()
        dropped = []
        with self._lock:
            models = self._models
            cause = "no size was compiled yet" if not models else self._difference(sizes)
            models[sizes] = model, stats["arena_bytes"]
            while len(models) > 1 and (
                len(models) > MAX_SIZES or sum(n for _, n in models.values()) > MAX_ARENA_BYTES
            ):
                dropped.append(models.popitem(last=False))
        self._compiles += 1
        _log.info(
            "compile %d of %s took %.2f s and timed %d candidates, for %s: %s%s",
            self._compiles,
            self.source.name,
            time.perf_counter() - start,
            stats["candidates_timed"],
            self.source.spell(sizes),
            cause,
            "".join(f"; dropped {self.source.spell(old)} to make room" for old, _ in dropped),
        )
        return model

    def _difference(self, sizes: Sizes) -> str:
        last = next(reversed(self._models))
        changed = tuple(old for old, new in zip(last, sizes, strict=True) if old != new)
        return f"these sizes were not ready, and the last call had {self.source.spell(changed)}"


_EVERY_COMPILED: weakref.WeakSet[_Compiled] = weakref.WeakSet()


def _after_fork() -> None:
    """A thread that held a lock does not exist in the child."""
    for compiled in _EVERY_COMPILED:
        compiled.make_locks()


os.register_at_fork(after_in_child=_after_fork)


class SymbolicModel(Model):
    """A model whose arguments have sizes that vary. Threads may share it."""

    def __init__(self, compiled: _Compiled, context: Mapping[int, Any] | None = None) -> None:
        self._compiled = compiled
        self._context = dict(context or {})
        roles = ("call",) if context else ("context", "call")
        self._parameters = tuple(info for info in self.arguments if info.role in roles)
        self._varying = [i for i, info in enumerate(self._parameters) if VARIES in info.shape]
        self._bound: tuple[Model, Model] | None = None  # The last size, without and with context.

    @staticmethod
    def create(
        model: StrPath,
        settings: list[tuple[str, str]],
        compilation: _native.Compilation,
        weights: Weights,
        copy_weights: bool,
        donated: list[int],
    ) -> SymbolicModel:
        """`compilation` has read the model, and has the arguments' roles."""
        path = None if _model.is_text(model) else Path(model).absolute()
        arguments = describe(compilation.arguments())
        source = _Source(
            name="<text>" if path is None else os.fspath(model),
            text=str(model).encode() if path is None else path.read_bytes(),
            path=path,
            settings=settings,
            arguments=arguments,
            results=describe(compilation.results()),
            donated=donated,
            weights=_keep(arguments, weights, copy_weights),
        )
        return SymbolicModel(_Compiled(source))

    @property
    def arguments(self) -> tuple[TensorInfo, ...]:
        return self._compiled.source.arguments

    @property
    def results(self) -> tuple[TensorInfo, ...]:
        return self._compiled.source.results

    @property
    def device(self) -> str:
        if (model := self._compiled.latest()) is None:
            raise Error("a model whose sizes vary opens its device on its first call")
        return model.device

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

    def __repr__(self) -> str:
        return f"<gemmsmith.Model ({_model.few(self._parameters)}) -> ({_model.few(self.results)})>"

    def __call__(
        self,
        *arguments: Any,
        donate: Iterable[Key] | None = None,
        out: Sequence[Any] | None = None,
        stream: int | None = None,
    ) -> tuple[Any, ...]:
        _model.check_count(self._parameters, arguments, "the model")
        model = self._compiled.get(self._sizes({i: shape_of(arguments[i]) for i in self._varying}))
        if self._context:
            bound = self._bound
            if bound is None or bound[0] is not model:
                bound = self._bound = model, model.bind(*self._context.values())
            model = bound[1]
        return model(*arguments, donate=donate, out=out, stream=stream)

    def specialize(self, *shapes: Sequence[int]) -> Model:
        _model.check_count(self._parameters, shapes, "specialize")
        model = self._compiled.source.compile(self._sizes(dict(enumerate(map(tuple, shapes)))))
        return model.bind(*self._context.values()) if self._context else model

    def bind(self, *context: Any, stream: int | None = None) -> Model:
        wanted = [info for info in self._parameters if info.role == "context"]
        if not wanted:
            raise InvalidArgumentError("the model has no context to bind; compile it with context=")
        _model.check_count(wanted, context, "bind")
        given = dict(zip(wanted, context, strict=True))
        varying = {i: self._parameters[i] for i in self._varying}
        if all(info in given for info in varying.values()):
            sizes = self._sizes({i: shape_of(given[info]) for i, info in varying.items()})
            return self._compiled.get(sizes).bind(*context, stream=stream)
        # The work on the context has to wait for the sizes of a call.
        if stream is not None:
            raise InvalidArgumentError(
                "bind keeps a copy of the context until a call gives the other sizes, and so takes "
                "no stream; wait for the stream first"
            )
        copies = {info.index: on_host(value, info).copy() for info, value in given.items()}
        return SymbolicModel(self._compiled, copies)

    def with_weights(self, weights: Weights, *, copy_weights: bool = True) -> Model:
        source = replace(
            self._compiled.source, weights=_keep(self.arguments, weights, copy_weights)
        )
        return SymbolicModel(_Compiled(source))

    def _sizes(self, shapes: Mapping[int, tuple[int, ...]]) -> Sizes:
        """`shapes` goes by position among the parameters."""
        sizes = {self._parameters[i].index: shape for i, shape in shapes.items()}
        for index, array in self._context.items():
            if VARIES in self.arguments[index].shape:
                sizes[index] = array.shape
        return tuple(sorted(sizes.items()))


def _keep(arguments: Sequence[TensorInfo], weights: Weights, copy: bool) -> KeptWeights:
    paths = _model.weight_files(weights)
    return KeptWeights({} if paths else _model.weight_arrays(arguments, weights), paths, copy=copy)


def _needs_sizes(what: str) -> NoReturn:
    raise Error(
        f"a model whose sizes vary has {what} only for given sizes; use model.specialize(*shapes)"
    )
