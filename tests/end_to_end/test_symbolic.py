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

from harness import Array, load_results, opt_tool, results, save_arguments, stats, tool
from symbolic_graphs import LAYER, STEPS, WIDTH, attention, export, random_graph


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
    function = random_graph(seed, dice)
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
