"""The jobs, their requests, and how a user of transformers runs them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from benchmarks.engines import Array

Request = Mapping[str, Array]  # input_ids and attention_mask.

_MINILM = "sentence-transformers/all-MiniLM-L6-v2"
_SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
_ENCODERS = ("onnxruntime", "openvino", "ctranslate2")
_DECODERS = ("llama.cpp", "ctranslate2")
# Ordinary English that every Debian system has.
_TEXT = Path("/usr/share/common-licenses/GPL-3")


@dataclass(frozen=True)
class Job:
    title: str
    model: str
    kind: Literal["encoder", "decoder", "translator"]
    peers: tuple[str, ...]
    batches: Callable[[list[str]], list[list[str]]]  # Of texts, from all the sentences.
    longest: int = 256  # Each text is cut to this many tokens.
    new_tokens: int = 0
    beams: int = 1
    options: Mapping[str, Any] = field(default_factory=dict)  # For gemmsmith.optimize.
    quantize: Literal["int8", "int4"] | None = None  # Each peer uses its own scheme of that width.


JOBS = {
    "embed": Job(
        "MiniLM, 100 sentences one at a time",
        _MINILM,
        "encoder",
        _ENCODERS,
        lambda sentences: [[sentence] for sentence in sentences[:100]],
    ),
    "embed_one": Job(
        "MiniLM, one sentence", _MINILM, "encoder", (), lambda sentences: [sentences[:1]]
    ),
    "embed_batched": Job(
        "MiniLM, 6 padded batches of 16",
        _MINILM,
        "encoder",
        _ENCODERS,
        lambda sentences: [sentences[i : i + 16] for i in range(0, 96, 16)],
        options={"skip_padding": True},
    ),
    "bert": Job(
        "BERT-base, 128 tokens",
        "google-bert/bert-base-uncased",
        "encoder",
        _ENCODERS,
        lambda sentences: [[" ".join(sentences[:40])]],
        longest=128,
    ),
    "translate": Job(
        "T5-small, 8 sentences, 4 beams, 24 tokens",
        "google-t5/t5-small",
        "translator",
        ("ctranslate2",),
        lambda sentences: [[f"translate English to German: {s}"] for s in sentences[3:11]],
        new_tokens=24,
        beams=4,
    ),
    "decode": Job(
        "SmolLM2-135M, 64 tokens after 8",
        _SMOLLM,
        "decoder",
        _DECODERS,
        lambda sentences: [[" ".join(sentences[:5])]],
        longest=8,
        new_tokens=64,
    ),
    "prefill": Job(
        "SmolLM2-135M, 1 token after 512",
        _SMOLLM,
        "decoder",
        _DECODERS,
        lambda sentences: [[" ".join(sentences[:40])]],
        longest=512,
        new_tokens=1,
    ),
}
JOBS |= {
    f"{name}:int8": replace(JOBS[name], title=f"{JOBS[name].title}, int8", quantize="int8")
    for name in ("bert", "embed", "translate", "prefill", "decode")
}
JOBS["decode:int4"] = replace(
    JOBS["decode"], title=f"{JOBS['decode'].title}, int4", peers=("llama.cpp",), quantize="int4"
)


def tokens_of_text(job: Job, count: int) -> list[int]:
    import transformers

    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(job.model)
    text = " ".join(_TEXT.read_text().split())
    return list(tokenizer(text, truncation=True, max_length=count)["input_ids"])


def make_requests(job: Job) -> list[Request]:
    import transformers

    parts = re.split(r"(?<=[.;]) ", " ".join(_TEXT.read_text().split()))
    sentences = [part for part in parts if part.count(" ") >= 3]
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(job.model)
    encoded = (
        tokenizer(texts, padding=len(texts) > 1, truncation=True, max_length=job.longest)
        for texts in job.batches(sentences)
    )
    return [{key: np.array(e[key]) for key in ("input_ids", "attention_mask")} for e in encoded]


def model_class(job: Job) -> Any:
    import transformers

    head = {"encoder": "", "decoder": "ForCausalLM", "translator": "ForSeq2SeqLM"}[job.kind]
    return getattr(transformers, f"AutoModel{head}")


def answer(job: Job, model: Any, request: Request) -> Any:
    """The hidden states, or the new tokens."""
    import torch

    inputs = {key: torch.from_numpy(value) for key, value in request.items()}
    with torch.no_grad():
        if job.kind == "encoder":
            return model(**inputs).last_hidden_state
        count = job.new_tokens
        search = {"num_beams": job.beams, "min_new_tokens": count, "max_new_tokens": count}
        return model.generate(**inputs, **search, do_sample=False)[0, -count:]


def comparable(job: Job, request: Request, result: Any) -> Array:
    """The rows of padding are each engine's own affair."""
    array = np.asarray(result)
    return array[request["attention_mask"] == 1] if job.kind == "encoder" else array
