"""The symbols of an export: their names, their ranges, and the guards that it must assert."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import sympy
import torch
from torch.export import Dim
from torch.utils._sympy.numbers import int_oo

from gemmsmith._errors import Error, InvalidArgumentError
from gemmsmith._torch.size_arithmetic import can_compute
from gemmsmith._torch.sizes import formula, is_static


def _name(declaration: object) -> str | None:
    name = declaration.__name__ if isinstance(declaration, Dim) else declaration
    return name if isinstance(name, str) else None


class ExportedSizes:
    """`declared` says what varies in each of the call's leaves, and `examples` are their fakes."""

    def __init__(self, examples: Sequence[Any], declared: Sequence[Mapping[int, Any]]) -> None:
        self._shapes = [tuple(x.shape) if isinstance(x, torch.Tensor) else () for x in examples]
        self._declared = [
            (shape[dim], declaration)
            for shape, dims in zip(self._shapes, declared, strict=True)
            for dim, declaration in dims.items()
        ]
        symbolic = [n for shape in self._shapes for n in shape if isinstance(n, torch.SymInt)]
        self.env: Any = symbolic[0].node.shape_env if symbolic else None
        self._others: list[set[Any]] = []  # The conditions of traces that gave the same function.
        first: dict[str, Any] = {}
        for size, declaration in self._declared:
            if (name := _name(declaration)) and first.setdefault(name, size) != size:
                raise InvalidArgumentError(f"the examples have different sizes for {name}")

    def formulas(self) -> list[Any]:
        return [formula(size) for shape in self._shapes for size in shape]

    def check_that_they_vary(self) -> None:
        for size, declaration in self._declared:
            if is_static([size]) and declaration != Dim.AUTO:
                raise InvalidArgumentError(
                    f"the module fixes {_name(declaration) or 'a dynamic size'} at {int(size)}; "
                    "leave it out of dynamic_shapes, or give an example in which it is above 1"
                )

    def _names(self) -> dict[Any, str]:
        names: dict[Any, str] = {}
        for size, declaration in self._declared:
            if (name := _name(declaration)) and name.isidentifier() and not is_static([size]):
                names.setdefault(formula(size), name)
        for size, _ in self._declared:
            if not is_static([size]):
                names.setdefault(formula(size), f"size{len(names)}")
        return names

    def spelt_shapes(self) -> list[str | None]:
        """For each leaf with a size that varies."""
        names = self._names()
        return [
            None if is_static(shape) else ",".join(names.get(formula(n)) or str(n) for n in shape)
            for shape in self._shapes
        ]

    def _conditions(self) -> set[Any]:
        """Those of this trace alone, in its own symbols."""
        if self.env is None:
            return set()
        conditions = {self.env.replace(guard.expr) for guard in self.env.guards}
        for symbol in set().union(*(size.free_symbols for size in self._names())):
            span = self.env.var_to_range[symbol]
            conditions.add(sympy.Ge(symbol, span.lower, evaluate=False))
            conditions.add(symbol <= span.upper if span.upper != int_oo else sympy.true)
        return conditions - {sympy.true}

    def _alternatives(self) -> list[set[Any]]:
        """The function holds where all the conditions of any one of these do."""
        return [self._conditions(), *self._others]

    def _allows(self, symbol: Any, value: int) -> bool:
        """Whether the function holds there, for some values of the other symbols."""
        point = {symbol: sympy.Integer(value)}
        return any(
            all(each.xreplace(point) != sympy.false for each in conditions)
            for conditions in self._alternatives()
        )

    def that_cannot_be_one(self) -> Iterator[set[Any]]:
        """For each size that is declared to reach 1 but does not, the symbols that it began as."""
        wanted = (n for n, each in self._declared if (getattr(each, "min", None) or 1) <= 1)
        for symbol in dict.fromkeys(formula(n) for n in wanted if not is_static([n])):
            if symbol.is_Symbol and not self._allows(symbol, 1):
                yield {each for each in self.env.var_to_range if self.env.replace(each) == symbol}

    def allow(self, other: ExportedSizes, ones: set[Any]) -> None:
        """Takes a trace that gave the same function, for where these symbols are 1."""
        pairs = zip(other.formulas(), self.formulas(), strict=True)
        ours = {a: b for a, b in pairs if isinstance(a, sympy.Symbol)}
        conditions = {each.xreplace(ours) for each in other._conditions()}
        self._others.append(conditions | {sympy.Eq(self.env.replace(each), 1) for each in ones})

    def guards(self) -> dict[Any, str]:
        """Each condition that a call's sizes must meet, with a message for one that does not."""
        alternatives, names = self._alternatives(), self._names()
        common = set.intersection(*alternatives)
        either = sympy.Or(*(sympy.And(*(conditions - common)) for conditions in alternatives))
        spelling = {size: sympy.Symbol(name) for size, name in names.items()}
        guards = {}
        for condition in sorted((common | {either}) - {sympy.true}, key=str):
            spelt = str(condition.xreplace(spelling))
            if not can_compute(condition) or not condition.free_symbols <= names.keys():
                raise Error(f"cannot write the condition {spelt} on sizes; fix those that it names")
            guards[condition] = f"the module was traced for {spelt}"
        return guards

    def ranges(self) -> dict[str, tuple[int, int]]:
        """Of the sizes that are bounded, by their declarations or else by the model."""
        names, ranges = self._names(), {}
        for size, declaration in self._declared:
            if is_static([size]):
                continue
            span = size.node.shape_env.bound_sympy(expression := formula(size))
            least = 1 if self._allows(expression, 1) and self._others else int(span.lower)
            most = getattr(declaration, "max", None) or int_oo
            if most != int_oo and most > span.upper:
                raise InvalidArgumentError(
                    f"{names[expression]} is declared to reach {most}, but the module takes the "
                    f"same steps only up to {span.upper}"
                )
            if (most := min(most, span.upper)) != int_oo:
                least = max(least, getattr(declaration, "min", None) or 1)
                ranges[names[expression]] = int(least), int(most)
        return ranges
