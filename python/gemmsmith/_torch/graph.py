"""Writes StableHLO text, with PyTorch's types and NumPy's broadcasting."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch

from gemmsmith._export import quoted
from gemmsmith._torch.size_arithmetic import SizeArithmetic, can_compute
from gemmsmith._torch.sizes import (
    SYMBOLIC,
    Scalar,
    Shape,
    Size,
    broadcast_shapes,
    formula,
    is_static,
    plain,
    same,
    same_shape,
    slice_span,
)
from gemmsmith._torch.spelling import TYPE_NAMES, array, literal, tensor_type


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The type in which PyTorch does the inner arithmetic of an op on `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


class Graph:
    """The body of one function."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._values = 0
        self._assertions: set[int] = set()  # How many values the messages show.
        # Symbolic numbers by their formulas, which `finish` defines ahead of all the other ops.
        self._numbers: dict[Any, Value] = {}
        self._sizes: set[Any] = set()  # Those of the formulas on which shapes depend.
        self._vectors: dict[tuple[Any, ...], Value] = {}
        self._vector_lines: list[str] = []
        self._reducers: dict[str, str] = {}  # The functions that custom calls name.

    @property
    def has_assertions(self) -> bool:
        return bool(self._assertions)

    def new_value(self, shape: Sequence[Size], dtype: torch.dtype) -> Value:
        self._values += 1
        return Value(self, f"%{self._values}", tuple(map(plain, shape)), dtype)

    def emit_many(
        self,
        op: str,
        operands: Sequence[Value],
        results: Sequence[tuple[Sequence[Size], torch.dtype]],
        region: str = "",
        **attributes: str,
    ) -> list[Value]:
        values = [self.new_value(*result) for result in results]
        parts = [f'"{op if "." in op else "stablehlo." + op}"({_names(operands)})']
        if values:
            parts.insert(0, f"{_names(values)} =")
        if region:
            parts.append(f"({region})")
        if attributes:
            parts.append("{" + ", ".join(f"{k} = {v}" for k, v in attributes.items()) + "}")
        self._lines.append(f"  {' '.join(parts)} : ({_types(operands)}) -> ({_types(values)})")
        return values

    def emit(
        self,
        op: str,
        operands: Sequence[Value],
        shape: Sequence[Size],
        dtype: torch.dtype,
        region: str = "",
        **attributes: str,
    ) -> Value:
        return self.emit_many(op, operands, [(shape, dtype)], region, **attributes)[0]

    @contextlib.contextmanager
    def _writing(self, lines: list[str]) -> Iterator[list[str]]:
        outer, self._lines = self._lines, lines
        try:
            yield lines
        finally:
            self._lines = outer

    def region(self, dtypes: Sequence[torch.dtype], body: Callable[..., Sequence[Value]]) -> str:
        """The text of a region that applies `body` to scalars of these types."""
        return self.region_of([Value(self, "", (), dtype) for dtype in dtypes], body)

    def region_of(self, like: Sequence[Value], body: Callable[..., Sequence[Value]]) -> str:
        """The same, for tensors of these values' types."""
        arguments = [self.new_value(value.shape, value.dtype) for value in like]
        with self._writing([]) as inner:
            self.emit_many("return", body(*arguments), [])
        header = ", ".join(f"{value.name}: {value.type}" for value in arguments)
        return "\n  ".join(["{", f"^bb0({header}):", *inner, "}"])

    def reducer(self, op: str, dtype: torch.dtype) -> str:
        """The symbol of a function that applies `op` to two scalars."""
        name, scalar = f"@{op}_{TYPE_NAMES[dtype]}", tensor_type((), dtype)
        self._reducers[name] = (
            f"func.func private {name}(%a: {scalar}, %b: {scalar}) -> {scalar} {{\n"
            f"  %c = stablehlo.{op} %a, %b : {scalar}\n  return %c : {scalar}\n}}"
        )
        return name

    def full(self, shape: Sequence[Size], value: Scalar, dtype: torch.dtype) -> Value:
        if isinstance(value, SYMBOLIC):
            return self._number(value).to(dtype).expand(shape)
        dense = f"dense<{literal(value, dtype)}> : {tensor_type((), dtype)}"
        return self.emit("constant", [], (), dtype, value=dense).expand(shape)

    def _number(self, number: Any) -> Value:
        """A scalar. A guard fixes a number whose formula has no spelling."""
        if isinstance(number, torch.SymBool):
            return self.full((), bool(number), torch.bool)
        kind, dtype = (float, torch.float64)
        if isinstance(number, torch.SymInt):
            kind, dtype = int, torch.int64  # type: ignore[assignment]
        if (expression := formula(number)).is_number or not can_compute(expression):
            return self.full((), kind(number), dtype)
        if expression not in self._numbers:
            self._numbers[expression] = self.new_value((), dtype)
        return self._numbers[expression]

    def size(self, size: Size) -> Value:
        """A scalar that the compiler must know as it works out shapes."""
        if isinstance(size := plain(size), torch.SymInt):
            self._sizes.add(formula(size))
        return self.full((), size, torch.int64)

    def sizes(self, sizes: Iterable[Size]) -> Value:
        """Likewise a vector, as the dynamic ops take."""
        listed = list(map(plain, sizes))
        if (key := tuple(map(formula, listed))) not in self._vectors:
            with self._writing(self._vector_lines):
                self._vectors[key] = concatenate([self.size(n).reshape([1]) for n in listed], 0)
        return self._vectors[key]

    def constant(self, tensor: torch.Tensor) -> Value:
        elements = ", ".join(literal(value, tensor.dtype) for value in tensor.flatten().tolist())
        flat = (tensor.numel(),)
        dense = f"dense<{f'[{elements}]' if elements else ''}> : {tensor_type(flat, tensor.dtype)}"
        return self.emit("constant", [], flat, tensor.dtype, value=dense).reshape(tensor.shape)

    def iota(self, shape: Sequence[Size], dim: int, dtype: torch.dtype = torch.int64) -> Value:
        op, operands = ("iota", []) if is_static(shape) else ("dynamic_iota", [self.sizes(shape)])
        return self.emit(op, operands, shape, dtype, iota_dimension=f"{dim} : i64")

    def require(self, condition: Value, message: str, *shown: Value) -> None:
        """Ends the run unless all of `condition` holds. `shown` replace {0} and so on."""
        holds = condition.to(torch.bool).reduce("and", range(condition.rank)).reshape(())
        self._assertions.add(len(shown))
        self.emit_many(
            "composite",
            [holds, *(value.reshape(()).to(torch.int64) for value in shown)],
            [],
            name='"gemmsmith.assert"',
            composite_attributes=f"{{message = {quoted(message)}}}",
            decomposition=f"@unchecked{len(shown)}",
        )

    def symbol_arguments(self, arguments: Iterable[Value]) -> dict[Any, bool]:
        """The symbols that these arguments do not bring, and whether a shape depends on each."""
        missing = SizeArithmetic(self, arguments, {}).missing_symbols
        needed = [(s, number in self._sizes) for number in self._numbers for s in missing(number)]
        return dict(sorted(needed, key=lambda item: (str(item[0]), item[1])))

    def finish(
        self,
        arguments: Mapping[str, Value],
        results: Sequence[Value],
        symbols: Mapping[Any, Value] | None = None,
        guards: Mapping[Any, str] | None = None,
    ) -> str:
        """`arguments` are the values that no op defines, by name. Some scalars bring `symbols`.

        With `guards`, which map conditions to messages, the function checks its own sizes.
        """
        count = self._values
        with self._writing([]) as first:
            arithmetic = SizeArithmetic(self, arguments.values(), dict(symbols or {}))
            for expression, number in self._numbers.items():
                value = arithmetic.value(expression)
                first.append(
                    f'  {number.name} = "stablehlo.convert"({value.name}) '
                    f": ({value.type}) -> {number.type}"
                )
            arithmetic.assert_relations()
            if guards is not None:
                arithmetic.assert_guards(guards)
        self._values = count  # So that finishing again gives the same text.
        taken = (f"{v.name}: {v.type} loc({quoted(name)})" for name, v in arguments.items())
        header = f"func.func @main({', '.join(taken)}) -> ({_types(results)}) {{"
        last = f'  "func.return"({_names(results)}) : ({_types(results)}) -> ()'
        unchecked = (
            f"func.func private @unchecked{count}(%holds: tensor<i1>"
            f"{''.join(f', %shown{i}: tensor<i64>' for i in range(count))}) {{\n  return\n}}"
            for count in sorted(self._assertions)
        )
        body = [*first, *self._vector_lines, *self._lines, last]
        return "\n".join([header, *body, "}", *unchecked, *self._reducers.values(), ""])


