"""Reasons about sizes that may be symbols.

Comparing a SymInt in Python, or passing it to `int` or `range`, adds a guard to the trace, so that
the answer holds for every call that the trace serves. The functions here add none, unless they say.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx.experimental import symbolic_shapes

Size: TypeAlias = int | torch.SymInt
Shape: TypeAlias = tuple[Size, ...]
Scalar: TypeAlias = bool | int | float | torch.SymInt | torch.SymFloat | torch.SymBool
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


def known(condition: Any) -> bool:
    """Whether the condition holds for every call that the trace serves so far."""
    return bool(symbolic_shapes.statically_known_true(condition))


def formula(number: Any) -> Any:
    """A sympy expression for a symbolic number, which can be hashed. Others stay as they are."""
    return number.node.expr if isinstance(number, SYMBOLIC) else number


def plain(size: Size) -> Size:
    """An int, if the guards leave it only one value."""
    if isinstance(size, torch.SymInt) and size.node.expr.is_number:
        return int(size.node.expr)
    return size


def same(a: Size, b: Size) -> bool:
    return bool(formula(plain(a)) == formula(plain(b)))


def same_shape(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def is_static(sizes: Iterable[Size]) -> bool:
    return not any(isinstance(plain(size), torch.SymInt) for size in sizes)


def follows_from_sizes(value: object) -> bool:
    """Whether it is a symbolic number that no tensor's contents decide."""
    return isinstance(value, SYMBOLIC) and not symbolic_shapes.free_unbacked_symbols(value)


def typical(size: Size) -> int:
    """Its value in a call like the traced one, but with no varying size of 1."""
    if not isinstance(size, torch.SymInt):
        return size
    values, expression = size.node.shape_env.backed_var_to_val, size.node.expr
    return int(expression.xreplace({s: max(values[s], 2) for s in expression.free_symbols}))


def broadcast_shapes(*shapes: Sequence[Size]) -> Shape:
    """For shapes that PyTorch has found to be compatible. It may add a guard."""
    common: list[Size] = [1] * max(map(len, shapes))
    for shape in shapes:
        for dim, size in enumerate(map(plain, shape), len(common) - len(shape)):
            if not (same(size, 1) or same(size, common[dim])) and common[dim] == 1:
                common[dim] = size
    return tuple(common)


def slice_span(size: Size, start: Size | None, stop: Size | None, step: Size) -> tuple[Size, Size]:
    """The first index and the length of a slice, by Python's rules. It may add guards."""

    def clamped(index: Size) -> Size:
        if index < 0:
            return index + size if index + size >= 0 else 0
        return index if not known(index >= torch.iinfo(torch.int64).max) and index <= size else size

    first, end = 0 if start is None else clamped(start), size if stop is None else clamped(stop)
    return plain(first), plain((end - first + step - 1) // step) if end >= first else 0


def memory_order(tensor: torch.Tensor) -> list[int]:
    """The dimensions, from the outermost to the innermost."""
    dims = list(range(tensor.ndim))
    shape, strides = (list(map(typical, each)) for each in (tensor.shape, tensor.stride()))
    if torch.empty_strided(shape, strides, device="meta").is_contiguous():
        return dims
    return sorted(dims, key=strides.__getitem__, reverse=True)
