"""Seeded spellings of attention must become one op, and their near misses must not.

Either way the results must agree with the graph as it was written.
"""

import os
import random
from pathlib import Path

import pytest

from graph_text import INFINITY, LOWEST, Graph
from harness import opt_tool, stats

SEEDS = int(os.environ.get("GEMMSMITH_SPELLINGS", "48"))
NEAR_MISSES = ["softmax_over_queries", "dropout", "sum_of_others", "centred_scores"]


class Spelling:
    """b is the batch, h the key heads, g the queries' group, and q and k the positions."""

    def __init__(self, seed, flaw=None):
        self.random = random.Random(seed)
        self.flaw = flaw
        pick = self.random.choice
        sizes = {"b": pick([1, 2]), "h": pick([1, 3]), "g": pick([1, 1, 2]), "q": pick([2, 5, 19])}
        sizes |= {"k": pick([2, 7, 33]), "d": pick([4, 8]), "e": pick([3, 8])}
        self.graph = Graph(sizes)
        self.dtype = pick(["f32", "f32", "f32", "bf16", "f16"])
        self.form = pick(["named", "flat", "flat_between"])

    def choose(self, *options):
        return self.random.choice(options)

    def operand(self, letters):
        """An argument in any layout, repeated over the group if the dots need that."""
        x = self.graph.argument(self.random.sample(letters, len(letters)), self.dtype)
        return x if self.form == "named" else self.graph.regroup(x, ["bhg", *letters[-2:]])

    def dot(self, a, b, summed):
        return self.graph.dot(*self.choose((a, b), (b, a)), summed)

    def scores(self):
        g = self.graph
        q, k = self.operand("bhgqd"), self.operand("bhkd")
        scale = self.choose("query", "key", "both", "scores", "divided", None)
        if scale in ("query", "both"):
            q = g.apply("multiply", q, 0.5)
        if scale in ("key", "both"):
            k = g.apply("divide", k, 2.0)
        s = self.dot(q, k, "d")
        if self.form == "flat_between":
            s = g.regroup(s, ["b", "hg", "q", "k"])
        elif self.choose(False, True):
            s = g.arrange(s, self.random.sample(s.dims, len(s.dims)))
        s = g.convert(s, self.choose("f32", self.dtype))
        if scale in ("scores", "divided"):
            s = g.apply("multiply" if scale == "scores" else "divide", s, 0.75)
        if self.choose(False, False, True):
            s = g.apply("multiply", g.apply("tanh", g.apply("divide", s, 3.0)), 3.0)
        if self.choose(False, True):
            s = g.apply("add", s, g.argument("hgqk", s.dtype))
        return g.apply("multiply", s, 1.0)

    def mask(self, s):
        """The causal mask leaves the first query no key at all."""
        g = self.graph
        keep = self.choose(
            lambda: g.compare("GT", g.arrange(g.iota("q"), "qk"), g.iota("k")),
            lambda: g.compare("GT", g.argument("bk"), -0.5),
        )()
        # An f16 score is not lost beside the lowest f16, so adding that would test its rounding.
        low = self.choose(LOWEST, INFINITY)[s.dtype]
        style = self.choose("select", "select_not", *["add", "subtract"] * (s.dtype != "f16"))
        if style == "select":
            return g.select(keep, s, low)
        if style == "select_not":
            return g.select(g.apply("not", keep), low, s)
        addend = g.select(keep, g.apply("multiply", g.convert(keep, s.dtype), 0.0), low)
        return g.apply(style, s, addend if style == "add" else g.apply("negate", addend))

    def text(self):
        g = self.graph
        s = self.scores()
        for _ in range(self.choose(0, 1, 1, 2)):
            s = self.mask(s)
        if self.flaw == "centred_scores":
            s = g.apply("multiply", s, g.reduce("add", g.apply("tanh", s), "k"))
        s = g.convert(s, self.choose("f32", s.dtype))
        along = "q" if self.flaw == "softmax_over_queries" else "k"
        shifted = s
        if self.choose(True, True, False):
            top = g.apply("maximum", g.reduce("maximum", s, along), INFINITY[s.dtype])
            shifted = g.apply("subtract", s, top)
        e = g.apply("exponential", shifted)
        total = g.reduce("add", e, along)
        if self.flaw == "sum_of_others":
            total = g.apply("add", total, 1.0)
        division = self.choose("divide", "reciprocal", *["after"] * (along == "k"))
        p = e
        if division == "divide":
            p = g.apply("divide", e, total)
        elif division == "reciprocal":
            p = g.apply("multiply", e, g.apply("divide", g.constant(1.0, total), total))
        zeroings = [None, None, "given", *["any", "all"] * (shifted is not s)]
        zeroing = None if division == "after" else self.choose(*zeroings)
        if zeroing == "any":
            p = g.select(g.reduce("or", g.compare("NE", s, INFINITY[s.dtype]), "k"), p, 0.0)
        elif zeroing == "all":
            p = g.select(g.reduce("and", g.compare("EQ", s, INFINITY[s.dtype]), "k"), 0.0, p)
        elif zeroing == "given":
            p = g.select(g.compare("GT", g.iota("q"), 0), p, 0.0)
        if self.choose(False, False, True):
            p = g.apply("multiply", p, g.argument("h", p.dtype))
        if self.flaw == "dropout":
            p = g.apply("multiply", p, g.argument("qk", p.dtype))
        p = g.convert(p, self.dtype)
        if self.form != "named":
            p = g.regroup(p, ["bhg", "q", "k"])
        o = self.dot(p, self.operand("bhke"), "k")
        if division == "after":
            o = g.apply("divide", g.convert(o, total.dtype), total)
        o = g.regroup(o, self.choose(["b", "q", "hge"], "bhgqe"))
        return g.text(o, p) if self.flaw == "returned" else g.text(o)


