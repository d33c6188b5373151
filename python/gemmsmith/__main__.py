"""The gemmsmith command, and the launchers of the tools that the wheel holds."""

import argparse
import importlib
import os
import runpy
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

import gemmsmith

_EXPORT_HELP = """\
Writes FOLDER/model.mlir, weights.safetensors and inputs.safetensors, for opt-tool.

examples:
  gemmsmith export sentence-transformers/all-MiniLM-L6-v2 -o minilm --length 64
  gemmsmith export distilbert/distilgpt2 -o gpt2 --auto-class AutoModelForCausalLM
  gemmsmith export my_model.py:build -o mine
"""


def _launch(name: str) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / name, [name, *sys.argv[1:]])


def opt_tool() -> NoReturn:
    _launch("opt-tool")


def run_tool() -> NoReturn:
    _launch("run-tool")


def autotune_tool() -> NoReturn:
    _launch("autotune-tool")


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


def _from_hugging_face(options: argparse.Namespace) -> gemmsmith.Exported:
    import torch
    import transformers

    if (loader := getattr(transformers, options.auto_class, None)) is None:
        raise gemmsmith.Error(f"transformers has no class {options.auto_class}")
    model = loader.from_pretrained(options.model, dtype=getattr(torch, options.dtype)).eval()
    config, batch = model.config, options.batch
    config.use_cache = False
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
    return gemmsmith.export(model, inputs)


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
    hub.add_argument("--auto-class", default="AutoModel", help="default %(default)s")
    hub.add_argument("--batch", type=_positive, default=1, help="default %(default)s")
    hub.add_argument("--length", type=_positive, default=128, help="tokens; default %(default)s")
    hub.add_argument("--dtype", choices=["float32", "bfloat16", "float16"], default="float32")
    return parser


def main(words: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(words)
    source, colon, name = options.model.rpartition(":")
    try:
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
