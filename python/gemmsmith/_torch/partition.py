"""Divides an ATen graph between Gemmsmith and PyTorch.

Each run of ops that have lowerings becomes a Segment. PyTorch keeps the other ops, and every view
that is returned or that such an op reads, which thus stays a view of the same memory.
"""

import contextlib
import functools
import operator
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from gemmsmith._arrays import ROLES, Role
from gemmsmith._errors import InvalidArgumentError
from gemmsmith._export import distinct
from gemmsmith._torch import convert, numbers, sizes
from gemmsmith._torch.complex_numbers import Complex
from gemmsmith._torch.graph import Graph, Value
from gemmsmith._torch.segment import MakeSegment, Segment, Signature, restride, size_carrier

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
    if isinstance(old, Complex) or isinstance(new, Complex):
        raise NotImplementedError("it writes complex numbers to an input")
    return new.to(old.dtype).expand(old.shape)


def _is_size(node: Node) -> bool:
    return sizes.follows_from_sizes(node.meta.get("val"))


def _argument(graph: Graph, node: Node) -> tuple[Value, Any]:
    convert.check_tensor(tensor := node.meta.get("val"))
    return convert.argument(graph, tensor, node.meta.get("stored_as", tensor.dtype))


def _stand_in(graph: Graph, node: Node) -> Any:
    if _is_size(node):
        return node.meta["val"]
    if numbers.is_computable(node):
        return graph.new_value((), numbers.type_of(node.meta["val"]))
    return _argument(graph, node)[1]


def _in_memory_order(value: Value | Complex, order: list[int]) -> Value:
    if isinstance(value, Complex):
        return value.map(lambda part: part.permute(order)).pack()
    return value.permute(order)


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
            _lower(trial, node, functools.partial(_stand_in, trial))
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


def _has_dense_strides(tensor: torch.Tensor) -> bool:
    stride: sizes.Size = 1
    for size, actual in zip(tensor.shape[::-1], tensor.stride()[::-1], strict=True):
        if not sizes.known(actual == stride):
            return False
        stride *= torch.sym_max(size, 1)
    return True


def _spell_shapes(arguments: Sequence[Value]) -> tuple[tuple[int, str], ...]:
    """As `compile` takes them. Equal sizes have equal names."""
    names: dict[object, str] = {}

    def spell(size: sizes.Size) -> str:
        if isinstance(size, int):
            return str(size)
        return names.setdefault(sizes.formula(size), f"n{len(names)}")

    varying = ((i, x.shape) for i, x in enumerate(arguments) if not sizes.is_static(x.shape))
    return tuple((i, ",".join(map(spell, shape))) for i, shape in varying)


class _SymbolFixedError(Exception):
    """What has been lowered so far has a `?` for a size that is now known."""


