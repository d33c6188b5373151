"""Compiles a symbolic model for the bounds that its calls need, and keeps the recently used."""

from __future__ import annotations

import logging
import os
import threading
import time
import weakref
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gemmsmith import _build, _native
from gemmsmith._arrays import ROLES, TensorInfo, describe
from gemmsmith._errors import InvalidArgumentError, OutOfMemoryError
from gemmsmith._kept_weights import KeptWeights
from gemmsmith._model import Model
from gemmsmith._options import spell_shape
from gemmsmith._program import Program, build

# The position and shape of each argument that has a varying size.
Sizes = tuple[tuple[int, tuple[int, ...]], ...]

# A model that cannot be padded takes one for each size, at a few megabytes for each.
MAX_BOUNDS = 256
# Each bound that has run keeps its arena, which for a large batch dwarfs its code.
MAX_ARENA_BYTES = 1 << 30
# Looking a call's sizes up in a table is quicker than comparing them with each bound's.
_MAX_REMEMBERED_SIZES = 1024

_log = logging.getLogger("gemmsmith")


def _serves(arguments: Sequence[TensorInfo], sizes: Sizes) -> bool:
    def takes(info: TensorInfo, shape: tuple[int, ...]) -> bool:
        ends = [info.ranges.get(d, (size, size)) for d, size in enumerate(info.shape)]
        return len(shape) == len(ends) and all(
            least <= size <= most for size, (least, most) in zip(shape, ends, strict=True)
        )

    return all(takes(arguments[index], shape) for index, shape in sizes)


@dataclass(frozen=True)
class Source:
    """All that compiling takes, but for the sizes."""

    name: str
    text: bytes
    path: Path | None
    settings: _build.Settings
    arguments: tuple[TensorInfo, ...]
    results: tuple[TensorInfo, ...]
    donated: list[int]

    def compile_exactly(self, sizes: Sizes) -> Program:
        settings = [setting for setting in self.settings if setting[0] not in ("range", "bounds")]
        return self._build(settings + [("shape", spell_shape(*item)) for item in sizes])

    def compile_around(self, sizes: Sizes) -> tuple[Program, str]:
        """Also says why, if the result serves only these very sizes."""
        # Padding a donated argument would copy it, and it is donated to avoid just that.
        try:
            program = self._build(self._settings(sizes, exact=self.donated))
            if _serves(program.arguments, sizes):
                return program, ""
            obstacle = InvalidArgumentError(f"the model does not take {self.spell(sizes)}")
        except (InvalidArgumentError, OutOfMemoryError) as error:
            obstacle = InvalidArgumentError(str(error))
        program = self._build(self._settings(sizes, exact=dict(sizes)))
        if not _serves(program.arguments, sizes):
            raise obstacle
        return program, f"; it serves no other size, since {obstacle}"

    def spell(self, sizes: Sizes) -> str:
        return ", ".join(str(replace(self.arguments[i], shape=s, ranges={})) for i, s in sizes)

    def _settings(self, sizes: Sizes, exact: Collection[int]) -> _build.Settings:
        settings = list(self.settings)
        for index, shape in sizes:
            settings.append(("shape_near", spell_shape(index, shape)))
            if index in exact:
                ranges = self.arguments[index].ranges
                fixed: list[int | str] = ["?" if d in ranges else n for d, n in enumerate(shape)]
                settings.append(("shape", spell_shape(index, fixed)))
        return settings

    def _build(self, settings: _build.Settings) -> Program:
        compilation = _native.Compilation(self.name, self.text, _build.native_settings(settings))
        opened = describe(compilation.arguments())
        # A weight that a file gave has its sizes only in `arguments`.
        if weights := [
            ("shape", spell_shape(info.index, info.shape))
            for info in self.arguments
            if info.role == "weight" and info.shape != opened[info.index].shape
        ]:
            return self._build(settings + weights)
        for info in self.arguments:
            if info.role != "call":
                compilation.set_role(info.index, ROLES.index(info.role))
        program = build(compilation, self.name, self.text, settings)
        program.sources |= {self.path: "model"} if self.path else {}
        return program

    def bind(self, program: Program, weights: KeptWeights) -> Model:
        program.sources |= dict.fromkeys(weights.originals, "weights")
        return Model(program, program.bind(weights.values(), weights.copy), self.donated)


