"""Checks and times the examples and other pretrained models beside PyTorch. It downloads them."""

import argparse
import operator
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
import transformers
from fastapi.testclient import TestClient

import gemmsmith
from benchmarks.harness import add_timing_options, isolate, time_in_turns
from examples import embedding_service

TOLERANCE = 1e-4
WHISPER = "openai/whisper-tiny"
SENTENCES = [
    "The house is small.",
    "Good morning!",
    "Where is the nearest railway station?",
    "I would like a cup of coffee, please.",
    "The committee will vote on the proposal next week.",
    "She has been learning the piano for three years.",
    "Prices rose by 4.5 percent in 2019.",
    "If it rains tomorrow, we will stay at home and read.",
    "Nobody knew why the lights had gone out.",
    "The river freezes in winter, and children skate on it.",
    "Please close the door when you leave.",
    "We need more time to finish this report.",
    "How much does a ticket to Berlin cost?",
    "The doctor told him to drink more water and to sleep longer.",
    "My brother works in a factory that makes bicycles.",
    "Thank you very much for your help.",
    "The museum is closed on Mondays.",
    "They walked along the beach until the sun went down.",
    "This decision affects farmers in every member state.",
    "Although the journey was long and the train was crowded, we arrived in good spirits and found "
    "that our friends had already cooked dinner for all of us.",
]


def _options(given: argparse.Namespace) -> gemmsmith.Options:
    return gemmsmith.Options(threads=given.threads, autotune_level=given.autotune_level)


def _report(
    name: str,
    verdict: str,
    ours: Callable[[], Any],
    theirs: Callable[[], Any],
    given: argparse.Namespace,
) -> None:
    a, b = (1e3 * x for x in time_in_turns({"ours": ours, "theirs": theirs}, given).values())
    print(f"| {name} | {verdict} | {a:.1f} | {b:.1f} | {b / a:.2f}x |", flush=True)


def _judge(actual: torch.Tensor, expected: torch.Tensor) -> tuple[bool, str]:
    """By the rule of opt-tool's --verify."""
    whole, worst = ((actual - expected).norm(p) / expected.norm(p) for p in (2, torch.inf))
    close = bool(whole <= TOLERANCE and worst <= 5 * TOLERANCE)
    return close, f"error {whole:.1e}, at worst {worst:.1e}"


def _compare(name: str, module: Any, inputs: Any, given: argparse.Namespace) -> bool:
    compiled = gemmsmith.from_torch(module, inputs, **_options(given))
    close, verdict = _judge(compiled(*inputs)[0], module(*inputs)[0])
    _report(name, verdict, lambda: compiled(*inputs), lambda: module(*inputs), given)
    return close


def _whisper_features() -> Any:
    rate = 16000
    seconds = torch.arange(30 * rate) / rate
    sweep = torch.sin(2 * torch.pi * (100 + 60 * seconds) * seconds).numpy()
    extractor = transformers.AutoFeatureExtractor.from_pretrained(WHISPER)
    return extractor(sweep, sampling_rate=rate, return_tensors="pt").input_features


def _same_tokens(
    name: str, head: str, texts: list[str], given: argparse.Namespace, **search: Any
) -> bool:
    """With no texts, it listens to a rising tone."""
    model = getattr(transformers, f"AutoModelFor{head}").from_pretrained(name, dtype=torch.float32)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    requests = [tokenizer(text, return_tensors="pt") for text in texts]
    requests = requests or [{"input_features": _whisper_features()}]

    def run(generator: Any) -> list[Any]:
        return [generator.generate(**request, **search).tolist() for request in requests]

    ours, theirs = partial(run, gemmsmith.optimize(model, **_options(given))), partial(run, model)
    same = sum(map(operator.eq, ours(), theirs()))
    title = ", ".join([name, *(f"{key}={value}" for key, value in search.items())])
    _report(title, f"{same} of {len(requests)} with the same tokens", ours, theirs, given)
    return same == len(requests)


def generate(given: argparse.Namespace) -> bool:
    starts = [sentence[:-1] for sentence in SENTENCES[3:6]]
    tasks = [f"translate English to German: {sentence}" for sentence in SENTENCES[-5:]]
    article = [" ".join(SENTENCES)]
    check = partial(_same_tokens, given=given)
    verdicts = [
        check("HuggingFaceTB/SmolLM2-135M-Instruct", "CausalLM", starts, max_new_tokens=24),
        check("openai-community/gpt2", "CausalLM", starts, max_new_tokens=24),
        check("google-t5/t5-small", "Seq2SeqLM", tasks, num_beams=4, max_length=64),
        check("facebook/bart-large-cnn", "Seq2SeqLM", article, min_length=10, max_length=32),
        check(WHISPER, "SpeechSeq2Seq", [], max_new_tokens=24),
    ]
    return all(verdicts)


def minilm(given: argparse.Namespace) -> bool:
    embedder = embedding_service.Embedder(**_options(given))
    client = TestClient(embedding_service.create_app(embedder))
    texts = ["", *SENTENCES, " ".join(SENTENCES)]

    def served(text: str) -> Any:
        return client.post("/embed", json={"texts": [text]}).json()["embeddings"]

    def unpadded(text: str) -> Any:
        tokens = torch.tensor([embedder.tokenizer.encode(text).ids])
        return embedder.module(tokens)

    with ThreadPoolExecutor(4) as pool:
        answers = torch.tensor(list(pool.map(served, texts)))
    close, verdict = _judge(answers, torch.stack(list(map(unpadded, texts))))
    for length in (16, 128):
        tokens = torch.tensor([embedder.tokenizer.encode(texts[-1]).ids[:length]])
        ours, theirs = (partial(m, tokens) for m in (embedder.compiled, embedder.module))
        _report(f"MiniLM, {length} tokens", verdict, ours, theirs, given)
    return close


def distilgpt2(given: argparse.Namespace) -> bool:
    name = "distilbert/distilgpt2"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, use_cache=False)
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer(" ".join(SENTENCES), return_tensors="pt").input_ids[:, :128]
    return _compare("distilgpt2, 128 tokens", model, (tokens,), given)


def whisper(given: argparse.Namespace) -> bool:
    encoder = transformers.WhisperModel.from_pretrained(WHISPER).encoder
    return _compare("Whisper-tiny encoder, 30 s", encoder, (_whisper_features(),), given)


def main() -> int:
    checks = {check.__name__: check for check in (minilm, distilgpt2, whisper, generate)}
    parser = argparse.ArgumentParser("./dev real-weights", description=__doc__)
    parser.add_argument("models", nargs="*", default=[*checks], help=", ".join(checks))
    add_timing_options(parser, rounds=3)
    parser.add_argument("--autotune-level", type=int, default=4)
    given = parser.parse_args()
    if unknown := set(given.models) - set(checks):
        parser.error(f"there is no model {unknown.pop()!r}")
    isolate(given)
    torch.set_num_threads(given.threads)
    transformers.logging.disable_progress_bar()
    print("| Model | Beside PyTorch | Gemmsmith, ms | PyTorch, ms | Ratio |\n|---|---|---|---|---|")
    with torch.no_grad():
        failed = [name for name in given.models if not checks[name](given)]
    if failed:
        print(f"these differ from PyTorch: {', '.join(failed)}", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
