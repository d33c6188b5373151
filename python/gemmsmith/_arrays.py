"""Describes tensors, and readies the frameworks' arrays for the native module."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gemmsmith import _native
from gemmsmith._errors import InvalidArgumentError

Array = NDArray[Any]
Role = Literal["weight", "context", "call"]

VARIES = -1  # A size that a symbolic model leaves open.
# Both are in the order of the C API's constants. Element types start at 1.
ROLES: tuple[Role, ...] = ("weight", "context", "call")
_DTYPES = ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", None, "f4", "f8")
_NIBBLES = {"int4": np.int8, "uint4": np.uint8}


def bfloat16() -> np.dtype[Any]:
    """Importing it takes most of a second, so that waits until a model has this type."""
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


@dataclass(frozen=True)
class TensorInfo:
    """One of a model's arguments or results."""

    index: int
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    role: Role
    # For each dimension whose size has a range, its least and its greatest.
    ranges: Mapping[int, tuple[int, int]] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        sizes = ["?" if size == VARIES else str(size) for size in self.shape]
        for dimension, (least, most) in self.ranges.items():
            sizes[dimension] = f"{least}:{most}"
        return f"{self.name}: {self.dtype}[{', '.join(sizes)}]"


def describe(values: list[_native._Value]) -> tuple[TensorInfo, ...]:
    return tuple(
        TensorInfo(
            index=i,
            name=name.decode(errors="replace"),
            shape=tuple(shape),
            dtype=np.dtype(_DTYPES[t - 1] or bfloat16()),
            role=ROLES[role],
            ranges={
                d: ends for d, ends in enumerate(zip(least, most, strict=True)) if ends[0] < ends[1]
            },
        )
        for i, (name, t, shape, role, least, most, _) in enumerate(values)
    )


def is_open(info: TensorInfo) -> bool:
    """Whether it has a size that is neither fixed nor in a range."""
    return info.shape.count(VARIES) > len(info.ranges)


class BFloat16Array(np.ndarray[Any, np.dtype[Any]]):
    """A NumPy array that DLPack can export although it holds bf16."""

    def __dlpack__(self, /, **options: Any) -> Any:
        plain = np.asarray(self)
        source: Any = importable(plain) if is_bfloat16(self.dtype) else plain
        return source.__dlpack__(**options)


def _nibbles_as_bytes(array: Array) -> Array:
    """A model takes an i4 in the low bits of a byte, which is how NumPy keeps one."""
    return array.view(_NIBBLES[array.dtype.name]) if array.dtype.name in _NIBBLES else array


def importable(value: Any, info: TensorInfo | None = None) -> object:
    """The same memory, in a form that has DLPack or the buffer protocol.

    Python's own numbers and lists have no type, and take that of `info`.
    """
    if type(value) is np.ndarray and value.dtype.kind in "fiub":  # A decoder passes dozens a step.
        return value
    if isinstance(value, np.ndarray | np.generic):
        array = _nibbles_as_bytes(np.asarray(value))
        return _native.as_bfloat16(array.view(np.uint16)) if is_bfloat16(array.dtype) else array
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return value.detach().resolve_neg() if value.requires_grad or value.is_neg() else value
    if str(getattr(value, "dtype", "")) in _NIBBLES:  # JAX's, which DLPack cannot export.
        return importable(np.asarray(value))
    if info is not None and isinstance(value, bool | int | float | list | tuple):
        return importable(_from_python(value, info))
    return value


def _from_python(value: object, info: TensorInfo) -> Array:
    kinds = {"b": "b", "i": "biu", "u": "biu"}.get(info.dtype.kind, "biuf")
    try:
        if np.asarray(value).dtype.kind not in kinds:
            raise ValueError("the numbers are of another kind")
        return np.asarray(value, dtype=info.dtype)
    except (ValueError, OverflowError) as error:
        raise InvalidArgumentError(f"{info.name} cannot become {info.dtype}: {error}") from None


def _is_mutable(value: Any) -> bool:
    """Whether the array's own library lets it be written. DLPack did not always carry that."""
    if isinstance(value, np.ndarray):
        return value.flags.writeable
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return not (value.is_neg() or (value.requires_grad and torch.is_grad_enabled()))
    if (jax := sys.modules.get("jax")) and isinstance(value, jax.Array):
        return False
    with contextlib.suppress(TypeError, ValueError, BufferError):
        return not memoryview(value).readonly
    for name in ("__cuda_array_interface__", "__array_interface__"):
        if isinstance(data := getattr(value, name, {}).get("data"), tuple):
            return not data[1]
    with contextlib.suppress(AttributeError, TypeError, BufferError):
        # The native module heeds the flag in a capsule of this name.
        if "dltensor_versioned" in repr(value.__dlpack__(max_version=(1, 0))):
            return True
    return hasattr(value, "__setitem__")


def writable(value: Any, info: TensorInfo) -> object:
    """Like `importable`, for an array that is about to receive the result `info`."""
    if type(value) is np.ndarray and value.flags.writeable:
        return importable(value)
    if not _is_mutable(value):
        raise InvalidArgumentError(
            f"{info.name} must be a writable array, which this {type(value).__name__} is not; "
            "pass None to get a new one"
        )
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        # Autograd then notices if it had saved the old values.
        torch.autograd.graph.increment_version(value)
    return importable(value)


def can_overwrite(value: Any) -> bool:
    """Whether a result may be written over this argument."""
    if isinstance(value, np.ndarray):
        return bool(value.flags.writeable and value.flags.c_contiguous)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        return bool(value.is_contiguous() and not value.requires_grad and not value.is_neg())
    return False


def shape_of(value: Any) -> tuple[int, ...]:
    if hasattr(value, "shape"):
        return tuple(value.shape)
    return np.shape(np.from_dlpack(value) if hasattr(value, "__dlpack__") else value)


def torch_to_numpy(tensor: Any) -> Array:
    """It shares the tensor's memory where it can."""
    torch, tensor = sys.modules["torch"], tensor.detach().resolve_neg().cpu()
    is_plain = tensor.dtype != torch.bfloat16
    array: Array = tensor.numpy() if is_plain else tensor.view(torch.int16).numpy().view(bfloat16())
    return array


def on_host(value: Any, info: TensorInfo) -> Array:
    """The value of the argument `info` as a NumPy array, which may share its memory."""
    if isinstance(value, bool | int | float | list | tuple):
        return _from_python(value, info)
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
        value = torch_to_numpy(value)
    elif hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = np.from_dlpack(value, device="cpu")
    array = _nibbles_as_bytes(np.asarray(value))
    if array.dtype != info.dtype:
        raise InvalidArgumentError(f"the model takes {info}, not {array.dtype}; convert it")
    return array
