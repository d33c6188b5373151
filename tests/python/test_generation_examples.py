"""The examples that generate: in C++ from an export, and behind KServe."""

import os
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import generation_harness
import httpx2
import pytest
from generation_harness import build, prompts

from gemmsmith.__main__ import main

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def generate(tmp_path_factory):
    """The C++ example, linked with the runtime library alone."""
    built = Path(os.environ.get("OPT_TOOL", ROOT / "bazel-bin/tools/opt-tool")).parents[1]
    program, library = tmp_path_factory.mktemp("bin") / "generate", built / "api"
    sources = [ROOT / "examples/embed/generate.cc", library / "libgemmsmith_runtime.so.1"]
    flags = ["-std=c++20", f"-I{ROOT}/include", f"-Wl,-rpath,{library}", "-o", program]
    subprocess.run(["clang++", *sources, *flags], check=True)
    return program


@pytest.mark.parametrize("architecture", ["mistral", "t5"])
def test_a_program_generates_from_an_export(architecture, generate, tmp_path):
    model = build(architecture)
    model.save_pretrained(tmp_path / "checkpoint")
    words = ["export", str(tmp_path / "checkpoint"), "-o", str(tmp_path), "--generate"]
    assert main([*words, "--length", "16", "--device", "cpu", "--autotune-level", "0"]) == 0

    def run(tokens, count):
        command = [generate, tmp_path, str(count), *map(str, tokens)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    for length in (2, 6) if model.config.is_encoder_decoder else (1, 6):
        tokens = prompts(model, [length])["input_ids"]
        given = 1 if model.config.is_encoder_decoder else length
        expected = model.generate(tokens, max_new_tokens=9)[0, given:].tolist()
        assert list(map(int, run(tokens[0].tolist(), 9).stdout.split())) == expected
    too_long = run([5] * 17, 1)
    assert too_long.returncode == 1
    assert "16" in too_long.stderr


def test_kserve_answers_each_instance_of_a_batch(tmp_path, monkeypatch):
    import kserve
    from kserve.protocol.rest.server import RESTServer

    from examples import kserve_predictor

    tokenizer = generation_harness.tokenizer()
    tokenizer.save_pretrained(tmp_path)
    (model := build("t5")).save_pretrained(tmp_path)
    monkeypatch.setattr(kserve_predictor, "MAX_BATCH", 2)
    monkeypatch.setattr(kserve_predictor, "MAX_NEW_TOKENS", 6)
    predictor = kserve_predictor.Predictor("t5", str(tmp_path), device="cpu", autotune_level=0)
    predictor.load()

    # ModelServer.start would listen on every interface.
    models = kserve.ModelServer()
    models.register_model(predictor)
    parts = models.dataplane, models.model_repository_extension
    server = RESTServer("kserve.model_server:app", *parts, http_port=0, event_loop="asyncio")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/v1/models/t5:predict"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()

        def post(instances):
            return httpx2.post(address, json={"instances": instances}, trust_env=False, timeout=300)

        requests = [["w5 w6 w7"], ["w9", "w40 w41 w8 w8 w12", "w70 w3"], []]
        try:
            with ThreadPoolExecutor(3) as pool:
                replies = list(pool.map(post, requests))
            refused = post([1, 2])
        finally:
            server._server.should_exit = True
            thread.join()

    def alone(text):
        tokens = model.generate(
            **tokenizer(text, return_tensors="pt"), num_beams=4, max_new_tokens=6
        )
        return tokenizer.decode(tokens[0], skip_special_tokens=True)

    assert [r.json()["predictions"] for r in replies] == [[*map(alone, r)] for r in requests]
    assert refused.status_code == 400
