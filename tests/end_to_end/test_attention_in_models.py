"""What the rewrites must make of whole models."""

import re
from pathlib import Path

import pytest

from graph_text import Graph
from harness import model, opt_tool, stats

SITES = {
    "flax_bart_beam_step": 4,
    "flax_bart_generate_beam": 10,
    "flax_bert": 2,
    "flax_gpt2_decode": 2,
    "flax_llama_bf16_prefill": 2,
    "flax_t5": 6,
    "torch_bart_beam_step_sdpa": 4,
    "torch_bert_sdpa": 2,
    "torch_gpt2_decode_sdpa": 2,
    "torch_gpt2_prefill_eager": 2,
    "torch_llama_bf16_decode_sdpa": 2,
    "torch_t5_eager": 6,
    "torchexport_bert_sdpa": 2,
}


def counts(*words):
    found = stats(*words)
    return found["attention_sites"], found["attention_rewritten"]


@pytest.mark.parametrize("name", SITES)
def test_every_site_is_rewritten(name):
    assert counts(*model(name)) == (SITES[name], SITES[name])


@pytest.mark.parametrize(
    "name", ["flax_t5", "torch_llama_bf16_decode_sdpa", "torchexport_bert_sdpa"]
)
def test_every_site_is_rewritten_for_a_gpu(name):
    assert counts(*model(name), "--target=sm_90") == (SITES[name], SITES[name])


def test_sites_are_counted_when_they_are_left_alone():
    assert counts(*model("flax_bert"), "--disable-passes=fuse-attention") == (2, 0)


def test_an_encoder_of_bert_bases_size_has_twelve_sites():
    g = Graph({"q": 128, "k": 128, "x": 768, "y": 768, "h": 12, "d": 64})
    x, mask = g.argument("qx"), g.argument("k")
    for _ in range(12):
        q, k, v = (g.dot(x, g.argument("xy"), "x") for _ in range(3))
        q, k, v = g.reshape(q, "qhd"), g.reshape(k, "khd"), g.reshape(v, "khd")
        s = g.apply("add", g.apply("divide", g.dot(q, k, "d"), 8.0), mask)
        e = g.apply("exponential", g.apply("subtract", s, g.reduce("maximum", s, "k")))
        heads = g.dot(g.apply("divide", e, g.reduce("add", e, "k")), v, "k")
        x = g.apply("add", x, g.dot(g.regroup(heads, ["q", "hd"]), g.argument(["hd", "x"]), "hd"))
    Path("model.mlir").write_text(g.text(x))
    found = stats("model.mlir", "--weight-args=arg2-arg49")
    assert (found["attention_sites"], found["attention_rewritten"], found["gemms"]) == (12, 12, 24)


@pytest.mark.parametrize(
    ("name", "self_attentions"), [("flax_bert", 2), ("torch_bert_sdpa", 2), ("torch_t5_eager", 4)]
)
def test_q_k_and_v_are_one_gemm(name, self_attentions):
    explained = opt_tool(*model(name), "--explain").stderr
    assert explained.count("3 products of one input became one gemm") == self_attentions


def test_the_decoding_loop_projects_no_encoder_states():
    text = opt_tool(*model("flax_bart_generate_beam")).stdout
    before, loop = text.split("stablehlo.while")
    # The encoder's states are the only value with 12 positions of 32 features.
    projection = re.compile(r"gemmsmith\.gemm .*[<x]12x32xf32>")
    assert projection.search(before)
    assert not projection.search(loop)
