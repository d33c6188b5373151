"""--cpu. `./dev emulate` runs what it makes for processors that this machine is not."""

import json
import platform
import re
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

from harness import load_results, model, opt_tool, results, stats, tool
from jax_model import normal, write

BERT = model("torch_bert_sdpa")
BASELINE, FOREIGN = ("x86-64", "arm64")[:: 1 if platform.machine() == "x86_64" else -1]


@pytest.mark.parametrize(
    ("name", "architecture", "needs"),
    [
        ("x86-64-v2", "x86-64", {"x86-64-v2"}),
        ("haswell", "x86-64-avx2", {"x86-64-v3"}),
        ("znver3", "x86-64-avx2", {"x86-64-v3"}),
        ("skylake-avx512", "x86-64-avx512", {"x86-64-v4"}),
        ("znver4", "x86-64-avx512", {"x86-64-v4", "avx512vnni"}),
        ("cortex-a72", "arm64-neon", set()),
        ("neoverse-v2", "arm64-neon", {"asimddp"}),
    ],
)
def test_a_name_gives_the_instructions(name, architecture, needs):
    words = write(lambda x, w: x @ w.T, normal(8, 64), normal(32, 64), weights=[1])[:2]
    text = opt_tool(*words, f"--cpu={name}", "--quantize=int8", "--emit-executable=m.gsx").stdout
    assert f"architecture: '{architecture}'" in text
    named = re.findall(rb"x86-64-v\d|avx512vnni|asimddp", Path("m.gsx").read_bytes())
    assert {word.decode() for word in named} == needs


def test_the_baseline_runs_here_and_another_architecture_does_not():
    opt_tool(*BERT, f"--cpu={BASELINE}", "--emit-executable=m.gsx")
    tool("run-tool", "m.gsx", "--seed=0", "--outputs=out")
    for found, expected in zip(load_results("out"), results(*BERT), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    opt_tool(*BERT, f"--cpu={FOREIGN}", "--emit-executable=m.gsx")
    assert f"lacks {FOREIGN}" in tool("run-tool", "m.gsx", status=1).stderr


def test_nothing_is_timed_and_no_library_is_relied_on():
    assert stats(*BERT, f"--cpu={BASELINE}", "--autotune-level=4")["candidates_timed"] == 0
    file = write(jnp.linalg.eigh, normal(200, 200))[0]
    assert "'lapack'" not in opt_tool(file, f"--cpu={BASELINE}").stdout


def test_it_takes_the_results_of_a_machine_with_its_architecture_and_threads():
    words = [*write(lambda x, w: x @ w, normal(1, 64), normal(64, 64).astype(jnp.bfloat16))[:1]]
    tuned = opt_tool(
        *words, "--threads=2", "--autotune-level=4", "--dump-autotune-results=r"
    ).stdout
    levels = {"x86-64-avx512": "x86-64-v4", "x86-64-avx2": "x86-64-v3", "arm64-neon": "arm64"}
    name = levels.get(re.findall(r"architecture: '(.*?)'", tuned)[0], "x86-64")
    words += [f"--cpu={name}", "--autotune-level=4", "--load-autotune-results=r", "--stats=s"]
    for threads, hits in ((2, 1), (3, 0)):
        opt_tool(*words, f"--threads={threads}")
        assert json.loads(Path("s").read_text())["cache_hits"] == hits


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--cpu=pentium4"], 1, "'pentium4' is not a processor"),
        (["--cpu=generic"], 1, "is not a processor"),
        (["--cpu=znver4", "--target=sm_90"], 1, "drop one"),
        (["--cpu=znver4", "--device=cuda"], 1, "drop one"),
        (["--cpu=znver4", "--run"], 2, "give that file to run-tool"),
    ],
)
def test_refusals(words, status, message):
    assert message in opt_tool(*BERT, *words, status=status).stderr
