"""Turns a PyTorch module into StableHLO, by way of torch.export."""

import functools
import operator
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from gemmsmith._errors import Error
from gemmsmith._torch import layers, pointwise, reductions, shapes  # noqa: F401  (they register)
from gemmsmith._torch.graph import Graph, Value
from gemmsmith._torch.registry import Result, find_lowering

# Constants up to this size are written in the graph, where the rewrites can read them.
_MOST_INLINE_ELEMENTS = 1024

# PyTorch would break these up, hiding their meaning or adding copies.
_KEPT_WHOLE = (
    "baddbmm linalg_vector_norm linear matmul mv dot scaled_dot_product_attention "
    "native_group_norm _native_batch_norm_legit_no_training"
)


@dataclass(frozen=True)
class Converted:
    """The function takes `weights`, then `state`, then the tensors among the inputs' leaves.

    It returns the tensors among `outputs`, then a new value for each of `updates`.
    """

    mlir: str
    weights: dict[str, torch.Tensor]
    state: dict[str, torch.Tensor]  # Buffers that a call changes.
    input_names: list[str]
    outputs: list[Any]  # A Value stands for each tensor.
    output_tree: Any
    updates: list[int]  # Counted from the first of `state`.


@functools.cache
def _decompositions() -> dict[Any, Any]:
    table: dict[Any, Any] = torch.export.default_decompositions().materialize()
    for name in _KEPT_WHOLE.split():
        table.pop(getattr(torch.ops.aten, name).default, None)
    return table


def _bind(node: torch.fx.Node, values: Mapping[torch.fx.Node, Any]) -> Sequence[Any]:
    """A value for every argument in the op's schema."""
    schema = node.target._schema.arguments
    rest = [node.kwargs.get(a.name, a.default_value) for a in schema[len(node.args) :]]
    bound: Sequence[Any] = torch.fx.node.map_arg((*node.args, *rest), values.__getitem__)
    return bound


def _conform(value: Value, expected: torch.Tensor) -> Value:
    return value.to(expected.dtype).reshape(expected.shape)


def _lower(graph: Graph, node: torch.fx.Node, values: Mapping[torch.fx.Node, Any]) -> Any:
    if node.target is operator.getitem:
        results, index = values[node.args[0]], node.args[1]
        if index >= len(results) and node.users:
            raise NotImplementedError(f"result {index} of {node.args[0].target} is not supported")
        return results[index] if node.users else None
    if (lowering := find_lowering(node.target)) is None:
        raise NotImplementedError("the op is not supported")
    expected = node.meta["val"]
    first = expected if isinstance(expected, torch.Tensor) else expected[0]
    if not all(isinstance(size, int) for size in first.shape):
        raise NotImplementedError("the shape of its result depends on values")
    lowered = lowering(Result(graph, tuple(first.shape), first.dtype), *_bind(node, values))
    if isinstance(lowered, Value):
        return _conform(lowered, first)
    return list(map(_conform, lowered, expected))


def _lower_body(graph: Graph, body: torch.fx.Graph, values: dict[torch.fx.Node, Any]) -> list[Any]:
    for node in body.nodes:
        if node.op != "call_function" or str(node.target).startswith("aten._assert"):
            continue
        try:
            values[node] = _lower(graph, node, values)
        except NotImplementedError as error:
            frame = "\n".join((node.meta.get("stack_trace") or "").strip().split("\n")[-2:])
            place = f", at\n{frame}" if frame else ""
            raise Error(f"cannot convert {node.target}: {error}{place}") from None
    return list(torch.fx.node.map_arg(body.output_node().args[0], values.__getitem__))


def _trace(module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    # torch.export would take one tensor given twice to be the same on every call.
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.detach, (tuple(args), dict(kwargs)))
    with torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.export.export(module, args, kwargs, strict=False)
        table = _decompositions()
        while True:
            program = program.run_decompositions(table)
            # PyTorch can also break up many ops that it leaves whole by default.
            others = torch._decomp.decomposition_table
            left = {node.target for node in program.graph.nodes if not find_lowering(node.target)}
            if not (more := (left & others.keys()) - table.keys()):
                return program
            table = table | {op: others[op] for op in more}


def convert(module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Converted:
    program = _trace(module, args, kwargs)
    signature = program.graph_signature
    tensors = {**program.constants, **program.state_dict}
    changed = [s.target for s in signature.output_specs if s.kind != OutputKind.USER_OUTPUT]

    graph = Graph()
    values: dict[torch.fx.Node, Any] = {}
    weights: dict[str, torch.fx.Node] = {}
    state: dict[str, torch.fx.Node] = {}
    inputs: dict[str, torch.fx.Node] = {}
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, signature.input_specs, strict=True):
        if not isinstance(node.meta["val"], torch.Tensor):
            values[node] = node.meta["val"]
        elif spec.kind == InputKind.USER_INPUT:
            inputs[node.name] = node
        elif spec.target in changed:
            state[spec.target] = node
        elif spec.kind == InputKind.CONSTANT_TENSOR and (
            tensors[spec.target].numel() <= _MOST_INLINE_ELEMENTS
        ):
            values[node] = graph.constant(tensors[spec.target])
        elif node.users:
            weights[spec.target] = node
    try:
        for name, node in [*weights.items(), *state.items(), *inputs.items()]:
            values[node] = graph.argument(name, node.meta["val"].shape, node.meta["val"].dtype)
    except NotImplementedError as error:
        raise Error(f"cannot convert {name}: {error}") from None

    results = _lower_body(graph, program.graph, values)
    new_values, outputs = results[: len(changed)], results[len(changed) :]
    return Converted(
        mlir=graph.finish([value for value in outputs + new_values if isinstance(value, Value)]),
        weights={name: tensors[name] for name in weights},
        state={name: tensors[name] for name in state},
        input_names=list(inputs),
        outputs=outputs,
        output_tree=program.call_spec.out_spec,
        updates=[[*state, *inputs].index(name) for name in changed],
    )
