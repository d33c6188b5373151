"""Turns a PyTorch module into StableHLO and its arrays, by way of torch.export."""

import contextlib
import io
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from gemmsmith._arrays import BFLOAT16, Array
from gemmsmith._errors import Error
from gemmsmith._export import Exported
from gemmsmith._torch.convert import MOST_INLINE_ELEMENTS, check_tensor, lower, refusal
from gemmsmith._torch.decompositions import tracing_table
from gemmsmith._torch.graph import Graph, Value
from gemmsmith._torch.tracing import tracing


def _to_numpy(tensor: torch.Tensor) -> Array:
    array: Array
    if tensor.dtype == torch.bfloat16:
        array = tensor.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
    else:
        array = tensor.numpy(force=True)
    return array


@contextlib.contextmanager
def _without_graph_dump() -> Iterator[None]:
    """Where a tensor's value steers the module, torch.export prints the graph so far."""
    printed, dump = io.StringIO(), ""
    try:
        with contextlib.redirect_stderr(printed):
            yield
    except Exception as error:
        dump = getattr(error, "partial_fx_graph", "")
        raise
    finally:
        sys.stderr.write(printed.getvalue().replace(f"{dump}\n" * bool(dump), ""))


def _trace(module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    # torch.export would take one tensor given twice to be the same on every call.
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.detach, (tuple(args), dict(kwargs)))
    with tracing(module), _without_graph_dump(), torch.no_grad(), warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.export.export(module, args, kwargs, strict=False)
        return program.run_decompositions(tracing_table())


def export(module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Exported:
    """The function takes the weights, the buffers that a call changes, and then the inputs.

    It returns the module's tensors, and then the new value of each argument that it changes.
    """
    program = _trace(module, args, kwargs)
    signature = program.graph_signature
    own = {**program.constants, **program.state_dict}
    given = (leaf for leaf in pytree.tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor))
    changed = [s.target for s in signature.output_specs if s.kind != OutputKind.USER_OUTPUT]

    graph = Graph()
    values: dict[Node, Any] = {}
    weights: dict[str, tuple[Node, torch.Tensor]] = {}
    inputs: dict[str, tuple[Node, torch.Tensor]] = {}
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, signature.input_specs, strict=True):
        if spec.kind == InputKind.TOKEN or not isinstance(node.meta.get("val"), torch.Tensor):
            values[node] = node.meta.get("val")
        elif spec.kind == InputKind.USER_INPUT:
            inputs[node.name] = node, next(given)
        elif spec.target in changed:
            inputs[spec.target] = node, own[spec.target]
        elif node.users:
            weights[spec.target] = node, own[spec.target]
    arguments: dict[str, Value] = {}
    constants = {s.target for s in signature.input_specs if s.kind == InputKind.CONSTANT_TENSOR}
    for name, (node, tensor) in [*weights.items(), *inputs.items()]:
        try:
            check_tensor(tensor)
        except NotImplementedError as error:
            raise Error(f"cannot convert {name}: {error}") from None
        if name in weights and name in constants and tensor.numel() <= MOST_INLINE_ELEMENTS:
            values[node] = graph.constant(weights.pop(name)[1])
        else:
            values[node] = arguments[name] = graph.new_value(tensor.shape, tensor.dtype)

    for node in program.graph.nodes:
        try:
            if node.op == "call_function":
                values[node] = lower(graph, node, values.__getitem__)
        except NotImplementedError as error:
            raise refusal(node, error) from None
    results = torch.fx.node.map_arg(program.graph.output_node().args[0], values.__getitem__)
    ordered = [*results[len(changed) :], *results[: len(changed)]]
    return Exported(
        graph.finish(arguments, [value for value in ordered if isinstance(value, Value)]),
        {name: _to_numpy(tensor) for name, (_, tensor) in weights.items()},
        {name: _to_numpy(tensor) for name, (_, tensor) in inputs.items()},
    )