def check(spelling, *flags):
    Path("model.mlir").write_text(spelling.text())
    return stats("model.mlir", "--run", "--verify", *flags)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_spelling_becomes_one_op(seed):
    counts = check(Spelling(seed))
    assert (counts["attention_sites"], counts["attention_rewritten"], counts["gemms"]) == (1, 1, 0)


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_on_cuda_too(seed):
    counts = check(Spelling(seed), "--device=cuda")
    assert (counts["attention_sites"], counts["attention_rewritten"], counts["gemms"]) == (1, 1, 0)


@pytest.mark.parametrize("seed", range(SEEDS // 12))
@pytest.mark.parametrize("flaw", [*NEAR_MISSES, "returned"])
def test_a_near_miss_stays_two_gemms_and_says_why(flaw, seed):
    assert check(Spelling(seed, flaw))["gemms"] == 2
    explained = opt_tool("model.mlir", "--explain").stderr
    assert explained.count("attention stays two gemms: ") == 1


def softmax_where(g, s, keep, zeroed):
    """As jax.nn.softmax writes it when it is given a mask."""
    s = g.select(keep, s, INFINITY["f32"])
    e = g.apply("exponential", g.apply("subtract", s, g.reduce("maximum", s, "k")))
    return g.select(zeroed, g.apply("divide", e, g.reduce("add", g.select(keep, e, 0.0), "k")), 0.0)


def through_logarithms(g, s, shift_again):
    top = g.reduce("maximum", s, "k")
    shifted = g.apply("subtract", s, top)
    logarithm = g.apply("log", g.reduce("add", g.apply("exponential", shifted), "k"))
    if shift_again is None:
        return g.apply("exponential", g.apply("subtract", shifted, logarithm))
    return g.apply(
        "exponential", g.apply("subtract", s, g.apply("add", logarithm, shift_again(top)))
    )


@pytest.mark.parametrize(
    ("softmax", "gemms"),
    [
        (lambda g, s, keep: softmax_where(g, s, keep, keep), 0),
        (lambda g, s, keep: softmax_where(g, s, keep, g.compare("GT", g.iota("k"), 1)), 2),
        (lambda g, s, _: through_logarithms(g, s, None), 0),
        (lambda g, s, _: through_logarithms(g, s, lambda top: top), 0),
        (lambda g, s, _: through_logarithms(g, s, lambda top: g.apply("negate", top)), 2),
    ],
    ids=["where", "where_with_two_masks", "log_softmax", "logsumexp", "logsumexp_shifted_wrongly"],
)
def test_softmax_as_libraries_write_it(softmax, gemms):
    g = Graph({"h": 2, "q": 5, "k": 7, "d": 4, "e": 3})
    s = g.dot(g.argument("hqd"), g.argument("hkd"), "d")
    p = softmax(g, s, g.compare("GT", g.arrange(g.iota("q"), "qk"), g.iota("k")))
    Path("model.mlir").write_text(g.text(g.dot(p, g.argument("hke"), "k")))
    assert stats("model.mlir", "--verify")["gemms"] == gemms


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_mask_lets_long_rows_skip_keys(device):
    g = Graph({"q": 70, "k": 300, "d": 8, "e": 8})
    s = g.dot(g.argument("qd"), g.argument("kd"), "d")
    # The first query keeps no key, so it has to weigh them all equally.
    s = g.select(g.compare("GT", g.arrange(g.iota("q"), "qk"), g.iota("k")), s, LOWEST["f32"])
    e = g.apply("exponential", g.apply("subtract", s, g.reduce("maximum", s, "k")))
    p = g.apply("divide", e, g.reduce("add", e, "k"))
    Path("model.mlir").write_text(g.text(g.dot(p, g.argument("ke"), "k")))
    annotated = opt_tool("model.mlir", "--verify", f"--device={device}").stdout
    assert "key_limit(" in annotated


@pytest.mark.parametrize(
    ("flag", "dtype", "mebibytes"),
    [
        ("--threads=2", "f32", 64),
        ("--target=sm_90", "f16", 64),
        ("--target=sm_90", "f32", 300),
        ("--device=opencl", "f32", 300),
    ],
)
def test_large_scores_are_never_stored_whole(flag, dtype, mebibytes):
    g = Graph({"h": 16, "q": 4096, "k": 4096, "d": 40, "e": 40})
    e = g.apply("exponential", g.dot(g.argument("hqd", dtype), g.argument("hkd", dtype), "d"))
    p = g.apply("divide", e, g.reduce("add", e, "k"))
    Path("model.mlir").write_text(g.text(g.dot(p, g.argument("hke", dtype), "k")))
    counts = stats("model.mlir", flag)
    assert (counts["attention_sites"], counts["attention_rewritten"]) == (1, 1)
    assert counts["arena_bytes"] < mebibytes << 20


@pytest.mark.parametrize(("mask", "absorbed"), [(None, 2), ("add", 2), ("select", 1)])
def test_the_bias_of_absorbed_values_stays_out_of_zeroed_rows(mask, absorbed):
    g = Graph({"h": 2, "q": 2, "k": 64, "x": 32, "d": 16, "e": 16})
    states = g.argument("kx")
    k = g.apply("add", g.dot(states, g.argument("xhd"), "x"), g.argument("hd"))
    v = g.apply("add", g.dot(states, g.argument("xhe"), "x"), g.argument("he"))
    s = g.dot(g.argument("hqd"), k, "d")
    keep = g.compare("GT", g.arrange(g.iota("q"), "qk"), g.iota("k"))
    if mask == "add":
        s = g.apply("add", s, g.select(keep, g.argument("qk"), INFINITY["f32"]))
    elif mask == "select":
        s = g.select(keep, s, INFINITY["f32"])
    e = g.apply("exponential", g.apply("subtract", s, g.reduce("maximum", s, "k")))
    any_kept = g.reduce("or", g.compare("NE", s, INFINITY["f32"]), "k")
    p = g.select(any_kept, g.apply("divide", e, g.reduce("add", e, "k")), 0.0)
    Path("model.mlir").write_text(g.text(g.dot(p, v, "k")))
    explained = opt_tool("model.mlir", "--verify", "--explain").stderr
    assert explained.count("fold-kv-projections: absorbed:") == absorbed
