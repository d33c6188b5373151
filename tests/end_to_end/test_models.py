"""Whole models, against the reference evaluator's results for the graph as it was exported."""

import re

import numpy as np
import pytest

from harness import (
    MODELS,
    ROOT,
    WEIGHT_ARGS,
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

PASSES = [
    "find-ragged-dots",
    "fuse-baddbmm",
    "drop-contiguous",
    "fold-kv-projections",
    "share-beams",
    "fuse-attention",
    "pick-rows",
    "batch-small-ops",
    "fuse-epilogues",
    "skip-padding",
    "encode-weights",
    "form-integer-gemms",
    "unroll-layers",
    "fuse-small-loops",
    "join-fusions",
    "gemm-algorithm-picker",
]
BEAM_STEP = [*model("torch_bart_beam_step_sdpa"), "--context=arg57"]


def assert_verified(*words: Word) -> None:
    done = opt_tool(*words, "--run", "--verify")
    assert "verified against the original graph" in done.stderr


@pytest.mark.parametrize("name", WEIGHT_ARGS)
def test_is_right(name: str) -> None:
    assert_verified(*model(name))


@pytest.mark.parametrize("name", ["flax_bert", "torch_llama_bf16_decode_sdpa"])
def test_is_right_with_no_weights_declared(name: str) -> None:
    assert_verified(MODELS / f"{name}.mlir")


@pytest.mark.parametrize("name", WEIGHT_ARGS)
def test_is_right_on_cuda(name: str) -> None:
    assert_verified(*model(name), "--device=cuda")
    assert_verified(
        *model(name), "--device=cuda", "--autotune-level=4", "--crash-on-verification-failure"
    )


@pytest.mark.parametrize("disabled", [*PASSES, ",".join(PASSES)])
def test_is_right_without_a_pass(disabled: str) -> None:
    assert_verified(*BEAM_STEP, f"--disable-passes={disabled}")


def test_every_optional_pass_is_switched_off_above() -> None:
    error = opt_tool("-", "--disable-passes=legalize", status=2).stderr
    assert set(re.findall(r"can be disabled are (.*)", error)[0].split(", ")) == set(PASSES)


@pytest.mark.parametrize("level", [0, 4])
def test_64_threads_are_right_and_give_the_bits_of_one(level: int) -> None:
    words = [ROOT / "examples/encoder_decoder.mlir", f"--autotune-level={level}", "--threads=64"]
    many = results(*words, "--verify", "--emit-executable=m.gsx")
    tool("run-tool", "m.gsx", "--threads=1", "--seed=0", "--outputs=one")
    assert_same_bits(load_results("one"), many)


def test_the_example_is_right() -> None:
    assert_verified(ROOT / "examples/encoder_decoder.mlir")


def test_annotated_output_is_not_tuned_again_and_gives_the_same_bits() -> None:
    words = ["--autotune-level=4", "--seed=0"]
    first = stats(*BEAM_STEP, *words, "--verify", "-o", "tuned.mlir", "--outputs=first")
    second = stats("tuned.mlir", *words, "--outputs=second")
    assert first["candidates_timed"] > 0
    assert second["candidates_timed"] == 0
    assert second["flops_per_call"] == first["flops_per_call"]
    assert_same_bits(load_results("second"), load_results("first"))


def test_deterministic_runs_give_the_same_bits() -> None:
    words = [*model("flax_bert"), "--autotune-level=4", "--deterministic"]
    assert_same_bits(results(*words), results(*words))


def test_context_takes_the_projections_out_of_the_call() -> None:
    unbound = stats(*BEAM_STEP[:-1], "--disable-passes=fold-kv-projections,share-beams")
    assert stats(*BEAM_STEP)["flops_per_call"] < unbound["flops_per_call"] / 2


@pytest.mark.parametrize("name", ["flax_bert", "torch_bert_sdpa"])
def test_nine_tenths_of_the_copies_are_dropped(name: str) -> None:
    eager = stats(*model(name), "--disable-passes=drop-contiguous")["bytes_copied_per_call"]
    assert eager > 0
    assert stats(*model(name))["bytes_copied_per_call"] <= eager / 10


@pytest.mark.parametrize(
    ("name", "sites", "scaled"),
    [("flax_bert", 2, True), ("torch_bert_sdpa", 2, True), ("torch_t5_eager", 6, False)],
)
def test_score_gemms_carry_their_scale_and_mask(name: str, sites: int, scaled: bool) -> None:
    text = opt_tool(*model(name), "--disable-passes=fuse-attention").stdout
    gemms = [line for line in text.splitlines() if "gemmsmith.gemm" in line]
    assert all("selected_algorithm" in line for line in gemms)
    # Only the scores and the values are products of two operands of rank 4.
    batched = [line for line in gemms if re.search(r'gemm "\w{4},\w{4}->', line)]
    scores = [line for line in batched if " c(" in line]
    assert len(scores) == sites
    assert all(("alpha = " in line) == scaled for line in scores)


@pytest.mark.parametrize("device", ["--device=cpu", "--device=cuda"])
def test_one_executable_holds_several_entries(device: str) -> None:
    function = """
      func.func @NAME(%x: tensor<ROWSx32xf32> loc("x"), %w: tensor<32x32xf32> loc("w"))
          -> tensor<ROWSx32xf32> {
        %twice = stablehlo.add %w, %w : tensor<32x32xf32>
        %y = stablehlo.dot %x, %twice
            : (tensor<ROWSx32xf32>, tensor<32x32xf32>) -> tensor<ROWSx32xf32>
        %rows = stablehlo.constant dense<ROWS.0> : tensor<ROWSx32xf32>
        %z = stablehlo.maximum %y, %rows : tensor<ROWSx32xf32>
        return %z : tensor<ROWSx32xf32>
      }"""
    entries = {"prefill": 9, "decode": 1}
    text = "".join(function.replace("NAME", n).replace("ROWS", str(r)) for n, r in entries.items())
    save = ["-", device, "--weight-args=w", "--emit-executable=m.gsx"]
    opt_tool(*save, "--entry=prefill,decode", stdin=text)
    random = np.random.default_rng(0)
    w = random.integers(-3, 4, (32, 32)).astype(np.float32)
    for name, rows in entries.items():
        x = random.integers(-3, 4, (rows, 32)).astype(np.float32)
        files = save_arguments([x, w], weights=[1])
        tool("run-tool", "m.gsx", device, f"--entry={name}", *files, "--outputs=out")
        np.testing.assert_array_equal(load_results("out")[0], np.maximum(x @ (2 * w), rows))
    for choice in ([], ["--entry=main"]):
        said = tool("run-tool", "m.gsx", device, *choice, status=1).stderr
        assert "--entry: prefill, decode" in said
    assert "@decode" in opt_tool(*save, "--entry=decode,decode", stdin=text, status=1).stderr
    opt_tool(*save, "--entry=prefill,decode", "--run", stdin=text, status=2)
