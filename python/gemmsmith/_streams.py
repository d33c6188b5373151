"""Orders a model's work after that which makes PyTorch's CUDA tensors.

DLPack can do that only if it is given a stream. JAX waits when it gets none, and PyTorch does not.
"""

import sys
from collections.abc import Iterable
from typing import Any


def _cuda_tensors(values: Iterable[Any]) -> list[Any]:
    if (torch := sys.modules.get("torch")) is None:
        return []
    tensors = (getattr(value, "lent_tensor", value) for value in values)
    return [x for x in tensors if isinstance(x, torch.Tensor) and x.is_cuda]


def stream_for(values: Iterable[Any], stream: int | None) -> int | None:
    """`stream`, or else the current one. PyTorch reuses no value's memory until it has passed."""
    if not (tensors := _cuda_tensors(values)):
        return stream
    cuda, device = sys.modules["torch"].cuda, tensors[0].device
    current = cuda.current_stream(device)
    if stream is not None and stream != current.cuda_stream:
        # 0 and 1 both stand for the default stream.
        current = cuda.ExternalStream(stream, device) if stream > 1 else cuda.default_stream(device)
    for tensor in tensors:
        tensor.record_stream(current)
    return int(current.cuda_stream)


def wait_for(values: Iterable[Any]) -> None:
    """Never waits for the whole device, which fails while any thread captures a graph."""
    for device in {x.device for x in _cuda_tensors(values)}:
        sys.modules["torch"].cuda.current_stream(device).synchronize()
