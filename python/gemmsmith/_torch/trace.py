"""One call of a module, as a function with guards. It may be newly captured, or from the cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from gemmsmith._torch.guards import Guards

# The shapes that traces have seen of each tensor that they read, by its source's name.
History = dict[str, list[list[int]]]


@dataclass(frozen=True)
class Settings:
    """How a module is traced."""

    context: tuple[int, ...] = ()  # The positional arguments that are context.
    dynamic_shapes: Any = None  # As torch.export takes them.
    leading: int = 0  # So many of each argument's first sizes are symbols from the first trace.
    widen: bool = False  # Whether 16-bit tensors on the CPU are read as f32.
    forward: bool = False  # Whether to call `forward`, and so to skip the module's own hooks.
    skip_padding: bool = False  # Whether the results have zeros in the rows of padded tokens.

    def callee(self, module: Any) -> Any:
        return module.forward if self.forward else module


def is_narrow(value: Any) -> bool:
    is_dense = type(value) in (torch.Tensor, torch.nn.Parameter) and value.layout == torch.strided
    return is_dense and value.is_cpu and value.dtype in (torch.float16, torch.bfloat16)


def wide_stand_in(tensor: torch.Tensor) -> torch.Tensor:
    """An f32 tensor to trace with. Its memory is never touched, and so takes no room."""
    wide = torch.empty_strided(tensor.shape, tensor.stride(), dtype=torch.float32, device="cpu")
    wide = torch.Tensor._make_subclass(type(tensor), wide, tensor.requires_grad)
    vars(wide).update(vars(tensor))
    return wide


@dataclass(frozen=True)
class Trace:
    """While the guards hold, `run(module, args, kwargs)` does all that the module would."""

    guards: Guards
    run: Callable[..., Any]
    needs_gradients: bool
