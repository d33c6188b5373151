"""Writes a workload's files: python -m benchmarks.prepare FOLDER NAME WEIGHT_ARGS PART

The part "stablehlo" is model.mlir, weights.safetensors, input*.npy and bytes.txt, which counts the
bytes that a call must read. The other parts are named after the engines that need them.
"""

import logging
import math
import re
import shutil
import sys
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

from benchmarks.engines import Array, load_inputs

if TYPE_CHECKING:
    from benchmarks.cases import Case


def _save(folder: Path, weights: dict[int, Array], inputs: list[Array], weight_bytes: int) -> None:
    save_file({f"arg{i}": value for i, value in weights.items()}, folder / "weights.safetensors")
    for i, value in enumerate(inputs):
        np.save(folder / f"input{i}.npy", value)
    (folder / "bytes.txt").write_text(str(weight_bytes + sum(value.nbytes for value in inputs)))


def _write_stablehlo(folder: Path, case: "Case") -> None:
    import gemmsmith

    inputs = case.inputs()
    exported = case.export(inputs) if case.export else gemmsmith.export(case.module, inputs)
    (folder / "model.mlir").write_text(exported.mlir)
    read = sum(case.reads(name) * value.nbytes for name, value in exported.weights.items())
    _save(folder, dict(enumerate(exported.weights.values())), [*exported.inputs.values()], read)


def _random(tensor_type: str, is_weight: bool, random: np.random.Generator) -> Array:
    *sizes, element = tensor_type.split("x")
    shape = [int(size) for size in sizes]
    if "f" not in element:
        dtype = "bool" if element == "i1" else element.replace("i", "int")
        return np.asarray(random.integers(0, 2, shape)).astype(dtype)
    scale = 1 / math.sqrt(min(shape[-2:], default=1) or 1) if is_weight else 1
    values = np.asarray(random.standard_normal(shape, np.float32) * np.float32(scale))
    return values.astype(ml_dtypes.bfloat16 if element == "bf16" else f"float{element[1:]}")


def _write_file(folder: Path, model: Path, weight_args: str) -> None:
    header = re.search(r"func\.func (?:public )?@main\((.*?)\) -> ", model.read_text(), re.DOTALL)
    if header is None:
        sys.exit(f"benchmark: error: {model} has no function @main")
    ranges = re.findall(r"arg(\d+)(?:-arg(\d+))?", weight_args)
    declared = {i for low, high in ranges for i in range(int(low), int(high or low) + 1)}
    random = np.random.default_rng(0)
    types = re.findall(r"%\w+: tensor<(\w+)>", header[1])
    values = {i: _random(text, i in declared, random) for i, text in enumerate(types)}
    weights = {i: values.pop(i) for i in list(values) if i in declared}
    shutil.copyfile(model, folder / "model.mlir")
    _save(folder, weights, [*values.values()], sum(value.nbytes for value in weights.values()))


def _write_onnx(folder: Path, case: "Case") -> None:
    import torch

    inputs = tuple(map(torch.from_numpy, load_inputs(folder)))
    names = [f"input{i}" for i in range(len(inputs))]
    with torch.no_grad():
        torch.onnx.export(
            case.module, inputs, folder / "model.onnx", input_names=names, verbose=False
        )


class _NumberedVocabulary:
    """As much of a tokenizer as CTranslate2's converter reads. Each token is its own number."""

    bos_token, eos_token, unk_token = "0", "2", "3"

    def __init__(self, size: int) -> None:
        self.size = size

    def get_vocab(self) -> dict[str, int]:
        return {str(i): i for i in range(self.size)}

    def convert_ids_to_tokens(self, token: int) -> str:
        return str(token)


def _write_ctranslate2(folder: Path, case: "Case") -> None:
    from ctranslate2.converters import transformers

    model: Any = case.module.model
    model.config.normalize_before = False
    spec = transformers.BartLoader()(model, _NumberedVocabulary(model.config.vocab_size))
    spec.validate()
    spec.optimize(quantization="float32")
    (folder / "ctranslate2").mkdir(exist_ok=True)
    spec.save(str(folder / "ctranslate2"))


def main(folder: Path, name: str, weight_args: str, part: str) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    if name.endswith(".mlir"):
        _write_file(folder, Path(name), weight_args)
        return
    from benchmarks import cases

    case = cases.build(name)
    writers = {
        "stablehlo": _write_stablehlo,
        "onnx": _write_onnx,
        "ctranslate2": _write_ctranslate2,
    }
    writers[part](folder, case)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
