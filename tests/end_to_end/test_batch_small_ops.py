"""Unrolled loops over heads or matrices must become one call, with the same results."""

from pathlib import Path

import numpy as np
import pytest

from graph_text import Graph
from harness import opt_tool, results, save_arguments, stats

HEADS = 12
SIZES = {"h": HEADS, "q": 9, "k": 11, "d": 8, "e": 6}


def write(graph, *outputs):
    Path("model.mlir").write_text(graph.text(*outputs))
    return "model.mlir"


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_heads_cut_from_one_tensor_become_one_gemm_without_a_copy(device):
    g = Graph(SIZES)
    q, k = g.argument("qhd"), g.argument("khd")
    scores = [g.dot(g.pick(q, "h", i), g.pick(k, "h", i), "d") for i in range(HEADS)]
    model = write(g, g.stack(scores, "h"))
    counts = stats(model, "--verify", f"--device={device}")
    assert (counts["gemms"], counts["bytes_copied_per_call"]) == (1, 0)
    assert stats(model, "--verify", "--disable-passes=batch-small-ops")["gemms"] == HEADS


def test_heads_in_separate_arguments_become_one_gemm():
    g = Graph(SIZES)
    outputs = [g.dot(g.argument("qd"), g.argument("kd"), "d") for _ in range(HEADS)]
    assert stats(write(g, *outputs), "--verify")["gemms"] == 1


@pytest.mark.parametrize(("device", "gemms"), [("cpu", 0), ("cuda", 0), ("opencl", 2)])
def test_unrolled_attention_becomes_one_call(device, gemms):
    g = Graph(SIZES)
    q, k, v, mask = g.argument("hqd"), g.argument("hkd"), g.argument("khe"), g.argument("k")
    outputs = []
    for i in range(HEADS):
        s = g.apply("add", g.dot(g.pick(q, "h", i), g.pick(k, "h", i), "d"), mask)
        e = g.apply("exponential", g.apply("subtract", s, g.reduce("maximum", s, "k")))
        outputs.append(g.dot(g.apply("divide", e, g.reduce("add", e, "k")), g.pick(v, "h", i), "k"))
    model = write(g, g.stack(outputs, "h"))
    counts = stats(model, "--verify", f"--device={device}")
    assert (counts["gemms"], counts["attention_rewritten"]) == (gemms, HEADS)
    assert opt_tool(model).stdout.count("gemmsmith.attention ") == 1


def test_a_chain_of_equal_gemms_stays_apart():
    g = Graph({"q": 9, "d": 8, "e": 8})
    x = g.argument("qd")
    for _ in range(4):
        x = g.reshape(g.apply("tanh", g.dot(x, g.argument("de"), "d")), "qd")
    assert stats(write(g, x), "--verify")["gemms"] == 4


def test_large_operands_are_not_copied():
    g = Graph({"d": 256, "e": 256})
    model = write(g, *[g.dot(g.argument("d"), g.argument("de"), "d") for _ in range(4)])
    assert "copying their operands would cost more" in opt_tool(model, "--explain").stderr
    assert stats(model)["gemms"] == 4


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_hundred_eighs_become_one_call(device):
    g = Graph({"n": 100, "i": 3, "j": 3})
    matrices = g.argument("nij")
    values = []
    for index in range(100):
        matrix = g.pick(matrices, "n", index)
        g.lines.append(
            f"%eigh{index}:2 = gemmsmith.eigh {matrix.name} {{lower = true}} : "
            "(tensor<3x3xf32>) -> (tensor<3x3xf32>, tensor<3xf32>)"
        )
        values.append(g.emit(f"stablehlo.negate %eigh{index}#1", "i", "f32"))
    model = write(g, g.stack(values, "n"))
    assert stats(model, f"--device={device}")["eighs"] == 1
    data = np.random.default_rng(0).standard_normal((100, 3, 3), dtype=np.float32)
    (negated,) = results(model, *save_arguments([data]), f"--device={device}")
    np.testing.assert_allclose(-negated, np.linalg.eigvalsh(data), atol=1e-5)
