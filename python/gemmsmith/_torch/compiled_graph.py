"""Compiles a graph that Dynamo has captured, and keeps PyTorch's rules for views and gradients.

AOTAutograd turns it into ATen ops with no mutation, and remakes the results that are views.
"""

import functools
import operator
import re
import warnings
from collections.abc import Callable, Sequence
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
from gemmsmith._torch.partition import Partitioner
from gemmsmith._torch.segment import MakeSegment
from gemmsmith._torch.symbols import replace_ones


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


def _is_dense(value: object) -> bool:
    plain = type(value) in (torch.Tensor, torch.nn.Parameter)
    return plain and isinstance(value, torch.Tensor) and value.layout == torch.strided


def _stand_in(node: Node, example: Any) -> Any:
    """What to trace with. It needs no gradient, and shares no memory with another input."""
    fake = node.meta["example_value"]
    if not _is_dense(example) or fake.item_memo is not None:  # The latter is a Python float.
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
        self._dense = [i for i, example in enumerate(examples) if _is_dense(example)]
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
        self._forward: Callable[..., Any] = partitioner.run().forward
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
            segment.prepare(list(map(value_of, nodes)))

    def __call__(self, *inputs: Any) -> Any:
        if self._written and self._writes_shared_memory(inputs):
            with torch.set_grad_enabled(self._grad_enabled):
                return self._graph(*inputs)
        results = self._run(*inputs)
        if self._tracked_results or self._tracked_updates:
            with torch.enable_grad():
                return self._track(inputs, list(results))
        return results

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
