"""All that a step's trace can depend on in a model: its modules, their settings and their code.

No tracer watches what a step reads, so this errs towards too much.
"""

import enum
import functools
import logging
import numbers
import sys
import types
from typing import Any

import numpy as np
import torch
import transformers
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from gemmsmith._torch.fingerprint import DoubtError, Fingerprint, behind_pytorchs_ops
from gemmsmith._torch.generation.reach import Reach
from gemmsmith._torch.generation.tensors import named_tensors
from gemmsmith._torch.guards import SCALARS, StructureSnapshot

_CHILDREN = ("_modules", "_parameters", "_buffers")
_HOOKS = ("_forward_hooks", "_forward_pre_hooks")
# A module's tables are read apart from its attributes, and a step reads no settings of the search.
_OF_THE_SEARCH = ("generation_config", "_previous_max_cache_length")
_IGNORED = {*vars(torch.nn.Module()), *_OF_THE_SEARCH} - {"training"}
_GLOBAL_HOOKS = [getattr(torch.nn.modules.module, f"_global{name}") for name in _HOOKS]
_DESCRIBED = (
    *(types.FunctionType, types.BuiltinFunctionType, functools.partial, staticmethod, property),
    *(enum.Enum, torch.dtype, torch.device, torch._ops.OperatorBase, torch._ops.OpOverloadPacket),
)

_log = logging.getLogger("gemmsmith")


def _module_of(function: object) -> str:
    return str(getattr(function, "__module__", ""))


def _is_plain(value: object) -> bool:
    if type(value) in (list, tuple, set, frozenset, dict):
        items: Any = value.items() if isinstance(value, dict) else value
        return all(map(_is_plain, items))
    return type(value) in SCALARS


def _label(value: Any) -> object:
    """What stands for a value in a fingerprint. Reach finds what is inside the others."""
    if isinstance(value, torch.Tensor | np.ndarray):
        raise DoubtError("its code may read an array that none of its modules holds")
    if _is_plain(value) or isinstance(value, _DESCRIBED):
        return value
    if type(value) is tuple:
        return tuple(map(_label, value))
    if isinstance(value, numbers.Number | np.generic | str | bytes | range | slice):
        return repr(value)
    named = value if isinstance(value, type | types.ModuleType) else type(value)
    return _module_of(named), named.__name__


class ModelState:
    def __init__(self, model: Any) -> None:
        self.tensors = named_tensors(model)
        self._modules = modules = dict(model.named_modules(remove_duplicate=False))
        values = [v for m in modules.values() for k, v in vars(m).items() if k not in _IGNORED]
        configs = {id(x): x for x in values if isinstance(x, transformers.PreTrainedConfig)}
        self._configs = list(configs.values())
        self._settings = self._read_settings()

        tables = [vars(module)[name] for module in modules.values() for name in _CHILDREN + _HOOKS]
        self._snapshot = StructureSnapshot(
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
        self.reach = Reach([*map(type, modules.values()), *self._attention, *values])
        self.fingerprint: str | None = None  # Equal for models that have equal traces.
        try:
            self.fingerprint = self._take_fingerprint()
        except DoubtError as doubt:
            _log.info("the steps of %s cannot be cached: %s", type(model).__name__, doubt)

    def _read_settings(self) -> str:
        return repr([*map(vars, self._configs)])

    def is_like(self, other: "ModelState") -> bool:
        """Whether what was traced and bound for one serves the other."""
        same = list(map(id, self.tensors.values())) == list(map(id, other.tensors.values()))
        return same and self.fingerprint is not None and self.fingerprint == other.fingerprint

    def unchanged(self) -> bool:
        """But for the values in its tensors."""
        return (
            self._snapshot.unchanged()
            and self.reach.unchanged()
            and self._settings == self._read_settings()
        )

    def _take_fingerprint(self) -> str:
        result = Fingerprint()
        result.add([sys.version, torch.__version__[:], transformers.__version__, self._settings])
        result.add(behind_pytorchs_ops())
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
        for _, name, value in self.reach.found.values():
            result.add([name, _label(stand_in(value))])
        for _, items in self.reach.held:
            result.add([_label(stand_in(item)) for item in items])
        return result.hexdigest()
