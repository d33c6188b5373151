"""The conditions under which a trace does what its module would, in a form that can be stored.

They are checks on values that Python expressions read from the call and from global variables. A
large model has thousands, so most calls take a short cut: whatever follows only from the objects
that the module's dicts hold is unchanged while they hold the same ones, which is quick to see.
"""

from __future__ import annotations

import copy
import functools
import math
import re
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

import torch
import torch.utils._device  # One guard reads the default device from it.
from torch._C._dynamo.guards import GlobalStateGuard, TensorGuards

from gemmsmith import _native
from gemmsmith._torch.fingerprint import Fingerprint

# In an expression these stand for its operands. No literal has them, since `repr` escapes them.
A, B = "\0", "\1"
MODULE = "L['module']"
# What any expression may use, besides Python's builtins. `L` has the call's variables by name.
LIBRARIES = {"math": math, "torch": torch}
SCALARS = (bool, int, float, str, type(None))

Variables = Mapping[str, Any]
_T = TypeVar("_T")

_ATTRIBUTE = re.compile(rf"{A}\.(\w+)")
_ENTRIES = re.compile(rf"{A}\[('[^']*'|\d+)\]|'[^']*' in {A}|(len|frozenset)\({A}\)")


class Read(NamedTuple):
    expression: str
    operands: tuple[int, ...] = ()  # The positions of earlier reads.


class Check(NamedTuple):
    """A read must give the same object as it did for the trace, an equal one, or a like tensor.

    One that is "promised" gives a function whose result is said never to change within a process.
    """

    read: int
    test: Literal["same", "equal", "tensor", "promised"]
    free_sizes: tuple[int, ...] = ()  # The dimensions in which a tensor may differ.
    free_strides: tuple[int, ...] = ()

    def view(self, tensor: torch.Tensor) -> list[list[int | None]]:
        both = (tensor.shape, self.free_sizes), (tensor.stride(), self.free_strides)
        return [[None if d in free else n for d, n in enumerate(each)] for each, free in both]


class Conditions:
    """A list of reads, and of checks on them, that grows with no repeats."""

    def __init__(self) -> None:
        self.reads: dict[Read, int] = {}
        self.checks: dict[Check, None] = {}

    def read(self, expression: str, *operands: int) -> int:
        return self.reads.setdefault(Read(expression, operands), len(self.reads))

    def check(self, *fields: Any) -> None:
        self.checks[Check(*fields)] = None


def same_views_as(tensors: Sequence[torch.Tensor]) -> Callable[..., bool]:
    """A quick test that its arguments have these tensors' types, shapes and strides."""
    guards = TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    check: Callable[..., bool] = guards.check
    return check


def _spell(expression: str, operands: Iterable[str]) -> str:
    for placeholder, operand in zip((A, B), operands, strict=False):
        expression = expression.replace(placeholder, operand)
    return expression


def _is_equal(value: object, expected: object) -> bool:
    return value is expected or (type(value) is type(expected) and value == expected)


def _sharing(tensors: Iterable[object], known: Mapping[int, int]) -> list[int]:
    """Numbers that are equal for the same object. `known` has negative ones, by address."""
    seen: dict[int, int] = {}
    return [known.get(id(each)) or seen.setdefault(id(each), len(seen)) for each in tensors]


def _follows_from_entries(expression: str, operand: Any, value: object) -> bool:
    """Whether a read is decided by which object its operand is, and by which ones that holds."""
    if isinstance(operand, torch.nn.Module) and (attribute := _ATTRIBUTE.fullmatch(expression)):
        name = attribute[1]
        return name in ("__class__", "__dict__") or vars(operand).get(name, vars) is value
    is_container = type(operand) in (dict, OrderedDict, tuple)
    if expression == f"type({A})":
        return is_container or type(operand) in SCALARS or isinstance(operand, torch.nn.Module)
    if expression == f"tuple({A})":  # An OrderedDict can change its order and not its entries.
        return type(operand) is dict
    return is_container and _ENTRIES.fullmatch(expression) is not None


def _is_immutable(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_immutable, value))
    return type(value) in SCALARS


