"""The arm64 tools under qemu. run.sh builds them, and names their folder and their sysroot."""

import os
import subprocess
from pathlib import Path

import pytest

from cases import CASES, OUTPUT
from harness import load_results

# The first lacks the dot-product instructions.
PROCESSORS = ["cortex-a72", "neoverse-n1"]


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def emulate(processor, tool, *words, status=0):
    command = ["qemu-aarch64", "-cpu", processor, Path(os.environ["ARM64_TOOLS"]) / tool, *words]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, check=False)
    assert done.returncode == status, done.stderr
    return done


def check(case, processor):
    # Without dot products, activations are not quantised, which moves a result by about 1%.
    is_finer = processor == "cortex-a72" and "--quantize" in str(case.compile_words)
    case.check(load_results(OUTPUT), tolerance=2e-2 if is_finer else 0)
    OUTPUT.unlink()


@pytest.mark.parametrize("name", CASES)
def test_what_this_machine_compiled(name):
    case = CASES[name]()
    for processor in PROCESSORS:
        emulate(processor, "run-tool", *case.compile_for(processor))
        check(case, processor)


@pytest.mark.parametrize(
    ("name", "processor"), [(x, PROCESSORS[i % 2]) for i, x in enumerate(CASES)]
)
def test_what_it_compiles_itself(name, processor):
    case = CASES[name]()
    run = ["--seed=0", f"--outputs={OUTPUT}", "--autotune-level=0"]
    emulate(processor, "opt-tool", *case.compile_words, *run)
    check(case, processor)


@pytest.mark.parametrize("name", ["flax_bert", "int8", "int4_one_row", "bytes"])
def test_every_candidate_passes_its_check(name):
    case = CASES[name]()
    run = ["--seed=0", f"--outputs={OUTPUT}", "--crash-on-verification-failure"]
    emulate("neoverse-n1", "opt-tool", *case.compile_words, *run)
    check(case, "neoverse-n1")


@pytest.mark.parametrize(("cpu", "lacked"), [("neoverse-n1", "asimddp"), ("haswell", "x86-64-v3")])
def test_code_for_another_processor_is_refused(cpu, lacked):
    words = CASES["int8"]().compile_for(cpu)
    assert f"lacks {lacked}" in emulate("cortex-a72", "run-tool", *words, status=1).stderr
