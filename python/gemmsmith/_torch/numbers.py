"""Python numbers that come from a tensor's value, as `item()` gives. Each is a Value of rank 0."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from gemmsmith._torch.graph import Graph, Value
from gemmsmith._torch.sizes import SYMBOLIC, follows_from_sizes

aten = torch.ops.aten

_TYPES = {torch.SymBool: torch.bool, torch.SymInt: torch.int64, torch.SymFloat: torch.float64}
_RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge")
_COMPARISONS = {getattr(operator, name): name.upper() for name in _RELATIONS}
_ARITHMETIC: dict[Any, Callable[..., Value]] = {
    **{op: op for op in (operator.add, operator.sub, operator.mul, operator.and_, operator.or_)},
    aten._local_scalar_dense.default: lambda x: x.reshape(()),
    operator.neg: lambda x: x.apply("negate"),
    torch.sym_not: operator.invert,
    torch.sym_float: lambda x: x,
}
# Any other op may need the number to work out a shape.
_READERS = {
    *(getattr(aten, name) for name in ("add", "sub", "mul", "div", *_RELATIONS)),
    aten.scalar_tensor,
    aten.select,
    aten._assert_scalar,
}


def type_of(number: object) -> torch.dtype:
    return _TYPES[type(number)]


def depends_on_values(node: Node) -> bool:
    number = node.meta.get("val")
    return isinstance(number, SYMBOLIC) and not follows_from_sizes(number)


def is_computable(node: Node) -> bool:
    """Whether it is such a number, and has a spelling."""
    if not depends_on_values(node) or node.target not in {*_ARITHMETIC, *_COMPARISONS}:
        return False
    return all(is_computable(x) for x in node.all_input_nodes if depends_on_values(x))


def check_reader(node: Node) -> None:
    reads = any(map(depends_on_values, node.all_input_nodes))
    if reads and getattr(node.target, "overloadpacket", None) not in _READERS:
        raise NotImplementedError("it reads a Python number that comes from a tensor's value")


def lower(graph: Graph, node: Node, lookup: Callable[[Node], Any]) -> Value:
    given = torch.fx.node.map_arg(node.args, lookup)
    is_real = any(
        x.dtype.is_floating_point if isinstance(x, Value) else isinstance(x, float | torch.SymFloat)
        for x in given
    )
    dtype = torch.float64 if is_real else torch.int64
    operands = [x.to(dtype) if isinstance(x, Value) else graph.full((), x, dtype) for x in given]
    if direction := _COMPARISONS.get(node.target):
        return operands[0].compare(direction, operands[1])
    if (result := type_of(node.meta["val"])) == torch.bool:
        operands = [x.to(result) for x in operands]
    return _ARITHMETIC[node.target](*operands).to(result)
