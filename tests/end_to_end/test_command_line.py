"""What opt-tool and run-tool read, write and refuse."""

import json
import re
import socket
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from harness import (
    TOOLS,
    Word,
    assert_same_bits,
    load_results,
    model,
    opt_tool,
    results,
    save_arguments,
    stats,
    tool,
)

DOT = """\
func.func @main(%x: tensor<4x8xf32> loc("x"), %w: tensor<8x3xf32> loc("w")) -> tensor<4x3xf32> {
  %y = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<4x8xf32>, tensor<8x3xf32>) -> tensor<4x3xf32>
  return %y : tensor<4x3xf32>
}
"""
# Small integers, whose sums are exact in any order.
X = np.arange(32, dtype=np.float32).reshape(4, 8)
W = np.arange(24, dtype=np.float32).reshape(8, 3) - 7
PRINTING = [
    "--mlir-print-op-generic",
    "--mlir-print-debuginfo",
    "--mlir-elide-elementsattrs-if-larger=1",
]


@pytest.fixture(autouse=True)
def _write_the_model(tmp_path: Path) -> None:
    (tmp_path / "dot.mlir").write_text(DOT)


def test_the_manual_has_every_flag() -> None:
    manual = (TOOLS.parents[1] / "docs/opt-tool.md").read_text()
    flags = set(re.findall(r"^  (--[a-z-]+)", tool("opt-tool", "--help").stdout, re.MULTILINE))
    assert len(flags) > 30
    assert {flag for flag in flags - {"--help"} if flag not in manual} == set()


def test_prints_annotated_mlir_for_standard_input() -> None:
    done = opt_tool("-", stdin=DOT)
    assert "gemmsmith.gemm" in done.stdout
    assert "selected_algorithm" in done.stdout
    assert "no weights are declared" in done.stderr


def test_standard_input_may_be_a_socket() -> None:
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.sendall(DOT.encode())
        ours.shutdown(socket.SHUT_WR)
        words = [TOOLS / "opt-tool", "--autotune-level=0", "--device=cpu", "/dev/stdin"]
        assert b"gemmsmith.gemm" in subprocess.check_output(words, stdin=theirs)


def test_prints_the_graph_around_the_passes_that_are_named() -> None:
    def dumps(*words: Word) -> list[str]:
        printed = opt_tool("dot.mlir", *words).stderr
        return re.findall(r"IR Dump (\w+ [a-z-]+)", printed)

    named = dumps("--mlir-print-ir-before=legalize,normalise", "--mlir-print-ir-after=fuse-loops")
    assert named == ["Before legalize", "Before normalise", "After fuse-loops"]
    changed = dumps("--mlir-print-ir-after-change")
    assert "After normalise" in changed
    assert "After share-beams" not in changed
    assert "After share-beams" in dumps("--mlir-print-ir-after-all")
    assert "share-beams" in opt_tool("dot.mlir", "--mlir-timing").stderr
    assert "some of legalize" in opt_tool("dot.mlir", "--mlir-print-ir-after=x", status=2).stderr


def test_printing_flags_do_not_change_the_executable() -> None:
    def scaled(x: jax.Array, w: jax.Array) -> tuple[jax.Array, ...]:
        y = jax.nn.relu(x @ w) * 3
        return y, x * np.arange(8, dtype=np.float32), x * np.arange(1, 9, dtype=np.float32)

    Path("m.mlir").write_text(jax.jit(scaled).lower(X, W).as_text())
    opt_tool("m.mlir", "--emit-executable=plain.gsx")
    opt_tool("m.mlir", "--emit-executable=flagged.gsx", *PRINTING)
    assert Path("flagged.gsx").read_bytes() == Path("plain.gsx").read_bytes()


def test_printing_flags_do_not_keep_quantising_from_being_measured() -> None:
    x, w = np.ones((4, 64), np.float32), np.ones((64, 64), np.float32)
    function = jax.jit(lambda x, w: x @ w + np.arange(64, dtype=np.float32))
    Path("m.mlir").write_text(function.lower(x, w).as_text())
    done = opt_tool("m.mlir", "--weight-args=arg1", "--quantize=int8", "--verify", *PRINTING)
    assert "quantising 1 layer" in done.stderr


def test_takes_tensors_by_position_by_name_and_from_npy() -> None:
    assert_same_bits(results("dot.mlir", *save_arguments([X, W], {1})), [X @ W])
    save_file({"w": W}, "named.safetensors")
    np.save("x.npy", X)
    assert_same_bits(results("dot.mlir", "--weights=named.safetensors", "--input=x=x.npy"), [X @ W])


def test_several_files_add_up() -> None:
    save_file({"x": X}, "x.safetensors")
    save_file({"w": W}, "w.safetensors")
    for flag in ("--weights", "--inputs"):
        files = [f"{flag}=x.safetensors", f"{flag}=w.safetensors"]
        assert_same_bits(results("dot.mlir", *files), [X @ W])


def test_verification_frees_only_the_signs_of_eigenvectors() -> None:
    function = jax.jit(lambda x: (*jax.numpy.linalg.eigh(x), -x))
    text = function.lower(np.zeros((2, 3, 3), np.float32)).as_text()
    assert "the columns of result1\n" in opt_tool("-", "--verify", stdin=text).stderr


def test_verification_takes_any_basis_for_a_repeated_eigenvalue() -> None:
    x = np.add.outer(np.arange(8), np.arange(8)).astype(np.float32)  # Its rank is 2.
    Path("eigh.mlir").write_text(jax.jit(lambda x: jax.numpy.linalg.eigh(x)[1]).lower(x).as_text())
    np.save("rank_two.npy", x)
    opt_tool("eigh.mlir", "--input=arg0=rank_two.npy", "--verify")
    strict = opt_tool("eigh.mlir", "--input=arg0=rank_two.npy", "--verify=1e-9", status=1)
    assert "have a relative residual of" in strict.stderr


