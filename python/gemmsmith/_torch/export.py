"""Turns a PyTorch module into StableHLO and its arrays, by way of torch.export."""

import contextlib
import copy
import functools
import io
import sys
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export import Dim, ShapesCollection
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree as pytree

from gemmsmith._arrays import torch_to_numpy
from gemmsmith._errors import Error
from gemmsmith._export import Exported
from gemmsmith._torch import padding, symbols
from gemmsmith._torch.complex_numbers import Complex
from gemmsmith._torch.convert import (
    MOST_INLINE_ELEMENTS,
    argument,
    check_tensor,
    constant,
    lower,
    refusal,
)
from gemmsmith._torch.decompositions import tracing_table
from gemmsmith._torch.exported_sizes import ExportedSizes
from gemmsmith._torch.graph import Graph, Value
from gemmsmith._torch.sizes import same
from gemmsmith._torch.tensors import as_real, is_narrow, wide_stand_in
from gemmsmith._torch.trace import Settings
from gemmsmith._torch.tracing import tracing
from gemmsmith._torch.varying import is_fixed, read_dynamic_shapes

_CHANGES = frozenset(OutputKind) - {OutputKind.USER_OUTPUT, OutputKind.TOKEN}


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


@dataclass(frozen=True)
class _Call:
    """`declared` says what varies in each of the call's leaves."""

    leaves: list[Any]
    structure: Any
    declared: list[dict[int, Any]]

    @staticmethod
    def of(module: torch.nn.Module, arguments: object, dynamic_shapes: object) -> "_Call":
        # torch.export would take one tensor given twice to be the same on every call.
        args, kwargs = pytree.tree_map_only(torch.Tensor, torch.detach, arguments)
        found = read_dynamic_shapes(dynamic_shapes, module, args, kwargs)
        leaves, structure = pytree.tree_flatten((args, kwargs))
        declared = [
            {dim: each for dim, each in found.get(id(leaf), {}).items() if not is_fixed(each)}
            for leaf in leaves
        ]
        return _Call(leaves, structure, declared)


