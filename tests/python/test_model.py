"""compile, load and Model. These tests use nothing of the checkout's, so they suit any install."""

import gc
import resource
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import load_file, save_file

import gemmsmith

LAYER = """\
func.func @main(%x: tensor<4x8xf32> loc("x"), %w: tensor<8x8xf32> loc("w"),
                %memory: tensor<4x8xf32> loc("memory")) -> (tensor<4x8xf32>, tensor<4x8xf32>) {
  %q = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<4x8xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
  %k = stablehlo.dot_general %memory, %w, contracting_dims = [1] x [0]
      : (tensor<4x8xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
  %y = stablehlo.multiply %q, %k : tensor<4x8xf32>
  return %y, %memory : tensor<4x8xf32>, tensor<4x8xf32>
}
"""
CACHE = """\
func.func @main(%cache: tensor<4xi32> loc("cache"), %new: tensor<1xi32>, %at: tensor<i32>)
    -> tensor<4xi32> {
  %0 = stablehlo.dynamic_update_slice %cache, %new, %at
      : (tensor<4xi32>, tensor<1xi32>, tensor<i32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}
"""
CPU: gemmsmith.Options = {"device": "cpu", "autotune_level": 0}
# Small integers, whose sums are exact in any order.
X, MEMORY, W = (
    np.random.default_rng(seed).integers(-4, 5, (rows, 8)).astype(np.float32)
    for seed, rows in enumerate((4, 4, 8))
)
Y = (X @ W) * (MEMORY @ W)


@pytest.fixture(scope="module")
def layer() -> gemmsmith.Model:
    return gemmsmith.compile(LAYER, weights={"w": W}, context=[2], device="cpu", threads=2)


def reverser(element: str, size: int = 6) -> gemmsmith.Model:
    t = f"tensor<{size}x{element}>"
    body = f"%0 = stablehlo.reverse %x, dims = [0] : {t}\nreturn %0 : {t}"
    return gemmsmith.compile(f"func.func @main(%x: {t}) -> {t} {{ {body} }}", **CPU)


def test_context_may_be_given_on_each_call_or_bound(layer: gemmsmith.Model) -> None:
    y, memory = layer(X, MEMORY)
    assert_array_equal(y, Y, strict=True)
    assert_array_equal(memory, MEMORY, strict=True)
    step = layer.bind(MEMORY)
    assert [p.name for p in layer.parameters] == ["x", "memory"]
    assert [(p.name, p.shape, p.dtype) for p in step.parameters] == [("x", (4, 8), np.float32)]
    assert_array_equal(step(X)[0], Y)


def test_describes_its_tuning(layer: gemmsmith.Model) -> None:
    assert layer.stats["candidates_timed"] > 0
    assert "run_time" in layer.autotune_log
    again = gemmsmith.compile(layer.mlir, {1: W}, device="cpu", threads=2)
    assert again.stats["candidates_timed"] == 0
    assert_array_equal(again.bind(MEMORY)(X)[0], Y)
    with pytest.raises(gemmsmith.InvalidArgumentError, match="fast-math"):
        gemmsmith.compile(layer.mlir, {1: W}, fast_math=True)


def test_keeps_its_own_copy_of_what_is_bound() -> None:
    w, memory = W.copy(), MEMORY.copy()
    step = gemmsmith.compile(LAYER, {"arg1": w}, ["memory"], **CPU).bind(memory)
    w[:] = memory[:] = 0
    y, kept = step(X)
    assert_array_equal(y, Y)
    assert_array_equal(kept, MEMORY)


def test_lent_weights_live_as_long_as_the_model() -> None:
    memory = MEMORY.copy()
    before = sys.getrefcount(memory)
    model = gemmsmith.compile(LAYER, {1: W.copy(), 2: memory}, copy_weights=False, **CPU)
    assert_array_equal(model(X)[0], Y)
    del model
    gc.collect()
    assert sys.getrefcount(memory) == before


def test_weight_files_are_read_in_place_only_on_request(tmp_path: Path) -> None:
    live, new = tmp_path / "live", tmp_path / "new"
    save_file({"w": W, "memory": MEMORY}, live)
    save_file({"w": W, "memory": -MEMORY}, new)
    text = LAYER.replace(
        "return %y, %memory", "%z = stablehlo.add %x, %memory : tensor<4x8xf32>\nreturn %y, %z"
    )
    copied = gemmsmith.compile(text, live, **CPU)
    mapped = copied.with_weights(live, copy_weights=False)
    live.write_bytes(new.read_bytes())
    assert_array_equal(copied(X)[1], X + MEMORY)
    assert_array_equal(mapped(X)[1], X - MEMORY)
    live.write_bytes(b"")
    assert_array_equal(copied(X)[1], X + MEMORY)


