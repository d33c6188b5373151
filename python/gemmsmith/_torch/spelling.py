"""Spells PyTorch's types and numbers as MLIR's types and attributes."""

from collections.abc import Iterable, Sequence

import torch

from gemmsmith._torch.sizes import Scalar, Size

TYPE_NAMES = {
    torch.bool: "i1",
    torch.int8: "i8",
    torch.int16: "i16",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.uint8: "ui8",
    torch.uint16: "ui16",
    torch.uint32: "ui32",
    torch.uint64: "ui64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
    torch.float32: "f32",
    torch.float64: "f64",
}
INTEGER_OF_SIZE = {2: torch.int16, 4: torch.int32, 8: torch.int64}


def tensor_type(shape: Sequence[Size], dtype: torch.dtype) -> str:
    if dtype not in TYPE_NAMES:
        raise NotImplementedError(f"{dtype} is not supported")
    sizes = ("?x" if isinstance(size, torch.SymInt) else f"{size}x" for size in shape)
    return f"tensor<{''.join(sizes)}{TYPE_NAMES[dtype]}>"


def array(values: Iterable[Size]) -> str:
    """An attribute, so it fixes any size that is a symbol."""
    listed = ", ".join(str(int(value)) for value in values)
    return f"array<i64: {listed}>" if listed else "array<i64>"


def pairs(values: Sequence[Sequence[Size]]) -> str:
    """Likewise, for the amounts of padding before and after each dimension."""
    return f"dense<{[[int(a), int(b)] for a, b in values]}> : tensor<{len(values)}x2xi64>"


def literal(value: Scalar, dtype: torch.dtype) -> str:
    if dtype == torch.bool:
        return "true" if value else "false"
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return str((int(value) - limits.min) % (1 << limits.bits) + limits.min)
    rounded = torch.tensor(float(value), dtype=torch.float64).to(dtype)
    if rounded.isfinite():
        return f"{rounded.item():.17e}"
    bits = int(rounded.view(INTEGER_OF_SIZE[dtype.itemsize]))
    return f"0x{bits % (1 << 8 * dtype.itemsize):X}"
