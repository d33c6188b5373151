"""The tools never pass made-up values off as real ones, and never destroy a file that they read."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import ROOT, TOOLS, load_results, opt_tool, save_arguments, tool

LAYER = """\
func.func @main(%x: tensor<2x8xf32> loc("x"), %w: tensor<8x8xf32> loc("w"),
                %b: tensor<2x8xf32> loc("b")) -> tensor<2x8xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<2x8xf32>, tensor<8x8xf32>) -> tensor<2x8xf32>
  %1 = stablehlo.add %0, %b : tensor<2x8xf32>
  return %1 : tensor<2x8xf32>
}
"""
ROW, W = np.ones((2, 8), np.float32), np.ones((8, 8), np.float32)
OPT = "opt-tool m.mlir --autotune-level=0"
RUN = "run-tool m.gsx"


@pytest.fixture(autouse=True)
def _write_the_files(_work_in_a_scratch_folder: None) -> None:
    Path("m.mlir").write_text(LAYER)
    save_file({"x": ROW}, "in")
    np.save("x.npy", ROW)
    save_file({"w": W, "b": ROW}, "weights")
    save_file({"w": W}, "partial")
    save_file({"w": W, "bias": ROW}, "misspelt")
    save_file({"w": W, "b": ROW, "pooler": W}, "spare")
    opt_tool("m.mlir", "--weights=weights", "--emit-executable=m.gsx", "--autotune-log=log")


def run(line: str, status: int = 0) -> str:
    return tool(*line.split(), status=status).stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"{OPT} --weights=misspelt --inputs=in --outputs=out", r"holds arg2 \(b\), and .* 'bias'"),
        (f"{OPT} --weights=misspelt --benchmark=0", r"holds arg0 \(x\), arg2 \(b\), and .* 'bias'"),
        (f"{OPT} --weights=partial --weight-args=b --run", r"holds .*arg2 \(b\)"),
        (f"{OPT} --inputs=in --verify", r"holds arg1 \(w\), arg2 \(b\)"),
        (f"{OPT} --input=x=x.npy --run", r"holds arg1 \(w\), arg2 \(b\)"),
        (f"{OPT} --outputs=out", r"holds arg0 \(x\), arg1"),
        (f"{RUN} --weights=partial", r"holds .*arg2 \(b\)"),
        (f"{RUN} --weights=weights --outputs=out", r"holds arg0 \(x\);"),
        (f"{RUN} --inputs=in", r"holds arg1 \(w\), arg2 \(b\)"),
    ],
)
def test_a_missing_value_is_an_error_unless_a_seed_is_given(line: str, message: str) -> None:
    assert re.search(f"error: no file {message}", run(line, status=1))
    assert not Path("out").exists()
    assert "seeded random values" in run(f"{line} --seed=0")


@pytest.mark.parametrize("start", [f"{OPT} --run", RUN])
@pytest.mark.parametrize("flags", ["", "--benchmark=0 --weights=weights", "--weights=spare"])
def test_a_bare_run_makes_up_its_inputs(start: str, flags: str) -> None:
    assert "seeded random values" in run(f"{start} {flags}")


@pytest.mark.parametrize("start", [OPT, RUN, f"{RUN} --map-weights"])
def test_spare_keys_only_warn(start: str) -> None:
    said = run(f"{start} --weights=spare --inputs=in --outputs=out")
    assert "warning: no argument is called 'pooler'" in said
    np.testing.assert_array_equal(load_results("out")[0], 9 * ROW)


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        (f"{OPT} --weights=weights --inputs=in --outputs={{}}", "weights"),
        (f"{OPT} --weights=weights --inputs=in --outputs={{}}", "in"),
        (f"{OPT} --weights=weights -o {{}}", "weights"),
        (f"{OPT} --emit-executable={{}}", "m.mlir"),
        (f"{OPT} --stats={{}}", "m.mlir"),
        (f"{OPT} --autotune-log={{}} --load-autotune-results=results", "results"),
        (f"{OPT} --weights=weights --dump-autotune-results={{}}", "weights"),
        (f"{RUN} --weights=weights --input=x=x.npy --profile={{}}", "x.npy"),
        (f"{RUN} --seed=0 --outputs={{}}", "m.gsx"),
        ("autotune-tool report log --no-peak -o {}", "log"),
        ("autotune-tool report log --peak=peak -o {}", "peak"),
    ],
)
def test_no_output_replaces_an_input_of_another_kind(line: str, victim: str) -> None:
    samples = ROOT / "tests/passes/autotune/samples"
    shutil.copy(samples / "results_v3.pb", "results")
    shutil.copy(samples / "peak_v1.textproto", "peak")
    before = Path(victim).read_bytes()
    Path("soft").symlink_to(victim)
    Path("hard").hardlink_to(victim)
    Path("folder").symlink_to(".")
    for path in (victim, Path(victim).resolve(), "soft", "hard", f"folder/{victim}"):
        assert "would destroy" in run(line.format(path), status=2)
        assert Path(victim).read_bytes() == before


def test_standard_streams_that_are_files_count_too() -> None:
    command = [TOOLS / "opt-tool", "-", "--autotune-level=0", "--weights=weights"]
    with Path("m.mlir").open() as source, Path("weights").open("ab") as weights:
        for flag, output in (("--stats=m.mlir", subprocess.DEVNULL), ("--stats=-", weights)):
            done = subprocess.run([*command, flag], stdin=source, stdout=output, check=False)
            assert done.returncode == 2


def test_two_outputs_cannot_share_a_file_but_a_file_may_be_updated() -> None:
    Path("link").symlink_to("new")
    assert "two outputs" in run(f"{OPT} -o link --stats=./new", status=2)
    run(f"{OPT} -o /dev/null --stats=/dev/null --dump-autotune-results=results")
    run(f"{OPT} -o m.mlir --load-autotune-results=results --dump-autotune-results=results")
    run("autotune-tool merge results -o results")
    assert "gemmsmith.gemm" in Path("m.mlir").read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_a_tool_and_leaves_no_file_behind(number: signal.Signals) -> None:
    before = set(Path().iterdir())
    words = ["m.mlir", "--autotune-level=0", "-o", "a", "--stats=b", "--benchmark=600"]
    # A job in the background inherits an ignored SIGINT.
    process = subprocess.Popen(["env", "--default-signal", TOOLS / "opt-tool", *words])
    while len(set(Path().iterdir()) - before) < 2 and process.poll() is None:
        time.sleep(0.01)
    process.send_signal(number)
    assert process.wait(60) == -number
    assert set(Path().iterdir()) == before


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="this CPU lacks AVX2")
def test_an_older_executable_runs_after_the_command_that_its_refusal_names() -> None:
    shutil.copy(ROOT / "tests/api/layer_v1_avx2.gsx", "old.gsx")
    save_file({"x": np.float32([[1, 2, 3], [4, 5, 6]])}, "in")
    save_file({"w": np.float32([[1, -1], [2, -2], [3, 2]])}, "weights")
    line = "run-tool old.gsx --weights=weights --inputs=in --outputs=out"
    assert "opt-tool --upgrade" in run(line, status=1)
    assert "-o NEW" in run("opt-tool --upgrade old.gsx", status=2)
    assert "'m.mlir' is not" in run("opt-tool --upgrade m.mlir -o old.gsx", status=1)
    run("opt-tool --upgrade old.gsx -o old.gsx")
    run(line)
    np.testing.assert_array_equal(load_results("out")[0], [[14, 1], [32, 0]])


def test_a_checkpoint_may_be_a_folder_or_an_index() -> None:
    Path("saved").mkdir()
    assert "has none of model.safetensors" in run(f"{OPT} --weights=saved", status=1)
    save_file({"w": W, "unused": np.zeros(3, ml_dtypes.float8_e4m3fn)}, "saved/1.safetensors")
    save_file({"b": ROW}, "saved/2.safetensors")
    index = Path("saved/model.safetensors.index.json")
    index.write_text('{"weight_map": {"w": "1.safetensors", "b": "2.safetensors"}}')
    for line in (f"{OPT} --weights=saved", f"{RUN} --weights={index}"):
        run(f"{line} --inputs=in --outputs=out")
        np.testing.assert_array_equal(load_results("out")[0], ROW @ W + ROW)
        assert "would destroy" in run(f"{line} --inputs=in --outputs=saved/2.safetensors", status=2)
    save_file({"b": ROW.astype(ml_dtypes.float8_e4m3fn)}, "saved/2.safetensors")
    assert "tensor 'b': the type 'F8_E4M3'" in run(f"{OPT} --weights=saved", status=1)
    save_file({"w": W}, "saved/2.safetensors")
    assert "is in another shard too" in run(f"{OPT} --weights=saved", status=1)
    index.write_text('{"weight_map": {"w": "../weights"}}')
    assert "a file beside it" in run(f"{OPT} --weights=saved", status=1)


SCALE_AND_SHIFT = """
func.func @main(%a: tensor<8xf32> loc("NAME"), %b: tensor<8xf32> loc("NAME"), %x: tensor<8xf32>)
    -> tensor<8xf32> {
  %y = stablehlo.multiply %x, %a : tensor<8xf32>
  %z = stablehlo.add %y, %b : tensor<8xf32>
  return %z : tensor<8xf32>
}"""


def test_prepared_weights_of_one_name_stay_apart():
    a, b, x = np.arange(24, dtype=np.float32).reshape(3, 8)
    weights, inputs = save_arguments([a, b, x], weights=[0, 1])
    saved = ["--emit-executable=m.gsx", "--emit-weights=prepared.safetensors"]
    opt_tool("-", weights, *saved, stdin=SCALE_AND_SHIFT.replace("NAME", "w"))
    tool("run-tool", "m.gsx", "--weights=prepared.safetensors", inputs, "--outputs=out")
    np.testing.assert_array_equal(load_results("out")[0], x * a + b)


def test_names_that_are_not_utf8_are_saved_and_traced():
    path = Path(os.fsdecode(b"m\xff.mlir"))
    path.write_text(SCALE_AND_SHIFT.replace("NAME", r"x\FF"))
    opt_tool(path, "--emit-executable=m.gsx")
    subprocess.run(
        [TOOLS / "run-tool", "m.gsx", "--profile=t.json"], capture_output=True, check=True
    )
    assert "m\ufffd.mlir" in str(json.loads(Path("t.json").read_text()))
