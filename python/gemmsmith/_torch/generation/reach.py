"""Finds the code and the values that a model's `forward` could read, without running it.

They are whatever its names could lead to, in classes, objects, containers and Python's modules.
"""

import argparse
import functools
import sys
import types
from collections.abc import Mapping
from typing import Any

import torch

from gemmsmith._torch.fingerprint import is_pythons, is_pytorchs, names_in

# Their versions stand for what they hold.
_LIBRARIES = {"torch", "numpy", *sys.stdlib_module_names}
_CONTAINERS = (list, tuple, set, frozenset, dict)


def _package(name: object) -> str:
    return str(name).partition(".")[0]


def _is_users(module: object) -> bool:
    return _package(module) not in _LIBRARIES and _package(module) != "transformers"


def _items(holder: Any) -> list[object]:
    """What a container or a closure's variable holds now. A variable may have no value yet."""
    if isinstance(holder, types.CellType):
        return [] if holder == types.CellType() else [holder.cell_contents]
    if isinstance(holder, set | frozenset):  # Its order differs between processes.
        return sorted(holder, key=repr)
    return [*holder, *holder.values()] if isinstance(holder, dict) else list(holder)


def _has_settings(value: object) -> bool:
    """Whether it is an object of the user's, whose attributes code may read."""
    is_own = _is_users(type(value).__module__)
    is_bag = isinstance(value, types.SimpleNamespace | argparse.Namespace)
    is_read_apart = isinstance(value, torch.nn.Module | torch.Tensor)
    return (is_own or is_bag) and not is_read_apart and hasattr(value, "__dict__")


class Reach:
    """Follows names from some values. An attribute may be that of any class, module or object met.

    The libraries' own containers are tables and caches, and are not looked into.
    """

    def __init__(self, roots: list[object]) -> None:
        self.found: dict[tuple[int, str], tuple[Mapping[str, Any], str, object]] = {}
        self.held: list[tuple[object, list[object]]] = []  # Containers and variables, and items.
        self._owners: list[Mapping[str, Any]] = []
        self._names = {"forward": None, "__call__": None, "prepare_inputs_for_generation": None}
        self._seen: dict[int, object] = {}
        self._waiting = roots[::-1]
        while self._waiting:
            self._visit(self._waiting.pop())

    def unchanged(self) -> bool:
        same = all(owner.get(name) is old for owner, name, old in self.found.values())
        return same and self.holds_the_same()

    def holds_the_same(self) -> bool:
        return all([*map(id, _items(each))] == [*map(id, old)] for each, old in self.held)

    def _follow(self, value: object, home: object) -> None:
        if _is_users(home) or not isinstance(value, _CONTAINERS):
            self._waiting.append(value)

    def _read(self, owner: Mapping[str, Any], name: str) -> None:
        if name in owner and (id(owner), name) not in self.found:
            self.found[id(owner), name] = owner, name, owner[name]
            self._follow(owner[name], owner.get("__module__") or owner.get("__name__"))

    def _add_owner(self, owner: Mapping[str, Any]) -> None:
        self._owners.append(owner)
        for name in self._names:
            self._read(owner, name)

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, type | types.ModuleType):
            home = value.__module__ if isinstance(value, type) else value.__name__
            if _package(home) not in _LIBRARIES:
                self._add_owner(vars(value))
                self._waiting += getattr(value, "__bases__", ())
        elif isinstance(value, staticmethod | classmethod | types.MethodType):
            self._waiting += value.__func__, getattr(value, "__self__", None)
        elif isinstance(value, property):
            self._waiting.append(value.fget)
        elif isinstance(value, functools.partial):
            self._waiting += value.func, value.args, value.keywords
        elif isinstance(value, functools.cached_property):
            self._waiting.append(value.func)
        elif isinstance(value, functools._lru_cache_wrapper):
            self._waiting.append(value.__wrapped__)
        elif isinstance(value, (*_CONTAINERS, types.CellType)):
            self.held.append((value, items := _items(value)))
            self._waiting += items
        elif _has_settings(value):
            self._add_owner(vars(value))
            self._waiting.append(type(value))

    def _visit_function(self, function: types.FunctionType) -> None:
        home = function.__globals__.get("__name__")
        for cell in function.__closure__ or ():
            for value in [cell] if _is_users(home) else _items(cell):
                self._follow(value, home)
        if is_pytorchs(function.__code__) or is_pythons(function.__code__):
            return
        for name in names_in(function.__code__):
            self._read(function.__globals__, name)
            if name not in self._names:
                self._names[name] = None
                for owner in self._owners:
                    self._read(owner, name)