def _names(values: Sequence[Value]) -> str:
    return ", ".join(value.name for value in values)


def _types(values: Sequence[Value]) -> str:
    return ", ".join(value.type for value in values)


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor in a graph. The second operand of a binary op takes the type of the first."""

    graph: Graph
    name: str
    shape: Shape
    dtype: torch.dtype

    @property
    def type(self) -> str:
        return tensor_type(self.shape, self.dtype)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def axis(self, dim: int) -> int:
        return dim % max(self.rank, 1)

    def resized(self, dim: int, size: Size) -> Shape:
        return (*self.shape[:dim], size, *self.shape[dim + 1 :])

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        return self.graph.emit("convert", [self], self.shape, dtype)

    def widened(self) -> Value:
        return self.to(accumulator(self.dtype))

    def _shaped(self, op: str, shape: Sequence[Size], **attributes: str) -> Value:
        if is_static(shape):
            return self.graph.emit(op, [self], shape, self.dtype, **attributes)
        operands = [self, self.graph.sizes(shape)]
        return self.graph.emit(f"dynamic_{op}", operands, shape, self.dtype, **attributes)

    def reshape(self, shape: Sequence[Size]) -> Value:
        return self if same_shape(shape, self.shape) else self._shaped("reshape", shape)

    def fixed_from(self, dim: int) -> Value:
        """The same tensor, with guards that fix its sizes from `dim` on."""
        if all(isinstance(size, int) for size in self.shape[dim:]):
            return self
        return self._shaped("reshape", (*self.shape[:dim], *map(int, self.shape[dim:])))

    def broadcast(self, shape: Sequence[Size], dims: Iterable[int]) -> Value:
        """Dimension i becomes dimension `dims[i]` of `shape`."""
        return self._shaped("broadcast_in_dim", shape, broadcast_dimensions=array(dims))

    def expand(self, shape: Sequence[Size]) -> Value:
        if same_shape(shape, self.shape):
            return self
        return self.broadcast(shape, range(len(shape) - self.rank, len(shape)))

    def repeat_each(self, dim: int, count: Size) -> Value:
        """Each slice along `dim` comes `count` times in a row."""
        if same(count, 1):
            return self
        shape = (*self.shape[: dim + 1], count, *self.shape[dim + 1 :])
        repeated = self.broadcast(shape, (d + (d > dim) for d in range(self.rank)))
        return repeated.reshape(self.resized(dim, self.shape[dim] * count))

    def permute(self, order: Sequence[int]) -> Value:
        if list(order) == list(range(self.rank)):
            return self
        shape = [self.shape[dim] for dim in order]
        return self.graph.emit("transpose", [self], shape, self.dtype, permutation=array(order))

    def move(self, source: int, destination: int) -> Value:
        order = [dim for dim in range(self.rank) if dim != source]
        order.insert(destination, source)
        return self.permute(order)

    def slice(self, dim: int, start: Size | None, stop: Size | None, step: Size = 1) -> Value:
        return self.narrow(dim, *slice_span(self.shape[dim], start, stop, step), step)

    def narrow(self, dim: int, first: Size, count: Size, step: Size = 1) -> Value:
        """A slice that is known to lie within the dimension."""
        if same(count, self.shape[dim]):
            return self
        end = first + count if same(step, 1) or count == 0 else first + (count - 1) * step + 1
        starts = [first if d == dim else 0 for d in range(self.rank)]
        steps = [step if d == dim else 1 for d in range(self.rank)]
        limits, shape = self.resized(dim, end), self.resized(dim, count)
        if not is_static([*starts, *limits, *steps]):
            operands = [self, *map(self.graph.sizes, (starts, limits, steps))]
            return self.graph.emit("real_dynamic_slice", operands, shape, self.dtype)
        return self.graph.emit(
            "slice",
            [self],
            shape,
            self.dtype,
            start_indices=array(starts),
            limit_indices=array(limits),
            strides=array(steps),
        )

    def like(self, other: Operand) -> Value:
        """`other`, in this value's type."""
        if isinstance(other, Value):
            return other.to(self.dtype)
        return self.graph.full((), other, self.dtype)

    def apply(
        self, op: str, *others: Operand, dtype: torch.dtype | None = None, **attributes: str
    ) -> Value:
        """An elementwise op."""
        operands = broadcast_all([self, *map(self.like, others)])
        return self.graph.emit(op, operands, operands[0].shape, dtype or self.dtype, **attributes)

    def compare(self, direction: str, other: Operand, total_order: bool = False) -> Value:
        attributes = {"comparison_direction": f"#stablehlo<comparison_direction {direction}>"}
        if total_order:
            attributes["compare_type"] = "#stablehlo<comparison_type TOTALORDER>"
        return self.apply("compare", other, dtype=torch.bool, **attributes)

    def select(self, on_true: Value, on_false: Operand) -> Value:
        operands = broadcast_all([self, on_true, on_true.like(on_false)])
        return self.graph.emit("select", operands, operands[0].shape, on_true.dtype)

    def is_nan(self) -> Value:
        return self.compare("NE", self)

    def identity_of(self, op: str) -> Value:
        """The initial value of a reduction by `op`."""
        if op in ("add", "or", "multiply", "and"):
            return self.like(op in ("multiply", "and"))
        if self.dtype == torch.bool:
            return self.like(op == "minimum")
        if self.dtype.is_floating_point:
            return self.like(-math.inf if op == "maximum" else math.inf)
        limits = torch.iinfo(self.dtype)
        return self.like(limits.min if op == "maximum" else limits.max)

    def combiner(self, op: str) -> str:
        return self.graph.region([self.dtype] * 2, lambda a, b: [a.apply(op, b)])

    def reduce(self, op: str, dims: Iterable[int]) -> Value:
        """The reduced dimensions stay, with size 1."""
        axes = sorted({self.axis(dim) for dim in dims} if self.rank else ())
        rest = [dim for dim in range(self.rank) if dim not in axes]
        reduced = self.graph.emit(
            "reduce",
            [self, self.identity_of(op)],
            [self.shape[dim] for dim in rest],
            self.dtype,
            self.combiner(op),
            dimensions=array(axes),
        )
        return reduced.broadcast([1 if d in axes else n for d, n in enumerate(self.shape)], rest)

    def mean(self, dims: Sequence[int]) -> Value:
        count = math.prod(self.shape[dim] for dim in dims) if self.rank else 1
        return self.reduce("add", dims) / count

    def __add__(self, other: Operand) -> Value:
        return self.apply("add", other)

    def __sub__(self, other: Operand) -> Value:
        return self.apply("subtract", other)

    def __mul__(self, other: Operand) -> Value:
        return self.apply("multiply", other)

    def __truediv__(self, other: Operand) -> Value:
        return self.apply("divide", other)

    def __and__(self, other: Operand) -> Value:
        return self.apply("and", other)

    def __or__(self, other: Operand) -> Value:
        return self.apply("or", other)

    def __invert__(self) -> Value:
        return self.apply("not")


Operand: TypeAlias = Value | Scalar


def broadcast_all(values: Sequence[Value]) -> list[Value]:
    shape = broadcast_shapes(*(value.shape for value in values))
    return [value.expand(shape) for value in values]


def concatenate(values: Sequence[Value], dim: int) -> Value:
    first = values[0]
    if len(values) == 1:
        return first
    shape = first.resized(dim, sum(value.shape[dim] for value in values))
    return first.graph.emit("concatenate", values, shape, first.dtype, dimension=f"{dim} : i64")
