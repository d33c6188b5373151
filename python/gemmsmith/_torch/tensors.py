"""Questions and conversions for PyTorch's tensors. Nothing here imports a tracer or a lowering."""

from typing import Any

import torch
from torch import Tensor

from gemmsmith._arrays import Array, is_bfloat16


def is_dense(value: Any) -> bool:
    """Whether it is an ordinary strided tensor, of no subclass that could change its ops."""
    is_plain = type(value) in (Tensor, torch.nn.Parameter)
    return is_plain and value.layout == torch.strided and not value.is_nested


def is_narrow(value: Any) -> bool:
    """Whether it is a tensor of 16-bit floats on the CPU."""
    return is_dense(value) and value.is_cpu and value.dtype in (torch.float16, torch.bfloat16)


def wide_stand_in(tensor: Tensor) -> Tensor:
    """An f32 tensor to trace with. Its memory is never touched, and so takes no room."""
    wide = torch.empty_strided(tensor.shape, tensor.stride(), dtype=torch.float32, device="cpu")
    wide = Tensor._make_subclass(type(tensor), wide, tensor.requires_grad)
    vars(wide).update(vars(tensor))
    return wide


def as_real(tensor: Tensor) -> Tensor:
    """A complex tensor gets a last dimension, for its two parts."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def from_numpy(array: Array) -> Tensor:
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)
