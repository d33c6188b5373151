"""Notices every write to a tensor, so that work on its values can be kept until then.

A version counter misses writes through `.data`, fused optimisers and inference tensors. Instead the
storage is marked copy-on-write, with no copy to share it. PyTorch removes that mark whenever it
hands out a pointer for writing, and moves nothing. Memory that something else can write at any
time, such as a NumPy array or another process, cannot be watched.
"""

import contextlib
import functools
import gc
import itertools
import sys
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from gemmsmith._locks import hold_during_fork
from gemmsmith._torch.guards import same_views_as

# For starting to watch. Its holder takes no other lock, and so never waits for a compile.
_MARKING = hold_during_fork(threading.RLock())
# For compiling with watched weights, and for binding them. Its holder never starts a trace.
LOCK = hold_during_fork(threading.RLock())

_is_marked = torch._C._is_cow_tensor

# Each marking takes a number. A storage that was written and then marked again for someone else
# looks untouched but for its number, so numbers are compared whenever a new one has been taken.
_numbers = itertools.count(1)
_newest = 0


def _number(tensor: Tensor) -> int | None:
    return getattr(tensor.untyped_storage(), "_gemmsmith_mark", None)


def alias_for_reading(tensor: Tensor) -> Tensor:
    """Keeps the memory alive but not `tensor` itself, and does not count as a user."""
    alias = tensor.detach()
    vars(tensor.untyped_storage()).setdefault("_gemmsmith_readers", WeakIdKeyDictionary())[
        alias
    ] = 1
    return alias


def _readers(storage: torch.UntypedStorage) -> Collection[Tensor]:
    return getattr(storage, "_gemmsmith_readers", ())


def count_users(storage: torch.UntypedStorage) -> int:
    """The tensors that view it."""
    return int(torch._C._storage_Use_Count(storage._cdata)) - 1 - len(_readers(storage))


def _references_to_base(view: Tensor) -> tuple[int, int] | None:
    """From C++ and from Python."""
    base = view._base
    return None if base is None else (base._use_count(), sys.getrefcount(base))


def _has_other_users(tensor: Tensor) -> bool:
    """Loaders leave buffers as views of tensors that nothing else holds, which do not count."""
    with torch.inference_mode(False):
        lone_view = torch.empty(1, device="cpu")[...]
    owns_base = _references_to_base(tensor) == _references_to_base(lone_view)
    return count_users(tensor.untyped_storage()) > 1 + owns_base


def _may_be_exported(tensor: Tensor, views: int) -> bool:
    """A DLPack export, which can be written at any time, holds its tensor from C++, as views do."""
    return not tensor.requires_grad and tensor._use_count() > 1 + views


def _exported_storages(tensors: Sequence[Tensor]) -> set[int]:
    """Searches the heap for exported aliases, unless the tensors have no aliases at all."""
    if any(count_users(tensor.untyped_storage()) > 1 for tensor in tensors):
        tensors = [each for each in gc.get_objects() if type(each) in (Tensor, torch.nn.Parameter)]
    views = Counter(id(view._base) for view in {id(t): t for t in tensors}.values())
    held = (t for t in tensors if _may_be_exported(t, views[id(t)]) and torch._C._has_storage(t))
    return {t.untyped_storage()._cdata for t in held if t not in _readers(t.untyped_storage())}


def _checkpoints() -> list[range]:
    """The addresses of private maps of files, as PyTorch's and safetensors' loaders make.

    They close the file. Python's mmap keeps it open, and its owner may write through the map.
    """
    maps, still_open = [], set(_open_inodes())
    for line in Path("/proc/self/maps").read_bytes().splitlines():
        span, access, _offset, _device, inode, *_ = line.split()
        if access.endswith(b"p") and int(inode) and int(inode) not in still_open:
            maps.append(range(*(int(address, 16) for address in span.split(b"-"))))
    return maps


def _open_inodes() -> Iterator[int]:
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It has been closed since.
            yield descriptor.stat().st_ino


def _mark(tensor: Tensor) -> bool:
    global _newest
    _newest = tensor.untyped_storage()._gemmsmith_mark = next(_numbers)
    try:
        torch._lazy_clone(tensor.detach())
    except RuntimeError:  # PyTorch did not allocate the memory.
        return False
    return True


def _is_watched(tensor: Tensor) -> bool:
    return _is_marked(tensor) and _number(tensor) is not None


def _start(
    tensor: Tensor, exported: Collection[int], checkpoints: Callable[[], list[range]]
) -> bool:
    storage = tensor.untyped_storage()
    # A storage stops being resizable when NumPy gets a view of it, and a foreign one never is.
    shared = not storage.resizable() and _has_other_users(tensor)
    if tensor.numel() == 0 or shared or storage._cdata in exported:
        return False
    if _mark(tensor):
        return True
    address = tensor.const_data_ptr()
    if not any(address in each for each in checkpoints()):
        return False
    with torch.inference_mode(tensor.is_inference()):
        tensor.data = tensor.detach().clone()
    return _mark(tensor)


def start_watching(tensors: Sequence[Tensor]) -> list[bool]:
    """Returns whether each can be watched."""
    with _MARKING:
        exported = _exported_storages([tensor for tensor in tensors if not _is_watched(tensor)])
        checkpoints = functools.cache(_checkpoints)
        return [_is_watched(tensor) or _start(tensor, exported, checkpoints) for tensor in tensors]


def _state(tensor: Tensor) -> object:
    view = tensor.const_data_ptr(), tensor.shape, tensor.stride(), tensor.dtype
    return _is_marked(tensor), _number(tensor), view


class ValueSnapshot:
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
