"""`cond` and `while_loop`, whose parts are graphs of their own."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Node

from gemmsmith._torch.graph import Graph, Value

# Lowers a graph into the current region, from what stands for its inputs.
LowerGraph = Callable[[torch.fx.GraphModule, Sequence[Any]], Any]
OPS = (torch.ops.higher_order.cond, torch.ops.higher_order.while_loop)


def lower(
    graph: Graph, node: Node, lookup: Callable[[Node], Any], lower_graph: LowerGraph
) -> list[Value]:
    types = [(x.shape, x.dtype) for x in node.meta["val"]]

    def run(part: Node, operands: Sequence[Any]) -> Any:
        return lower_graph(operator.attrgetter(part.target)(node.graph.owning_module), operands)

    def tensors(values: Sequence[Any]) -> list[Value]:
        if not all(isinstance(value, Value) for value in values):
            raise NotImplementedError("it carries something other than real tensors")
        return [value.reshape(shape) for value, (shape, _) in zip(values, types, strict=True)]

    def truth(value: Any) -> Value:
        given = value if isinstance(value, Value) else graph.full((), value, torch.bool)
        return given.reshape(()).to(torch.bool)

    if node.target is torch.ops.higher_order.cond:
        condition, operands = torch.fx.node.map_arg((node.args[0], node.args[3]), lookup)
        on_true = graph.region([], lambda: tensors(run(node.args[1], operands)))
        on_false = graph.region([], lambda: tensors(run(node.args[2], operands)))
        return graph.emit_many("if", [truth(condition)], types, f"{on_true}, {on_false}")

    start, others = torch.fx.node.map_arg(node.args[2:4], lookup)
    start = tensors(start)
    test = graph.region_of(start, lambda *state: [truth(run(node.args[0], [*state, *others]))])
    body = graph.region_of(start, lambda *state: tensors(run(node.args[1], [*state, *others])))
    return graph.emit_many("while", start, types, f"{test}, {body}")
