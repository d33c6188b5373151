"""Decides which of a JAX function's sizes are symbolic, and for which values such a trace holds.

JAX raises an error when Python orders symbolic sizes or takes their values. But it calls them
unequal to every number, true, and absent from every set, and a function that asks would be traced
wrongly for some sizes. So those questions are watched, and their answers become guards.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jax._src.export.shape_poly import _DimExpr

Shapes = tuple[tuple[int, ...], ...]
Pattern = tuple[tuple[int | str, ...], ...]  # Equal names are equal sizes.


def generalize(seen: Sequence[Shapes]) -> Pattern:
    """The narrowest pattern that all of `seen` fit."""
    names: dict[tuple[int, ...], str] = {}
    return tuple(
        tuple(
            values[0] if len(set(values)) == 1 else names.setdefault(values, f"s{len(names)}")
            for values in zip(*shapes, strict=True)
        )
        for shapes in zip(*seen, strict=True)
    )


def match(pattern: Pattern, shapes: Shapes) -> dict[str, int] | None:
    """The value of each name, if `shapes` fit. JAX takes a symbolic size to be at least 1."""
    values: dict[str, int] = {}
    for wanted, shape in zip(pattern, shapes, strict=True):
        for name, size in zip(wanted, shape, strict=True):
            if size != (name if isinstance(name, int) else values.setdefault(name, size)):
                return None
    return values if all(values.values()) else None


def symbolic_shapes(pattern: Pattern) -> list[Any]:
    scope = jax.export.SymbolicScope()
    return [jax.export.symbolic_shape(",".join(map(str, shape)), scope=scope) for shape in pattern]


@dataclass
class Guards:
    """What a trace assumed about its sizes."""

    nonzero: list[Any] = field(default_factory=list)
    refusal: str | None = None  # A use of a size that no guard can describe.

    def broken(self, values: dict[str, int]) -> str | None:
        return next((f"{e} != 0" for e in self.nonzero if e._evaluate(values) == 0), None)

    def _assume_nonzero(self, value: Any) -> None:
        if isinstance(value, _DimExpr):
            self.nonzero.append(value)

    def _compared(self, size: Any, other: Any) -> None:
        if isinstance(other, float | np.floating) and other.is_integer():
            other = int(other)
        if isinstance(other, int | np.integer | _DimExpr):
            self._assume_nonzero(size - other)
        elif isinstance(other, np.ndarray | jax.Array):
            self.refusal = "it compares a size with an array"

    def _refuse(self, size: Any) -> None:
        self.refusal = "it uses a size as a key or as text"

    @contextlib.contextmanager
    def watch(self) -> Iterator[None]:
        """Only one thread at a time may watch. JAX's own ops are right for every size."""
        thread, busy = threading.get_ident(), False

        def watched(method: Callable[..., Any], note: Callable[..., None]) -> Callable[..., Any]:
            def call(*operands: Any) -> Any:
                nonlocal busy
                package = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
                if package == "jax" or busy or threading.get_ident() != thread:
                    return method(*operands)
                busy = True
                try:
                    note(*operands)
                    return method(*operands)
                finally:
                    busy = False

            return call

        notes: dict[str, Callable[..., None]] = {
            "__eq__": self._compared,
            "__ne__": self._compared,
            "__bool__": self._assume_nonzero,
            "__hash__": self._refuse,
            "__str__": self._refuse,
            "__repr__": self._refuse,
            "__format__": lambda size, _: self._refuse(size),
        }
        own = dict(vars(_DimExpr))
        for name, note in notes.items():
            setattr(_DimExpr, name, watched(getattr(_DimExpr, name, lambda _: True), note))
        try:
            yield
        finally:
            for name in notes:
                if name in own:
                    setattr(_DimExpr, name, own[name])
                else:
                    delattr(_DimExpr, name)
