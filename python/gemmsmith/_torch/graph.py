"""Writes StableHLO text, with PyTorch's types and NumPy's broadcasting."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch

from gemmsmith._export import quoted

Shape = tuple[int, ...]
Scalar = bool | int | float

TYPE_NAMES = {
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "ui8",
    torch.uint16: "ui16",
    torch.uint32: "ui32",
    torch.uint64: "ui64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
_INTEGER_OF_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def tensor_type(shape: Sequence[int], dtype: torch.dtype) -> str:
    if dtype not in TYPE_NAMES:
        raise NotImplementedError(f"{dtype} is not supported")
    return f"tensor<{''.join(f'{size}x' for size in shape)}{TYPE_NAMES[dtype]}>"


def array(values: Iterable[int]) -> str:
    listed = ", ".join(map(str, values))
    return f"array<i64: {listed}>" if listed else "array<i64>"


def accumulator(dtype: torch.dtype) -> torch.dtype:
    """The type in which PyTorch does the inner arithmetic of an op on `dtype`."""
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def _literal(value: Scalar, dtype: torch.dtype) -> str:
    if dtype == torch.bool:
        return "true" if value else "false"
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return str((int(value) - limits.min) % (1 << limits.bits) + limits.min)
    rounded = torch.tensor(float(value), dtype=torch.float64).to(dtype)
    if rounded.isfinite():
        return f"{rounded.item():.17e}"
    bits = int(rounded.view(_INTEGER_OF_SIZE[dtype.itemsize]))
    return f"0x{bits % (1 << 8 * dtype.itemsize):X}"


class Graph:
    """The body of one function."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._values = 0
        self._assertions: set[int] = set()  # How many values the messages show.

    @property
    def has_assertions(self) -> bool:
        return bool(self._assertions)

    def new_value(self, shape: Sequence[int], dtype: torch.dtype) -> Value:
        self._values += 1
        return Value(self, f"%{self._values}", tuple(shape), dtype)

    def emit_many(
        self,
        op: str,
        operands: Sequence[Value],
        results: Sequence[tuple[Sequence[int], torch.dtype]],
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
        shape: Sequence[int],
        dtype: torch.dtype,
        region: str = "",
        **attributes: str,
    ) -> Value:
        return self.emit_many(op, operands, [(shape, dtype)], region, **attributes)[0]

    def region(self, dtypes: Sequence[torch.dtype], body: Callable[..., Sequence[Value]]) -> str:
        """The text of a region that applies `body` to scalars of these types."""
        outer, self._lines = self._lines, []
        arguments = [self.new_value((), dtype) for dtype in dtypes]
        self.emit_many("return", body(*arguments), [])
        inner, self._lines = self._lines, outer
        header = ", ".join(f"{value.name}: {value.type}" for value in arguments)
        return "\n  ".join(["{", f"^bb0({header}):", *inner, "}"])

    def full(self, shape: Sequence[int], value: Scalar, dtype: torch.dtype) -> Value:
        dense = f"dense<{_literal(value, dtype)}> : {tensor_type((), dtype)}"
        return self.emit("constant", [], (), dtype, value=dense).expand(shape)

    def constant(self, tensor: torch.Tensor) -> Value:
        elements = ", ".join(_literal(value, tensor.dtype) for value in tensor.flatten().tolist())
        flat = (tensor.numel(),)
        dense = f"dense<{f'[{elements}]' if elements else ''}> : {tensor_type(flat, tensor.dtype)}"
        return self.emit("constant", [], flat, tensor.dtype, value=dense).reshape(tensor.shape)

    def iota(self, shape: Sequence[int], dim: int, dtype: torch.dtype = torch.int64) -> Value:
        return self.emit("iota", [], shape, dtype, iota_dimension=f"{dim} : i64")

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

    def finish(self, arguments: Mapping[str, Value], results: Sequence[Value]) -> str:
        """`arguments` are the values that no op defines, by name."""
        taken = (f"{v.name}: {v.type} loc({quoted(name)})" for name, v in arguments.items())
        header = f"func.func @main({', '.join(taken)}) -> ({_types(results)}) {{"
        last = f'  "func.return"({_names(results)}) : ({_types(results)}) -> ()'
        unchecked = (
            f"func.func private @unchecked{count}(%holds: tensor<i1>"
            f"{''.join(f', %shown{i}: tensor<i64>' for i in range(count))}) {{\n  return\n}}"
            for count in sorted(self._assertions)
        )
        return "\n".join([header, *self._lines, last, "}", *unchecked, ""])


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

    def resized(self, dim: int, size: int) -> Shape:
        return (*self.shape[:dim], size, *self.shape[dim + 1 :])

    def to(self, dtype: torch.dtype) -> Value:
        if dtype == self.dtype:
            return self
        return self.graph.emit("convert", [self], self.shape, dtype)

    def widened(self) -> Value:
        return self.to(accumulator(self.dtype))

    def reshape(self, shape: Sequence[int]) -> Value:
        if tuple(shape) == self.shape:
            return self
        return self.graph.emit("reshape", [self], shape, self.dtype)

    def broadcast(self, shape: Sequence[int], dims: Iterable[int]) -> Value:
        """Dimension i becomes dimension `dims[i]` of `shape`."""
        return self.graph.emit(
            "broadcast_in_dim", [self], shape, self.dtype, broadcast_dimensions=array(dims)
        )

    def expand(self, shape: Sequence[int]) -> Value:
        if tuple(shape) == self.shape:
            return self
        return self.broadcast(shape, range(len(shape) - self.rank, len(shape)))

    def repeat_each(self, dim: int, count: int) -> Value:
        """Each slice along `dim` comes `count` times in a row."""
        if count == 1:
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

    def slice(self, dim: int, start: int | None, stop: int | None, step: int = 1) -> Value:
        kept = range(self.shape[dim])[start:stop:step]
        if len(kept) == self.shape[dim]:
            return self
        return self.graph.emit(
            "slice",
            [self],
            self.resized(dim, len(kept)),
            self.dtype,
            start_indices=array(kept.start if d == dim else 0 for d in range(self.rank)),
            limit_indices=array(self.resized(dim, max(kept.start, kept.stop))),
            strides=array(step if d == dim else 1 for d in range(self.rank)),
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


Operand = Value | Scalar


def broadcast_all(values: Sequence[Value]) -> list[Value]:
    shapes = {value.shape for value in values}
    shape = shapes.pop() if len(shapes) == 1 else torch.broadcast_shapes(*shapes)
    return [value.expand(shape) for value in values]


def concatenate(values: Sequence[Value], dim: int) -> Value:
    first = values[0]
    if len(values) == 1:
        return first
    shape = first.resized(dim, sum(value.shape[dim] for value in values))
    return first.graph.emit("concatenate", values, shape, first.dtype, dimension=f"{dim} : i64")
