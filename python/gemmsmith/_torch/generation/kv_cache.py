"""The memory of a K/V cache, and the copies that let beams change places in it."""

import contextlib
import math
import mmap
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor

# Linux's flag for memory that is only promised. The module mmap names it from Python 3.13.
_MAP_NORESERVE = 0x4000


class Slot(NamedTuple):
    """The keys or the values of one layer."""

    layer: int
    heads: int
    width: int
    dtype: str
    window: int | None  # How many of the last tokens the layer sees, if not all.


def empty_cache(model: Any) -> Any:
    """The cache of self-attention that transformers would start with."""
    return transformers.DynamicCache(config=model.config.get_text_config(decoder=True))


def _allocate(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    if device.type != "cpu":
        return torch.empty(shape, dtype=dtype, device=device)
    # Only the pages that tokens reach take memory. With huge pages, each head would take one.
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    memory = mmap.mmap(-1, math.prod(shape) * dtype.itemsize, flags)
    with contextlib.suppress(OSError):  # The kernel has no huge pages.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(memory, dtype=dtype).view(shape)


def _cheapest(tensor: Tensor) -> Any:
    """NumPy slices faster than PyTorch, and copies on one thread."""
    return tensor.numpy() if tensor.is_cpu and tensor.dtype != torch.bfloat16 else tensor


class KvCache:
    """Each slot is an array of [rows, heads, capacity, width]."""

    def __init__(
        self, slots: Sequence[Slot], rows: int, capacity: int, device: torch.device
    ) -> None:
        self.slots, self.rows, self.capacity = tuple(slots), rows, capacity
        self._device = device
        self._flat: dict[int, Any] = {}
        self._stacks = []  # Slots of one kind share an array, so that one copy serves them all.
        for heads, width, dtype in {(slot.heads, slot.width, slot.dtype) for slot in slots}:
            members = [i for i, slot in enumerate(slots) if slot[1:4] == (heads, width, dtype)]
            # The spare head is room for `arguments` to shift a slot.
            shape = len(members), rows * heads + 1, capacity, width
            memory = _allocate(shape, getattr(torch, dtype), device)
            self._stacks.append(_cheapest(memory[:, :-1].unflatten(1, (rows, heads))))
            self._flat |= dict(zip(members, map(_cheapest, memory.flatten(1)), strict=True))
        self._whole = {rows: [self._view(i, rows, 0) for i in range(len(slots))]}

    def _view(self, index: int, rows: int, first: int) -> Any:
        slot = self.slots[index]
        shape = rows, slot.heads, self.capacity, slot.width
        return self._flat[index][first * slot.width :][: math.prod(shape)].reshape(shape)

    def arguments(self, rows: int, past: int, windows: frozenset[int]) -> list[Any]:
        """The first `rows` of each slot. One with a window in `windows` starts where that does."""
        if rows not in self._whole:
            self._whole[rows] = [self._view(i, rows, 0) for i in range(len(self.slots))]
        if not windows:
            return self._whole[rows]
        return [
            self._view(i, rows, past + 1 - slot.window) if slot.window in windows else whole
            for i, (slot, whole) in enumerate(zip(self.slots, self._whole[rows], strict=True))
        ]

    def copy(self, source: int, target: int, start: int, stop: int) -> None:
        """Copies some tokens from one row to another."""
        for stack in self._stacks:
            stack[:, target, :, start:stop] = stack[:, source, :, start:stop]

    def grown(self, capacity: int, rows: int, length: int) -> "KvCache":
        """A larger one, with the first `length` tokens of the first `rows`."""
        new = KvCache(self.slots, self.rows, capacity, self._device)
        for i in range(len(self.slots)):
            new._view(i, rows, 0)[:, :, :length] = self._view(i, rows, 0)[:, :, :length]
        return new

    def read(self, index: int, rows: Sequence[int], length: int) -> Tensor:
        return torch.as_tensor(self._view(index, self.rows, 0)[list(rows), :, :length])
