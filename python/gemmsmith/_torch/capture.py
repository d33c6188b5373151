"""Captures the calls of from_torch's modules with Dynamo."""

import builtins
import functools
import re
import sys
import types
from collections.abc import Callable, Collection
from typing import Any, NoReturn

import torch
from torch._dynamo.convert_frame import _clear_fake_mode_weakrefs, fullgraph_capture
from torch._dynamo.exc import TorchRuntimeError, Unsupported
from torch._dynamo.utils import dynamo_timed, get_metrics_context
from torch._dynamo.variables.torch_function import torch_function_mode_stack_state_mgr
from torch._export.utils import _compiling_state_context
from torch._guards import TracingContext
from torch.utils import _pytree as pytree

from gemmsmith import _progress
from gemmsmith._arrays import Role
from gemmsmith._errors import Error
from gemmsmith._export import positional_names
from gemmsmith._torch.compiled_graph import CompiledGraph, describe_input
from gemmsmith._torch.guards import Guards
from gemmsmith._torch.segment import MakeSegment
from gemmsmith._torch.symbols import Symbols
from gemmsmith._torch.tracing import summary, tracing

_SETTINGS = {
    # Every Python number is a constant of the graph, and so is each size that is not chosen.
    "assume_static_by_default": True,
    "automatic_dynamic_shapes": False,
    "allow_ignore_mark_dynamic": True,
    "specialize_float": True,
    "specialize_int": True,
    # By default Dynamo overlooks new hooks, and parameters whose `.data` changes type or shape.
    "skip_nnmodule_hook_guards": False,
    "skip_tensor_guards_with_matching_dict_tags": False,
    "allow_rnn": True,
    "record_runtime_overhead": False,
}
# These ops then reach the graph, where they are refused by name.
_UNBROKEN = {"capture_dynamic_output_shape_ops": True, "capture_scalar_outputs": True}


def _call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return module(*args, **kwargs)


def brings_gradients(*trees: object) -> bool:
    return any(getattr(leaf, "requires_grad", False) for leaf in pytree.tree_leaves(trees))


def _describe(
    module: torch.nn.Module, context: Collection[int], node: torch.fx.Node, example: object
) -> tuple[str, Role]:
    """Arguments are named as `forward` names them. Whatever the call does not bring is a weight."""
    name, source = describe_input(node, example)[0], node._dynamo_source.name
    if (given := re.search(r"L\['args'\]\[(\d+)\]", source)) is None:
        return name, "call" if "L['kwargs']" in source else "weight"
    position = int(given[1])
    if names := positional_names(module.forward)[position:]:
        name = name.replace(f"args.{position}", names[0], 1)
    return name, "context" if position in context else "call"


class NotOneGraphError(Error):
    """Dynamo cannot follow some of a module's Python, although no tensor's value steers it."""


class ModuleFailsError(Error):
    """The module itself raises an exception for these arguments, as far as Dynamo can tell."""


def _private_call() -> types.FunctionType:
    """Dynamo keeps state in the code and in the globals of the function that it traces."""
    scope = {"__builtins__": builtins, "__name__": __name__}
    return types.FunctionType(_call.__code__.replace(), scope)


class Capture:
    """One call as one graph. While `holds` is true, `run` does all that the module would.

    torch.compile would also run the call, and would keep the result for the life of the process.
    """

    def __init__(
        self,
        call: dict[str, Any],
        context: Collection[int],
        make_segment: MakeSegment,
        grad_enabled: bool,
        symbols: Symbols,
    ) -> None:
        """`call` has the arguments of _call, which `holds` and `run` take too."""
        function = _private_call()
        with (
            tracing(call["module"]),
            _progress.step(f"tracing {type(call['module']).__name__}"),
            symbols.tracing(),
            torch.set_grad_enabled(grad_enabled),
            torch._dynamo.config.patch(_SETTINGS | _UNBROKEN),
            # Libraries have plainer code for a graph that must be whole, and ask is_exporting().
            _compiling_state_context(),
            get_metrics_context(),
            dynamo_timed("fullgraph_capture"),
        ):
            try:
                with torch_function_mode_stack_state_mgr:
                    output = fullgraph_capture(function, (), call)
            except (TorchRuntimeError, Unsupported) as error:
                if isinstance(error, TorchRuntimeError) or "Observed exception" in str(error):
                    raise ModuleFailsError(summary(error)) from None
                if re.match("Data.dependent", str(error)):
                    raise
                raise NotOneGraphError(summary(error)) from None
            traced, captured = output.graph_capture_output, output.backend_input
            if captured is not None:
                graph, examples = captured.graph_module, captured.example_inputs
                symbols.settle(graph.graph)
                describe = functools.partial(_describe, call["module"], context)
                state = TracingContext(captured.fake_mode)
                state.tensor_to_context = captured.tensor_to_context
                with torch._guards.tracing(state):
                    compiled = CompiledGraph(
                        graph, examples, make_segment, whole=True, describe=describe
                    )
            guards = Guards(function.__code__, traced.output_graph)  # Lowering has added to them.
            self.holds, self.why_not = guards.hold, guards.first_failure
            if captured is not None:
                function.__globals__[captured.backend_id] = compiled
                # Weak references to the module's tensors would stop torch.utils.swap_tensors.
                captured.tensor_to_context.clear()
                fakes = (node.meta.get("example_value") for node in graph.graph.nodes)
                for mode in {captured.fake_mode, *(getattr(x, "fake_mode", None) for x in fakes)}:
                    _clear_fake_mode_weakrefs(mode)
        # A module's parameters need gradients unless told otherwise, so they alone say nothing.
        self.needs_gradients = False
        if captured is not None:
            compiled.prepare(examples)
            given = (x for x in examples if not isinstance(x, torch.nn.Parameter))
            self.needs_gradients = brings_gradients(call["args"], call["kwargs"], *given)
        self.run = types.FunctionType(traced.bytecode, function.__globals__)


def _raise(kind: type[Error], message: str, *_inputs: object) -> NoReturn:
    raise kind(message)


def capture_in_pieces(make_segment: MakeSegment) -> Callable[..., Any]:
    """Stands for a Capture's `run`, and leaves to Python what Dynamo cannot follow."""

    def backend(graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
        try:
            return CompiledGraph(graph, examples, make_segment, whole=True).__call__
        except Error as error:  # Dynamo would wrap it in an exception of its own.
            return functools.partial(_raise, type(error), str(error))

    compiled = torch.compile(
        _private_call(), backend=backend, recompile_limit=sys.maxsize, isolate_recompiles=True
    )

    settings = _SETTINGS | {
        "accumulated_recompile_limit": sys.maxsize,
        "automatic_dynamic_shapes": True,
    }

    def run(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with (
            torch.set_grad_enabled(torch.is_grad_enabled() and brings_gradients(args, kwargs)),
            torch._dynamo.config.patch(settings),
        ):
            return compiled(module, args, kwargs)

    return run
