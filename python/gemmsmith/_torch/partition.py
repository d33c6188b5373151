"""Divides an ATen graph with static shapes between Gemmsmith and PyTorch.

Each run of ops that have lowerings becomes a Segment. PyTorch keeps the other ops, and every view
that is returned or that such an op reads, which thus stays a view of the same memory.
"""

import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from gemmsmith._arrays import ROLES, Role
from gemmsmith._errors import InvalidArgumentError
from gemmsmith._export import distinct
from gemmsmith._torch import convert
from gemmsmith._torch.graph import Graph, Value
from gemmsmith._torch.segment import MakeSegment, Segment, Signature

# The ops and source lines that have had their warning.
_warned: set[tuple[str, str]] = set()


def _is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return _is_view(node.args[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def _is_update(node: Node) -> bool:
    """AOTAutograd ends a graph with one of these for each input that it changes."""
    return node.target is torch.ops.aten.copy_.default


def _lower(graph: Graph, node: Node, lookup: convert.Lookup) -> Any:
    if not _is_update(node):
        return convert.lower(graph, node, lookup)
    old, new = map(lookup, node.args[:2])
    return new.to(old.dtype).expand(old.shape)


def _argument(graph: Graph, node: Node) -> Value:
    convert.check_tensor(tensor := node.meta.get("val"))
    return graph.new_value(tensor.shape, tensor.dtype)


def _left_to_pytorch(nodes: Sequence[Node]) -> set[Node]:
    """The calls that have no lowering. Warns of each op once."""
    left: set[Node] = set()
    named: set[str] = set()
    for node in nodes:
        if node.op != "call_function":
            continue
        if node.target is operator.getitem:
            left.update([node] * (node.args[0] in left))
            continue
        trial = Graph()
        try:
            _lower(trial, node, functools.partial(_argument, trial))
        except NotImplementedError as error:
            left.add(node)
            name, place = convert.name_of(node), convert.place_of(node)
            is_op = isinstance(node.target, torch._ops.OperatorBase)
            if is_op and not _is_view(node) and name not in named and (name, place) not in _warned:
                message = f"Gemmsmith leaves {name} to PyTorch: {error}{place}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            named.add(name)
            _warned.add((name, place))
    return left


def _memory_order(tensor: torch.Tensor) -> list[int]:
    """The dimensions, from the outermost to the innermost."""
    dims = list(range(tensor.ndim))
    return dims if tensor.is_contiguous() else sorted(dims, key=tensor.stride, reverse=True)


def _restride(dense: torch.Tensor, order: Sequence[int], like: tuple[Any, ...]) -> torch.Tensor:
    """Gives a result the strides that PyTorch's op would. `dense` has its dimensions in `order`."""
    shape, strides, device = like
    tensor = dense.to(device).permute([order.index(dim) for dim in range(len(order))])
    if all(n == 1 or a == b for n, a, b in zip(shape, tensor.stride(), strides, strict=True)):
        return tensor.as_strided(shape, strides)
    return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=device).copy_(tensor)


class Partitioner:
    """Writes a graph that takes and returns what `source` does, and calls segments.

    A placeholder's meta["argument"] holds its name and its role.
    """

    def __init__(
        self, source: torch.fx.GraphModule, make_segment: MakeSegment, whole: bool
    ) -> None:
        self._source = source
        self._make_segment = make_segment
        self._left = set() if whole else _left_to_pytorch(source.graph.nodes)
        self._updated = {node.args[0] for node in source.graph.nodes if _is_update(node)}
        self._graph = torch.fx.Graph()
        self._copies: dict[Node, Node] = {}
        self.calls: list[tuple[Segment, list[Node]]] = []  # Each segment, and its inputs.

    def run(self) -> Callable[..., Any]:
        run: list[Node] = []
        for node in self._source.graph.nodes:
            if node.op in ("placeholder", "get_attr"):
                self._in_pytorch(node)
            elif node.op == "output" or node in self._left:
                self._add_segment(run)
                self._in_pytorch(node)
                run = []
            elif not self._is_lazy(node):
                run.append(node)
        forward: Callable[..., Any] = torch.fx.GraphModule(self._source, self._graph).forward
        return forward

    def _is_lazy(self, node: Node) -> bool:
        """A view is made wherever it is needed."""
        return _is_view(node) and node not in self._left

    def _in_pytorch(self, node: Node) -> Node:
        if _is_update(node) and node not in self._left:
            return self._in_pytorch(node.args[0])
        if node not in self._copies:
            self._copies[node] = self._graph.node_copy(node, self._in_pytorch)
        return self._copies[node]

    def _escapes(self, node: Node, inside: set[Node]) -> bool:
        return any(
            self._escapes(user, inside) if self._is_lazy(user) else user not in inside
            for user in node.users
        )

    def _describe(self, node: Node) -> tuple[str, Role]:
        name, role = node.meta.get("argument", (node.name, "call"))
        if node in self._updated and role == "context":
            raise InvalidArgumentError(f"the module changes {name}, which is given as context")
        return (
            name,
            "call" if node in self._updated else "weight" if node.op == "get_attr" else role,
        )

    def _add_segment(self, run: Sequence[Node]) -> None:
        graph, inside = Graph(), set(run)
        values: dict[Node, Any] = {}
        arguments: dict[Node, Value] = {}

        def lookup(node: Node) -> Any:
            if node in values:
                return values[node]
            if node in inside or self._is_lazy(node):
                try:
                    values[node] = _lower(graph, node, lookup)
                except NotImplementedError as error:
                    raise convert.refusal(node, error) from None
            elif (constant := self._small_constant(node)) is not None:
                values[node] = graph.constant(constant)
            else:
                values[node] = arguments[node] = _argument(graph, node)
            return values[node]

        for node in run:
            lookup(node)
        updates = list(filter(_is_update, run))
        escaping = [node for node in run if not _is_update(node) and self._escapes(node, inside)]
        if not (updates or escaping or graph.has_assertions):
            return
        tensors = [node.meta["val"] for node in escaping]
        orders = list(map(_memory_order, tensors))
        results = [values[node].permute(o) for node, o in zip(escaping, orders, strict=True)]

        position = {node: i for i, node in enumerate(self._source.graph.nodes)}
        inputs = sorted(arguments, key=lambda n: (ROLES.index(self._describe(n)[1]), position[n]))
        described = list(map(self._describe, inputs))
        names = distinct(name for name, _ in described)
        devices = (node.meta["val"].device for node in [*inputs, *escaping])
        signature = Signature(
            mlir=graph.finish(
                dict(zip(names, map(arguments.__getitem__, inputs), strict=True)),
                [*results, *map(lookup, updates)],
            ),
            roles=tuple(role for _, role in described),
            results=tuple((value.shape, value.dtype) for value in results),
            updates=tuple(inputs.index(node.args[0]) for node in updates),
            gpu=next((device for device in devices if device.type == "cuda"), None),
        )
        segment = self._make_segment(signature)
        self.calls.append((segment, inputs))

        def run_segment(*tensors: torch.Tensor) -> Any:
            return segment.run(*tensors)

        call = self._graph.call_function(run_segment, tuple(map(self._in_pytorch, inputs)))
        for i, (node, tensor, order) in enumerate(zip(escaping, tensors, orders, strict=True)):
            result = self._graph.call_function(operator.getitem, (call, i))
            like = tuple(tensor.shape), tensor.stride(), tensor.device
            if signature.gpu or like[1] != torch.empty(like[0], device="meta").stride():
                result = self._graph.call_function(_restride, (result, order, like))
            self._copies[node] = result

    def _small_constant(self, node: Node) -> torch.Tensor | None:
        value = operator.attrgetter(node.target)(self._source) if node.op == "get_attr" else None
        if not isinstance(value, torch.Tensor) or value.numel() > convert.MOST_INLINE_ELEMENTS:
            return None
        convert.check_tensor(value)
        return value
