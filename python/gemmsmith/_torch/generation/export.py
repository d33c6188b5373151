"""Saves a generating model as executables, for a program with only the runtime library."""

import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import gemmsmith
from gemmsmith._arrays import torch_to_numpy
from gemmsmith._compile import compile_to_file
from gemmsmith._errors import Error
from gemmsmith._export import save_tensors
from gemmsmith._files import write_by_rename
from gemmsmith._torch.generation import step
from gemmsmith._torch.generation.compiled_steps import Extent, argument_shapes, one_bound
from gemmsmith._torch.generation.obstacles import obstacle_in_model
from gemmsmith._torch.generation.signature import CONTEXT, Form
from gemmsmith._torch.generation.tensors import activation_type, named_tensors


class _Encoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.encoder = model.get_encoder()

    def forward(self, source: Tensor) -> Tensor:
        states: Tensor = self.encoder(source)[0]
        return states.to(activation_type(states))


def _save_encoder(
    model: Any, example: Tensor, folder: Path, length: int, options: Mapping[str, Any]
) -> Tensor:
    """Returns the example's states. Only a source of tokens varies in length."""
    encoder = _Encoder(model).eval()
    lengths = {1: torch.export.Dim("s", max=length)}
    sizes = None if example.is_floating_point() else (lengths,)
    exported = gemmsmith.export(encoder, example, dynamic_shapes=sizes)
    compile_to_file(
        folder / "encoder.gsx",
        exported.mlir,
        exported.weights,
        shapes=exported.shapes,
        ranges=exported.ranges,
        **options,
    )
    save_tensors(folder / "encoder.safetensors", exported.weights)
    with torch.no_grad():
        states: Tensor = encoder(example)
    return states


def export(
    model: Any, example: Tensor, folder: Path, length: int, options: Mapping[str, Any]
) -> None:
    """For one sequence of up to `length` tokens. `example` is a source for the encoder.

    `options` may also have `cpu` or `target`, since nothing is loaded.
    """
    if obstacle := obstacle_in_model(model):
        raise Error(f"cannot export {type(model).__name__}'s generation: {obstacle}")
    folder.mkdir(parents=True, exist_ok=True)
    width, states = 0, 1
    if has_encoder := model.config.is_encoder_decoder:
        _, count, width = _save_encoder(model, example, folder, length, options).shape
        states = count if example.is_floating_point() else length

    tensors, weights = named_tensors(model), dict[str, Any]()
    for name, most_new in (("prefill", length), ("decode", 1)):
        form = Form(False, most_new > 1, masked=False, positioned=False, state_width=width)
        trace = step.trace(model, form, {"q": 2, "t": 4, "s": 3})
        for q, t, s in itertools.product({min(2, most_new), most_new}, range(length), (1, states)):
            if q <= t + 1 and not trace.holds({"q": q, "t": t + 1, "s": s}):
                raise Error(f"{name} cannot serve every length, since it needs {trace.guard}")
        compile_to_file(
            folder / f"{name}.gsx",
            trace.mlir,
            trace.weights,
            context=CONTEXT[:has_encoder],
            shapes=argument_shapes(trace, 1, length),
            **one_bound(trace, Extent(1, most_new, length, states)),
            **options,
        )
        weights |= {key: torch_to_numpy(tensors[key]) for key in trace.weights}
    save_tensors(folder / "decoder.safetensors", weights)

    config = model.generation_config
    start = config.decoder_start_token_id
    start = config.bos_token_id if start is None else start
    ends = (
        [] if config.eos_token_id is None else torch.tensor(config.eos_token_id).view(-1).tolist()
    )
    text = " ".join(map(str, [start if has_encoder else -1, *ends])) + "\n"
    write_by_rename(folder / "special_tokens.txt", lambda path: path.write_text(text))
