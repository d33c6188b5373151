"""How near a quantised engine's answers are to PyTorch's in f32.

A decoder is scored in a process of its own: python -m benchmarks.serving.accuracy ENGINE JOB FOLDER
"""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import Array
from benchmarks.serving.engines import file_of
from benchmarks.serving.jobs import JOBS, Job, model_class, tokens_of_text

SCORED_TOKENS = 2000
LOG_PROBABILITIES = "log_probabilities.npy"


def _gemmsmith(job: Job, folder: Path, tokens: list[int]) -> Any:
    import torch

    import gemmsmith

    model = model_class(job).from_pretrained(job.model, dtype="auto").eval()
    fast = gemmsmith.optimize(model, quantize=job.quantize, device="cpu", autotune_level=0)
    with torch.no_grad():
        return fast(torch.tensor([tokens]), use_cache=False).logits[0]


def _ctranslate2(job: Job, folder: Path, tokens: list[int]) -> Any:
    import ctranslate2

    path = str(folder / file_of("ctranslate2", job))
    model = ctranslate2.Generator(path, compute_type=job.quantize)
    return np.array(model.forward_batch([tokens]))[0]


def _llama_cpp(job: Job, folder: Path, tokens: list[int]) -> Any:
    import llama_cpp as llama

    llama.llama_backend_init()
    path = bytes(folder / file_of("llama.cpp", job))
    model = llama.llama_model_load_from_file(path, llama.llama_model_default_params())
    settings = llama.llama_context_default_params()
    settings.n_ctx = settings.n_batch = len(tokens)
    settings.n_threads = settings.n_threads_batch = 2
    context = llama.llama_init_from_model(model, settings)
    batch = llama.llama_batch_init(len(tokens), 0, 1)
    batch.n_tokens = len(tokens)
    for i, token in enumerate(tokens):
        batch.token[i], batch.pos[i], batch.logits[i] = token, i, True
        batch.n_seq_id[i], batch.seq_id[i][0] = 1, 0
    if status := llama.llama_decode(context, batch):
        raise RuntimeError(f"llama_decode returned {status}")
    words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))
    return np.ctypeslib.as_array(llama.llama_get_logits(context), (len(tokens), words))


def _divergence(engine: str, job: Job, folder: Path) -> float:
    """The mean KL divergence of the engine's next-token distributions from PyTorch's."""
    run = {"gemmsmith": _gemmsmith, "ctranslate2": _ctranslate2, "llama.cpp": _llama_cpp}[engine]
    logits = np.asarray(run(job, folder, tokens_of_text(job, SCORED_TOKENS)))
    divergences = []
    for own, true in zip(logits, np.load(folder / LOG_PROBABILITIES, "r"), strict=True):
        shifted = own.astype(np.float64) - own.max()
        divergences.append(np.exp(true) @ (true - shifted + np.log(np.exp(shifted).sum())))
    return float(np.mean(divergences))


def describe(
    engine: str, name: str, folder: Path, results: Sequence[Array], expected: Sequence[Array]
) -> str:
    pairs = list(zip(results, expected, strict=True))
    if JOBS[name].kind == "encoder":
        norm = np.linalg.norm
        cosines = [np.mean((a * b).sum(1) / norm(a, axis=1) / norm(b, axis=1)) for a, b in pairs]
        return f"cosine {np.mean(cosines):.4f}"
    if JOBS[name].kind == "translator":
        return f"{np.mean([np.cumprod(a == b).mean() for a, b in pairs]):.0%} of tokens"
    words = [sys.executable, "-m", __name__, engine, name, str(folder)]
    printed = subprocess.run(words, check=True, capture_output=True, text=True).stdout
    return f"KL {float(printed.split()[-1]):.4f}"


if __name__ == "__main__":
    print(_divergence(sys.argv[1], JOBS[sys.argv[2]], Path(sys.argv[3])))