class StructureSnapshot:
    """Which objects some modules and dicts hold, and the types and shapes of some tensors."""

    def __init__(self, holders: Iterable[Any], tensors: Iterable[torch.Tensor]) -> None:
        objects = list(holders)
        objects += [vars(each) for each in objects if isinstance(each, torch.nn.Module)]
        self._objects = tuple({id(each): each for each in objects}.values())
        self._parts = _native.list_parts(self._objects)
        self._tensors = tuple({id(each): each for each in tensors}.values())
        self._same_views = same_views_as(self._tensors)
        self.addresses = {id(each): -1 - i for i, each in enumerate(self._tensors)}

    def unchanged(self) -> bool:
        return _native.has_parts(self._objects, self._parts) and self._same_views(*self._tensors)


class Guards:
    """The checks expect what the reads give for `variables`.

    They are made and checked in one mode of autograd, whatever the caller's is, so that no_grad,
    inference_mode and neither of them share one trace. `scope` has the expressions' other names.
    """

    def __init__(
        self,
        reads: Iterable[Read],
        checks: Iterable[Check],
        scope: dict[str, Any],
        variables: Variables,
        grad_enabled: bool = False,
    ) -> None:
        self.reads, self.checks, self.scope = list(reads), list(checks), scope
        self._grad_enabled = grad_enabled
        self._names = LIBRARIES | scope
        expressions = {read.expression for read in self.reads}
        functions = {
            each: eval(f"lambda L, a=None, b=None: {_spell(each, 'ab')}", self._names)
            for each in expressions
        }
        self._readers = [(functions[read.expression], read.operands) for read in self.reads]
        self._as_traced(self._learn, variables)

    def hold(self, variables: Variables) -> bool:
        return self._as_traced(self._hold, variables)

    def first_failure(self, variables: Variables) -> str | None:
        return self._as_traced(lambda variables: self._examine(variables)[0], variables)

    def fingerprint(self, variables: Variables) -> Fingerprint:
        """Of all that is checked. Processes that get equal ones can use each other's trace."""
        values, result = self._read(variables, []), Fingerprint()
        result.add(self._global_state.__getstate__())
        result.add(self._sharing)
        for check in self.checks:
            value = values[check.read]
            if check.test == "tensor":
                flags = value.requires_grad, value.is_neg(), value.is_conj()
                value = type(value), value.dtype, value.device, flags, check.view(value)
            result.add(value() if check.test == "promised" else value)
        return result

    def _as_traced(self, work: Callable[[Variables], _T], variables: Variables) -> _T:
        callers = torch.is_grad_enabled()
        torch._C._set_grad_enabled(self._grad_enabled)  # The public form is many times slower.
        try:
            with torch._C._AutoDispatchBelowADInplaceOrView():
                return work(variables)
        finally:
            torch._C._set_grad_enabled(callers)

    def _read(self, variables: Variables, values: list[Any], end: int | None = None) -> list[Any]:
        """Carries on from the `values` that have been read."""
        for function, operands in self._readers[len(values) : end]:
            values.append(function(variables, *[values[i] for i in operands]))
        return values

    def _tensors(self, values: Sequence[Any], where: Callable[[int], bool]) -> list[Any]:
        return [values[c.read] for c in self.checks if c.test == "tensor" and where(c.read)]

    def _learn(self, variables: Variables) -> None:
        values = self._read(variables, [])
        self._global_state = GlobalStateGuard()
        self._expected = [self._expect(check, values[check.read]) for check in self.checks]
        self._sharing = _sharing(self._tensors(values, lambda _: True), {})

        self._covered: set[int] = set()  # The reads for which the snapshot answers.
        self._holders: set[int] = set()
        for i, (expression, operands) in enumerate(self.reads):
            is_open = len(operands) != 1 or operands[0] not in self._covered
            if expression == MODULE:
                self._covered.add(i)
            elif not is_open and _follows_from_entries(expression, values[operands[0]], values[i]):
                self._covered.add(i)
                if isinstance(values[operands[0]], dict | torch.nn.Module):
                    self._holders.add(operands[0])
        self._snapshot = self._take_snapshot(values)
        others = self._tensors(values, lambda read: read not in self._covered)
        self._other_sharing = _sharing(others, self._snapshot.addresses)

    @staticmethod
    def _expect(check: Check, value: Any) -> Any:
        if check.test == "promised":
            return None
        if check.test == "tensor":
            sizes, strides = check.view(value)
            return TensorGuards(value, dynamic_dims_sizes=[sizes], dynamic_dims_strides=[strides])
        is_mutable = check.test == "equal" and type(value) in (list, set)
        return copy.deepcopy(value) if is_mutable else value

    def _take_snapshot(self, values: Sequence[Any]) -> StructureSnapshot:
        holders = (values[i] for i in sorted(self._holders))
        return StructureSnapshot(holders, self._tensors(values, self._covered.__contains__))

    def _hold(self, variables: Variables) -> bool:
        try:
            others = self._check_the_rest(variables)
        except Exception:  # What the trace read is no longer there.
            return False
        if others is None or not self._global_state.check():
            return False
        if self._snapshot.unchanged():
            return _sharing(others, self._snapshot.addresses) == self._other_sharing
        failure, values = self._examine(variables)
        if failure is None:
            self._snapshot = self._take_snapshot(values)
        return failure is None

    def _examine(self, variables: Variables) -> tuple[str | None, list[Any]]:
        """Does every check, with no short cut. Gives the first failure, and what it has read."""
        values: list[Any] = []
        if not self._global_state.check():
            return f"PyTorch's {self._global_state.reason().strip()} has changed", values
        for check, expected in zip(self.checks, self._expected, strict=True):
            try:
                value = self._read(variables, values, check.read + 1)[check.read]
                if check.test == "tensor" and not expected.check(value):
                    found = f"{value.dtype} {list(value.shape)}, with strides {value.stride()}"
                    return f"{self._name(check.read)} is now {found}", values
                if check.test == "same" and value is not expected:
                    return f"{self._name(check.read)} is another object", values
                if check.test == "equal" and not _is_equal(value, expected):
                    return f"{self._name(check.read)} is now {value!r}, not {expected!r}", values
            except Exception:
                return f"{self._name(check.read)} cannot be read as before", values
        self._read(variables, values)
        if _sharing(self._tensors(values, lambda _: True), {}) != self._sharing:
            return "other tensors are the same object", values
        return None, values

    def _name(self, read: int) -> str:
        expression, operands = self.reads[read]
        return _spell(expression, map(self._name, operands))

    @functools.cached_property
    def _check_the_rest(self) -> Callable[[Variables], list[Any] | None]:
        """Does the checks that the snapshot does not. If they pass it gives their tensors."""
        scope: dict[str, Any] = self._names | {"_is_equal": _is_equal}
        lines: dict[str, None] = {}
        variables: dict[str, str] = {}
        pairs = list(zip(self.checks, self._expected, strict=True))
        # Each layer of a kind reads the same things from its class, which need be read only once.
        pinned = {check.read: expected for check, expected in pairs if check.test == "same"}

        def constant(value: object) -> str:
            scope[name := f"_c{id(value)}"] = value
            return name

        def evaluate(read: int) -> str:
            expression, operands = self.reads[read]
            spelt = (constant(pinned[i]) if i in pinned else evaluate(i) for i in operands)
            if (text := _spell(expression, spelt)) not in variables:
                variables[text] = f"_v{len(variables)}"
                lines[f"{variables[text]} = {text}"] = None
            return variables[text]

        tensors = []
        for check, expected in pairs:
            if check.test == "promised":
                continue
            if check.read in self._covered and (check.test != "equal" or _is_immutable(expected)):
                continue
            value = evaluate(check.read)
            if check.test == "tensor":
                tensors.append(value)
                failed = f"not {constant(expected)}.check({value})"
            else:
                failed = f"{value} is not {constant(expected)}"
                failed += f" and not _is_equal({value}, {constant(expected)})" * (
                    check.test == "equal"
                )
            lines[f"if {failed}: return None"] = None
        exec("\n    ".join(["def check(L):", *lines, f"return [{', '.join(tensors)}]"]), scope)
        function: Callable[[Variables], list[Any] | None] = scope.pop("check")
        return function
