"""Runs one engine on one job: python -m benchmarks.serving.engines ENGINE JOB FOLDER THREADS

Each engine imports only what it needs itself, and does so before its start is timed.
"""

import json
import os
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import worker
from benchmarks.engines import Array, Call, forget_caches, import_openvino
from benchmarks.serving.jobs import JOBS, Job, Request, answer, comparable, model_class

Answer = Callable[[Request], Any]
Load = Callable[[], Answer]

# What each engine reads in a job's folder.
FILES = {
    "onnxruntime": "model.onnx",
    "openvino": "model.onnx",
    "ctranslate2": "model.ct2",
    "llama.cpp": "model.gguf",
}
REQUESTS = "requests.npz"
CACHE = "gemmsmith-cache"


def file_of(engine: str, job: Job) -> str:
    """CTranslate2 quantises a model as it loads it, and the others read a file of their own."""
    is_own = job.quantize and engine != "ctranslate2"
    return FILES[engine].replace(".", f".{job.quantize}.") if is_own else FILES[engine]


def _gemmsmith(job: Job, folder: Path, threads: int) -> Load:
    import torch
    from transformers import AutoConfig

    import gemmsmith

    forget_caches()
    torch.set_num_threads(threads)
    # transformers imports a model's code when it is first named.
    model_class(job)._model_mapping[type(AutoConfig.from_pretrained(job.model))]

    def load() -> Answer:
        model = model_class(job).from_pretrained(job.model, dtype="auto").eval()
        options: Any = {"device": "cpu", "threads": threads, "cache": folder / CACHE, **job.options}
        fast = gemmsmith.optimize(model, quantize=job.quantize, **options)
        return lambda request: answer(job, fast, request)

    return load


def _onnxruntime(job: Job, folder: Path, threads: int) -> Load:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()

    def load() -> Answer:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(folder / file_of("onnxruntime", job), options)
        return lambda request: session.run(None, request)[0]

    return load


def _openvino(job: Job, folder: Path, threads: int) -> Load:
    compile_file = import_openvino()

    def load() -> Answer:
        runner = compile_file(folder / file_of("openvino", job), threads)
        return lambda request: runner.infer(request)[0]

    return load


def _ctranslate2(job: Job, folder: Path, threads: int) -> Load:
    # Its converters would bring PyTorch, which it does not need to run.
    sys.modules.update(dict.fromkeys(("torch", "transformers")))  # type: ignore[arg-type]
    import ctranslate2

    path, count = folder / FILES["ctranslate2"], job.new_tokens
    settings = {"intra_threads": threads, "compute_type": job.quantize or "float32"}

    def load_encoder() -> Answer:
        encoder = ctranslate2.Encoder(str(path), **settings)

        def encode(request: Request) -> Array:
            rows = zip(request["input_ids"], request["attention_mask"], strict=True)
            unpadded = [ids[mask == 1].tolist() for ids, mask in rows]
            return np.array(encoder.forward_batch(unpadded).last_hidden_state)

        return encode

    def load_generator() -> Answer:
        words = json.loads(next(path.glob("*vocabulary.json")).read_text())
        numbers = {word: i for i, word in enumerate(words)}
        kind = ctranslate2.Generator if job.kind == "decoder" else ctranslate2.Translator
        model = kind(str(path), **settings)

        def generate(request: Request) -> Any:
            prompt = [[words[i] for i in request["input_ids"][0]]]
            if job.kind == "decoder":
                (found,) = model.generate_batch(
                    prompt, min_length=count, max_length=count, include_prompt_in_result=False
                )
                return found.sequences_ids[0]
            (found,) = model.translate_batch(
                prompt, beam_size=job.beams, min_decoding_length=count, max_decoding_length=count
            )
            return [numbers[word] for word in found.hypotheses[0]]

        return generate

    return load_encoder if job.kind == "encoder" else load_generator


def _llama_cpp(job: Job, folder: Path, threads: int) -> Load:
    import llama_cpp as llama

    def load() -> Answer:
        llama.llama_backend_init()
        path = bytes(folder / file_of("llama.cpp", job))
        model = llama.llama_model_load_from_file(path, llama.llama_model_default_params())
        settings = llama.llama_context_default_params()
        settings.n_ctx = 2 * (job.longest + job.new_tokens)
        settings.n_threads = settings.n_threads_batch = threads
        context = llama.llama_init_from_model(model, settings)
        words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(model))

        def generate(request: Request) -> list[int]:
            llama.llama_memory_clear(llama.llama_get_memory(context), False)
            made: list[int] = []
            while len(made) < job.new_tokens:
                new = made[-1:] or request["input_ids"][0].tolist()
                tokens = (llama.llama_token * len(new))(*new)
                if status := llama.llama_decode(
                    context, llama.llama_batch_get_one(tokens, len(new))
                ):
                    raise RuntimeError(f"llama_decode returned {status}")
                logits = np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (words,))
                made.append(int(logits.argmax()))
            return made

        return generate

    return load


# With the package that each comes in.
_SET_UP = {
    "gemmsmith": (_gemmsmith, "gemmsmith"),
    "onnxruntime": (_onnxruntime, "onnxruntime"),
    "openvino": (_openvino, "openvino"),
    "ctranslate2": (_ctranslate2, "ctranslate2"),
    "llama.cpp": (_llama_cpp, "llama_cpp_python"),
}


def read_requests(folder: Path) -> tuple[list[Request], list[Array]]:
    """Also the answers that are expected."""
    with np.load(folder / REQUESTS) as file:
        numbers, keys = range(len(file) // 3), ("input_ids", "attention_mask")
        requests: list[Request] = [{key: file[f"{key}{i}"] for key in keys} for i in numbers]
        return requests, [file[f"expected{i}"] for i in numbers]


def _start(name: str, job: Job, folder: Path, threads: int) -> tuple[Call, Any, list[Array]]:
    requests, _ = read_requests(folder)
    set_up, package = _SET_UP[name]
    load = set_up(job, folder, threads)
    started = time.perf_counter()
    call = load()
    results = [comparable(job, request, call(request)) for request in requests]
    facts = {"version": version(package), "compile_seconds": time.perf_counter() - started}
    return lambda: list(map(call, requests)), facts, results


if __name__ == "__main__":
    _, engine, job_name, job_folder, thread_count = sys.argv
    worker.serve(
        Path(job_folder) / f"{engine}.npz",
        lambda: _start(engine, JOBS[job_name], Path(job_folder), int(thread_count)),
    )
