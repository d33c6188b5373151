"""One executable for a range of sizes. --verify fills the padding with NaN."""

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
from symbolic_graphs import LAYER, STEPS, WIDTH, attention, export, random_graph

SEQUENCES = f"--shape=arg0=b,s,{WIDTH}"


def uniform(seed: int, *shapes: tuple[int, ...]) -> list[Array]:
    numbers = np.random.default_rng(seed)
    return [numbers.uniform(-0.5, 0.5, shape).astype(np.float32) for shape in shapes]


def assert_right(actual: list[Array], function: Callable[..., Any], arrays: list[Array]) -> None:
    for a, e in zip(actual, jax.tree.leaves(jax.jit(function)(*arrays)), strict=True):
        np.testing.assert_allclose(a, e, rtol=1e-4, atol=1e-5, strict=True)


def run_saved(arrays: list[Array], weights: Any = (), device: str = "cpu") -> list[Array]:
    flags = save_arguments(arrays, weights)
    tool("run-tool", "m.gsx", *flags, f"--device={device}", "--outputs=out.safetensors")
    return load_results("out.safetensors")


@pytest.mark.parametrize("seed", range(len(STEPS)))
def test_random_graphs_do_not_depend_on_their_padding(seed: int) -> None:
    dice = random.Random(seed + 1000)
    function = random_graph(seed, dice)
    one_entry = SEQUENCES, "--range=b=1:4", "--bounds=b=4", "--range=s=1:43", "--bounds=s=43"
    for device in ("cpu", "cuda"):
        shape = dice.randint(1, 3), dice.choice([1, 2, *dice.sample(range(3, 41), 3)]), WIDTH
        arrays = uniform(seed, shape, (WIDTH, WIDTH))
        flags = *one_entry, *save_arguments(arrays, [1]), f"--device={device}"
        assert_right(results("m.mlir", *flags, "--verify"), function, arrays)


def masked_attention(x: Any, w: Any, keep: Any) -> Any:
    heads = (x @ w).reshape(*x.shape[:2], 2, -1)
    scores = jnp.einsum("bqhd,bkhd->bhqk", heads, heads) + keep[:, None, None, :]
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), heads).reshape(x.shape) @ w


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_saved_range_serves_each_of_its_sizes_with_no_compiler(device: str) -> None:
    export(masked_attention, "b, s, 32", "32, 32", "b, s")
    shapes = "--shape=x=b,s,32", "--shape=keep=b,s", "--range=b=1:2", "--range=s=2:35"
    opt_tool("m.mlir", *shapes, "--weight-args=w", f"--device={device}", "--emit-executable=m.gsx")
    for b, s in [(1, 2), (2, 8), (1, 9), (2, 23), (2, 32), (1, 33), (2, 35)]:
        arrays = uniform(s, (b, s, 32), (32, 32), (b, s))
        assert_right(run_saved(arrays, [1], device), masked_attention, arrays)

    for shapes, message in [
        ([(1, 36, 32), (32, 32), (1, 36)], "s is 36"),
        ([(1, 1, 32), (32, 32), (1, 1)], "outside the range 2:35"),
        ([(3, 5, 32), (32, 32), (3, 5)], "b is 3"),
        ([(1, 5, 32), (32, 32), (1, 6)], "arg2 (keep)"),
    ]:
        flags = *save_arguments(uniform(0, *shapes), [1]), f"--device={device}"
        assert message in tool("run-tool", "m.gsx", *flags, status=1).stderr


def test_a_range_keeps_the_rewrites_of_a_static_model() -> None:
    counted = "attention_rewritten", "gemms"
    fixed = stats(export(attention, "2, 24, 8", "8, 8"), "--weight-args=w")
    ranged = stats(
        export(attention, "b, s, 8", "8, 8"),
        "--weight-args=w",
        SEQUENCES,
        "--range=b=2:8",
        "--range=s=9:32",
    )
    assert [ranged[name] for name in counted] == [fixed[name] for name in counted]


def test_a_models_own_checks_are_made_on_each_call() -> None:
    def halves(x: Any) -> Any:
        return x.reshape(2, -1).sum(0)

    export(halves, "2*n")
    opt_tool("m.mlir", "--shape=x=s", "--range=s=2:30", "--emit-executable=m.gsx")
    for size in (2, 14, 30):
        assert_right(run_saved(uniform(0, (size,))), halves, uniform(0, (size,)))
    error = tool("run-tool", "m.gsx", *save_arguments(uniform(0, (13,))), status=1).stderr
    assert "the model does not take these sizes" in error


