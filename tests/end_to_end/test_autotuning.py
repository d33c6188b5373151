"""The cache, results files, shards and budgets, on real devices and across processes."""

import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pytest

from harness import ROOT, TOOLS, Word, assert_same_bits, model, opt_tool, results, stats, tool

SAMPLES = ROOT / "tests/passes/autotune/samples"
MODEL = SAMPLES / "model.mlir"
TUNE = "--autotune-level=4"
CACHE = "--autotune-cache=cache"
COMPLETE = "--require-complete-autotune-results"

both_devices = pytest.mark.parametrize("device", ["--device=cpu", "--device=cuda"])


def entries() -> list[Path]:
    return sorted(Path("cache").glob("[!.]*"))


def algorithms(*words: Word) -> list[str]:
    found = re.findall(r"selected_algorithm: (\d+)", opt_tool(*words).stdout)
    assert found
    return found


@both_devices
def test_a_warm_cache_times_nothing(device: str, monkeypatch: pytest.MonkeyPatch) -> None:
    cold = stats(MODEL, device, TUNE, CACHE, "-o", "cold.mlir")
    assert cold["candidates_timed"] > cold["gemms_tuned"] == 3
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", "cache")
    warm = stats(MODEL, device, TUNE, "-o", "warm.mlir")
    assert (warm["candidates_timed"], warm["cache_hits"]) == (0, len(entries()))
    assert Path("warm.mlir").read_text() == Path("cold.mlir").read_text()


def test_processes_share_a_cache_although_some_are_killed() -> None:
    words = [*model("flax_bert"), "--device=cpu", "--threads=1", TUNE, CACHE]
    command = [TOOLS / "opt-tool", *words]
    processes = [
        subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        for _ in range(8)
    ]
    # One dies each time that the cache grows.
    for count, victim in enumerate(processes[:4], start=1):
        while len(entries()) < count and victim.poll() is None:
            time.sleep(0.001)
        victim.kill()
    messages = [process.communicate()[1] for process in processes]
    assert [process.returncode for process in processes[4:]] == [0] * 4, messages
    assert not any("miss" in message for message in messages)
    assert stats(*words, "--verify")["candidates_timed"] == 0


