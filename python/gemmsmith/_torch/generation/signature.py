"""What a step of generation takes and gives, and for which sizes.

Its sizes are symbols: `b` sources, `q` new tokens, `t` tokens with those, `s` encoder states, and
`m` places in the source's mask, if that is not `s`.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import CodeType

from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP

from gemmsmith._torch.generation.kv_cache import Slot

CONTEXT = ("encoder_states", "encoder_mask")


@dataclass(frozen=True)
class Form:
    """All that a trace depends on, but for the model and the values of the symbols."""

    batched: bool  # Otherwise `b` is 1.
    prefill: bool  # Otherwise `q` is 1.
    masked: bool  # Otherwise the mask only gives `t`.
    positioned: bool
    windows: frozenset[int] = frozenset()  # The sliding windows that the cache has filled.
    # For a model with an encoder: the width of its states, the symbol for the length of the
    # source's mask if it has one, and how many sequences read the states of each source.
    state_width: int = 0
    source_mask: str | None = None
    copies: int = 1


@dataclass(frozen=True)
class StepTrace:
    """The function takes `weights`, then `inputs`, and then the slots of the cache.

    It returns the last token's logits, the logarithm of their exponentials' sum, and the slots.
    """

    mlir: str
    weights: list[str]
    inputs: dict[str, list[int | str]]  # With their shapes.
    slots: list[Slot]
    symbols: list[str]
    guard: str  # Python that is true where the trace holds. L["t0"] is the first symbol.

    def holds(self, sizes: Mapping[str, int]) -> bool:
        values = {f"t{i}": sizes[name] for i, name in enumerate(self.symbols)}
        return bool(eval(self._compiled_guard, SYMPY_INTERP, {"L": values}))

    @functools.cached_property
    def _compiled_guard(self) -> CodeType:
        return compile(self.guard, "<guard>", "eval")


def slot_name(index: int, slots: Sequence[Slot]) -> str:
    return f"cache.{slots[index].layer}.{'values' if index % 2 else 'keys'}"


def input_shapes(form: Form) -> dict[str, list[int | str]]:
    sources: int | str = "b" if form.batched else 1
    rows = [sources, form.copies] if form.copies > 1 else [sources]
    new: int | str = "q" if form.prefill else 1
    shapes: dict[str, list[int | str] | None] = {
        "encoder_states": [sources, "s", form.state_width] if form.state_width else None,
        "encoder_mask": [sources, form.source_mask] if form.source_mask else None,
        "tokens": [*rows, new],
        "mask": [*rows, "t"],
        "positions": [*rows, new] if form.positioned else None,
    }
    return {name: shape for name, shape in shapes.items() if shape}
