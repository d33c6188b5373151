"""--quantize, its report, and the small file that it can leave."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import (
    Array,
    assert_same_bits,
    load_results,
    model,
    opt_tool,
    results,
    save_arguments,
    stats,
    tool,
)

# Rounding to 8 bits with about 30 codes to a deviation, or to 4 bits with 2.6, on both sides.
ERRORS = {"int8": 0.02, "int4": 0.1}
both_schemes = pytest.mark.parametrize("scheme", ERRORS)


def write(function, *shapes) -> str:
    Path("model.mlir").write_text(jax.export.export(jax.jit(function))(*shapes).mlir_module())
    return "model.mlir"


def error(actual: Array, expected: Array) -> float:
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def normal(seed: int, *shapes: tuple[int, ...]) -> list[Array]:
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


@both_schemes
@pytest.mark.parametrize("seed", range(6))
def test_any_layer_is_close_and_passes_level_4(scheme: str, seed: int) -> None:
    rng = np.random.default_rng(seed)
    m, n, k = (1, 2, 3, 9, 30, 70)[seed], *rng.integers(60, 200, 2)
    x, w, b = normal(seed, (m, k), (k, n), (n,))
    w *= rng.choice([1e-12, 1, 1e12])
    words = [write(lambda x, w, b: jnp.abs(x @ w + b * 1e-12), x, w, b), f"--quantize={scheme}"]
    words += [*save_arguments([x, w, b], [1, 2]), "--crash-on-verification-failure"]
    (got,) = results(*words, "--autotune-level=4", "-o", "tuned.mlir")
    assert 1e-4 < error(got.astype(float), np.abs(x @ w.astype(float) + b * 1e-12)) < ERRORS[scheme]
    assert f"code_bits = {scheme[3]}" in Path("tuned.mlir").read_text()
    assert_same_bits(results("tuned.mlir", *words[2:]), [got])


@both_schemes
@pytest.mark.parametrize("device", ["--device=cpu", "--device=cuda"])
def test_zeros_outliers_and_nans_stay_where_they_are(scheme: str, device: str) -> None:
    x, w = normal(0, (6, 100), (100, 40))
    x[0], x[1, 99], x[2, 5], x[3] = 0, np.nan, 1e4, 1
    w[:, 0], w[7, 1], w[:, 2], w[50, 3], w[9, 4] = 0, np.nan, -1, 1e4, np.inf
    words = [write(jnp.matmul, x, w), f"--quantize={scheme}", device]
    (got,) = results(*words, *save_arguments([x, w], [1]))
    assert np.isnan(got[1]).all()
    assert np.isnan(got[:, [1, 4]]).all()
    x, w, got = (
        np.delete(x, 1, 0),
        np.delete(w, [1, 4], 1),
        np.delete(np.delete(got, 1, 0), [1, 4], 1),
    )
    sizes = np.linalg.norm(x, axis=1)[:, None] * np.linalg.norm(w, axis=0)
    assert (np.abs(got - x @ w) <= ERRORS[scheme] * sizes).all()


def test_int4_scales_beat_the_largest_elements() -> None:
    (w,) = normal(0, (64, 512))
    eye = np.eye(512, dtype=np.float32)
    words = [write(lambda x, w: x @ w.T, eye, w), "--quantize=int4"]
    (got,) = results(*words, *save_arguments([eye, w], [1]))
    groups = w.reshape(-1, 32)
    steps = np.take_along_axis(groups, np.abs(groups).argmax(1)[:, None], 1) / -8
    plain = (np.clip(np.rint(groups / steps), -8, 7) * steps).reshape(w.shape)
    assert error(got.T, w) < 0.96 * error(plain, w)


def tied(table, hidden, ids):
    return jnp.tanh(table[ids] @ hidden) @ table.T


@both_schemes
def test_a_range_shares_one_small_copy_that_can_be_saved(scheme: str) -> None:
    table, hidden = normal(0, (20000, 64), (64, 64))
    ids = jax.ShapeDtypeStruct(jax.export.symbolic_shape("s"), np.int32)
    words = [write(tied, table, hidden / 8, ids), "--shape=arg2=s", "--range=s=1:40"]
    chosen = np.arange(11, dtype=np.int32) * 1999
    weights, inputs = save_arguments([table, hidden / 8, chosen], [0, 1])
    saving = ["--emit-executable=m.gsx", "--emit-weights=small.safetensors"]
    (got,) = results(*words, weights, inputs, f"--quantize={scheme}", *saving)
    assert 1e-4 < error(got, tied(table, hidden / 8, chosen)) < 2 * ERRORS[scheme]
    assert Path("small.safetensors").stat().st_size < 0.3 * table.nbytes

    small = "--weights=small.safetensors"
    tool("run-tool", "m.gsx", small, inputs, "--outputs=again.safetensors")
    assert_same_bits(load_results("again.safetensors"), [got])
    opt_tool(*words, weights, "--emit-executable=plain.gsx")
    assert "another executable" in tool("run-tool", "plain.gsx", small, inputs, status=1).stderr
    assert "give them to run-tool" in opt_tool(*words, small, status=1).stderr


def test_verify_names_the_worst_layer_and_it_can_be_exempted() -> None:
    x, first, second = normal(0, (8, 64), (64, 64), (64, 64))
    second[0], first[:, 0] = 300, 0  # An outlier that no activation meets costs its column's range.
    words = [write(lambda x, a, b: (x @ a) @ b, x, first, second), "--quantize=int8"]
    words += save_arguments([x, first, second], [1, 2])

    def verify(*flags: str) -> tuple[float, list[str]]:
        notes = opt_tool(*words, "--verify", *flags).stderr
        return float(re.search(r"relative error of (\S+)", notes)[1]), re.findall(
            r"\d +(\w)$", notes, re.MULTILINE
        )

    (before, layers), (after, rest) = verify(), verify("--quantize-except=b")
    assert (layers, rest) == (["b", "a"], ["a"])
    assert after < before / 10
    assert "tolerance" in opt_tool(*words, "--verify=1e-3", status=1).stderr
    assert "is called nothing" in opt_tool(*words, "--run", "--quantize-except=nothing").stderr


@pytest.mark.parametrize(
    "name", ["torch_bert_sdpa", "flax_bart_generate_beam", "flax_llama_bf16_prefill"]
)
def test_whole_models(name: str) -> None:
    assert "quantising 0 layers" not in opt_tool(*model(name), "--quantize=int8", "--verify").stderr
    narrow, wide = (stats(*model(name), *flags) for flags in (["--quantize=int8"], []))
    assert narrow["prepared_weight_bytes"] < 0.8 * wide["prepared_weight_bytes"]


def test_bad_uses_are_refused() -> None:
    bert = model("torch_bert_sdpa")
    assert "int8 or int4" in opt_tool(*bert, "--quantize=int2", status=2).stderr
    assert "nothing is quantised" in opt_tool(bert[0], "--quantize=int8").stderr
    opt_tool(*bert, "-o", "tuned.mlir")
    assert "drop --quantize" in opt_tool("tuned.mlir", "--quantize=int8", status=1).stderr


@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="this CPU lacks AVX2")
def test_stored_files_give_their_answers() -> None:
    """The samples are x @ w.T with --quantize=int4, and are never rewritten."""
    x, w = (np.sin(np.arange(n * 64, dtype=np.float32) ** 2).reshape(-1, 64) for n in (3, 40))
    samples = Path(__file__).parents[1] / "compiler/samples"
    files = [samples / "int4_v2_avx2.gsx", f"--weights={samples}/int4_prepared_v1.safetensors"]
    tool("run-tool", *files, *save_arguments([x]), "--outputs=y.safetensors")
    assert error(load_results("y.safetensors")[0], x @ w.T) < ERRORS["int4"]