@dataclass(eq=False)
class Bound:
    """One executable, and its binding to each set of weights that is in use."""

    program: Program
    arena_bytes: int
    served: str
    last_use: int = 0
    models: weakref.WeakKeyDictionary[KeptWeights, Model] = field(
        default_factory=weakref.WeakKeyDictionary
    )


class Bounds:
    """The executables that are ready. Threads may share it."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._ready: list[Bound] = []
        self._by_sizes: dict[Sizes, Bound] = {}
        self._uses = 0
        self._compiles = 0
        self.make_locks()
        _EVERY_BOUNDS.add(self)

    def make_locks(self) -> None:
        self._lock = threading.Lock()  # Held only to look at what is ready, or to change that.
        self._compiling = threading.RLock()  # Compiles take turns, since they time and hold much.

    def get(self, sizes: Sizes, weights: KeptWeights) -> Model:
        if (bound := self._find(sizes)) is None:
            with self._compiling:
                bound = self._find(sizes) or self._add(sizes)
        return self.bind(bound, weights)

    def bind(self, bound: Bound, weights: KeptWeights) -> Model:
        """Two threads may both bind at first, and then share the prepared weights."""
        if (model := bound.models.get(weights)) is None:
            model = bound.models.setdefault(weights, self.source.bind(bound.program, weights))
        return model

    def latest(self) -> Bound | None:
        with self._lock:
            return max(self._ready, key=lambda bound: bound.last_use, default=None)

    def _find(self, sizes: Sizes) -> Bound | None:
        with self._lock:
            if (bound := self._by_sizes.get(sizes)) is None:
                serving = (each for each in self._ready if _serves(each.program.arguments, sizes))
                if (bound := next(serving, None)) is None:
                    return None
                if len(self._by_sizes) >= _MAX_REMEMBERED_SIZES:
                    self._by_sizes.clear()
                self._by_sizes[sizes] = bound
            bound.last_use = self._uses = self._uses + 1
            return bound

    def _add(self, sizes: Sizes) -> Bound:
        start = time.perf_counter()
        program, limitation = self.source.compile_around(sizes)
        stats = program.stats()
        program.drop_compilation(
            "a model whose sizes vary keeps only its executables; compile it with ranges=, or use "
            "model.specialize(*shapes) before bind"
        )
        served = ", ".join(str(program.arguments[index]) for index, _ in sizes)
        bound = Bound(program, stats["arena_bytes"], served)
        cause = "no bound that is ready holds" if self._ready else "the first call has"
        dropped = []
        with self._lock:
            bound.last_use = self._uses = self._uses + 1
            ready = self._ready = sorted([*self._ready, bound], key=lambda each: each.last_use)
            while len(ready) > 1 and (
                len(ready) > MAX_BOUNDS or sum(each.arena_bytes for each in ready) > MAX_ARENA_BYTES
            ):
                dropped.append(ready.pop(0))
                self._by_sizes.clear()
        self._compiles += 1
        _log.info(
            "compile %d of %s took %.2f s and timed %d candidates, for %s: %s %s%s%s",
            self._compiles,
            self.source.name,
            time.perf_counter() - start,
            stats["candidates_timed"],
            served,
            cause,
            self.source.spell(sizes),
            limitation,
            "".join(f"; dropped {old.served} to make room" for old in dropped),
        )
        return bound


_EVERY_BOUNDS: weakref.WeakSet[Bounds] = weakref.WeakSet()


def _after_fork() -> None:
    """A thread that held a lock does not exist in the child."""
    for bounds in _EVERY_BOUNDS:
        bounds.make_locks()


os.register_at_fork(after_in_child=_after_fork)
