"""All that a step's trace can depend on in a model: its modules, their settings and their code.

No tracer watches what a step reads, so this errs towards too much. Its code is whatever the names
in `forward` could lead to, in its classes and in Python's modules.
"""

import functools
import logging
import sys
import types
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from gemmsmith._torch.fingerprint import DoubtError, Fingerprint, is_pythons, is_pytorchs, patches
from gemmsmith._torch.generation.tensors import named_tensors
from gemmsmith._torch.guards import Snapshot

_CHILDREN = ("_modules", "_parameters", "_buffers")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
# A module's tables are read apart from its attributes, and a step reads no settings of the search.
_IGNORED = {*vars(torch.nn.Module()), "generation_config"} - {"training"}
_GLOBAL_HOOKS = [getattr(torch.nn.modules.module, f"_global{name}") for name in _HOOKS]
_SCALARS = (bool, int, float, str, type(None))

_log = logging.getLogger("gemmsmith")


def _module_of(function: object) -> str:
    return str(getattr(function, "__module__", ""))


def _is_plain(value: object) -> bool:
    if type(value) in (list, tuple, set, frozenset, dict):
        items: Any = value.items() if isinstance(value, dict) else value
        return all(map(_is_plain, items))
    return type(value) in _SCALARS


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


class _Code:
    """Follows names from some functions. An attribute may be that of any class or module met."""

    def __init__(self, roots: list[object]) -> None:
        self.found: dict[tuple[int, str], tuple[Mapping[str, Any], str, object]] = {}
        self._owners: list[Mapping[str, Any]] = []
        self._names = {"forward": None, "__call__": None, "prepare_inputs_for_generation": None}
        self._seen: dict[int, object] = {}
        self._waiting = roots[::-1]
        while self._waiting:
            self._visit(self._waiting.pop())

    def _read(self, owner: Mapping[str, Any], name: str) -> None:
        if name in owner and (id(owner), name) not in self.found:
            self.found[id(owner), name] = owner, name, owner[name]
            self._waiting.append(owner[name])

    def _visit(self, value: Any) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, types.FunctionType):
            self._visit_function(value)
        elif isinstance(value, type | types.ModuleType):
            home = value.__module__ if isinstance(value, type) else value.__name__
            if str(home).partition(".")[0] not in {"torch", "numpy", *sys.stdlib_module_names}:
                self._owners.append(owner := vars(value))
                for name in self._names:
                    self._read(owner, name)
                self._waiting += getattr(value, "__bases__", ())
        elif isinstance(value, staticmethod | classmethod | types.MethodType):
            self._waiting.append(value.__func__)
        elif isinstance(value, property):
            self._waiting.append(value.fget)
        elif isinstance(value, functools.partial | functools.cached_property):
            self._waiting.append(value.func)
        elif isinstance(value, functools._lru_cache_wrapper):
            self._waiting.append(value.__wrapped__)

    def _visit_function(self, function: types.FunctionType) -> None:
        for cell in function.__closure__ or ():
            if cell != types.CellType():  # The variable may have no value yet.
                self._waiting.append(cell.cell_contents)
        if is_pytorchs(function.__code__) or is_pythons(function.__code__):
            return
        for name in _names(function.__code__):
            self._read(function.__globals__, name)
            if name not in self._names:
                self._names[name] = None
                for owner in self._owners:
                    self._read(owner, name)


class ModelState:
    def __init__(self, model: Any) -> None:
        self.tensors = named_tensors(model)
        self._modules = modules = dict(model.named_modules(remove_duplicate=False))
        values = [value for module in modules.values() for value in vars(module).values()]
        configs = {id(x): x for x in values if isinstance(x, transformers.PreTrainedConfig)}
        self._configs = list(configs.values())
        self._containers = [
            value
            for module in modules.values()
            for name, value in vars(module).items()
            if name not in _IGNORED and isinstance(value, list | dict) and _is_plain(value)
        ]
        self._settings = self._read_settings()

        tables = [vars(module)[name] for module in modules.values() for name in _CHILDREN + _HOOKS]
        self._snapshot = Snapshot(
            [*modules.values(), *tables, *_GLOBAL_HOOKS], self.tensors.values()
        )
        tables = [vars(module)[name] for module in modules.values() for name in _HOOKS]
        hooks = [hook for table in tables + _GLOBAL_HOOKS for hook in table.values()]
        # Those of transformers do nothing unless a call asks for hidden states.
        self.has_hooks = any(not _module_of(hook).startswith("transformers.") for hook in hooks)
        self._attention = [
            table.get(config._attn_implementation)
            for config in self._configs
            for table in (ALL_ATTENTION_FUNCTIONS, ALL_MASK_ATTENTION_FUNCTIONS)
        ]
        self._code = _Code(
            [*map(type, modules.values()), *self._attention, *filter(callable, values)]
        )
        self.fingerprint: str | None = None  # Equal for models that have equal traces.
        try:
            self.fingerprint = self._take_fingerprint()
        except DoubtError as doubt:
            _log.info("the steps of %s cannot be cached: %s", type(model).__name__, doubt)

    def _read_settings(self) -> str:
        return repr([*map(vars, self._configs), *self._containers])

    def is_like(self, other: "ModelState") -> bool:
        """Whether what was traced and bound for one serves the other."""
        same = list(map(id, self.tensors.values())) == list(map(id, other.tensors.values()))
        return same and self.fingerprint is not None and self.fingerprint == other.fingerprint

    def unchanged(self) -> bool:
        """But for the values in its tensors."""
        return (
            self._snapshot.unchanged()
            and all(owner.get(name) is old for owner, name, old in self._code.found.values())
            and self._settings == self._read_settings()
        )

    def _take_fingerprint(self) -> str:
        result = Fingerprint()
        result.add([sys.version, torch.__version__[:], transformers.__version__, self._settings])
        result.add([patches(vars(torch)), patches(vars(torch.nn.functional)), torch.Tensor])
        result.add([torch.get_default_dtype(), torch.get_float32_matmul_precision()])
        places = {id(x): name for name, x in (*self.tensors.items(), *self._modules.items())}
        places |= {id(config): f"config {i}" for i, config in enumerate(self._configs)}

        def stand_in(value: Any) -> object:
            if isinstance(value, types.MethodType):
                return value.__func__, stand_in(value.__self__)
            return places.get(id(value), value)

        for path, module in self._modules.items():
            own = {k: v for k, v in vars(module).items() if k not in _IGNORED}
            own |= {k: v for table in _CHILDREN for k, v in vars(module)[table].items()}
            result.add([path, type(module)])
            for name, value in sorted(own.items()):
                result.add([name, stand_in(value)])
        result.add([(x.dtype, x.shape, x.device) for x in self.tensors.values()])
        result.add(self._attention)
        for _, name, value in self._code.found.values():
            if isinstance(value, torch.Tensor):
                raise DoubtError(f"its code may read the tensor {name}")
            if _is_plain(value) or isinstance(value, types.FunctionType | staticmethod | property):
                result.add([name, value])
        return result.hexdigest()