DAMAGES: dict[str, Callable[[bytes], bytes]] = {
    "truncated": lambda entry: entry[: len(entry) // 2],
    "empty": lambda _: b"",
    "garbage": lambda entry: np.random.default_rng(0).bytes(len(entry)),
    "unknown algorithm": lambda entry: re.sub(rb"\b(cpu|cuda) {", rb"\1 { new: 1 } new {", entry),
    "another library": lambda entry: re.sub(rb'(libraries: ".*)"', rb'\1.1"', entry),
}


@both_devices
def test_bad_entries_are_reported_misses(device: str) -> None:
    words = [MODEL, device, TUNE, CACHE]
    opt_tool(*words)
    for name, damage in DAMAGES.items():
        for entry in entries():
            entry.write_bytes(damage(entry.read_bytes()))
        done = opt_tool(*words, "--verify", "--autotune-log=log.pbtxt")
        assert "miss in the cache" in done.stderr, name
        assert set(re.findall(r"source: (\w+)", Path("log.pbtxt").read_text())) == {"TUNED"}, name


@both_devices
def test_merged_shards_are_complete(device: str) -> None:
    words = [MODEL, device, TUNE]
    shards = ["0.pb", "1.textproto", "2.pb"]
    tuned = [
        stats(*words, f"--autotune-shard={i}/3", f"--dump-autotune-results={shard}")["gemms_tuned"]
        for i, shard in enumerate(shards)
    ]
    assert max(tuned) < sum(tuned) == 3
    partial = opt_tool(*words, "--load-autotune-results=0.pb", COMPLETE, status=1)
    assert "no usable result" in partial.stderr

    tool("autotune-tool", "merge", *shards, "-o", "all.pb")
    tool("autotune-tool", "merge", *reversed(shards), "-o", "reversed.pb")
    assert Path("all.pb").read_bytes() == Path("reversed.pb").read_bytes()
    pinned = [*words, "--load-autotune-results=all.pb", COMPLETE]
    assert stats(*pinned, "--verify")["candidates_timed"] == 0
    assert_same_bits(results(*pinned), results(*pinned))


def test_results_from_a_gpu_compile_without_one() -> None:
    tuned = algorithms(MODEL, "--device=cuda", TUNE, "--dump-autotune-results=gpu.pb")
    words = [MODEL, TUNE, "--load-autotune-results=gpu.pb", COMPLETE]
    assert algorithms(*words, "--target=sm_80") == tuned
    assert "the entry is for" in opt_tool(*words, "--target=sm_90", status=1).stderr


@both_devices
@pytest.mark.parametrize("budget", ["--autotune-budget", "--autotune-memory-budget"])
def test_a_short_budget_gives_the_default(device: str, budget: str) -> None:
    done = opt_tool(MODEL, device, TUNE, CACHE, f"{budget}=0")
    assert re.search(f"warning: .* the default algorithm is used.*{budget}", done.stderr)
    assert done.stdout == opt_tool(MODEL, device).stdout
    assert not entries()


@both_devices
def test_an_explicit_level_tunes_the_untimed_choices_of_annotated_input(device: str) -> None:
    opt_tool(MODEL, device, "-o", "untimed.mlir")
    assert tool("opt-tool", "untimed.mlir", device).stdout == Path("untimed.mlir").read_text()
    assert stats("untimed.mlir", device, TUNE, "-o", "tuned.mlir")["gemms_tuned"] == 3
    assert set(re.findall(r"autotune_level: (\d)", Path("tuned.mlir").read_text())) == {"4"}
    assert stats("tuned.mlir", device, TUNE)["candidates_timed"] == 0


@pytest.mark.parametrize(
    "flag",
    [
        "--fast-math",
        "--explain",
        "--passes=fuse-baddbmm",
        "--disable-passes=fuse-baddbmm",
        "--mlir-print-ir-before=normalise",
    ],
)
def test_a_flag_of_the_rewrites_is_an_error_for_annotated_input(flag: str) -> None:
    error = opt_tool(SAMPLES / "annotated_cpu_v1.mlir", flag, status=1).stderr
    assert f"drop {flag.partition('=')[0]}" in error


def test_merge_does_not_replace_results_of_a_later_version() -> None:
    sample = SAMPLES / "results_v3.textproto"
    later = sample.read_text().replace("version: 3", "version: 4")
    Path("later.textproto").write_text(later)
    done = tool("autotune-tool", "merge", sample, "-o", "later.textproto", status=1)
    assert "cannot read whole" in done.stderr
    assert Path("later.textproto").read_text() == later


def test_a_wrong_candidate_can_end_the_run(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CUDA_STAND_IN_FAULT", "overrun")
    words = [MODEL, "--device=cuda", TUNE, "--autotune-log=log.pbtxt"]
    assert "it is not used" in opt_tool(*words, "--verify").stderr
    Path("log.pbtxt").unlink()
    done = opt_tool(*words, "--crash-on-verification-failure", status=1)
    assert "REDZONE_MODIFIED" in done.stderr
    assert "kind: REDZONE_MODIFIED" in Path("log.pbtxt").read_text()


@pytest.mark.parametrize(
    "source",
    [
        f"--load-autotune-results={SAMPLES}/results_v3.textproto",
        f"--load-autotune-results={SAMPLES}/results_v3.pb",
        f"--autotune-cache={SAMPLES}/cache_v3",
    ],
    ids=["text", "binary", "cache"],
)
def test_stored_results_still_load(source: str) -> None:
    recorded = algorithms(SAMPLES / "annotated_cuda_v1.mlir", "--target=sm_80", COMPLETE)
    assert algorithms(MODEL, "--target=sm_80", TUNE, source, COMPLETE) == recorded


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_stored_annotated_modules_still_run(device: str) -> None:
    found = results(SAMPLES / f"annotated_{device}_v1.mlir", f"--device={device}")
    for actual, expected in zip(found, results(MODEL, f"--device={device}"), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=2e-4 * abs(expected).max())


@pytest.mark.parametrize("file", ["results.textproto", "/dev/stdout"])
def test_the_results_of_several_entries_are_dumped_together(file: str) -> None:
    function = """func.func @NAME(%x: tensor<ROWSx8xf32>, %w: tensor<8x16xf32>) -> !y {
      %y = stablehlo.dot %x, %w : (tensor<ROWSx8xf32>, tensor<8x16xf32>) -> !y
      return %y : !y
    }""".replace("!y", "tensor<ROWSx16xf32>")
    text = "".join(function.replace("NAME", f"f{n}").replace("ROWS", n) for n in "345")
    words = ["-", "--entry=f3,f4,f5", "--device=cpu", TUNE, "--emit-executable=m.gsx"]
    command = [TOOLS / "opt-tool", *words, f"--dump-autotune-results={file}"]
    piped = subprocess.check_output(command, input=text.encode())
    Path("loaded").write_bytes(piped or Path(file).read_bytes())
    assert not piped or piped.count(b"gemm f32") == 3
    opt_tool(*words, "--load-autotune-results=loaded", COMPLETE, stdin=text)
