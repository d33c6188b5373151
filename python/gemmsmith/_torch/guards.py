"""Dynamo's guards, with a short cut for the many that read a module's own attributes.

Checking them all takes a millisecond for GPT-2, a fifteenth of its decoding step. A guard on an
attribute holds for as long as the module's dicts hold the same objects, which is quick to see.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, TypeVar

import torch
from torch._C._dynamo.guards import TensorGuards
from torch._dynamo.guards import CheckFunctionManager, GuardBuilder
from torch._guards import Guard
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from gemmsmith import _native

_T = TypeVar("_T")
_CHILDREN = ("_modules", "_parameters", "_buffers")
# No backward pass runs, and the others only say how the forward hooks are called.
_NO_BEARING = ("._backward_hooks", "._backward_pre_hooks", "_hooks_with_kwargs")
# These read no more of such an object than an _Attributes does.
_SHALLOW = {
    torch.nn.Module: ("TYPE_MATCH", "NOT_PRESENT_IN_GENERIC_DICT"),
    torch.nn.Parameter: ("TENSOR_MATCH",),
    dict: ("TYPE_MATCH", "EMPTY_NN_MODULE_HOOKS_DICT"),
    type: ("CLASS_MATCH",),
}


# Dynamo has no guards on these.
_GLOBAL_HOOKS = [
    torch.nn.modules.module._global_forward_hooks,
    torch.nn.modules.module._global_forward_pre_hooks,
]


def same_views_as(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """A quick test that its arguments have these tensors' types, shapes and strides."""
    guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    check: Callable[..., bool] = guards.check
    return check


def _attributes(name: str, module: torch.nn.Module) -> Iterator[tuple[str, object]]:
    """All that the module and its submodules hold, by the names that Dynamo gives them."""
    yield name, module
    yield f"{name}.__class__", type(module)
    yield from ((f"{name}.{key}", value) for key, value in vars(module).items())
    for kind in _CHILDREN:
        for key, child in vars(module).get(kind, {}).items():
            if isinstance(child, torch.nn.Module):
                yield from _attributes(f"{name}.{kind}[{key!r}]", child)
            else:
                yield f"{name}.{kind}[{key!r}]", child


def _all_attributes(roots: Mapping[str, torch.nn.Module]) -> dict[str, object]:
    return {name: value for root in roots.items() for name, value in _attributes(*root)}


def _is_shallow(guard: Guard, value: object) -> bool:
    parts = value if type(value) is tuple else [value]
    if all(part is None or type(part) in (bool, int, float, str) for part in parts):
        return True
    kind = guard.create_fn_name()
    return any(isinstance(value, each) and kind in kinds for each, kinds in _SHALLOW.items())


class _Attributes:
    """Which objects some modules hold, and the types and shapes of their tensors."""

    def __init__(self, roots: Mapping[str, torch.nn.Module], names: Collection[str]) -> None:
        found = _all_attributes(roots)
        modules = [value for value in found.values() if isinstance(value, torch.nn.Module)]
        named = [found.get(name) for name in names]
        dicts = [
            *map(vars, modules),
            *(vars(module).get(kind, {}) for module in modules for kind in _CHILDREN),
            *(value for value in named if isinstance(value, dict)),
        ]
        self._objects = tuple({id(each): each for each in (*modules, *dicts)}.values())
        self._parts = _native.list_parts(self._objects)
        self._tensors = tuple({id(x): x for x in named if isinstance(x, torch.Tensor)}.values())
        self._same_views = same_views_as(self._tensors)

    def unchanged(self) -> bool:
        return _native.has_parts(self._objects, self._parts) and self._same_views(*self._tensors)


class _Checker(CheckFunctionManager):
    """With `short`, leaves out the guards named in `skipped`, on attributes under `roots`."""

    def __init__(self, code: CodeType, graph: Any, short: bool) -> None:
        self.roots: dict[str, torch.nn.Module] = {}
        self.skipped: set[str] = set()
        self._short = short
        self._known: list[object] = []
        super().__init__(code, graph)

    def id_ref(self, known: object, _description: str) -> int:
        """Keeps alive what a guard knows by its address, so that nothing else can take that."""
        self._known.append(known)
        return id(known)

    def build_guards(self, guards: list[Guard], *args: Any, **kwargs: Any) -> Any:
        if self._short:
            guards = self._shorten(guards, super().build_guards([], *args, **kwargs)[0])
        return super().build_guards(guards, *args, **kwargs)

    def _shorten(self, guards: list[Guard], reader: GuardBuilder) -> list[Guard]:
        kept, found = [], dict[str, object]()
        for guard in sorted(guards, key=lambda guard: len(guard.name)):
            is_root = guard.name not in found and guard.create_fn_name() == "TYPE_MATCH"
            if is_root and isinstance(module := reader.get(guard), torch.nn.Module):
                self.roots[guard.name] = module
                found.update(_attributes(guard.name, module))
                kept.append(guard.originating_source.make_guard(GuardBuilder.ID_MATCH))
        for guard in guards:
            if guard.name not in found or not _is_shallow(guard, found[guard.name]):
                kept.append(guard)
            elif not guard.name.endswith(_NO_BEARING):
                self.skipped.add(guard.name)
        return sorted(kept, key=Guard.sort_key)


class Guards:
    """The conditions under which a trace does what its function would.

    They are made and checked in the trace's own mode of autograd, whatever the caller's is, so that
    no_grad, inference_mode and neither of them share one trace.
    """

    def __init__(self, code: CodeType, graph: Any) -> None:
        self._grad_enabled = torch.is_grad_enabled()
        self._global_hooks = [hooks.copy() for hooks in _GLOBAL_HOOKS]
        with torch._C._AutoDispatchBelowADInplaceOrView():
            self._whole, self._short = _Checker(code, graph, False), _Checker(code, graph, True)
            self._attributes = _Attributes(self._short.roots, self._short.skipped)

    def hold(self, variables: Mapping[str, object]) -> bool:
        """`variables` has the function's arguments, by name."""
        return self._global_hooks == _GLOBAL_HOOKS and self._as_traced(self._hold, variables)

    def first_failure(self, variables: Mapping[str, object]) -> str:
        """The guard that does not hold."""
        failed = self._as_traced(self._whole.guard_manager.root.check_verbose, variables)
        parts = [str(part).partition("  #")[0].strip() for part in failed.verbose_code_parts]
        if len(parts) > 1:  # The guards on sizes fail together, and each is an expression.
            with contextlib.suppress(Exception):
                return next(
                    part for part in parts if not eval(part, SYMPY_INTERP | {"L": variables})
                )
        return parts[0] if parts else "the global hooks have changed"

    def _as_traced(self, check: Callable[[Any], _T], variables: Mapping[str, object]) -> _T:
        callers = torch.is_grad_enabled()
        torch._C._set_grad_enabled(self._grad_enabled)  # The public form is many times slower.
        try:
            with torch._C._AutoDispatchBelowADInplaceOrView():
                return check(variables)
        finally:
            torch._C._set_grad_enabled(callers)

    def _hold(self, variables: Mapping[str, object]) -> bool:
        if not self._short.guard_manager.root.check(variables):
            return bool(self._whole.guard_manager.root.check(variables))
        if not self._attributes.unchanged():
            attributes = _Attributes(self._short.roots, self._short.skipped)
            if not self._whole.guard_manager.root.check(variables):
                return False
            self._attributes = attributes
        return True