def test_no_output_replaces_the_model_or_its_weights(tmp_path: Path) -> None:
    source, weights, other = (tmp_path / name for name in ("m.mlir", "w", "other"))
    source.write_text(LAYER)
    save_file({"w": W}, weights)
    save_file({"w": W}, other)
    before = [path.read_bytes() for path in (source, weights, other)]
    model = gemmsmith.compile(source, weights, **CPU).with_weights(other)
    for path in (source, weights, other):
        with pytest.raises(gemmsmith.InvalidArgumentError, match="would destroy"):
            model.save(path)
    with pytest.raises(gemmsmith.InvalidArgumentError, match="would destroy the weights"):
        gemmsmith.compile(source, weights, autotune_log=weights)
    assert [path.read_bytes() for path in (source, weights, other)] == before


def test_takes_other_weights(layer: gemmsmith.Model) -> None:
    assert_array_equal(layer.with_weights({"w": 2 * W})(X, MEMORY)[0], 4 * Y)
    assert_array_equal(layer(X, MEMORY)[0], Y)


def test_files(tmp_path: Path) -> None:
    source, weights, saved = (tmp_path / name for name in ("m.mlir", "w.safetensors", "m.gsx"))
    source.write_text(LAYER)
    save_file({"w": W}, weights)
    gemmsmith.compile(source, weights, **CPU).save(saved)
    for given in (weights, {"w": W}):
        assert_array_equal(gemmsmith.load(saved, given)(X, MEMORY)[0], Y)
    with pytest.raises(gemmsmith.InvalidArgumentError, match="no value for w"):
        gemmsmith.load(saved)
    assert_array_equal(gemmsmith.load(saved, weights, entry="main")(X, MEMORY)[0], Y)
    with pytest.raises(gemmsmith.InvalidArgumentError, match="entry: main"):
        gemmsmith.load(saved, weights, entry="decode")
    saved.write_bytes(saved.read_bytes()[:-1])
    with pytest.raises(gemmsmith.Error, match=r"m\.gsx"):
        gemmsmith.load(saved, weights)


@pytest.mark.parametrize(
    ("element", "dtype"),
    [
        ("i1", np.bool_),
        ("i8", np.int8),
        ("i64", np.int64),
        ("ui16", np.uint16),
        ("f16", np.float16),
        ("bf16", ml_dtypes.bfloat16),
        ("f64", np.float64),
    ],
)
def test_element_types(element: str, dtype: Any) -> None:
    x = np.arange(12).astype(dtype)[::2]
    assert_array_equal(np.asarray(reverser(element)(x)[0]), x[::-1], strict=True)


def test_empty_arrays() -> None:
    assert reverser("f32", 0)(np.zeros(0, np.float32))[0].shape == (0,)


def test_strided_misaligned_and_read_only_arguments(layer: gemmsmith.Model) -> None:
    frozen = np.frombuffer(b"\0" + X.tobytes(), np.float32, offset=1).reshape(X.shape)
    for x in (
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        X.repeat(2, 1)[:, ::2],
        frozen,
        X.tolist(),
    ):
        assert_array_equal(layer(x, MEMORY)[0], Y)
    rows = np.broadcast_to(X[0], X.shape)
    assert_array_equal(layer(rows, MEMORY)[0], (rows @ W) * (MEMORY @ W))


@pytest.mark.parametrize("framework", ["jax.numpy", "torch"])
def test_bfloat16_passes_through_dlpack_both_ways(framework: str) -> None:
    xp = pytest.importorskip(framework)
    x = xp.arange(6, dtype=xp.bfloat16)
    (y,) = reverser("bf16")(x)
    shared = xp.from_dlpack(y)
    assert shared.dtype == xp.bfloat16
    assert shared.tolist() == [5, 4, 3, 2, 1, 0]
    address = shared.data_ptr() if framework == "torch" else shared.unsafe_buffer_pointer()
    assert address == y.ctypes.data


def test_only_donated_arguments_are_overwritten() -> None:
    model = gemmsmith.compile(CACHE, **CPU)
    cache = np.zeros(4, np.int32)
    assert model(cache, [7], 2)[0].tolist() == [0, 0, 7, 0]
    assert not cache.any()
    assert model(cache, [7], 2, donate=["cache"])[0] is cache
    assert cache.tolist() == [0, 0, 7, 0]
    cache.flags.writeable = False
    assert model(cache, [1], 0, donate=[0])[0].tolist() == [1, 0, 7, 0]
    assert cache[0] == 0


def test_runs_into_the_callers_arrays(layer: gemmsmith.Model) -> None:
    y = np.empty_like(Y)
    assert layer(X, MEMORY, out=[y, None])[0] is y
    assert_array_equal(y, Y)
    y.flags.writeable = False
    with pytest.raises(gemmsmith.InvalidArgumentError, match="result0 must be a writable"):
        layer(X, MEMORY, out=[y, None])