class Partitioner:
    """Writes a graph that takes and returns what `source` does, and calls segments.

    A placeholder's meta["argument"] holds its name and its role. If it will be given a narrower
    tensor than was traced, meta["stored_as"] holds that type.
    """

    def __init__(
        self, source: torch.fx.GraphModule, make_segment: MakeSegment, whole: bool
    ) -> None:
        self._source = source
        self._make_segment = make_segment
        self._left = set() if whole else _left_to_pytorch(source.graph.nodes)
        self._updated = {node.args[0] for node in source.graph.nodes if _is_update(node)}
        self._symbols: dict[Any, tuple[Node, torch.SymInt, tuple[str, int] | None]] = {}
        for node in source.graph.find_nodes(op="placeholder"):
            self._find_symbols(node)

    def _find_symbols(self, node: Node) -> None:
        """Notes the symbols that an input is, or has as a size or a stride."""
        found: list[tuple[Any, tuple[str, int] | None]] = [(value := node.meta.get("val"), None)]
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            for method in ("size", "stride"):
                found += [(n, (method, dim)) for dim, n in enumerate(getattr(value, method)())]
        for number, how in found:
            if isinstance(number, torch.SymInt) and number.node._expr.is_symbol:
                self._symbols.setdefault(number.node._expr, (node, number, how))

    def run(self) -> torch.fx.GraphModule:
        """A lowering may fix a symbol that earlier ones left open, so those are then done again."""
        while True:
            self._symbols_at_start = self._known_symbols()
            with contextlib.suppress(_SymbolFixedError):
                return torch.fx.GraphModule(self._source, self._divide())

    def _check_symbols(self) -> None:
        if self._known_symbols() != self._symbols_at_start:
            raise _SymbolFixedError

    def _known_symbols(self) -> list[object]:
        return [sizes.formula(sizes.plain(number)) for _, number, _ in self._symbols.values()]

    def _divide(self) -> torch.fx.Graph:
        self._graph = torch.fx.Graph()
        self._copies: dict[Node, Node] = {}
        self._numbers: dict[Any, Any] = {}  # The nodes that compute formulas.
        self.calls: list[tuple[Segment, list[Node]]] = []  # Each segment, and its tensors.
        run: list[Node] = []
        for node in self._source.graph.nodes:
            if node.op == "placeholder":
                self._in_pytorch(node)
            elif node.op == "output" or node in self._left:
                self._add_segment(run)
                self._in_pytorch(node)
                run = []
            elif node.op != "get_attr" and not self._is_lazy(node):
                run.append(node)
        self._check_symbols()
        return self._graph

    def _is_lazy(self, node: Node) -> bool:
        """A view or a number is made wherever it is needed."""
        is_number = _is_size(node) or numbers.is_computable(node)
        return is_number or (_is_view(node) and node not in self._left)

    def _in_pytorch(self, node: Node) -> Any:
        if _is_update(node) and node not in self._left:
            return self._in_pytorch(node.args[0])
        if node.op != "placeholder" and _is_size(node):
            return self._number(node.meta["val"])
        if node not in self._copies:
            self._copies[node] = self._graph.node_copy(node, self._in_pytorch)
        return self._copies[node]

    def _number(self, number: Any) -> Any:
        """The node that computes it from the inputs, or else its constant value."""
        if not isinstance(number, sizes.SYMBOLIC):
            return number
        if not (expression := sizes.formula(number)).free_symbols:
            return number.node.pytype(expression)
        if expression not in self._numbers:
            tracer = torch.fx.proxy.GraphAppendingTracer(self._graph)
            symbols = {s: torch.fx.Proxy(self._symbol(s), tracer) for s in expression.free_symbols}
            result = sympy_interp(PythonReferenceAnalysis, symbols, expression)
            self._numbers[expression] = result.node
        return self._numbers[expression]

    def _symbol(self, symbol: Any) -> Node:
        node, _, how = self._symbols[symbol]
        given = self._in_pytorch(node)
        return self._graph.call_method(how[0], (given, how[1])) if how else given

    def _escapes(self, node: Node, inside: set[Node]) -> bool:
        return any(
            self._escapes(user, inside) if self._is_lazy(user) else user not in inside
            for user in node.users
            if not _is_size(user)
        )

    def _describe(self, node: Node) -> tuple[str, Role]:
        name, role = node.meta.get("argument", (node.name, "call"))
        if node in self._updated and role == "context":
            raise InvalidArgumentError(f"the module changes {name}, which is given as context")
        if node.op == "get_attr":
            role = "weight"
        varies = role == "weight" and not sizes.is_static(node.meta["val"].shape)
        return name, "call" if varies or node in self._updated else role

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
                values[node] = convert.constant(graph, constant)
            else:
                arguments[node], values[node] = _argument(graph, node)
            return values[node]

        for node in run:
            lookup(node)
        updates = list(filter(_is_update, run))
        escaping = [node for node in run if not _is_update(node) and self._escapes(node, inside)]
        if not (updates or escaping or graph.has_assertions):
            return
        tensors = [node.meta["val"] for node in escaping]
        orders = list(map(sizes.memory_order, tensors))
        results = list(map(_in_memory_order, (values[node] for node in escaping), orders))

        position = {node: i for i, node in enumerate(self._source.graph.nodes)}
        inputs = sorted(arguments, key=lambda n: (ROLES.index(self._describe(n)[1]), position[n]))
        described = list(map(self._describe, inputs))
        taken = list(map(arguments.__getitem__, inputs))
        given = list(map(self._in_pytorch, inputs))
        scalars: dict[Any, Value] = {}
        self._check_symbols()
        for symbol, is_size in graph.symbol_arguments(taken).items():
            number = self._symbols[symbol][1]
            # Shapes can follow only from shapes, so a size comes as the length of an unread vector.
            if is_size and (number >= 0 or int(number)):
                taken.append(graph.new_value([number], torch.int8))
                given.append(self._graph.call_function(size_carrier, (self._number(number),)))
            else:
                taken.append(scalars.setdefault(symbol, graph.new_value((), torch.int64)))
                given.append(self._graph.call_function(torch.tensor, (self._number(number),)))
            described.append(("size", "call"))

        self._check_symbols()
        devices = (node.meta["val"].device for node in [*inputs, *escaping])
        signature = Signature(
            mlir=graph.finish(
                dict(zip(distinct(name for name, _ in described), taken, strict=True)),
                [*results, *(lookup(node).to(arguments[node.args[0]].dtype) for node in updates)],
                scalars,
            ),
            roles=tuple(role for _, role in described),
            shapes=_spell_shapes(taken),
            results=tuple(value.dtype for value in results),
            updates=tuple(inputs.index(node.args[0]) for node in updates),
            gpu=next((device for device in devices if device.type == "cuda"), None),
        )
        segment = self._make_segment(signature)
        self.calls.append((segment, inputs))

        def run_segment(*arguments: Any) -> Any:
            return segment.run(*arguments)

        vars(run_segment)["segment"] = segment  # For the cache.
        shapes = [list(map(self._number, value.shape)) for value in results if signature.gpu]
        call = self._graph.call_function(run_segment, (given, shapes))
        for i, (node, tensor, order) in enumerate(zip(escaping, tensors, orders, strict=True)):
            result = self._graph.call_function(operator.getitem, (call, i))
            if tensor.is_complex():
                result = self._graph.call_function(torch.view_as_complex, (result,))
            if signature.gpu or not _has_dense_strides(tensor):
                strides = list(map(self._number, tensor.stride()))
                result = self._graph.call_function(
                    restride, (result, order, strides, tensor.device)
                )
            self._copies[node] = result

    def _small_constant(self, node: Node) -> torch.Tensor | None:
        value = operator.attrgetter(node.target)(self._source) if node.op == "get_attr" else None
        if not isinstance(value, torch.Tensor) or value.numel() > convert.MOST_INLINE_ELEMENTS:
            return None
        convert.check_tensor(value)
        return value
