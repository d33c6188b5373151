"""Traces what nn.TransformerEncoder gives in eager mode, where it has a path that tracers skip.

Given a padding mask, it packs the sequences into a nested tensor, and pads its result with zeros.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch._dynamo.symbolic_convert import InliningInstructionTranslator
from torch._dynamo.variables import UserFunctionVariable

from gemmsmith._torch.fingerprint import is_pytorchs


def _packs_sequences(encoder: Any, src: Tensor, mask: Tensor | None) -> bool:
    """PyTorch's conditions, but for that on the padding mask's values."""
    first = encoder.layers[0]
    return bool(
        torch.backends.mha.get_fastpath_enabled()
        and getattr(encoder, "use_nested_tensor", False)
        and not first.training
        and src.dim() == 3
        and mask is None
        and not torch.is_autocast_enabled()
        and not torch.overrides.has_torch_function((src, *first.parameters()))
        and not (
            torch.is_grad_enabled() and any(x.requires_grad for x in (src, *first.parameters()))
        )
    )


def _encode(
    forward: Callable[..., Tensor],
    encoder: Any,
    src: Tensor,
    mask: Tensor | None = None,
    src_key_padding_mask: Tensor | None = None,
    is_causal: bool | None = None,
) -> Tensor:
    if src_key_padding_mask is None or not _packs_sequences(encoder, src, mask):
        return forward(encoder, src, mask, src_key_padding_mask, is_causal)
    padded = src_key_padding_mask != 0
    # PyTorch takes the padding to be at the ends, and packs nothing if it finds otherwise.
    zeroed = torch.arange(src.shape[1], device=src.device) >= (~padded).sum(1, keepdim=True)
    if getattr(encoder, "mask_check", True):
        zeroed = zeroed & (zeroed == padded).all()
    else:
        padded = zeroed
    for layer in encoder.layers:
        src = layer(src, src_mask=None, is_causal=is_causal is True, src_key_padding_mask=padded)
    src = src.masked_fill(zeroed[..., None], 0)
    return src if encoder.norm is None else encoder.norm(src)


@contextlib.contextmanager
def following_eager_fast_paths() -> Iterator[None]:
    """For the holder of the tracers' lock."""
    original = InliningInstructionTranslator.inline_call

    def inline(caller: Any, function: Any, args: list[Any], *rest: Any, **options: Any) -> Any:
        code = function.get_code()
        is_encoder = code.co_qualname == "TransformerEncoder.forward" and is_pytorchs(code)
        if is_encoder and caller.f_code is not _encode.__code__:
            plain = UserFunctionVariable(function.get_function())
            function, args = UserFunctionVariable(_encode), [plain, *args]
        return original(caller, function, args, *rest, **options)

    with mock.patch.object(InliningInstructionTranslator, "inline_call", inline):
        yield
