"""Turns the guards that Dynamo has collected into reads and checks."""

import contextlib
import enum
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch._dynamo import guards as dynamo
from torch._dynamo import source as sources
from torch._dynamo.variables import functions
from torch._guards import ChainedSource, Guard, Source
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from gemmsmith._torch.guards import LIBRARIES, A, B, Conditions, Guards, Variables
from gemmsmith._torch.tensors import is_dense

# A function, and Dynamo's variables for its arguments, its keyword arguments and its result.
ConstantCall = tuple[Any, Sequence[Any], dict[str, Any], Any]

# `Guards` checks PyTorch's global state itself, and no backward pass runs.
_NEEDLESS = (
    *("AUTOGRAD_SAVED_TENSORS_HOOKS", "DEFAULT_DEVICE", "DETERMINISTIC_ALGORITHMS"),
    *("FSDP_TRAINING_STATE", "FX_ANNOTATION", "GLOBAL_STATE", "GRAD_MODE", "TORCH_FUNCTION_STATE"),
)
_NEEDLESS_HOOKS = ("._backward_hooks", "._backward_pre_hooks")
_GLOBAL_STATE = (
    "torch.utils._device.CURRENT_DEVICE",
    "tuple(map(type, torch.overrides._get_current_function_mode_stack()))",
    # Dynamo has no guards on these.
    "tuple(torch.nn.modules.module._global_forward_hooks.items())",
    "tuple(torch.nn.modules.module._global_forward_pre_hooks.items())",
)
_IDENTITIES = [
    f"{kind}_MATCH" for kind in ("BUILTIN", "CLASS", "CLOSURE", "FUNCTION", "ID", "MODULE")
]
_VALUES = [f"{kind}_MATCH" for kind in ("BOOL", "CONSTANT", "EQUALS", "NONE")]
# These take the guard's keyword argument.
_QUESTIONS = {
    "DICT_CONTAINS": f"{{!r}} in {A}",
    "DICT_NOT_CONTAINS": f"{{!r}} in {A}",
    "HASATTR": f"hasattr({A}, {{!r}})",
    "NOT_PRESENT_IN_GENERIC_DICT": f"{{!r}} in {A}",
    "SET_CONTAINS": f"{{!r}} in {A}",
    "SET_NOT_CONTAINS": f"{{!r}} in {A}",
}
_PLAIN = (bool, int, float, str, bytes, type(None), torch.dtype, torch.device, torch.layout)


def _is_plain(value: Any) -> bool:
    if type(value) in (tuple, list, set, frozenset, torch.Size):
        return all(map(_is_plain, value))
    if type(value) is slice:
        return _is_plain((value.start, value.stop, value.step))
    return type(value) in _PLAIN


class _Checker(dynamo.CheckFunctionManager):
    """Dynamo's own way to check some of a graph's guards."""

    def __init__(self, code: types.CodeType, graph: Any, guards: list[Guard]) -> None:
        self._guards = guards
        self._known: list[object] = []
        super().__init__(code, graph)

    def id_ref(self, known: object, _description: str) -> int:
        """Keeps alive what a guard knows by its address, so that nothing else can take that."""
        self._known.append(known)
        return id(known)

    def build_guards(self, _all: list[Guard], *args: Any, **kwargs: Any) -> Any:
        return super().build_guards(self._guards, *args, **kwargs)

    def hold(self, variables: Variables) -> bool:
        return bool(self.guard_manager.root.check(variables))


