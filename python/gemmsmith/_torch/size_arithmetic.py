"""Writes the StableHLO that computes symbolic numbers from a function's arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import sympy
import torch
from torch.utils._sympy import functions

from gemmsmith._export import quoted
from gemmsmith._torch.sizes import formula

if TYPE_CHECKING:
    from gemmsmith._torch.graph import Graph, Value

_DISAGREE = "the sizes of the arguments do not agree"


def _floored_remainder(a: Value, b: Value) -> Value:
    return (a.apply("remainder", b) + b).apply("remainder", b)


def _real(value: Value) -> Value:
    return value.to(torch.float64)


def _rounded(op: str) -> Callable[[Value], Value]:
    return lambda value: _real(value).apply(op).to(torch.int64)


def _folded(op: str) -> Callable[..., Value]:
    def fold(*values: Value) -> Value:
        dtype = functools.reduce(torch.promote_types, (value.dtype for value in values))
        return functools.reduce(lambda a, b: a.apply(op, b), (value.to(dtype) for value in values))

    return fold


def _compared(direction: str) -> Callable[[Value, Value], Value]:
    def compare(a: Value, b: Value) -> Value:
        return a.to(torch.promote_types(a.dtype, b.dtype)).compare(direction, b)

    return compare


_RULES: dict[type, Callable[..., Value]] = {
    sympy.Add: _folded("add"),
    sympy.Mul: _folded("multiply"),
    functions.Max: _folded("maximum"),
    functions.Min: _folded("minimum"),
    functions.FloorDiv: lambda a, b: (a - _floored_remainder(a, b)) / b,
    functions.CleanDiv: lambda a, b: a / b,
    functions.Mod: lambda a, b: a.apply("remainder", b),
    functions.PythonMod: _floored_remainder,
    functions.ToFloat: _real,
    functions.IntTrueDiv: lambda a, b: _real(a) / b,
    functions.FloatTrueDiv: lambda a, b: _real(a) / b,
    functions.FloatPow: lambda a, b: _real(a).apply("power", b),
    functions.OpaqueUnaryFn_sqrt: lambda a: _real(a).apply("sqrt"),
    functions.CeilToInt: _rounded("ceil"),
    functions.FloorToInt: _rounded("floor"),
    functions.TruncToInt: lambda a: a.to(torch.int64),
    **{
        getattr(sympy, name): _compared(name.upper())
        for name in ("Eq", "Ne", "Lt", "Le", "Gt", "Ge")
    },
    sympy.And: lambda *parts: functools.reduce(lambda a, b: a.select(b, False), parts),
    sympy.Or: lambda *parts: functools.reduce(lambda a, b: a.select(a, b), parts),
}


def _operation(expression: Any) -> tuple[Callable[..., Value] | None, list[Any]]:
    if expression.is_Pow and expression.exp.is_Integer and expression.exp > 0:
        return _RULES[sympy.Mul], [expression.base] * int(expression.exp)
    return _RULES.get(type(expression)), expression.args


def can_compute(expression: Any) -> bool:
    if expression.is_Atom:
        return bool(expression.is_integer or expression.is_Float)
    rule, operands = _operation(expression)
    return rule is not None and all(map(can_compute, operands))


class SizeArithmetic:
    """Adds ops to `graph`. `given` has the scalar arguments that bring symbols' values."""

    def __init__(self, graph: Graph, arguments: Iterable[Value], given: dict[Any, Value]) -> None:
        self._graph = graph
        self._values: dict[Any, Value] = dict(given)
        # Where the arguments have each size.
        self._places: dict[Any, list[tuple[Value, int]]] = {}
        for argument in arguments:
            for dim, size in enumerate(argument.shape):
                if isinstance(size, torch.SymInt):
                    self._places.setdefault(formula(size), []).append((argument, dim))

    def missing_symbols(self, expression: Any) -> set[Any]:
        if expression in self._places or expression in self._values:
            return set()
        if expression.is_Symbol:
            return {expression}
        return set().union(*map(self.missing_symbols, expression.args))

    def value(self, expression: Any) -> Value:
        if expression not in self._values:
            places = self._places.get(expression)
            self._values[expression] = (
                self._read(*places[0]) if places else self._compute(expression)
            )
        return self._values[expression]

    def assert_relations(self) -> None:
        """Says how the arguments' sizes follow from each other, where they do."""
        for size in self._places:
            if size.is_Symbol or not can_compute(size) or any(map(self.missing_symbols, size.args)):
                continue
            self._require(self.value(size).compare("EQ", self._compute(size)), _DISAGREE)

    def assert_guards(self, guards: Mapping[Any, str]) -> None:
        """For a function that nothing else guards. Each condition has its message."""
        for size, places in self._places.items():
            for place in places[1:]:
                self._require(self._read(*place).compare("EQ", self.value(size)), _DISAGREE)
        for condition, message in guards.items():
            self._require(self.value(condition), message)

    def _require(self, condition: Value, message: str) -> None:
        self._graph.emit_many(
            "custom_call",
            [condition],
            [],
            call_target_name='"shape_assertion"',
            error_message=quoted(message),
            has_side_effect="true",
        )

    def _read(self, argument: Value, dim: int) -> Value:
        return self._graph.emit(
            "get_dimension_size", [argument], (), torch.int32, dimension=f"{dim} : i64"
        ).to(torch.int64)

    def _compute(self, expression: Any) -> Value:
        if expression.is_Integer:
            return self._graph.full((), int(expression), torch.int64)
        if expression.is_Float:
            return self._graph.full((), float(expression), torch.float64)
        rule, operands = _operation(expression)
        assert rule is not None, "can_compute has accepted it"
        return rule(*map(self.value, operands))
