"""Models with symbolic sizes, as jax.export writes them. JAX itself judges the refined graphs."""

import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from harness import Array, load_results, opt_tool, results, save_arguments, stats, tool

WIDTH = 8
LAYER = """\
func.func @main(%x: tensor<?x96xf32> loc("x"), %w: tensor<96x192xf32> loc("w"),
                %c: tensor<?x192xf32> loc("c")) -> tensor<?x192xf32> {
  %0 = stablehlo.dot %x, %w : (tensor<?x96xf32>, tensor<96x192xf32>) -> tensor<?x192xf32>
  %1 = stablehlo.add %0, %c : tensor<?x192xf32>
  return %1 : tensor<?x192xf32>
}
"""


def export(function: Callable[..., Any], *shapes: str, constraints: tuple[str, ...] = ()) -> str:
    scope = jax.export.SymbolicScope(constraints)
    specs = [
        jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), jnp.float32)
        for shape in shapes
    ]
    exported = jax.export.export(jax.jit(function, keep_unused=True))(*specs)
    Path("m.mlir").write_text(exported.mlir_module())
    return "m.mlir"


def positions(x: Any) -> Any:
    return jnp.arange(x.shape[1])


def attention(x: Any, w: Any) -> Any:
    causal = positions(x)[:, None] >= positions(x)
    scores = jnp.where(causal, (x @ w) @ x.transpose(0, 2, 1), -jnp.inf)
    return jax.nn.softmax(scores) @ x


def moving_slice(x: Any, w: Any) -> Any:
    start = (w[0, 0] > 0).astype(jnp.int32) * 5  # Past the end for some lengths, and so clamped.
    doubled = jnp.concatenate([x, -x], 1)
    return lax.dynamic_slice_in_dim(doubled, start, x.shape[1], 1)


def scan(x: Any, w: Any) -> Any:
    def step(state: Any, row: Any) -> tuple[Any, Any]:
        state = jnp.tanh(state @ w + row)
        return state, state

    return lax.scan(step, x[:, 0], x.transpose(1, 0, 2))[1].transpose(1, 0, 2)


def convolve(x: Any, w: Any) -> Any:
    kernel = jnp.stack([w, w.T, -w])
    return lax.conv_general_dilated(x, kernel, (2,), "SAME", None, None, ("NWC", "WIO", "NWC"))