def test_a_range_ends_where_a_table_does() -> None:
    def add_positions(x: Any, table: Any) -> Any:
        return x + table[: x.shape[0]]

    export(add_positions, "s", "20", constraints=("s <= 20",))
    done = opt_tool("m.mlir", "--shape=x=s", "--range=s=1:100", "--emit-executable=m.gsx")
    assert "only up to 20" in done.stderr
    arrays = uniform(0, (20,), (20,))
    assert_right(run_saved(arrays), add_positions, arrays)


@pytest.mark.parametrize("length", [2, 3, 7])
def test_many_short_sequences_in_long_rows(length: int) -> None:
    def layer(x: Any, w: Any, bias: Any) -> Any:
        return jnp.tanh(x @ w / 4 + bias + x[..., :200])

    export(layer, "b, s, 700", "700, 200", "200")
    arrays = uniform(length, (11, length, 700), (700, 200), (200,))
    flags = "--shape=x=b,s,700", "--range=b=9:16", "--range=s=2:8", "--autotune-level=0"
    assert_right(results("m.mlir", *flags, *save_arguments(arrays, [1, 2])), layer, arrays)


def test_a_varying_update_writes_only_its_true_rows() -> None:
    def append(cache: Any, new: Any, at: Any) -> Any:
        cache = lax.dynamic_update_slice(cache, new, (at.astype(jnp.int32), 0))
        return cache, cache.sum(0)

    export(append, "16, 4", "q, 4", "", constraints=("q <= 16",))
    for device in ("cpu", "cuda"):
        for rows, at in [(3, 2), (5, 14), (1, -3)]:
            arrays = [*uniform(0, (16, 4), (rows, 4)), np.array(at, np.float32)]
            flags = "--shape=new=q,4", "--range=q=1:8", "--bounds=q=8", f"--device={device}"
            assert_right(
                results("m.mlir", *flags, *save_arguments(arrays), "--verify"), append, arrays
            )


@pytest.fixture
def layer() -> list[str]:
    Path("m.mlir").write_text(LAYER)
    return ["m.mlir", "--weight-args=w", "--shape=x=n,96", "--shape=c=n,_"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--range=m=1:4"], "name it in a shape"),
        (["--range=n=4:1"], "n=4:1"),
        (["--range=n"], "s=1:512"),
        (["--range=n=1:4", "--shape=x=7,96"], "n"),
        (["--range=n=1:4", "--bounds=n=0"], "positive numbers"),
        (["--range=n=1:9000000000000"], "limit"),
    ],
)
def test_bad_ranges_are_named(layer: list[str], flags: list[str], message: str) -> None:
    assert message in opt_tool(*layer, *flags, status=1).stderr


# Each makes %y, of the type !t, from a tensor that repeats along its first dimension.
FROM_A_BROADCAST = {
    "cholesky": "%y = stablehlo.cholesky %same, lower = true : !t",
    "ragged_dot": """%row = stablehlo.constant dense<1.0> : tensor<2xf32>
      %two = stablehlo.slice %shape [0:2] : (tensor<3xi32>) -> tensor<2xi32>
      %rows = stablehlo.dynamic_broadcast_in_dim %row, %two, dims = [1]
          : (tensor<2xf32>, tensor<2xi32>) -> tensor<?x2xf32>
      %w = stablehlo.iota dim = 0 : tensor<2x2x4xf32>
      %groups = stablehlo.constant dense<3> : tensor<2xi32>
      %product = "chlo.ragged_dot"(%rows, %w, %groups) {ragged_dot_dimension_numbers =
          #chlo.ragged_dot<lhs_contracting_dimensions = [1], rhs_contracting_dimensions = [1],
                           lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>}
          : (tensor<?x2xf32>, tensor<2x2x4xf32>, tensor<2xi32>) -> tensor<?x4xf32>
      %y = stablehlo.dynamic_reshape %product, %shape : (tensor<?x4xf32>, tensor<3xi32>) -> !t""",
    "batch_norm": """%one = stablehlo.constant dense<1.0> : tensor<f32>
      %four = stablehlo.constant dense<4> : tensor<1xi32>
      %rows = stablehlo.concatenate %four, %n, dim = 0
          : (tensor<1xi32>, tensor<1xi32>) -> tensor<2xi32>
      %ones = stablehlo.dynamic_broadcast_in_dim %one, %rows, dims = []
          : (tensor<f32>, tensor<2xi32>) -> tensor<4x?xf32>
      %v = stablehlo.constant dense<[2.0, 3.0, 5.0, 7.0]> : tensor<4xf32>
      %normal = "stablehlo.batch_norm_inference"(%ones, %v, %v, %v, %v)
          {epsilon = 0.0 : f32, feature_index = 0} : (tensor<4x?xf32>, tensor<4xf32>, tensor<4xf32>,
          tensor<4xf32>, tensor<4xf32>) -> tensor<4x?xf32>
      %all = stablehlo.multiply %four, %n : tensor<1xi32>
      %p = stablehlo.dynamic_reshape %normal, %all
          : (tensor<4x?xf32>, tensor<1xi32>) -> tensor<?xf32>
      %q = stablehlo.dynamic_reshape %x, %all
          : (tensor<?x?x2x2xf32>, tensor<1xi32>) -> tensor<?xf32>
      %flat = stablehlo.add %p, %q : tensor<?xf32>
      %y = stablehlo.dynamic_reshape %flat, %shape : (tensor<?xf32>, tensor<3xi32>) -> !t""",
}


