"""Turns the nodes of an ATen graph into StableHLO."""

import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx import Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from gemmsmith._errors import Error
from gemmsmith._torch import (
    complex_numbers,
    control_flow,
    lowerings,  # noqa: F401  (it registers every lowering)
    numbers,
)
from gemmsmith._torch.complex_numbers import Complex
from gemmsmith._torch.decompositions import find_decomposition, whole_ops_kept
from gemmsmith._torch.graph import Graph, Value
from gemmsmith._torch.registry import Result, find_lowering
from gemmsmith._torch.sizes import SYMBOLIC, follows_from_sizes, is_static, plain
from gemmsmith._torch.spelling import tensor_type
from gemmsmith._torch.tensors import as_real

# Constants up to this size are written in the graph, where the rewrites can read them.
MOST_INLINE_ELEMENTS = 1024

_OUR_FOLDER = str(Path(__file__).parent)

# Gives what stands for a node: a Value, a list of them, or a Python constant.
Lookup = Callable[[Node], Any]


def name_of(node: Node) -> str:
    """The op that the model called, of which `node` may be one part."""
    return str(node.meta.get("original_aten") or node.target)


def place_of(node: Node) -> str:
    """The model's source line, to end a sentence with. Empty if it is not known."""
    lines = (node.meta.get("stack_trace") or "").splitlines()
    starts = [
        i
        for i, line in enumerate(lines)
        if line.lstrip().startswith("File ") and _OUR_FOLDER not in line
    ]
    return ", at\n" + "\n".join(lines[starts[-1] :][:2]) if starts else ""


def refusal(node: Node, reason: Exception) -> Error:
    return Error(f"cannot convert {name_of(node)}: {reason}{place_of(node)}")


def check_tensor(tensor: object) -> None:
    """Raises NotImplementedError unless a Value can stand for `tensor`."""
    if not isinstance(tensor, torch.Tensor):
        raise NotImplementedError("it turns a tensor's value into a Python number, or reads one")
    if tensor.layout != torch.strided or tensor.is_nested:
        raise NotImplementedError("only dense tensors are supported")
    if not all(isinstance(size, int) or follows_from_sizes(size) for size in tensor.shape):
        raise NotImplementedError("a shape depends on values")
    if tensor.device.type not in ("cpu", "cuda"):
        raise NotImplementedError(f"tensors on the device {tensor.device} are not supported")
    tensor_type(tensor.shape, tensor.dtype.to_real())


def lower(graph: Graph, node: Node, lookup: Lookup, expanding: Sequence[object] = ()) -> Any:
    """Raises NotImplementedError, with the reason, for a node that has no lowering."""
    if follows_from_sizes(number := node.meta.get("val")):
        return number
    if node.target is operator.getitem:
        return lookup(node.args[0])[node.args[1]] if node.users else None
    if numbers.is_computable(node):
        return numbers.lower(graph, node, lookup)
    is_complex = complex_numbers.concerns(node)
    lowering = (complex_numbers.find_rule if is_complex else find_lowering)(node.target)
    decomposition = None if node.target in expanding else find_decomposition(node.target)
    if lowering is None and decomposition is None and node.target not in control_flow.OPS:
        raise NotImplementedError("the op is not supported" + " for complex numbers" * is_complex)
    expected = node.meta.get("val")
    tensors = [leaf for leaf in pytree.tree_leaves(expected) if leaf is not None]
    for tensor in tensors:
        check_tensor(tensor)
    if node.target in control_flow.OPS:
        return control_flow.lower(graph, node, lookup, functools.partial(_lower_graph, graph))
    numbers.check_reader(node)
    used = [user.args[1] for user in node.users if user.target is operator.getitem and user.users]
    if lowering is None:
        lowered = _lower_parts(graph, node, lookup, decomposition, expanding)
    else:
        first = tensors[0] if tensors else torch.tensor(True)
        result = Result(graph, tuple(first.shape), first.dtype.to_real(), first, node)
        lowered = lowering(result, *_bind(node, lookup))
        # A lowering may leave out results that are seldom used.
        if (
            decomposition
            and not isinstance(lowered, Value | Complex)
            and max(used, default=-1) >= len(lowered)
        ):
            lowered = _lower_parts(graph, node, lookup, decomposition, expanding)
    if not tensors:
        return None
    if isinstance(expected, torch.Tensor):
        return _conform(lowered, expected)
    results = {}
    for index in used:
        if index >= len(lowered) or lowered[index] is None:
            raise NotImplementedError(f"its result {index} is not supported")
        results[index] = _conform(lowered[index], expected[index])
    return results


