"""The table of ATen ops that have a StableHLO spelling."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from gemmsmith._torch.graph import Graph, Operand, Value
from gemmsmith._torch.sizes import Shape


@dataclass(frozen=True)
class Result:
    """What PyTorch says that an op returns; of several results, the first."""

    graph: Graph
    shape: Shape
    dtype: torch.dtype
    example: torch.Tensor  # It has the strides and the device, but no values.
    node: torch.fx.Node

    def cast(self, operand: Operand, dtype: torch.dtype | None = None) -> Value:
        if isinstance(operand, Value):
            return operand.to(dtype or self.dtype)
        return self.graph.full((), operand, dtype or self.dtype)


# Takes a Result, and then every argument of the op's schema, in order. What it returns is
# converted and reshaped to what PyTorch expects. Trailing results may be left out, in which case a
# model that uses one gets the op's decomposition, or is refused.
Lowering = Callable[..., Value | Sequence[Value]]
AnyLowering = TypeVar("AnyLowering", bound=Lowering)

# By an overload's name, such as "aten.max.dim", or by that of all of them, such as "aten.add".
LOWERINGS: dict[str, Lowering] = {}
_NAMESPACES = ("aten.", "prims.", "transformers.")


def lowers(names: str) -> Callable[[AnyLowering], AnyLowering]:
    def register(lowering: AnyLowering) -> AnyLowering:
        for name in names.split():
            LOWERINGS[name if name.startswith(_NAMESPACES) else f"aten.{name}"] = lowering
        return lowering

    return register


def find_lowering(op: object) -> Lowering | None:
    name = str(op)
    return LOWERINGS.get(name) or LOWERINGS.get(name.rpartition(".")[0])