@pytest.mark.parametrize("op", FROM_A_BROADCAST)
def test_a_result_need_not_repeat_where_its_operand_does(op: str) -> None:
    text = f"""!t = tensor<?x2x2xf32>
    func.func @main(%x: tensor<?x?x2x2xf32>) -> !t {{
      %b = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?x?x2x2xf32>) -> tensor<i32>
      %s = stablehlo.get_dimension_size %x, dim = 1 : (tensor<?x?x2x2xf32>) -> tensor<i32>
      %count = stablehlo.multiply %b, %s : tensor<i32>
      %n = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
      %sides = stablehlo.constant dense<2> : tensor<2xi32>
      %shape = stablehlo.concatenate %n, %sides, dim = 0
          : (tensor<1xi32>, tensor<2xi32>) -> tensor<3xi32>
      %matrix = stablehlo.constant dense<[[4.0, 2.0], [2.0, 10.0]]> : tensor<2x2xf32>
      %same = stablehlo.dynamic_broadcast_in_dim %matrix, %shape, dims = [1, 2]
          : (tensor<2x2xf32>, tensor<3xi32>) -> !t
      {FROM_A_BROADCAST[op]}
      %merged = stablehlo.dynamic_reshape %x, %shape : (tensor<?x?x2x2xf32>, tensor<3xi32>) -> !t
      %sum = stablehlo.add %y, %merged : !t
      return %sum : !t
    }}"""
    ranges = "--range=b=1:4", "--range=s=1:4", "--bounds=b=4", "--bounds=s=4"
    sizes = "--shape=arg0=b,s,2,2", "--size=b=3", "--size=s=2"
    opt_tool("-", *ranges, *sizes, "--run", "--verify", stdin=text)


def test_a_range_that_the_model_takes_neither_end_of_is_refused_with_a_remedy() -> None:
    text = """func.func @main(%x: tensor<?xf32>, %y: tensor<8xf32>) -> tensor<8xf32> {
      %0 = "stablehlo.add"(%x, %y) : (tensor<?xf32>, tensor<8xf32>) -> tensor<8xf32>
      return %0 : tensor<8xf32>
    }"""
    error = opt_tool("-", "--shape=arg0=s", "--range=s=1:16", stdin=text, status=1).stderr
    assert "takes neither end of s=1:16; give a range that starts or ends" in error


def test_what_cannot_be_padded_is_refused_with_a_remedy() -> None:
    export(jnp.linalg.eigvalsh, "n, n")
    error = opt_tool("m.mlir", "--shape=arg0=n,n", "--range=n=2:6", status=1).stderr
    assert "a solve vary in size. Give that size as a number" in error


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_each_bound_is_tuned_and_the_annotated_range_replays(layer: list[str], device: str) -> None:
    tuned = f"--device={device}", "--autotune-level=4"
    counts = stats(
        *layer, "--range=n=5:32", *tuned, "--autotune-log=log.textproto", "-o", "annotated.mlir"
    )
    assert counts["candidates_timed"] > 0
    covered = re.findall(r'covers: "(.*)"', Path("log.textproto").read_text())
    assert covered == (["m=5:8", "m=9:32"] if device == "cpu" else ["m=5:8", "m=9:32", "m=9:32"])

    replayed = stats("annotated.mlir", *tuned, "-o", "again.mlir", "--emit-executable=m.gsx")
    assert replayed["candidates_timed"] == 0
    assert Path("again.mlir").read_text() == Path("annotated.mlir").read_text()
    x, w, c = arrays = uniform(0, (11, 96), (96, 192), (11, 192))
    np.testing.assert_allclose(run_saved(arrays, [1], device)[0], x @ w + c, atol=1e-5)
