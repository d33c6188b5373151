"""Hashes Python's values, classes and code, so that another process can tell if it has the same."""

import enum
import functools
import hashlib
import logging
import re
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

_BY_REPR = (
    *(bool, int, float, complex, str, bytes, type(None), range, slice, types.EllipsisType),
    *(torch.dtype, torch.device, torch.layout, torch.memory_format, torch.Size),
    *(types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType),
)
# Python fills these in as they are first used, or they say nothing of what a class does.
_IDLE_ATTRIBUTES = frozenset({"__doc__", "__slotnames__", "__annotations__"})
_TORCH_FOLDER = torch.__path__[0] + "/"
_OUR_FOLDER = f"{Path(__file__).parent}/"
_PYTHON_FOLDER = sysconfig.get_path("stdlib") + "/"


class DoubtError(Exception):
    """Another process could not tell whether it has the same."""


def is_pytorchs(code: types.CodeType) -> bool:
    """Then the versions stand for it. So they do for what Gemmsmith puts in PyTorch's place."""
    return code.co_filename.startswith((_TORCH_FOLDER, _OUR_FOLDER))


def is_pythons(code: types.CodeType) -> bool:
    """Likewise, for the standard library. Other packages may lie in a folder within it."""
    top = code.co_filename.removeprefix(_PYTHON_FOLDER).removeprefix("<frozen ")
    return top != code.co_filename and re.split(r"[./>]", top)[0] in sys.stdlib_module_names


def names_in(code: types.CodeType) -> Iterator[str]:
    """The globals and attributes that it names, with those of the functions inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from names_in(constant)


def behind_pytorchs_ops() -> list[object]:
    """What its ops may call. No tracer looks inside them, so no guard covers this."""
    return [_patches(vars(torch)), _patches(vars(torch.nn.functional)), torch.Tensor]


def _patches(namespace: Mapping[str, object]) -> dict[str, object]:
    """The functions in a class or a module of PyTorch's that are somebody else's."""
    return {
        name: value
        for name, value in list(namespace.items())
        if isinstance(value, functools.partial)
        or (isinstance(value, types.FunctionType) and not is_pytorchs(value.__code__))
    }


class Fingerprint:
    """`add` raises DoubtError for an object whose state it cannot see."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._seen: dict[int, tuple[int, object]] = {}  # An object is described only once.
        self.codes: set[types.CodeType] = set()

    def hexdigest(self) -> str:
        return self._hash.hexdigest()

    def add(self, value: object) -> None:
        self._hash.update(self._describe(value, strict=True).encode(errors="backslashreplace"))
        self._hash.update(b"\n")

    def _describe(self, value: Any, strict: bool) -> str:
        """Unless `strict`, the type of an unknown object stands for it."""
        kind = type(value)
        if kind in _BY_REPR:
            return repr(value)
        if kind in (tuple, list):
            return f"{kind.__name__}({','.join([self._describe(x, strict) for x in value])})"
        if kind in (set, frozenset):  # Its order differs between processes.
            return f"set({sorted(Fingerprint()._describe(each, strict) for each in value)})"
        if id(value) in self._seen:
            return f"#{self._seen[id(value)][0]}"
        self._seen[id(value)] = len(self._seen), value
        if (parts := self._parts(value)) is None and strict:
            raise DoubtError(f"it depends on which {kind.__qualname__} it meets")
        # Whatever a trace has read from within these has a check of its own.
        return f"{kind.__qualname__}{self._describe(parts, strict=False)}"

    def _parts(self, value: Any) -> object:
        if isinstance(value, types.CodeType):
            self.codes.add(value)
            names = value.co_names, value.co_varnames, value.co_freevars, value.co_cellvars
            counts = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount
            body = hashlib.sha256(value.co_code + value.co_exceptiontable).hexdigest()
            return value.co_filename, value.co_flags, repr(names), counts, body, value.co_consts
        if isinstance(value, types.FunctionType):
            if is_pytorchs(value.__code__):
                return value.__module__, value.__qualname__, list(_contents(value, callable))
            return value.__code__, value.__defaults__, value.__kwdefaults__, list(_contents(value))
        if isinstance(value, type):
            return value.__module__, value.__qualname__, value.__bases__, _attributes(value)
        if isinstance(value, types.ModuleType):
            return value.__name__
        if isinstance(value, types.BuiltinFunctionType):
            owner = value.__self__
            is_bound = not (owner is None or isinstance(owner, types.ModuleType | type))
            is_pybind = type(owner).__name__.startswith(("PyCapsule", "pybind11"))
            return None if is_bound and not is_pybind else (value.__module__, value.__name__)
        if isinstance(value, torch._ops.OperatorBase | torch._ops.OpOverloadPacket):
            return str(value)
        if isinstance(value, enum.Enum):
            return type(value), value.name, value.value
        if isinstance(value, staticmethod | classmethod):
            return value.__func__
        if isinstance(value, property):
            return value.fget, value.fset
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, functools.cached_property):
            return value.func
        if isinstance(value, functools._lru_cache_wrapper):
            return value.__wrapped__
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, logging.Logger):
            return value.name
        if type(value) is dict:
            return list(value.items())
        # A sentinel has no state.
        is_empty = type(value).__basicsize__ == _Empty.__basicsize__ and not getattr(
            value, "__dict__", True
        )
        return [type(value)] if is_empty or type(value) is object else None


class _Empty:
    """Its instances have room for a dict, and for nothing else."""


def _contents(function: types.FunctionType, keep: Any = lambda _: True) -> Iterator[object]:
    """What the function closes over, but for containers, which are often caches."""
    for cell in function.__closure__ or ():
        try:
            value = cell.cell_contents
        except ValueError:  # The variable has no value yet.
            continue
        yield value if keep(value) and not isinstance(value, dict | list | set) else None


def _attributes(kind: type) -> list[tuple[str, object]]:
    namespace: Mapping[str, object] = vars(kind)
    if str(kind.__module__).partition(".")[0] in ("torch", "builtins"):
        namespace = _patches(namespace)
    return sorted(item for item in namespace.items() if item[0] not in _IDLE_ATTRIBUTES)
