"""Finds a model's tensors, and puts others in their places for a trace."""

from typing import Any

import torch
from torch import Tensor

from gemmsmith._torch.optimized import original


def _own_tensors(module: torch.nn.Module) -> dict[str, Tensor]:
    own = {**module._parameters, **module._buffers, **vars(module)}
    return {name: value for name, value in own.items() if isinstance(value, Tensor)}


def named_tensors(model: torch.nn.Module) -> dict[str, Tensor]:
    """Every tensor that a module holds, once."""
    found: dict[int, tuple[str, Tensor]] = {}
    for prefix, module in model.named_modules():
        for name, tensor in _own_tensors(module).items():
            found.setdefault(id(tensor), (f"{prefix}.{name}".lstrip("."), tensor))
    return dict(found.values())


def with_tensors(module: Any, replaced: dict[int, Any]) -> Any:
    """A copy of the tree of modules, so that other threads can go on using the original."""
    if id(module) not in replaced:
        clone = replaced[id(module)] = object.__new__(type(original(module)))
        vars(clone).update({k: replaced.get(id(v), v) for k, v in vars(module).items()})
        for table in ("_parameters", "_buffers"):
            vars(clone)[table] = {k: replaced.get(id(v), v) for k, v in vars(module)[table].items()}
        vars(clone)["_modules"] = {
            name: None if child is None else with_tensors(child, replaced)
            for name, child in module._modules.items()
        }
    return replaced[id(module)]


def activation_type(tensor: Tensor) -> torch.dtype:
    """On the CPU, 16-bit weights are read as f32."""
    narrow = tensor.is_cpu and tensor.dtype in (torch.bfloat16, torch.float16)
    return torch.float32 if narrow else tensor.dtype
