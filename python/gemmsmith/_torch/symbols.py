"""Makes Dynamo trace with chosen sizes as symbols, which may stand for 1 too.

PyTorch takes a symbol to be at least 2, so that a batch of one needs a trace of its own. Its option
`backed_size_oblivious` lifts that: where an op has a short cut for a size of 1, the trace takes the
general way with no guard. That gives the same values, except in two cases that get guards here.
"""

import contextlib
import dataclasses
import enum
import sys
from collections.abc import Callable, Collection, Hashable, Iterator
from typing import Any
from unittest import mock

import sympy
import torch
from torch._dynamo.variables import builder
from torch._guards import TracingContext
from torch.fx import Node
from torch.fx.experimental import _config, symbolic_shapes
from torch.fx.experimental.sym_node import SymNode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv
from torch.utils._sympy.numbers import int_oo
from torch.utils._sympy.value_ranges import ValueRanges

from gemmsmith._errors import Error
from gemmsmith._torch.fingerprint import is_pytorchs
from gemmsmith._torch.sizes import is_static

_SQUEEZES = ("squeeze", "squeeze_", "squeeze_copy")
# These give a view where they can, and a size of 1 lets them more often.
_VIEW_OR_COPY = ("contiguous", "flatten", "ravel", "reshape", "reshape_as")


class Generality(enum.IntEnum):
    """The least size that a symbol stands for. A call that cannot be traced so tries the next."""

    FROM_ONE = 1
    FROM_TWO = 2
    FIXED = 3


def _above_one(node: SymNode) -> Any:
    """The value of a condition if none of its symbols is 1, or None if that does not decide it."""
    env = node.shape_env
    spans = ((symbol, env.var_to_range[symbol]) for symbol in node.expr.free_symbols)
    ranges = tuple(
        (symbol, ValueRanges(2, span.upper) if span.lower == 1 < span.upper else span)
        for symbol, span in spans
    )
    return env._maybe_evaluate_static(node.expr, var_to_range=ranges)


def _guard_unless_one(condition: Any, default: bool) -> bool:
    """PyTorch's option drops the guard of every short cut. This drops it only for sizes of 1."""
    if isinstance(condition, bool):
        return condition
    node, env = condition.node, condition.node.shape_env
    if (answer := env._maybe_evaluate_static(node.expr)) is not None:
        return bool(answer)
    if _above_one(node) is not None:
        return default
    return bool(env.evaluate_sym_node(node, fallback_value=default))


