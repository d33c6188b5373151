"""Compiles an ATen graph, whose sizes may be symbols, for each set of sizes that it meets."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Node
from torch.utils import _pytree as pytree

from gemmsmith._torch.convert import empty_like
from gemmsmith._torch.partition import Partitioner
from gemmsmith._torch.segment import MakeSegment
from gemmsmith._torch.tracing import LOCK

_NUMBERS = {torch.SymInt: int, torch.SymFloat: float, torch.SymBool: bool}


def _symbol_readers(graph: torch.fx.Graph) -> dict[Any, Callable[[Sequence[Any]], int]]:
    """For each symbol, a function that finds its value among the graph's inputs."""
    readers: dict[Any, Callable[[Sequence[Any]], int]] = {}

    def add(number: object, index: int, read: Callable[[Any], int]) -> None:
        if isinstance(number, torch.SymInt) and number.node._expr.is_symbol:
            readers.setdefault(number.node._expr, lambda inputs: read(inputs[index]))

    for index, node in enumerate(graph.find_nodes(op="placeholder")):
        add(value := node.meta.get("val"), index, int)
        if isinstance(value, torch.Tensor) and value.layout == torch.strided:
            for dim in range(value.ndim):
                add(value.size(dim), index, operator.methodcaller("size", dim))
                add(value.stride(dim), index, operator.methodcaller("stride", dim))
    return readers


def _substitute(source: torch.fx.GraphModule, sizes: Mapping[Any, int]) -> torch.fx.GraphModule:
    """A copy with numbers for these symbols. Those that stand for a tensor's values remain."""

    def number(value: Any) -> Any:
        if type(value) not in _NUMBERS:
            return value
        known = value.node.expr.xreplace(sizes)
        return value if getattr(known, "free_symbols", None) else _NUMBERS[type(value)](known)

    def static(value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or value.layout != torch.strided:
            return value
        known = all(isinstance(number(n), int) for n in (*value.shape, *value.stride()))
        return empty_like(value, number) if known else value

    graph = torch.fx.Graph()
    copies: dict[Node, Any] = {}
    with FakeTensorMode():
        for node in source.graph.nodes:
            value = node.meta.get("val")
            if node.op != "placeholder" and number(value) is not value:
                copies[node] = number(value)
                continue
            copy = graph.node_copy(node, copies.__getitem__)
            copy.meta["val"] = pytree.tree_map(static, value)
            copies[node] = copy if number(value) is value else number(value)
    return torch.fx.GraphModule(source, graph)


class AtenGraph:
    """With `whole`, an op that has no lowering is an error. Otherwise it runs in PyTorch."""

    _boxed_call = True  # Tells AOTAutograd to pass the inputs as one list.

    def __init__(
        self, source: torch.fx.GraphModule, make_segment: MakeSegment, whole: bool
    ) -> None:
        self._source = source
        self._make_segment = make_segment
        self._whole = whole
        self._readers = _symbol_readers(source.graph)
        self._specialized: dict[tuple[int, ...], tuple[Callable[..., Any], Any]] = {}

    def _specialize(self, inputs: Sequence[Any]) -> tuple[Callable[..., Any], Any]:
        sizes = tuple([read(inputs) for read in self._readers.values()])
        if sizes not in self._specialized:
            with LOCK:
                source = self._source
                if sizes:
                    source = _substitute(source, dict(zip(self._readers, sizes, strict=True)))
                partitioner = Partitioner(source, self._make_segment, self._whole)
                self._specialized.setdefault(sizes, (partitioner.run(), partitioner.calls))
        return self._specialized[sizes]

    def __call__(self, inputs: list[Any]) -> Any:
        return self._specialize(inputs)[0](*inputs)

    def prepare(self, value_of: Callable[[Node], Any]) -> None:
        """Compiles a whole graph with static shapes, given its inputs, but does not run it."""

        def value(node: Node) -> Any:
            is_input = node.op == "placeholder"
            return value_of(node) if is_input else operator.attrgetter(node.target)(self._source)

        for segment, nodes in self._specialize(())[1]:
            segment.prepare(list(map(value, nodes)))
