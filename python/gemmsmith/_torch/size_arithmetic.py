"""Writes the StableHLO that computes symbolic numbers from a function's arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import sympy
import torch
from torch.utils._sympy import functions

from gemmsmith._torch.sizes import formula

if TYPE_CHECKING:
    from gemmsmith._torch.graph import Graph, Value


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
        self._places: dict[Any, tuple[Value, int]] = {}  # Where the arguments have each size.
        for argument in arguments:
            for dim, size in enumerate(argument.shape):
                if isinstance(size, torch.SymInt):
                    self._places.setdefault(formula(size), (argument, dim))

    def missing_symbols(self, expression: Any) -> set[Any]:
        if expression in self._places or expression in self._values:
            return set()
        if expression.is_Symbol:
            return {expression}
        return set().union(*map(self.missing_symbols, expression.args))

    def value(self, expression: Any) -> Value:
        if expression not in self._values:
            self._values[expression] = self._read(expression) or self._compute(expression)
        return self._values[expression]

    def assert_relations(self) -> None:
        """Says how the arguments' sizes follow from each other, where they do."""
        for size in self._places:
            if size.is_Symbol or not can_compute(size) or any(map(self.missing_symbols, size.args)):
                continue
            self._graph.emit_many(
                "custom_call",
                [self.value(size).compare("EQ", self._compute(size))],
                [],
                call_target_name='"shape_assertion"',
                error_message='"the sizes of the arguments do not agree"',
                has_side_effect="true",
            )

    def _read(self, expression: Any) -> Value | None:
        if expression not in self._places:
            return None
        argument, dim = self._places[expression]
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
