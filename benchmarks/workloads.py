"""What is measured. Building a workload imports the frameworks, so that is left to cases.py."""

import re
from dataclasses import dataclass

# Ours and XLA run the same StableHLO file. The others run the PyTorch module, or its ONNX export.
ENGINES = ("gemmsmith", "xla", "torch", "torch.compile", "onnxruntime", "openvino", "ctranslate2")
# It searches in its own way, so it is timed but never counts as the fastest peer.
INFORMATIONAL = "ctranslate2"

REWRITES = (
    "share-beams",
    "fuse-baddbmm",
    "fold-kv-projections",
    "fuse-attention",
    "batch-small-ops",
    "fuse-epilogues",
    "drop-contiguous",
)
# With a rewrite's name after it, an engine: Gemmsmith with that rewrite disabled.
WITHOUT = "gemmsmith-without-"
ONE_THREAD = "gemmsmith-on-one-thread"

BEAMS = 4
GENERATED_LENGTH = 16


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    engines: tuple[str, ...] = ENGINES[:6]


WORKLOADS = (
    Workload("sd_bmm", "Stable Diffusion P.V, 16x4096x4096x40"),
    Workload("sd_attention", "Stable Diffusion attention, 16x4096x40"),
    Workload("beam_attention", "Cross-attention, 8 sources x 4 beams"),
    Workload("bart_step", "BART-base beam step, 2x512, 4 beams"),
    Workload("bart_generate", "BART-base beam search, 16 tokens", (*ENGINES[:3], INFORMATIONAL)),
    Workload("bert", "BERT-base, 1x128"),
    Workload("t5", "T5-small, 128 to 32"),
    Workload("gpt2_decode", "GPT-2 decode step, 128 cached"),
    Workload("eigh_100000x2", "eigh, 100000 of 2x2", ENGINES[:3]),
    Workload("eigh_100000x3", "eigh, 100000 of 3x3", ENGINES[:3]),
    Workload("eigh_128x32", "eigh, 128 of 32x32", ENGINES[:3]),
)


def find(name: str) -> Workload | None:
    """Also knows other sizes, as bert_BATCHxLENGTH and eigh_BATCHxSIZE, and StableHLO files."""
    if name.endswith(".mlir"):
        return Workload(name, name.rpartition("/")[2], engines=ENGINES[:2])
    for workload in WORKLOADS:
        if workload.name == name:
            return workload
    if sized := re.fullmatch(r"(bert|eigh)_[1-9]\d*x[1-9]\d*", name):
        return Workload(name, name, engines=ENGINES[: 6 if sized[1] == "bert" else 3])
    return None
