"""Compiles a graph that Dynamo has captured, and keeps PyTorch's rules for views and gradients.

AOTAutograd turns it into ATen ops with no mutation, and remakes the results that are views.
"""

import functools
import operator
import re
import types
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import torch
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.aot_autograd import aot_module_simplified
from torch._guards import TracingContext
from torch.fx import Node

from gemmsmith._arrays import Role
from gemmsmith._errors import Error
from gemmsmith._torch.aliasing import find_overlap
from gemmsmith._torch.convert import empty_like
from gemmsmith._torch.decompositions import whole_ops_kept
from gemmsmith._torch.fingerprint import DoubtError, is_pytorchs
from gemmsmith._torch.partition import Partitioner
from gemmsmith._torch.segment import MakeSegment
from gemmsmith._torch.symbols import replace_ones
from gemmsmith._torch.tensors import is_dense

_LIBRARIES = ("_operator", "builtins", "math", "operator", "torch", "None")


def _refuse_backward(*_: object) -> NoReturn:
    raise Error(
        "backward() has reached a region that Gemmsmith compiled, and Gemmsmith is for inference "
        "only; run that region under torch.no_grad(), or without Gemmsmith"
    )


class _NoBackward(torch.autograd.Function):
    """Ties `tensor`, or an alias of it, to `sources` by a node that cannot be differentiated."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, in_place: bool, *sources: object) -> Any:
        if in_place:
            context.mark_dirty(tensor)
        return tensor if in_place else tensor.detach()

    backward = staticmethod(_refuse_backward)


def _stand_in(node: Node, example: Any) -> Any:
    """What to trace with. It needs no gradient, and shares no memory with another input."""
    fake = node.meta["example_value"]
    if not is_dense(example) or fake.item_memo is not None:  # The latter is a Python float.
        return example
    with TracingContext.get().fake_mode:
        return empty_like(fake)


def _origin(node: Node) -> tuple[int, list[str]]:
    """The input of Dynamo's graph that an ATen placeholder comes from, and by which attributes."""
    description = node.meta["desc"]
    path: list[str] = []
    while hasattr(description, "base"):
        path.insert(0, getattr(description, "attr", ""))
        description = description.base
    return getattr(description, "idx", -1), path


def _needs_wrapper(aten: torch.fx.GraphModule, effects: Any, inputs: int) -> bool:
    """Whether AOTAutograd has work to do around each call of a graph that is only segments."""
    origins = list(map(_origin, aten.graph.find_nodes(op="placeholder")))
    return bool(
        origins != [(i, []) for i in range(inputs)]
        or effects.num_mutated_inp_runtime_indices
        or effects.num_outputs_aliased
        or effects.num_intermediate_bases
        or effects.tokens
        or effects.grad_enabled_mutation is not None
    )


def _drop_tokens(aten: torch.fx.GraphModule) -> None:
    """PyTorch orders its check of a factorisation by a token, and an assertion needs none."""
    check = torch.ops.aten._linalg_check_errors.default
    for node in aten.graph.find_nodes(
        op="call_function", target=torch.ops.higher_order.with_effects
    ):
        if node.args[1] is check:
            for user in list(node.users):
                user.replace_all_uses_with(node.args[0])
                aten.graph.erase_node(user)
            node.target, node.args, node.meta["val"] = check, node.args[2:], None


def _foreign_calls(graph: torch.fx.GraphModule) -> Iterator[str]:
    """The functions in Dynamo's graph that are not PyTorch's, and that it has not looked inside."""
    for node in graph.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            is_foreign = not str(node.target).startswith(("aten.", "prims."))
        elif isinstance(node.target, types.FunctionType):
            is_foreign = not is_pytorchs(node.target.__code__)
        else:
            module = str(getattr(node.target, "__module__", "torch")).partition(".")[0]
            is_foreign = callable(node.target) and module not in _LIBRARIES
        if is_foreign or node.op == "call_module":
            yield str(getattr(node.target, "__name__", node.target))
        elif node.op == "get_attr":
            inner = operator.attrgetter(node.target)(graph)
            yield from _foreign_calls(inner) if isinstance(inner, torch.fx.GraphModule) else ()


def describe_input(node: Node, example: object) -> tuple[str, Role]:
    """A name such as norm.bias, and a role. A module's own tensors are weights."""
    source = node._dynamo_source
    hidden = ("L", "G", "module", "self", "kwargs", "_modules", "_parameters", "_buffers")
    name = ".".join(word for word in re.findall(r"\w+", source.name) if word not in hidden)
    is_weight = (
        source.guard_source.is_unspecialized_nn_module()
        or isinstance(example, torch.nn.Parameter)
        or hasattr(example, "_dynamo_static_input_type")
    )
    return name or node.name, "weight" if is_weight else "call"


