"""The gemmsmith command."""

import argparse
import importlib
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gemmsmith

_EXPORT_HELP = """\
Writes FOLDER/model.mlir, weights.safetensors and inputs.safetensors, for opt-tool. With --generate
it writes executables instead, from which the runtime library generates text. They are for this
machine, unless --cpu or --target names another.

examples:
  gemmsmith export sentence-transformers/all-MiniLM-L6-v2 -o minilm --length 64
  gemmsmith export distilbert/distilgpt2 -o gpt2 --auto-class AutoModelForCausalLM
  gemmsmith export google/flan-t5-small -o flan --generate
  gemmsmith export google/flan-t5-small -o flan --generate --cpu=x86-64-v3 --threads=8
  gemmsmith export my_model.py:build -o mine
"""


def _from_function(source: str, name: str) -> gemmsmith.Exported:
    sys.path.insert(0, str(Path(source).parent))
    if source.endswith(".py"):
        namespace = runpy.run_path(source)
    else:
        namespace = vars(importlib.import_module(source))
    if not callable(build := namespace.get(name)):
        raise gemmsmith.Error(f"{source} defines no function {name}")
    built = build()
    if isinstance(built, gemmsmith.Exported):
        return built
    if not isinstance(built, tuple) or len(built) != 2:
        raise gemmsmith.Error(f"{name} must return a model and its example inputs")
    return gemmsmith.export(*built)


def _load(options: argparse.Namespace) -> Any:
    import torch
    import transformers

    name = options.auto_class or "AutoModel"
    if options.generate and not options.auto_class:
        config = transformers.AutoConfig.from_pretrained(options.model)
        listens = type(config) in transformers.MODEL_FOR_SPEECH_SEQ_2_SEQ_MAPPING
        head = "SpeechSeq2Seq" if listens else "Seq2SeqLM"
        name = f"AutoModelFor{head if config.is_encoder_decoder else 'CausalLM'}"
    if (loader := getattr(transformers, name, None)) is None:
        raise gemmsmith.Error(f"transformers has no class {name}")
    try:
        return loader.from_pretrained(options.model, dtype=getattr(torch, options.dtype)).eval()
    except ValueError as error:  # Its later lines list every architecture.
        raise gemmsmith.Error(str(error).partition("\n")[0]) from None


def _examples(model: Any, options: argparse.Namespace) -> dict[str, Any]:
    import torch

    config, batch = model.config, options.batch
    torch.manual_seed(0)

    def tokens() -> Any:
        return torch.randint(config.vocab_size, (batch, options.length))

    kind = model.main_input_name
    if kind == "input_ids":
        inputs = {kind: tokens(), "attention_mask": torch.ones_like(tokens())}
    elif kind == "pixel_values":
        size = getattr(config, "image_size", 224)
        inputs = {kind: torch.randn(batch, config.num_channels, size, size, dtype=model.dtype)}
    elif kind == "input_features" and hasattr(config, "num_mel_bins"):
        frames = 2 * config.max_source_positions
        inputs = {kind: torch.randn(batch, config.num_mel_bins, frames, dtype=model.dtype)}
    else:
        raise gemmsmith.Error(f"cannot make an example of {kind}; export FILE.py:FUNCTION instead")
    if config.is_encoder_decoder:
        inputs["decoder_input_ids"] = tokens()
    return inputs


def _from_hugging_face(options: argparse.Namespace) -> gemmsmith.Exported:
    model = _load(options)
    for module in model.modules():  # An encoder and a decoder may each have a copy.
        if hasattr(getattr(module, "config", None), "use_cache"):
            module.config.use_cache = False
    return gemmsmith.export(model, _examples(model, options))


def _export_generation(options: argparse.Namespace) -> None:
    from gemmsmith._torch.generation.export import export

    if options.batch != 1 or options.length < 2:
        raise gemmsmith.Error("--generate is for one sequence, of a --length of at least 2")
    names = ("device", "cpu", "target", "threads", "autotune_level")
    settings = {name: getattr(options, name) for name in names}
    model = _load(options)
    source = _examples(model, options)[model.main_input_name]
    export(model, source, Path(options.output), options.length, settings)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gemmsmith")
    parser.add_argument("--version", action="version", version=gemmsmith.__version__)
    export = parser.add_subparsers(dest="command", required=True).add_parser(
        "export",
        help="save a model for opt-tool",
        description=_EXPORT_HELP,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    export.add_argument(
        "model",
        help="a Hugging Face model's name or folder; or FILE.py:FUNCTION or MODULE:FUNCTION, which "
        "returns a PyTorch module or JAX function and its example inputs",
    )
    export.add_argument("-o", "--output", required=True, metavar="FOLDER")
    hub = export.add_argument_group("Hugging Face models")
    hub.add_argument("--auto-class", help="default AutoModel, or one that generates")
    hub.add_argument("--batch", type=_positive, default=1, help="default %(default)s")
    hub.add_argument("--length", type=_positive, default=128, help="tokens; default %(default)s")
    hub.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    hub.add_argument("--generate", action="store_true", help="for sequences of up to --length")
    compiling = export.add_argument_group("with --generate, as for opt-tool")
    compiling.add_argument("--device")
    compiling.add_argument("--cpu", metavar="NAME", help="another CPU, with --threads cores")
    compiling.add_argument("--target", metavar="sm_NN", help="a GPU that is absent")
    compiling.add_argument("--threads", type=_positive)
    compiling.add_argument("--autotune-level", type=int, choices=range(5))
    return parser


def main(words: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(words)
    source, colon, name = options.model.rpartition(":")
    try:
        if options.generate:
            if colon:
                raise gemmsmith.Error("--generate takes a Hugging Face model's name or folder")
            _export_generation(options)
            return 0
        exported = _from_function(source, name) if colon else _from_hugging_face(options)
        exported.save(options.output)
    except (gemmsmith.Error, OSError, ImportError) as error:
        print(f"gemmsmith: error: {error}", file=sys.stderr)
        return 1
    folder = Path(options.output)
    print(
        f"opt-tool {folder / 'model.mlir'} --weights={folder / 'weights.safetensors'} "
        f"--inputs={folder / 'inputs.safetensors'} --run"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