@contextlib.contextmanager
def branching_as_for_one(symbols: Collection[Any]) -> Iterator[None]:
    """Within `from_one`, a model that asks whether these symbols are 1 is told so, with no guard.

    The trace then holds only where they are, but PyTorch's ops still take their general ways.
    """

    def deciding(original: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        def compare(a: Any, b: Any) -> Any:
            condition = original(a, b)
            if isinstance(condition, torch.SymBool) and not is_pytorchs(sys._getframe(1).f_code):
                at_one = condition.node.expr.xreplace(dict.fromkeys(symbols, sympy.S.One))
                if at_one in (sympy.true, sympy.false) and _above_one(condition.node) is not None:
                    return bool(at_one)
            return condition

        return compare

    names = (f"__{name}__" for name in ("eq", "ne", "lt", "le", "gt", "ge"))
    patched: dict[str, Any] = {name: deciding(getattr(torch.SymInt, name)) for name in names}
    with mock.patch.multiple(torch.SymInt, **patched):
        yield


def _name(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def _example(node: Node) -> Any:
    """For Dynamo's graphs, and for torch.export's."""
    return node.meta.get("example_value", node.meta.get("val"))


def _sizes_where_one_matters(node: Node, written: set[int]) -> list[Any]:
    if node.op not in ("call_function", "call_method") or not node.all_input_nodes:
        return []
    given, result = _example(node.all_input_nodes[0]), _example(node)
    if not isinstance(given, torch.Tensor) or not isinstance(result, torch.Tensor):
        return []
    if _name(node) in _SQUEEZES:
        dims = torch.utils._pytree.tree_leaves((node.args[1:], node.kwargs.get("dim", ())))
        if given.ndim and dims and given is not result and all(isinstance(d, int) for d in dims):
            return [given.shape[dim] for dim in dims]
        return list(given.shape)
    if _name(node) not in _VIEW_OR_COPY or torch._C._is_alias_of(given, result):
        return []
    is_written = given._version or result._version or written & set(map(_storage, (given, result)))
    return list(given.shape) if is_written else []


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata) if tensor.layout == torch.strided else 0


def guard_where_one_matters(graph: torch.fx.Graph) -> None:
    """For a trace `from_one`. Raises an Error if it does not fit its own call."""
    # torch.export's tensors do not count their writes, but its ops say what they write.
    writes = (n for n in graph.nodes if getattr(getattr(n.target, "_schema", 0), "is_mutable", 0))
    tensors = (_example(each) for node in writes for each in node.all_input_nodes[:1])
    written = {_storage(each) for each in tensors if isinstance(each, torch.Tensor)}
    for node in graph.nodes:
        for size in _sizes_where_one_matters(node, written):
            if isinstance(size, torch.SymInt) and size == 1:
                raise Error(f"{_name(node)} needs to know whether a size is 1")


@contextlib.contextmanager
def from_one() -> Iterator[None]:
    """Lets new symbols stand for 1. It is for the holder of the tracers' lock."""
    span, original = ValueRanges(1, int_oo), SymNode.guard_bool

    def guard(node: SymNode, *place: Any) -> bool:
        """A reshape guards its choice of a view or a copy even with the option."""
        caller = sys._getframe(1)
        op = caller.f_locals.get("self") if caller.f_code.co_name == "__call__" else None
        answer = _above_one(node) if op is torch.ops.aten.reshape.default else None
        if answer is not None and bool(answer) == node.hint:
            return bool(answer)
        return bool(original(node, *place))

    with (
        _config.patch(backed_size_oblivious=True),
        mock.patch.object(symbolic_shapes, "_guard_or", _guard_unless_one),
        mock.patch.object(SymNode, "guard_bool", guard),
        mock.patch.object(ShapeEnv, "_default_value_range", lambda *_, **__: span),
    ):
        yield


class Symbols:
    """For one trace. `choose` labels a tensor's varying dimensions, given its source's name."""

    def __init__(
        self, choose: Callable[[str, torch.Tensor], dict[int, Hashable]], generality: Generality
    ) -> None:
        self._choose = choose
        self._generality = generality
        self._labels: dict[str, dict[int, Hashable]] = {}
        self.shapes: dict[str, torch.Size] = {}  # Of the tensors that the trace has read.
        self.any = False

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        """For the holder of the tracers' lock."""
        original = builder._automatic_dynamic

        def describe(tensor: torch.Tensor, tx: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
            context = original(tensor, tx, source, *args, **kwargs)
            if type(tensor) is torch.Tensor and not source.name.endswith("._base"):
                self._mark(source.name, tensor, context.dynamic_sizes)
            return context

        with (
            mock.patch.object(builder, "_automatic_dynamic", describe),
            from_one() if self._generality == Generality.FROM_ONE else contextlib.nullcontext(),
        ):
            yield

    def _mark(self, source: str, tensor: torch.Tensor, kinds: list[DimDynamic]) -> None:
        if tensor.layout != torch.strided or tensor.is_nested:
            return
        self.shapes[source] = tensor.shape
        labels = self._labels[source] = self._choose(source, tensor)
        for dim, size in enumerate(tensor.shape):
            varies = dim in labels or kinds[dim] != DimDynamic.STATIC  # By mark_dynamic.
            varies &= self._generality != Generality.FIXED and size >= self._generality
            kinds[dim] = DimDynamic.DYNAMIC if varies else DimDynamic.STATIC
            self.any |= varies

    def settle(self, graph: torch.fx.Graph) -> None:
        """Adds to the guards of Dynamo's graph. Raises an Error if it does not fit its own call."""
        first: dict[Hashable, Any] = {}
        for node in graph.find_nodes(op="placeholder"):
            for dim, label in self._labels.get(node._dynamo_source.name, {}).items():
                size = node.meta["example_value"].shape[dim]
                if isinstance(size, torch.SymInt):
                    bool(first.setdefault(label, size) == size)
        if self._generality == Generality.FROM_ONE:
            guard_where_one_matters(graph)


def replace_ones(env: ShapeEnv) -> None:
    """The option keeps a symbol even when a guard says that it is 1."""
    for symbol, value in list(env.backed_var_to_val.items()):
        if value == 1 and env._maybe_evaluate_static(sympy.Eq(symbol, 1)) is sympy.true:
            with _config.patch(backed_size_oblivious=False):
                env._set_replacement(symbol, sympy.S.One, "a guard")


def allow_fixing_marked_sizes() -> None:
    """For a backend. Dynamo would raise an error if a lowering fixed a size of `mark_dynamic`'s."""
    for tracked in TracingContext.get().fake_mode.shape_env.tracked_fakes or ():
        constraints = getattr(tracked.symbolic_context, "constraint_sizes", None) or []
        for dim, constraint in enumerate(constraints):
            if constraint is not None and not is_static([tracked.fake.shape[dim]]):
                constraints[dim] = dataclasses.replace(constraint, warn_only=True)
