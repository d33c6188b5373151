"""One call of a module, as a function with guards. It may be newly captured, or from the cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True)
class Trace:
    """While the guards hold, `run(module, args, kwargs)` does all that the module would."""

    guards: Guards
    run: Callable[..., Any]
    needs_gradients: bool