class OldDLPack:
    """Exports memory as DLPack did before it could say that an array is read-only."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __dlpack__(self, stream: None = None) -> Any:
        return self.array.__dlpack__()


@pytest.mark.parametrize("element", ["f32", "bf16"])
def test_out_never_writes_an_immutable_array(element: str) -> None:
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.ones(6, {"f32": jnp.float32, "bf16": jnp.bfloat16}[element])
    target, model = jnp.zeros_like(x), reverser(element)
    for out in (target, np.asarray(target), OldDLPack(target)):
        with pytest.raises(gemmsmith.InvalidArgumentError, match="result0 must be a writable"):
            model(x, out=[out])
    assert not target.any()


def test_out_takes_any_mutable_buffer() -> None:
    target = bytearray(6)
    reverser("ui8")(b"abcdef", out=[target])
    assert target == b"fedcba"


def test_out_keeps_the_rules_of_autograd() -> None:
    torch = pytest.importorskip("torch")
    model, leaf, saved = reverser("f32"), torch.ones(6, requires_grad=True), torch.ones(6)
    with pytest.raises(gemmsmith.InvalidArgumentError, match="writable"):
        model(saved, out=[leaf])
    loss = (leaf * saved).sum()
    model(torch.zeros(6), out=[saved])
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X,), "no value for memory"),
        ((X, X, X), "takes 2 arguments"),
        ((X, X[:3]), r"memory.*3x8xf32.*4x8xf32"),
        ((X.astype(np.float64), X), r"\(x\).*4x8xf64"),
        ((X.astype(np.complex64), X), "x has an element type"),
        ((X.astype(">f4"), X), "x must be"),
        ((X, None), "memory must be"),
        ((X, [["a"]]), "memory cannot become"),
    ],
)
def test_a_wrong_argument_is_named(layer: gemmsmith.Model, arguments: Any, message: str) -> None:
    with pytest.raises(gemmsmith.InvalidArgumentError, match=message):
        layer(*arguments)


@pytest.mark.parametrize(
    ("model", "keywords", "kind", "message"),
    [
        ("absent.mlir", {}, FileNotFoundError, "absent.mlir"),
        (LAYER.replace("multiply", "times"), {}, ValueError, r"<text>:7:\d+: error"),
        (LAYER, {"weights": {"v": W}}, ValueError, "no argument 'v'"),
        (LAYER, {"weights": {"w": W, 1: W}}, ValueError, "w is given twice"),
        (LAYER, {"weights": {"w": X}}, ValueError, r"\(w\).*4x8xf32"),
        (LAYER, {"weights": {"w": W}, "context": [1]}, ValueError, r"\(w\)"),
        (LAYER, {"autotune_levle": 1}, TypeError, "autotune_levle"),
        (LAYER, {"threads": -1}, ValueError, "threads"),
        (LAYER, {"device": "cuda:99"}, gemmsmith.Error, "(?i)cuda"),
    ],
)
def test_a_wrong_compilation_raises(model: str, keywords: Any, kind: Any, message: str) -> None:
    with pytest.raises(kind, match=message):
        gemmsmith.compile(model, **{**CPU, **keywords})


def test_options_are_those_of_opt_tool_and_are_read_alike() -> None:
    with pytest.raises(gemmsmith.InvalidArgumentError) as raised:
        gemmsmith.compile(LAYER, none_such=1)
    known = set(str(raised.value).partition("the options are ")[2].replace("-", "_").split(", "))
    untyped = {"weights", "weight_args", "context"}  # These and the sizes are parameters.
    untyped |= {"shape", "shape_near", "range", "bounds"}
    untyped |= {"cpu", "target", "stop_early"}  # These give no model that can run.
    assert known - untyped | {"cache"} == gemmsmith.Options.__optional_keys__
    for budget in ("4G", "4GiB", 4 << 30):
        model = gemmsmith.compile(LAYER, device="cpu", autotune_memory_budget=budget)
        assert model.stats["candidates_timed"] > 0
    with pytest.warns(RuntimeWarning, match="autotune-memory-budget"):
        gemmsmith.compile(LAYER, device="cpu", autotune_memory_budget="1K")


def test_eight_threads_share_a_model_in_flat_memory(layer: gemmsmith.Model) -> None:
    def work(factor: int, calls: int) -> bool:
        step, expected = layer.bind(factor * MEMORY), factor * Y
        return all(np.array_equal(step(X)[0], expected) for _ in range(calls))

    def resident_bytes() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8), [200] * 8))
        before = resident_bytes()
        assert all(pool.map(work, range(8), [1250] * 8))
        assert resident_bytes() - before < 1 << 20


def test_a_call_releases_the_gil(layer: gemmsmith.Model) -> None:
    # With no forced switches, another thread runs only when this one lets go.
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: go.wait() and ran.append(True))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        deadline = time.monotonic() + 60
        while not ran and time.monotonic() < deadline:
            layer(X, MEMORY)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_the_tools_run_what_python_saved(layer: gemmsmith.Model, tmp_path: Path) -> None:
    layer.save(tmp_path / "m.gsx")
    save_file({"x": X, "w": W, "memory": MEMORY}, tmp_path / "in")
    launch = [sys.executable, "-c", "from gemmsmith_launchers import run_tool; run_tool()"]
    subprocess.run([*launch, "m.gsx", "--inputs=in", "--outputs=out"], cwd=tmp_path, check=True)
    assert_array_equal(load_file(tmp_path / "out")["result0"], Y)
