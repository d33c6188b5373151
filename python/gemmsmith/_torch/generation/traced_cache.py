"""The cache that a model meets as it is traced, whose layers stand for a function's arguments."""

from typing import Any

import torch
import transformers
from torch import Tensor
from torch.fx import Node
from transformers import cache_utils

from gemmsmith._errors import Error
from gemmsmith._torch.convert import Lookup
from gemmsmith._torch.generation.kv_cache import Slot, empty_cache
from gemmsmith._torch.generation.signature import Form
from gemmsmith._torch.graph import Value
from gemmsmith._torch.sizes import Size, plain


@torch.library.custom_op("gemmsmith::append", mutates_args=())  # type: ignore[untyped-decorator]
def _append(new: Tensor, slot: int, start: int) -> Tensor:
    """Writes `new` into a slot of the cache from the token `start`, and gives all up to its end."""
    raise Error("gemmsmith::append is only traced")


@_append.register_fake  # type: ignore[untyped-decorator]
def _(new: Tensor, slot: int, start: int) -> Tensor:
    rows, heads, count, width = new.shape
    return new.new_empty(rows, heads, start + count, width)


def lower_append(node: Node, lookup: Lookup, cache: list[Value]) -> Value:
    """Also replaces the slot in `cache` by its new value."""
    new, slot, start = torch.fx.node.map_arg(node.args, lookup)
    graph, old = new.graph, cache[slot]
    starts = [graph.full((), n, torch.int64) for n in (0, 0, start, 0)]
    cache[slot] = whole = graph.emit(
        "dynamic_update_slice", [old, new, *starts], old.shape, old.dtype
    )
    rows, _, length, _ = map(plain, node.meta["val"].shape)
    filled: Value = whole.narrow(0, 0, rows).narrow(2, 0, length)
    return filled


class _Layer(cache_utils.DynamicLayer):
    """Answers as a DynamicLayer with `past` tokens would, of which it keeps the last `kept`."""

    def __init__(self, index: int, window: int | None, past: Size, kept: Size, slots: list[Slot]):
        super().__init__()
        self.is_initialized = False
        self.is_sliding, self.sliding_window = window is not None, window
        self._index, self._length, self._kept, self._slots = index, past, kept, slots

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if self.is_initialized or keys.ndim != 4 or values.ndim != 4:
            raise Error("it does not append keys and values to each layer of its cache once")
        self.is_initialized = True
        whole = []
        for new in (keys, values):
            whole.append(_append(new, len(self._slots), self._kept))
            dtype = str(new.dtype).removeprefix("torch.")
            heads, width = int(new.shape[1]), int(new.shape[3])
            self._slots.append(Slot(self._index, heads, width, dtype, self.sliding_window))
        self.keys, self.values = whole
        self._length, self._kept = self._length + keys.shape[2], self._kept + keys.shape[2]
        return self.keys, self.values

    def get_seq_length(self) -> Size:
        return self._length

    def get_mask_sizes(self, query_length: Size) -> tuple[Size, Size]:
        return self._kept + query_length, self._length - self._kept

    def get_max_length(self) -> int:
        return self.sliding_window or -1


class _CrossLayer(cache_utils.DynamicLayer):
    """It starts empty on every step, and the compiler moves its projections into the context."""

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        self.keys, self.values, self.is_initialized = keys, values, True
        return keys, values


def traced_cache(model: Any, form: Form, past: Size, slots: list[Slot]) -> Any:
    cache = empty_cache(model)
    for index, layer in enumerate(cache.layers):
        if type(layer) in (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer):
            window: Any = getattr(layer, "sliding_window", None)
            kept = window - 1 if window in form.windows else past
            cache.layers[index] = _Layer(index, window, past, kept, slots)
        elif type(layer) is not cache_utils.DummyLayer:
            raise Error(f"its cache has a {type(layer).__name__}")
    if not form.state_width:
        return cache
    cross = transformers.DynamicCache()
    cross.layers = [_CrossLayer() for _ in cache.layers]
    return transformers.EncoderDecoderCache(cache, cross)
