"""Captures the calls of from_torch's modules with Dynamo."""

import builtins
import contextlib
import functools
import logging
import re
import sys
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any, NoReturn
from unittest import mock

import torch
from torch._dynamo.convert_frame import _clear_fake_mode_weakrefs, fullgraph_capture
from torch._dynamo.exc import TorchRuntimeError, Unsupported
from torch._dynamo.symbolic_convert import _import_module
from torch._dynamo.utils import dynamo_timed, get_metrics_context
from torch._dynamo.variables import builder
from torch._dynamo.variables.torch_function import torch_function_mode_stack_state_mgr
from torch._export.utils import _compiling_state_context
from torch._guards import TracingContext
from torch.fx.experimental import symbolic_shapes
from torch.utils import _pytree as pytree

from gemmsmith import _progress
from gemmsmith._arrays import Role
from gemmsmith._errors import Error
from gemmsmith._export import positional_names
from gemmsmith._torch import dynamo_guards, padding, varying
from gemmsmith._torch.compiled_graph import CompiledGraph, describe_input
from gemmsmith._torch.fast_paths import following_eager_fast_paths
from gemmsmith._torch.segment import MakeSegment
from gemmsmith._torch.symbols import Generality, Symbols, allow_fixing_marked_sizes
from gemmsmith._torch.tensors import is_narrow, wide_stand_in
from gemmsmith._torch.trace import History, Settings, Trace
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