# Each takes and gives a batch of sequences, of any length from 1.
STEPS: dict[str, Callable[[Any, Any], Any]] = {
    "attention": attention,
    "branch": lambda x, w: lax.cond(w[0, 0] > 0, lambda: x[:, ::-1], lambda: x * 0.5),
    "concatenate": lambda x, w: jnp.concatenate([x[:, :1], x], 1),
    "contract": lambda x, w: x @ (jnp.einsum("bsi,bsj->ij", x, x) / (x.size // 2)),
    "convolve": convolve,
    "cumsum": lambda x, w: jnp.cumsum(x, 1) / (positions(x)[:, None] + 1),
    "from_the_end": lambda x, w: x - x[:, -1:],
    "gather": lambda x, w: jnp.take(x, positions(x) * 3 % x.shape[1], axis=1),
    "mean": lambda x, w: x - x.mean((0, 1)),
    "merge": lambda x, w: jnp.tanh(x.reshape(-1, WIDTH) @ w).reshape(x.shape),
    "moving_slice": moving_slice,
    "pad": lambda x, w: jnp.pad(x, ((0, 0), (x.shape[0], 1), (0, 0))),
    "reverse": lambda x, w: x[::-1, ::-1],
    "scan": scan,
    "scatter": lambda x, w: x.at[:, positions(x) // 2].add(x),
    "softmax": lambda x, w: jax.nn.softmax(x, 1),
    "sort": lambda x, w: jnp.sort(x, 1),
    "top_k": lambda x, w: lax.top_k(x.transpose(0, 2, 1), x.shape[1])[0].transpose(0, 2, 1),
}


def check(
    function: Callable[..., Any], arrays: list[Array], device: str, weights: Any = ()
) -> None:
    flags = save_arguments(arrays, weights)
    actual = results("m.mlir", *flags, f"--device={device}", "--verify")
    expected = jax.tree.leaves(jax.jit(function)(*arrays))
    for a, e in zip(actual, expected, strict=True):
        np.testing.assert_allclose(a, e, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("seed", range(len(STEPS)))
def test_random_graphs_agree_with_jax_and_the_evaluator_at_random_sizes(seed: int) -> None:
    dice = random.Random(seed)
    # After a strided convolution, JAX cannot prove that a sequence is not empty.
    names = [*dice.sample([name for name in STEPS if name != "convolve"], 2), list(STEPS)[seed]]

    def function(x: Any, w: Any) -> list[Any]:
        return [x := STEPS[name](x, w) for name in names]

    export(function, f"b, s, {WIDTH}", f"{WIDTH}, {WIDTH}")
    numbers = np.random.default_rng(seed)
    for device in ("cpu", "cuda"):
        shape = dice.randint(1, 3), dice.choice([1, 2, dice.randint(3, 40)]), WIDTH
        x, w = (numbers.uniform(-0.5, 0.5, s).astype(np.float32) for s in (shape, (WIDTH, WIDTH)))
        check(function, [x, w], device, weights=[1])


def test_eigenvalues_of_a_varying_batch() -> None:
    export(jnp.linalg.eigvalsh, "b, n, n")
    check(jnp.linalg.eigvalsh, [np.random.default_rng(0).random((3, 5, 5), np.float32)], "cpu")


def test_a_refined_model_does_the_work_of_one_that_was_exported_at_its_size() -> None:
    fixed = stats(export(attention, "2, 24, 8", "8, 8"), "--weight-args=w")
    symbolic = export(attention, "b, s, 8", "8, 8")
    assert stats(symbolic, "--weight-args=w", "--shape=x=2,24,8") == fixed
    assert fixed["attention_rewritten"] == 1


def test_a_failed_shape_assertion_gives_its_message() -> None:
    model = export(jnp.add, "s", "s", constraints=("s >= 4",))
    error = opt_tool(model, "--shape=arg0=5", "--shape=arg1=6", status=1).stderr
    assert "args[1].shape[0] (= 6) and the specification 's' (= 5)" in error
    error = opt_tool(model, "--shape=arg0=3", "--shape=arg1=3", status=1).stderr
    assert "constraint s >= 4" in error
    assert "but found -1" in error


@pytest.fixture
def layer() -> list[str]:
    Path("m.mlir").write_text(LAYER)
    return ["m.mlir", "--weight-args=w", "--shape=x=n,96", "--shape=c=n,_"]


def test_a_name_carries_a_size_from_a_file_to_an_argument_with_no_value(layer: list[str]) -> None:
    np.save("x.npy", np.ones((5, 96), np.float32))
    assert results(*layer, "--input=x=x.npy")[0].shape == (5, 192)


def test_an_executable_is_saved_at_the_sizes_given(layer: list[str]) -> None:
    opt_tool(*layer, "--shape=c=7,?", "--emit-executable=m.gsx")
    tool("run-tool", "m.gsx", "--seed=0", "--outputs=out.safetensors")
    assert load_results("out.safetensors")[0].shape == (7, 192)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([], "arg0 (x) is a tensor<?x96xf32>; give its sizes, as in --shape=arg0=8,96"),
        (["x=3,96", "c=4,192"], "must be a tensor<3x192xf32>, since n is 3"),
        (["x=3,95"], "is given as a tensor<3x95xf32>, but must be a tensor<?x96xf32>"),
        (["x=3"], "is given as a tensor<3xf32>"),
        (["x=3,96", "w=n,192"], "the size n is 96 in arg1 (w), but 3 in arg0 (x)"),
        (["y=3,96"], "names no argument"),
        (["x=-3,96"], "has the size '-3'"),
        (["x=9000000000000000000,96"], "past the limit"),
    ],
)
def test_bad_sizes_are_named(layer: list[str], shapes: list[str], message: str) -> None:
    assert message in opt_tool(*layer, *(f"--shape={s}" for s in shapes), status=1).stderr


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_one_race_serves_a_bucket(layer: list[str], device: str) -> None:
    def compile_for(rows: int, *words: str) -> tuple[int, str, str]:
        counts = stats(
            *layer,
            f"--shape=x={rows},96",
            f"--device={device}",
            "--autotune-level=4",
            "--autotune-log=log.textproto",
            "-o",
            "annotated.mlir",
            *words,
        )
        log = Path("log.textproto").read_text()
        (source,) = re.findall(r"source: (\w+)", log)
        (covers,) = re.findall(r'covers: "(.*)"', log)
        assert f"covers: '{covers}'" in Path("annotated.mlir").read_text()
        assert "autotune_level: 4" in log
        assert (counts["candidates_timed"] > 0) == (source == "TUNED")
        return rows, source, covers

    cache = "--autotune-cache=cache"
    assert [compile_for(rows, cache, "--verify") for rows in (20, 9, 32, 33, 8, 20, 9)] == [
        (20, "TUNED", "m=9:32"),
        (9, "BUCKET", "m=9:32"),
        (32, "BUCKET", "m=9:32"),
        (33, "TUNED", "m=33:128"),
        (8, "TUNED", "m=5:8"),
        (20, "CACHED", "m=9:32"),
        (9, "CACHED", "m=9:32"),
    ]
    replayed = opt_tool("annotated.mlir", f"--device={device}", "--autotune-level=4")
    assert replayed.stdout == Path("annotated.mlir").read_text()
    assert "1 recorded in the graph" in replayed.stderr

    compile_for(20, cache, "--dump-autotune-results=results.pb")
    loaded = "--load-autotune-results=results.pb", "--require-complete-autotune-results"
    assert compile_for(31, *loaded) == (31, "BUCKET", "m=9:32")
    assert "m=9:32" in tool("autotune-tool", "show", "log.textproto").stdout

    # A static model is raced at its own size, whatever the cache holds for its bucket.
    Path("static.mlir").write_text(LAYER.replace("?", "32"))
    words = "static.mlir", "--weight-args=w", f"--device={device}", "--autotune-level=4", cache
    assert stats(*words, "-o", "annotated.mlir")["candidates_timed"] > 0
    assert "covers" not in Path("annotated.mlir").read_text()