def _bind(node: Node, lookup: Lookup) -> Sequence[Any]:
    """A value for every argument in the op's schema."""
    schema = node.target._schema.arguments
    rest = [node.kwargs.get(a.name, a.default_value) for a in schema[len(node.args) :]]
    bound: Sequence[Any] = torch.fx.node.map_arg((*node.args, *rest), lookup)
    return bound


def _conform(value: Value | Complex, expected: torch.Tensor) -> Value | Complex:
    def conform(part: Value) -> Value:
        return part.to(expected.dtype.to_real()).reshape(expected.shape)

    return value.map(conform) if isinstance(value, Complex) else conform(value)


def _lower_graph(
    graph: Graph,
    source: torch.fx.GraphModule,
    given: Sequence[Any],
    expanding: Sequence[object] = (),
) -> Any:
    values = dict(zip(source.graph.find_nodes(op="placeholder"), given, strict=True))
    for node in source.graph.nodes:
        if node.op == "call_function":
            values[node] = lower(graph, node, values.__getitem__, expanding)
        elif node.op == "get_attr" and isinstance(x := getattr(source, node.target), torch.Tensor):
            values[node] = constant(graph, x)
    return torch.fx.node.map_arg(source.graph.output_node().args[0], values.__getitem__)


def constant(graph: Graph, tensor: torch.Tensor) -> Value | Complex:
    value = graph.constant(as_real(tensor))
    return Complex.unpack(value) if tensor.is_complex() else value


def argument(graph: Graph, example: torch.Tensor, stored_as: torch.dtype) -> tuple[Value, Any]:
    """An argument of the function, and what stands for `example` in it."""
    if example.is_complex():
        pairs = graph.new_value((*example.shape, 2), example.dtype.to_real())
        return pairs, Complex.unpack(pairs)
    value = graph.new_value(example.shape, stored_as)
    return value, value.to(example.dtype)


def _lower_parts(
    graph: Graph, node: Node, lookup: Lookup, decomposition: Any, expanding: Sequence[object]
) -> Any:
    given = list(map(lookup, node.all_input_nodes))
    if "gemmsmith_parts" not in node.meta:
        node.meta["gemmsmith_parts"] = _trace_parts(node, decomposition)
    return _lower_graph(graph, node.meta["gemmsmith_parts"], given, (*expanding, node.target))


def _trace_parts(node: Node, decomposition: Callable[..., Any]) -> Any:
    """The graph that the decomposition makes of `node`. It takes the node's inputs."""

    def run(*tensors: torch.Tensor) -> Any:
        given = dict(zip(node.all_input_nodes, tensors, strict=True))
        args, kwargs = torch.fx.node.map_arg((node.args, node.kwargs), given.__getitem__)
        if (result := decomposition(*args, **kwargs)) is NotImplemented:
            raise NotImplementedError
        return tuple(result) if isinstance(result, tuple) else result  # Not a named one.

    examples = [each.meta["val"] for each in node.all_input_nodes]
    mode = detect_fake_mode([*examples, *pytree.tree_leaves(node.meta["val"])]) or FakeTensorMode()
    try:
        with (
            mode,
            whole_ops_kept() as table,
            torch._C._DisableAutocast(),
            warnings.catch_warnings(),
        ):
            warnings.simplefilter("ignore")
            fakes = [x if isinstance(x, SYMBOLIC) else empty_like(x) for x in examples]
            return make_fx(run, table)(*fakes)
    except Exception as error:  # Many decompositions serve only some of their op's arguments.
        sizes = [n for x in examples for n in getattr(x, "shape", [x])]
        if is_static(sizes) or not all(isinstance(n, int) or follows_from_sizes(n) for n in sizes):
            raise NotImplementedError("the op is not supported with these arguments") from error
    for size in sizes:  # Some serve only sizes that are fixed, as this makes them.
        int(size)
    if not is_static(sizes):
        raise NotImplementedError("the op is not supported with sizes that vary")
    return _trace_parts(node, decomposition)


def empty_like(tensor: torch.Tensor) -> torch.Tensor:
    """A tensor with these very strides, and memory of its own."""
    shape, strides = list(map(plain, tensor.shape)), list(map(plain, tensor.stride()))
    return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=tensor.device)
