"""The table of ATen ops that have a StableHLO spelling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from gemmsmith._torch.graph import Graph, Operand, Shape, Value


@dataclass(frozen=True)
class Result:
    """What PyTorch says that an op returns; of several results, the first."""

    graph: Graph
    shape: Shape
    dtype: torch.dtype

    def cast(self, operand: Operand, dtype: torch.dtype | None = None) -> Value:
        if isinstance(operand, Value):
            return operand.to(dtype or self.dtype)
        return self.graph.full((), operand, dtype or self.dtype)


# Takes a Result, and then every argument of the op's schema, in order. What it returns is
# converted and reshaped to what PyTorch expects. Trailing results may be left out, in which case a
# model that uses one is refused.
Lowering = Callable[..., Value | Sequence[Value]]
AnyLowering = TypeVar("AnyLowering", bound=Lowering)

# By an overload's name, such as "max.dim", or by that of all of an op's overloads, such as "add".
LOWERINGS: dict[str, Lowering] = {}


def lowers(names: str) -> Callable[[AnyLowering], AnyLowering]:
    def register(lowering: AnyLowering) -> AnyLowering:
        LOWERINGS.update(dict.fromkeys(names.split(), lowering))
        return lowering

    return register


def find_lowering(op: object) -> Lowering | None:
    namespace, _, name = str(op).partition(".")
    if namespace != "aten":
        return None
    return LOWERINGS.get(name) or LOWERINGS.get(name.partition(".")[0])