class CompiledGraph:
    """Is made within Dynamo's tracing context, and is then called as `graph` is.

    With `whole`, an op that has no lowering is an error.
    """

    def __init__(
        self,
        graph: torch.fx.GraphModule,
        examples: Sequence[Any],
        make_segment: MakeSegment,
        whole: bool,
        describe: Callable[[Node, object], tuple[str, Role]] = describe_input,
    ) -> None:
        inputs = graph.graph.find_nodes(op="placeholder")
        self._graph = graph
        self._grad_enabled = torch.is_grad_enabled()
        self._described = list(map(describe, inputs, examples))
        self._dense = [i for i, example in enumerate(examples) if is_dense(example)]
        self._widened = {
            i for i in self._dense if examples[i].dtype != inputs[i].meta["example_value"].dtype
        }
        self._written: set[int] = set()
        self._viewed: dict[int, int] = {}  # The input that a result is a view of.

        def compile_aten(aten: torch.fx.GraphModule, _examples: object) -> Any:
            effects = TracingContext.get().fw_metadata
            self._written = {i for i, info in enumerate(effects.input_info) if info.mutates_data}
            self._viewed = {
                i: info.base_idx
                for i, info in enumerate(effects.output_info)
                if info.output_type in (OutputType.alias_of_input, OutputType.is_input)
            }
            for node in aten.graph.find_nodes(op="placeholder"):
                if (index := _origin(node)[0]) >= 0:
                    node.meta["argument"] = self._described[index]
                    if index in self._widened:
                        node.meta["stored_as"] = examples[index].dtype
            self._needs_wrapper = _needs_wrapper(aten, effects, len(inputs))
            _drop_tokens(aten)
            self._aten = aten
            return make_boxed_func(lambda *inputs: self._forward(*inputs))

        with whole_ops_kept() as table:
            self._run = aot_module_simplified(
                graph,
                list(map(_stand_in, inputs, examples)),
                fw_compiler=compile_aten,
                bw_compiler=_refuse_backward,
                decompositions=table,
                keep_inference_input_mutations=True,
            )

        # The lowerings work with real tensors, so they wait until AOTAutograd has ended.
        if env := TracingContext.get().fake_mode.shape_env:
            replace_ones(env)
        partitioner = Partitioner(self._aten, make_segment, whole)
        self._divided = partitioner.run()
        self._forward: Callable[..., Any] = self._divided.forward
        if whole and not self._needs_wrapper and not self._written:
            self._run = self._forward
        self._segments = partitioner.calls

        # Dynamo's own tensors say what autograd would record.
        outputs = [node.meta.get("example_value") for node in graph.graph.output_node().args[0]]
        self._sources = [i for i, x in enumerate(examples) if getattr(x, "requires_grad", False)]
        self._tracked_results = [i for i, x in enumerate(outputs) if getattr(x, "grad_fn", None)]
        self._tracked_updates = [
            i
            for i in self._written
            if self._grad_enabled and inputs[i].meta["example_value"].grad_fn is not None
        ]

    def prepare(self, inputs: Sequence[Any]) -> None:
        """Compiles a whole graph, but does not run it."""

        def value_of(node: Node) -> Any:
            if node.op == "get_attr":
                return operator.attrgetter(node.target)(self._aten)
            index, path = _origin(node)
            return functools.reduce(getattr, path, inputs[index])

        for segment, nodes in self._segments:
            segment.compile_for(list(map(value_of, nodes)))

    def as_function(self) -> Any:
        """A method that does all that a call does, and never uses `self`. Or raises DoubtError."""
        if name := next(_foreign_calls(self._graph), None):
            raise DoubtError(f"no guard would notice a change to {name}")
        if self._run is not self._forward or self._tracked_results:
            raise DoubtError("it changes a tensor that it is given, or returns a view of one")
        if self._divided.graph.find_nodes(op="get_attr"):
            raise DoubtError("it holds a large constant")
        return type(self._divided).forward

    def __call__(self, *inputs: Any) -> Any:
        if self._written and self._writes_shared_memory(inputs):
            with torch.set_grad_enabled(self._grad_enabled):
                return self._graph(*self._widen(inputs))
        results = self._run(*inputs)
        if self._tracked_results or self._tracked_updates:
            with torch.enable_grad():
                return self._track(inputs, list(results))
        return results

    def _widen(self, inputs: Sequence[Any]) -> Sequence[Any]:
        if self._widened & self._written:
            raise Error("a 16-bit tensor that the module changes must not overlap another input")
        return [x.float() if i in self._widened else x for i, x in enumerate(inputs)]

    def _track(self, inputs: Sequence[Any], results: list[Any]) -> list[Any]:
        sources = [inputs[i] for i in self._sources]
        for i in self._tracked_updates:
            _NoBackward.apply(inputs[i], True, *sources)
        for i in self._tracked_results:
            result, base = results[i], inputs[self._viewed[i]] if i in self._viewed else None
            if base is not None and base.dtype == result.dtype:
                # Autograd must know of a later write through the view.
                results[i] = base.as_strided(result.shape, result.stride(), result.storage_offset())
            else:
                results[i] = _NoBackward.apply(result, False, *sources)
        return results

    def _writes_shared_memory(self, inputs: Sequence[Any]) -> bool:
        """The ATen graph would not see such a write in the other input."""
        written = {n for n, i in enumerate(self._dense) if i in self._written}
        if pair := find_overlap([inputs[i] for i in self._dense], written):
            a, b = (self._described[self._dense[n]][0] for n in pair)
            message = f"Gemmsmith leaves this call to PyTorch: {a} and {b} overlap, and one changes"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return pair is not None
