"""Notices every write to a tensor, so that work on its values can be kept until then.

A version counter misses writes through `.data`, fused optimisers and inference tensors. Instead the
storage is marked copy-on-write, with no copy to share it. PyTorch removes that mark whenever it
hands out a pointer for writing, and moves nothing. Memory that something else can write at any
time, such as a NumPy array or another process, cannot be watched.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from gemmsmith._torch.guards import same_views_as

_is_marked = torch._C._is_cow_tensor

# Each marking takes a number. A storage that was written and then marked again for someone else
# looks untouched but for its number, so numbers are compared whenever a new one has been taken.
_numbers = itertools.count(1)
_newest = 0


def _number(tensor: Tensor) -> int | None:
    return getattr(tensor.untyped_storage(), "_gemmsmith_mark", None)


def _has_other_users(tensor: Tensor) -> bool:
    storage = tensor.untyped_storage()
    return bool(torch._C._storage_Use_Count(storage._cdata) > 2)  # `tensor`, and `storage` itself.


def _is_private_mapping(tensor: Tensor) -> bool:
    """Whether the memory is a copy of a file that is this process's own, as checkpoints are."""
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, access, _offset, _device, inode, *_ = line.split()
        begin, end = (int(address, 16) for address in span.split(b"-"))
        if begin <= tensor.const_data_ptr() < end:
            return access.endswith(b"p") and inode != b"0"
    return False


def _mark(tensor: Tensor) -> bool:
    global _newest
    _newest = tensor.untyped_storage()._gemmsmith_mark = next(_numbers)
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # PyTorch did not allocate the memory.
        return False
    return True


def start_watching(tensor: Tensor) -> bool:
    """Returns whether the tensor can be watched. For one thread at a time."""
    if _is_marked(tensor) and _number(tensor) is not None:
        return True
    if tensor.numel() == 0:
        return False
    # A storage stops being resizable when NumPy gets a view of it, and a foreign one never is.
    if not tensor.untyped_storage().resizable() and _has_other_users(tensor):
        return False
    if _mark(tensor):
        return True
    if not _is_private_mapping(tensor):
        return False
    with torch.inference_mode(tensor.is_inference()):
        tensor.data = tensor.detach().clone()
    return _mark(tensor)


def _state(tensor: Tensor) -> object:
    view = tensor.const_data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
    return _is_marked(tensor), _number(tensor), view


class Snapshot:
    """The state of some watched tensors, which it does not keep alive."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self._newest = _newest
        self._states = list(map(_state, tensors))
        self._addresses = list(map(Tensor.const_data_ptr, tensors))
        self._same_views = same_views_as(tensors)

    def changed(self, tensors: Sequence[Tensor]) -> list[int]:
        """The positions at which `tensors` may hold other values than the snapshot's did."""
        if (
            all(map(_is_marked, tensors))
            and list(map(Tensor.const_data_ptr, tensors)) == self._addresses
            and self._same_views(*tensors)
            and _newest == self._newest
        ):
            return []
        newest = _newest
        changed = [i for i, tensor in enumerate(tensors) if _state(tensor) != self._states[i]]
        if not changed:
            self._newest, self._same_views = newest, same_views_as(tensors)
        return changed