def _trace(
    module: torch.nn.Module, call: _Call, from_one: bool, ones: Collection[Any] = ()
) -> tuple[Any, ExportedSizes]:
    leaves, varying = list(call.leaves), ShapesCollection()
    for i, dims in enumerate(call.declared):
        if dims:  # Strides would be symbols too.
            # An example of 1 could hide that sizes must be equal, and its values are not read.
            shape = [
                2 if from_one and d in dims and n == 1 else n for d, n in enumerate(leaves[i].shape)
            ]
            leaves[i] = leaves[i].expand(shape).clone(memory_format=torch.contiguous_format)
            varying[leaves[i]] = dict.fromkeys(dims, Dim.AUTO)
    args, kwargs = pytree.tree_unflatten(leaves, call.structure)
    shapes = varying if any(call.declared) else None
    with (
        tracing(module),
        symbols.from_one() if from_one else contextlib.nullcontext(),
        _without_graph_dump(),
        torch.no_grad(),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore", FutureWarning)
        with symbols.branching_as_for_one(ones) if ones else contextlib.nullcontext():
            program = torch.export.export(module, args, kwargs, dynamic_shapes=shapes, strict=False)
        examples = [node.meta["val"] for node in program.graph.find_nodes(op="placeholder")]
        sizes = ExportedSizes(examples[len(examples) - len(leaves) :], call.declared)
        if from_one:
            symbols.guard_where_one_matters(program.graph)
        return _remove_effect_tokens(program.run_decompositions(tracing_table())), sizes


def _without_padding(result: Any, mask: Value) -> Any:
    is_rows = isinstance(result, Value) and padding.has_a_row_per_token(result, mask.shape)
    if not (is_rows and same(result.shape[0], mask.shape[0])):
        return result
    return mask.compare("NE", 0).broadcast(result.shape, [0, 1]).select(result, 0)


class _Function:
    """A program's ops as StableHLO. `own` has the module's true tensors, by name."""

    def __init__(
        self, program: Any, call: _Call, own: Mapping[str, torch.Tensor], skip_padding: bool
    ) -> None:
        signature = program.graph_signature
        own = {**program.constants, **program.state_dict, **own}
        self.changed = [s.target for s in signature.output_specs if s.kind in _CHANGES]
        self.graph = Graph()
        self.weights: dict[str, torch.Tensor] = {}
        self.inputs: dict[str, torch.Tensor] = {}
        self.leaf_names: list[str | None] = []  # The argument that each of the call's leaves is.
        self._values: dict[Node, Any] = {}
        self._arguments: dict[str, Value] = {}

        given = iter(call.leaves)
        placeholders = program.graph.find_nodes(op="placeholder")
        for node, spec in zip(placeholders, signature.input_specs, strict=True):
            is_tensor = isinstance(node.meta.get("val"), torch.Tensor)
            tensor = next(given) if spec.kind == InputKind.USER_INPUT else own.get(spec.target)
            if spec.kind == InputKind.USER_INPUT:
                self.leaf_names.append(node.name if is_tensor else None)
            if spec.kind == InputKind.TOKEN or not is_tensor:
                self._values[node] = node.meta.get("val")
            elif spec.kind == InputKind.USER_INPUT or spec.target in self.changed:
                self._take(node, spec.target or node.name, tensor, self.inputs)
            elif node.users:
                is_constant = spec.kind == InputKind.CONSTANT_TENSOR
                self._take(node, spec.target, tensor, self.weights, is_constant)
        self.arguments = {name: self._arguments[name] for name in (*self.weights, *self.inputs)}

        for node in program.graph.nodes:
            try:
                if node.op == "call_function":
                    self._values[node] = lower(self.graph, node, self._values.__getitem__)
            except NotImplementedError as error:
                raise refusal(node, error) from None
        outputs = torch.fx.node.map_arg(program.graph.output_node().args[0], self._values.get)
        pairs = list(zip(signature.output_specs, outputs, strict=True))
        self.outputs = [value for spec, value in pairs if spec.kind == OutputKind.USER_OUTPUT]
        if any(isinstance(value, Complex) for value in self.outputs):
            raise Error("cannot export a complex result; return torch.view_as_real of it")
        if skip_padding and (mask := self.arguments.get(padding.MASK)):
            self.outputs = [_without_padding(value, mask) for value in self.outputs]
        self.results = [
            value if isinstance(value, Value) else self.graph.size(value)
            for value in self.outputs
            if isinstance(value, Value | torch.SymInt)
        ]
        self.results += [
            v.to(self.arguments[s.target].dtype) for s, v in pairs if s.kind in _CHANGES
        ]

    def _take(
        self, node: Node, name: str, tensor: Any, kind: dict[str, Any], is_constant: bool = False
    ) -> None:
        try:
            check_tensor(tensor)
        except NotImplementedError as error:
            raise Error(f"cannot convert {name}: {error}") from None
        if is_constant and tensor.numel() <= MOST_INLINE_ELEMENTS:
            self._values[node] = constant(self.graph, tensor)
            return
        if tensor.is_complex() and kind is self.inputs:
            raise Error(f"cannot export {name}, which is complex; pass torch.view_as_real of it")
        kind[name] = as_real(tensor)
        self._arguments[name], self._values[node] = argument(
            self.graph, node.meta["val"], tensor.dtype
        )

    def text(self, guards: Mapping[Any, str] | None = None) -> str:
        if self.graph.symbol_arguments(self.arguments.values()):
            raise Error("a size of the module's does not follow from those of its arguments")
        return self.graph.finish(self.arguments, self.results, guards=guards)


def _settled(convert: Callable[[Any], _Function], program: Any, sizes: ExportedSizes) -> _Function:
    """A lowering may fix a symbol that earlier ones left open, so those are then done again."""
    while True:
        before = sizes.formulas()
        function = convert(program)
        if sizes.formulas() == before:
            return function


class Export:
    """The function takes the weights, the buffers that a call changes, and then the inputs.

    It returns the module's tensors, and then the new value of each argument that it changes.
    """

    def __init__(
        self,
        module: torch.nn.Module,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        dynamic_shapes: object,
        settings: Settings,
    ) -> None:
        own: dict[str, torch.Tensor] = {}
        if settings.widen:
            own = dict(module.named_parameters(remove_duplicate=False))
            own |= dict(module.named_buffers(remove_duplicate=False))
            stand_ins = {id(x): wide_stand_in(x) if is_narrow(x) else x for x in own.values()}
            module = copy.deepcopy(module, stand_ins)
            args, kwargs = pytree.tree_map_only(is_narrow, torch.Tensor.float, (args, kwargs))
        call = _Call.of(module, (tuple(args), dict(kwargs)), dynamic_shapes)
        try:
            program, sizes = _trace(module, call, from_one=any(call.declared))
        except Error:
            if not any(call.declared):
                raise
            program, sizes = _trace(module, call, from_one=False)
        convert = functools.partial(
            _Function, call=call, own=own, skip_padding=settings.skip_padding
        )
        self.function = function = _settled(convert, program, sizes)
        sizes.check_that_they_vary()
        self.result_structure = program.call_spec.out_spec

        # A model often branches on whether a size is 1, only to do the same either way.
        for ones in sizes.that_cannot_be_one():
            with contextlib.suppress(Error):
                program, others = _trace(module, call, from_one=True, ones=ones)
                if _settled(convert, program, others).text() == function.text():
                    sizes.allow(others, ones)

        named = zip(function.leaf_names, sizes.spelt_shapes(), strict=True)
        self.exported = Exported(
            function.text(sizes.guards()),
            {name: torch_to_numpy(tensor) for name, tensor in function.weights.items()},
            {name: torch_to_numpy(tensor) for name, tensor in function.inputs.items()},
            {name: shape for name, shape in named if name and shape},
            sizes.ranges(),
        )