def test_reads_booleans_in_hexadecimal_as_bits_or_as_bytes() -> None:
    mask = np.tri(11, dtype=bool)
    for packed in (np.packbits(mask, bitorder="little"), mask):
        Path("mask.mlir").write_text(f"""func.func @main() -> tensor<11x11xi1> {{
          %0 = stablehlo.constant dense<"0x{packed.tobytes().hex()}"> : tensor<11x11xi1>
          return %0 : tensor<11x11xi1>
        }}""")
        assert_same_bits(results("mask.mlir"), [mask])


def test_random_inputs_follow_the_seed() -> None:
    first = results("dot.mlir", "--seed=1")
    assert_same_bits(results("dot.mlir", "--seed=1"), first)
    assert not np.array_equal(results("dot.mlir", "--seed=2")[0], first[0])


def test_stats_and_the_log_describe_the_tuning() -> None:
    found = stats("dot.mlir", "--autotune-level=5", "--autotune-log=log.textproto")
    assert (found["gemms"], found["gemms_tuned"], found["flops_per_call"]) == (1, 1, 2 * 4 * 8 * 3)
    assert Path("log.textproto").read_text().count("run_time") == found["candidates_timed"] > 1


def test_benchmark_and_profile_report() -> None:
    done = opt_tool("dot.mlir", "--benchmark=0.01", "--profile=trace.json")
    assert "benchmark: median" in done.stdout
    assert "dot.mlir:2" in done.stdout
    assert json.loads(Path("trace.json").read_text())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DOT.replace("%x, %w,", "%x %w,"), r"bad\.mlir:2:\d+: error: expected"),
        (DOT.replace("dot_general", "dot_special"), r"bad\.mlir:2:\d+: error: .*dot_special"),
        (
            DOT.replace("[1] x [0]", "[0] x [0]"),
            r"bad\.mlir:2:\d+: error: .*sizes \[4\].*sizes \[8\]",
        ),
        ("", r"error: .*function"),
    ],
)
def test_a_bad_model_is_refused_with_its_place(text: str, message: str) -> None:
    Path("bad.mlir").write_text(text)
    assert re.search(message, opt_tool("bad.mlir", status=1).stderr)


@pytest.mark.parametrize(
    "words",
    [["absent"], ["dot.mlir", "--weights=absent"], ["dot.mlir", "--run", "--inputs=absent"]],
)
def test_a_missing_file_is_named(words: list[Word]) -> None:
    assert re.search(r"opt-tool: error: .*absent.*No such file", opt_tool(*words, status=1).stderr)


@pytest.mark.parametrize(
    ("x", "given"), [(X[:3], "tensor<3x8xf32>"), (X.astype(np.int32), "tensor<4x8xi32>")]
)
def test_a_wrong_input_is_named_and_no_output_changes(x: np.ndarray, given: str) -> None:
    outputs = [Path("out.mlir"), Path("out.safetensors"), Path("stats.json")]
    for path in outputs:
        path.write_text("before")
    words = ["-o", "out.mlir", "--outputs=out.safetensors", "--stats=stats.json"]
    error = opt_tool("dot.mlir", *save_arguments([x, W]), *words, status=1).stderr
    for part in ("opt-tool: error: inputs.safetensors", "arg0 (x)", given, "tensor<4x8xf32>"):
        assert part in error
    assert [path.read_text() for path in outputs] == ["before"] * 3


def test_a_failed_verification_leaves_the_outputs() -> None:
    Path("out.mlir").write_text("before")
    opt_tool(*model("flax_bert"), "--verify=1e-12", "-o", "out.mlir", status=1)
    assert Path("out.mlir").read_text() == "before"


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["dot.mlir", "dot.mlir"],
        ["dot.mlir", "--autotune-levle=1"],
        ["dot.mlir", "--autotune-level=6"],
        ["dot.mlir", "--threads=-1"],
        ["dot.mlir", "--device=tpu"],
        ["dot.mlir", "--disable-passes=none-such"],
        ["dot.mlir", "--target=sm_90", "--run"],
    ],
)
def test_bad_usage_exits_with_2(words: list[Word]) -> None:
    assert "opt-tool: error:" in opt_tool(*words, status=2).stderr


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_run_tool_gives_the_same_bits(device: str) -> None:
    flag = f"--device={device}"
    expected = results(*model("flax_bert"), flag, "--emit-executable=model.gsx")
    tool("run-tool", "model.gsx", flag, "--seed=0", "--outputs=out.safetensors")
    assert_same_bits(load_results("out.safetensors"), expected)


def test_run_tool_holds_no_llvm() -> None:
    for command in (["ldd"], ["nm", "--demangle"]):
        listing = subprocess.check_output([*command, TOOLS / "run-tool"], text=True)
        assert not re.search(r"libLLVM|libMLIR|\b(llvm|mlir)::", listing)


def test_run_tool_refuses_a_damaged_file() -> None:
    opt_tool("dot.mlir", "--emit-executable=dot.gsx")
    whole = Path("dot.gsx").read_bytes()
    middle = len(whole) // 2
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for damaged in (flipped, whole[:middle], b"", DOT.encode()):
        Path("bad.gsx").write_bytes(damaged)
        assert re.search(
            r"run-tool: error: .*bad\.gsx", tool("run-tool", "bad.gsx", status=1).stderr
        )