class _Translator:
    def __init__(self, graph: Any, variables: Variables, scope: dict[str, Any]) -> None:
        self.conditions = Conditions()
        self._graph = graph
        self._names = LIBRARIES | scope | {"L": variables}
        self._sources: dict[str, tuple[int, Any]] = {}  # Each one's read, and its value.
        self._ordered = {source.name for source in graph.guard_on_key_order}

    def _find(self, source: Source) -> tuple[int, Any]:
        if (name := source.name) in self._sources:
            return self._sources[name]
        # Dynamo names the globals of a function that is in no module by their address.
        if other := self._graph.unnamed_scope_sources.get(getattr(source, "global_name", None)):
            return self._sources.setdefault(name, self._find(other))
        if not isinstance(source, ChainedSource) or source.base.name not in name:
            value = eval(name, self._names)
            return self._sources.setdefault(name, (self.conditions.read(name), value))
        operand, base = self._find(source.base)
        if (expression := name.replace(source.base.name, A, 1)) == A:
            return self._sources.setdefault(name, (operand, base))
        if isinstance(source, sources.TypeDictSource):  # Dynamo's spelling makes a copy.
            expression = f"{A}.__dict__"
        value = eval(expression.replace(A, "a"), self._names, {"a": base})
        read = self.conditions.read(expression, operand)
        if isinstance(source, sources.TypeSource):
            self.conditions.check(read, "same")
        return self._sources.setdefault(name, (read, value))

    def _check(self, expression: str, test: str, *operands: int) -> None:
        self.conditions.check(self.conditions.read(expression, *operands), test)

    def add(self, guard: Guard) -> bool:
        """Returns whether it could."""
        kind, source = guard.create_fn_name(), guard.originating_source
        if kind in _NEEDLESS or kind == "SHAPE_ENV" or guard.name.endswith(_NEEDLESS_HOOKS):
            return True
        try:
            read, value = self._find(source)
        except Exception:  # Some sources name what exists only while Dynamo traces.
            return False
        keywords = list(getattr(guard.create_fn, "keywords", {}).values())
        if kind in _QUESTIONS and _is_plain(keywords[0]):
            if kind == "NOT_PRESENT_IN_GENERIC_DICT":
                read = self.conditions.read(f"{A}.__dict__", read)
            self._check(_QUESTIONS[kind].format(keywords[0]), "equal", read)
        elif kind == "DUPLICATE_INPUT":
            self._check(f"{A} is {B}", "equal", read, self._find(keywords[0])[0])
        elif kind == "NOT_NONE_MATCH":
            self._check(f"{A} is None", "equal", read)
        elif kind == "TENSOR_MATCH":
            return self._add_tensor(guard, read, value)
        elif kind in _IDENTITIES or (kind in _VALUES and isinstance(value, types.CodeType)):
            return self._add_identity(kind, read, value)
        elif kind in _VALUES and type(value) is float and not abs(value) > 0:
            self._check(f"repr({A})", "equal", read)  # A NaN or a zero, which `==` gets wrong.
        elif kind in _VALUES and (_is_plain(value) or isinstance(value, enum.Enum | type)):
            self.conditions.check(read, "equal")
        elif kind == "TYPE_MATCH":
            self._check(f"type({A})", "same", read)
        elif kind in ("SEQUENCE_LENGTH", "EMPTY_NN_MODULE_HOOKS_DICT"):
            self._check(f"type({A})", "same", read)
            self._check(f"len({A})", "equal", read)
        elif kind in ("DICT_KEYS_MATCH", "MAPPING_KEYS_CHECK"):
            is_ordered = source.name in self._ordered or kind == "MAPPING_KEYS_CHECK"
            self._check(f"{'tuple' if is_ordered else 'frozenset'}({A})", "equal", read)
        else:
            return False
        return True

    def _add_identity(self, kind: str, read: int, value: Any) -> bool:
        if isinstance(value, types.MethodType | types.MethodWrapperType):  # Each read makes one.
            return False
        if kind == "CLOSURE_MATCH" and type(value) is types.FunctionType:
            read = self.conditions.read(f"{A}.__code__", read)
        self.conditions.check(read, "same")
        return True

    def _add_tensor(self, guard: Guard, read: int, value: Any) -> bool:
        traced = self._graph.input_source_to_sizes_strides.get(guard.originating_source)
        if not (traced and is_dense(value)):
            return False
        free = (
            tuple(d for d, n in enumerate(dynamo.convert_to_concrete_values(sizes)) if n is None)
            for sizes in (traced["size"], traced["stride"])
        )
        self.conditions.check(read, "tensor", *free)
        if dynamo.match_on_id_for_tensor(guard):
            self.conditions.check(read, "same")
        return True

    def add_constant_call(self, call: ConstantCall) -> bool:
        """Returns whether it could."""
        function, args, kwargs, result = call
        read = next((read for read, value in self._sources.values() if value is function), None)
        parts = [*args, *kwargs.values(), result]
        if read is None or not all(x.is_python_constant() for x in parts):
            return False
        *given, answer = (x.as_python_constant() for x in parts)
        if not (_is_plain(answer) and all(type(x) in (bool, int, str, type(None)) for x in given)):
            return False
        keywords = dict(zip(kwargs, given[len(args) :], strict=True))
        self._check(f"lambda: {A}(*{given[: len(args)]}, **{keywords})", "promised", read)
        return True

    def add_the_rest(self) -> None:
        """The guards on symbolic sizes and on global state, and the orders of dicts."""
        for source in self._graph.guard_on_key_order:
            self._check(f"tuple({A})", "equal", self._find(source)[0])
        env, fakes = self._graph.shape_env, self._graph.shape_env.tracked_fakes or []
        (code,) = env.produce_guards_verbose(
            [each.fake for each in fakes],
            [each.source for each in fakes],
            input_contexts=[each.symbolic_context for each in fakes],
            langs=("python",),
        )
        for expression in (*code.exprs, *_GLOBAL_STATE):
            self._check(expression, "equal")


@contextlib.contextmanager
def noting_constant_calls() -> Iterator[list[ConstantCall]]:
    """Dynamo runs a function marked `assume_constant_result`, with no guards on what it reads."""
    calls: list[ConstantCall] = []
    original = functions.invoke_and_store_as_constant

    def invoke(tx: Any, function: Any, name: str, args: Any, kwargs: Any) -> Any:
        calls.append((function, args, kwargs, result := original(tx, function, name, args, kwargs)))
        return result

    with mock.patch.object(functions, "invoke_and_store_as_constant", invoke):
        yield calls


def translate(
    code: types.CodeType, graph: Any, variables: Variables, constant_calls: Sequence[ConstantCall]
) -> Guards:
    """For the graph of a function with this code, and the call that was traced."""
    scope = {**SYMPY_INTERP, **dynamo._get_closure_vars(), "G": graph.global_scope}
    translator = _Translator(graph, variables, scope)
    others = [g for g in sorted(graph.guards, key=Guard.sort_key) if not translator.add(g)]
    translator.add_the_rest()
    conditions = translator.conditions
    if not all(map(translator.add_constant_call, constant_calls)):
        scope["assume_constant_result"] = True  # No other process has this name.
        conditions.check(conditions.read("assume_constant_result"), "equal")
    if others:
        with torch._C._AutoDispatchBelowADInplaceOrView():
            hold: Callable[[Variables], bool] = _Checker(code, graph, others).hold
        scope[name := f"guard_{others[0].create_fn_name()}"] = hold
        conditions.check(conditions.read(f"{name}(L)"), "equal")
    return Guards(conditions.reads, conditions.checks, scope, variables, torch.is_grad_enabled())