def _call_forward(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return module.forward(*args, **kwargs)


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


def _private_call(settings: Settings) -> types.FunctionType:
    """Dynamo keeps state in the code and in the globals of the function that it traces."""
    scope = {"__builtins__": builtins, "__name__": __name__}
    code = (_call_forward if settings.forward else _call).__code__
    return types.FunctionType(code.replace(), scope)


@contextlib.contextmanager
def _narrow_tensors_as_f32() -> Iterator[None]:
    """Dynamo then traces what `module.float()` would do, but its guards are on the true tensors."""
    original = builder.wrap_to_fake_tensor_and_record

    def wrap(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return original(wide_stand_in(tensor) if is_narrow(tensor) else tensor, *args, **kwargs)

    with mock.patch.object(builder, "wrap_to_fake_tensor_and_record", wrap):
        yield


@contextlib.contextmanager
def _indices_from_values() -> Iterator[None]:
    """Lets x[y.argmax()] through. Dynamo finds no place for the index's symbol, and needs none,
    since AOTAutograd traces the reading of it again.
    """
    original = symbolic_shapes.compute_unbacked_bindings

    def bind(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(symbolic_shapes.PendingUnbackedSymbolNotFound):
            return original(*args, **kwargs)
        return None

    with mock.patch.object(symbolic_shapes, "compute_unbacked_bindings", bind):
        yield


def capture(
    call: dict[str, Any],
    settings: Settings,
    history: History,
    make_segment: MakeSegment,
    grad_enabled: bool,
) -> tuple[Trace, list[types.CodeType]]:
    """One call as one graph, with as many sizes left open as PyTorch and the lowerings allow.

    It also gives the code that Dynamo followed, and adds to `history`. torch.compile would run the
    call, and would keep the result for the life of the process.
    """
    declared = varying.read_dynamic_shapes(settings.dynamic_shapes, **call)
    choose = functools.partial(varying.choose, history, declared, settings.leading)
    widen = settings.widen and any(map(is_narrow, call["module"].parameters()))
    generality = Generality.FROM_ONE
    while True:
        symbols = Symbols(choose, generality)
        try:
            captured = _capture(call, settings, make_segment, grad_enabled, symbols, widen)
            break
        except Error as error:
            if symbols.any:
                generality, remedy = Generality(generality + 1), "more of its sizes fixed"
            elif widen and not isinstance(error, NotOneGraphError):  # It may name a 16-bit type.
                generality, widen, remedy = Generality.FROM_ONE, False, "its own types"
            else:
                raise
            name = type(call["module"]).__name__
            logging.getLogger("gemmsmith").info("%s is traced with %s: %s", name, remedy, error)
    for source, shape in symbols.shapes.items():
        history.setdefault(source, []).append(list(shape))
    return captured


def _capture(
    call: dict[str, Any],
    settings: Settings,
    make_segment: MakeSegment,
    grad_enabled: bool,
    symbols: Symbols,
    widen: bool,
) -> tuple[Trace, list[types.CodeType]]:
    function = _private_call(settings)
    _import_module.cache_clear()  # Or Dynamo would read the globals of a library's earlier import.
    with (
        tracing(call["module"]),
        _progress.step(f"tracing {type(call['module']).__name__}"),
        symbols.tracing(),
        following_eager_fast_paths(),
        dynamo_guards.noting_constant_calls() as constant_calls,
        _narrow_tensors_as_f32() if widen else contextlib.nullcontext(),
        torch.set_grad_enabled(grad_enabled),
        torch._dynamo.config.patch(_SETTINGS | _UNBROKEN),
        # Libraries have plainer code for a graph that must be whole, and ask is_exporting().
        _compiling_state_context(),
        get_metrics_context(),
        dynamo_timed("fullgraph_capture"),
    ):
        try:
            with torch_function_mode_stack_state_mgr, _indices_from_values():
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
            if settings.skip_padding:
                padding.zero_padded_rows(graph.graph, positional_names(call["module"].forward))
                graph.recompile()
            symbols.settle(graph.graph)
            describe = functools.partial(_describe, call["module"], settings.context)
            state = TracingContext(captured.fake_mode)
            state.tensor_to_context = captured.tensor_to_context
            with torch._guards.tracing(state):
                compiled = CompiledGraph(graph, examples, make_segment, True, describe)
        # Lowering has added to these.
        guards = dynamo_guards.translate(
            function.__code__, traced.output_graph, call, constant_calls
        )
        if captured is not None:
            function.__globals__[captured.backend_id] = compiled
            # Weak references to the module's tensors would stop torch.utils.swap_tensors.
            captured.tensor_to_context.clear()
            fakes = (node.meta.get("example_value") for node in graph.graph.nodes)
            for mode in {captured.fake_mode, *(getattr(x, "fake_mode", None) for x in fakes)}:
                _clear_fake_mode_weakrefs(mode)
    # A module's parameters need gradients unless told otherwise, so they alone say nothing.
    needs_gradients = False
    if captured is not None:
        compiled.prepare(examples)
        given = (x for x in examples if not isinstance(x, torch.nn.Parameter))
        needs_gradients = brings_gradients(call["args"], call["kwargs"], *given)
    run = types.FunctionType(traced.bytecode, function.__globals__)
    followed = [code for code in traced.traced_code if code is not function.__code__]
    return Trace(guards, run, needs_gradients), followed


def _raise(kind: type[Error], message: str, *_inputs: object) -> NoReturn:
    raise kind(message)


def capture_in_pieces(settings: Settings, make_segment: MakeSegment) -> Callable[..., Any]:
    """Stands for a Trace's `run`, and leaves to Python what Dynamo cannot follow."""

    def backend(graph: torch.fx.GraphModule, examples: list[Any]) -> Callable[..., Any]:
        allow_fixing_marked_sizes()
        try:
            return CompiledGraph(graph, examples, make_segment, whole=True).__call__
        except Error as error:  # Dynamo would wrap it in an exception of its own.
            return functools.partial(_raise, type(error), str(error))

    compiled = torch.compile(
        _private_call(settings),
        backend=backend,
        recompile_limit=sys.maxsize,
        isolate_recompiles=True,
    )

    config = _SETTINGS | {
        "accumulated_recompile_limit": sys.maxsize,
        "automatic_dynamic_shapes": True,
    }

    def run(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        with (
            torch.set_grad_enabled(torch.is_grad_enabled() and brings_gradients(args, kwargs)),
            torch._dynamo.config.patch(config),
        ):
            return compiled(module, args, kwargs)

    return run
