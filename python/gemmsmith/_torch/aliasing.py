"""Finds tensors that share memory."""

from collections.abc import Collection, Sequence
from types import SimpleNamespace

import numpy as np
from torch import Tensor

# Exact answers for strided views can take exponential time. Real ones need a few steps.
_MOST_WORK = 10_000


def _span(tensor: Tensor) -> tuple[int, int]:
    begin = tensor.const_data_ptr()
    if tensor.is_contiguous():
        return begin, begin + tensor.nbytes
    last = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return begin, begin + (last + 1) * tensor.itemsize


def _share_elements(*tensors: Tensor) -> bool:
    """NumPy reads only the addresses, so they may be a GPU's."""
    interfaces = (
        {
            "version": 3,
            "data": (tensor.const_data_ptr(), True),
            "typestr": f"|V{tensor.itemsize}",
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * tensor.itemsize for stride in tensor.stride()),
        }
        for tensor in tensors
    )
    a, b = (np.asarray(SimpleNamespace(__array_interface__=each)) for each in interfaces)
    try:
        return np.shares_memory(a, b, max_work=_MOST_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def find_overlap(tensors: Sequence[Tensor], written: Collection[int]) -> tuple[int, int] | None:
    """The positions of two tensors with an element in common, at least one of them `written`."""
    open_spans: list[tuple[int, int]] = []
    for (begin, end), i in sorted((_span(tensor), i) for i, tensor in enumerate(tensors)):
        open_spans = [span for span in open_spans if span[0] > begin]
        for _, j in open_spans:
            if (i in written or j in written) and _share_elements(tensors[i], tensors[j]):
                return j, i
        open_spans.append((end, i))
    return None
