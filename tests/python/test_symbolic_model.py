"""A Model whose sizes vary."""

import gc
import json
import logging
import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import gemmsmith
from gemmsmith import _bounds

CPU: gemmsmith.Options = {"device": "cpu", "autotune_level": 0}


def layer(width: int = 8) -> str:
    """Gives (x @ w) @ (memory @ w).T."""
    rows, square = f"tensor<?x{width}xf32>", f"tensor<{width}x{width}xf32>"
    return f"""
func.func @main(%x: {rows} loc("x"), %w: {square} loc("w"), %memory: {rows} loc("memory"))
    -> tensor<?x?xf32> {{
  %q = stablehlo.dot %x, %w : ({rows}, {square}) -> {rows}
  %k = stablehlo.dot %memory, %w : ({rows}, {square}) -> {rows}
  %y = stablehlo.dot_general %q, %k, contracting_dims = [1] x [1]
      : ({rows}, {rows}) -> tensor<?x?xf32>
  return %y : tensor<?x?xf32>
}}"""


def numbers(rows: int, width: int = 8, seed: int = 0) -> Any:
    """Small integers, whose sums are exact in any order."""
    return np.random.default_rng([seed, rows]).integers(-1, 2, (rows, width)).astype(np.float32)


W = numbers(8, seed=1)


def check(model: gemmsmith.Model, rows: int, memory_rows: int = 3, w: Any = W) -> None:
    x, memory = numbers(rows, len(w)), numbers(memory_rows, len(w))
    assert_array_equal(model(x, memory)[0], (x @ w) @ (memory @ w).T, strict=True)


@pytest.fixture
def log(caplog: pytest.LogCaptureFixture) -> Any:
    caplog.set_level(logging.INFO, "gemmsmith")
    return lambda: [line for line in caplog.messages if line.startswith("compile ")]


def resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


def test_each_bound_compiles_once_and_says_why(log: Any) -> None:
    model = gemmsmith.compile(layer(), weights={"w": W}, **CPU)
    assert [info.shape for info in (*model.parameters, *model.results)] == [
        (-1, 8),
        (-1, 8),
        (-1, -1),
    ]
    for rows in (4, 1, 4, 0, 1, *range(2, 129)):
        check(model, rows)
    assert len(log()) == 5
    assert "for x: float32[9:32, 8], memory: float32[2:8, 8]" in log()[3]
    assert "no bound that is ready holds x: float32[9, 8]" in log()[3]
    assert model.device == "cpu"


def test_chosen_bounds_replace_the_usual_ones(log: Any) -> None:
    model = gemmsmith.compile(layer(), {"w": W}, shapes={"x": "n, 8"}, bounds={"n": [100]}, **CPU)
    for rows in (1, 100, 17):
        check(model, rows)
    assert len(log()) == 1


@pytest.mark.parametrize("limit", [("MAX_BOUNDS", 2), ("MAX_ARENA_BYTES", 0)])
def test_the_least_recently_used_goes_first(limit: Any, log: Any, monkeypatch: Any) -> None:
    monkeypatch.setattr(_bounds, *limit)
    model = gemmsmith.compile(layer(), weights={"w": W}, **CPU)
    for rows in (1, 2, 1, 9, 1, 2):
        check(model, rows)
    dropped = [line.partition("dropped x: float32[")[2][:1] for line in log()]
    assert dropped == (["", "", "2", "9"] if limit[1] else ["", "1", "2", "1", "9", "1"])


def test_what_cannot_be_padded_is_compiled_for_each_size(log: Any) -> None:
    text = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
      %n = stablehlo.get_dimension_size %x, dim = 0 : (tensor<?xf32>) -> tensor<i32>
      %real = stablehlo.convert %n : (tensor<i32>) -> tensor<f32>
      %root = stablehlo.sqrt %real : tensor<f32>
      %count = stablehlo.convert %root : (tensor<f32>) -> tensor<i32>
      %shape = stablehlo.reshape %count : (tensor<i32>) -> tensor<1xi32>
      %y = stablehlo.dynamic_iota %shape, dim = 0 : (tensor<1xi32>) -> tensor<?xf32>
      return %y : tensor<?xf32>
    }"""
    model = gemmsmith.compile(text, **CPU)
    assert [model(np.zeros(n, np.float32))[0].tolist() for n in (4, 5)] == [[0, 1], [0, 1]]
    assert ["serves no other size" in line for line in log()] == [True, True]


RANGES: Any = {"shapes": {"x": "n, 8", "memory": "m, 8"}, "ranges": {"n": (1, 40), "m": (2, 8)}}


def test_a_range_is_compiled_at_once_and_saved_whole(log: Any, tmp_path: Path) -> None:
    model = gemmsmith.compile(layer(), {"w": W}, **RANGES, **CPU)
    model.save(tmp_path / "m.gsx")
    for each in (model, gemmsmith.load(tmp_path / "m.gsx", {"w": W}, device="cpu")):
        assert [info.ranges for info in each.parameters] == [{0: (1, 40)}, {0: (2, 8)}]
        for rows in range(1, 41):
            check(each, rows, 2 + rows % 7)
        with pytest.raises(gemmsmith.InvalidArgumentError, match=r"n is 41 .* the range 1:40"):
            check(each, 41)
    assert not log()


def test_results_may_go_to_the_callers_arrays_of_their_true_shape() -> None:
    model = gemmsmith.compile(layer(), {"w": W}, **RANGES, **CPU)
    x, memory, out = numbers(11), numbers(3), np.empty((11, 3), np.float32)
    model(x, memory, out=[out])
    assert_array_equal(out, (x @ W) @ (memory @ W).T)
    with pytest.raises(gemmsmith.InvalidArgumentError, match="11x3"):
        model(x, memory, out=[np.empty((3, 11), np.float32)])


def test_one_size_may_have_a_range_while_another_grows(log: Any) -> None:
    ranged: Any = RANGES | {"ranges": {"n": (1, 40)}}
    model = gemmsmith.compile(layer(), {"w": W}, **ranged, **CPU)
    for rows, memory_rows in [(1, 3), (40, 5), (7, 20)]:
        check(model, rows, memory_rows)
    assert len(log()) == 2


def test_context_is_bound_once_for_a_whole_range() -> None:
    model = gemmsmith.compile(layer(), {"w": W}, ["memory"], **RANGES, **CPU)
    steps = {rows: model.bind(numbers(rows)) for rows in (2, 7)}
    for rows in (1, 20, 5, 40, 1):
        for memory_rows, step in steps.items():
            expected = numbers(rows) @ W @ (numbers(memory_rows) @ W).T
            assert_array_equal(step(numbers(rows))[0], expected, strict=True)


@pytest.mark.parametrize("level", [0, 4])
@pytest.mark.parametrize("width", [8, 100])
def test_every_number_of_rows_is_right(level: int, width: int) -> None:
    w = numbers(width, width, seed=1)
    model = gemmsmith.compile(layer(width), {"w": w}, device="cpu", autotune_level=level)
    for rows in range(1, 140):
        check(model, rows, 33 + rows * 7 % 96, w)


def test_other_threads_are_served_during_a_compile(monkeypatch: pytest.MonkeyPatch) -> None:
    model = gemmsmith.compile(layer(), weights={"w": W}, **CPU)
    check(model, 1)
    compiling, served = threading.Event(), threading.Event()
    compile_sizes, compiles = _bounds.Source.compile_around, []

    def wait_then_compile(source: Any, sizes: Any) -> Any:
        compiles.append(sizes)
        compiling.set()
        assert served.wait(60)
        return compile_sizes(source, sizes)

    monkeypatch.setattr(_bounds.Source, "compile_around", wait_then_compile)
    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(check, model, 2) for _ in range(2)]
        assert compiling.wait(60)
        check(model, 1)
        served.set()
        for call in waiting:
            call.result()
    assert len(compiles) == 1


def test_ten_thousand_calls_from_eight_threads_are_right_and_take_no_more_memory() -> None:
    model = gemmsmith.compile(layer(), weights={"w": W}, **CPU)

    def call(seed: int) -> None:
        dice = random.Random(seed)
        for _ in range(625):
            check(model, dice.randint(1, 100), dice.randint(1, 32))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(call, range(8)))
        before = resident_bytes()
        list(pool.map(call, range(8, 16)))
    assert resident_bytes() - before < 4 << 20


def test_sizes_share_one_copy_of_the_weights() -> None:
    w = numbers(3072, 3072) * (numbers(3072, 3072, seed=1) > 0)
    check(gemmsmith.compile(layer(), weights={"w": W}, **CPU), 20)  # Loads the compiler's pages.
    memory = numbers(3, 3072)
    before = resident_bytes()
    model = gemmsmith.compile(layer(3072), weights={"w": w}, **CPU)
    for rows in (1, 2, 5, 10, 14, 20, 64):
        model(numbers(rows, 3072), memory)
    assert resident_bytes() - before < 1.8 * w.nbytes


def test_weights_may_change_before_a_later_size_is_compiled(tmp_path: Path) -> None:
    w, path = W.copy(), tmp_path / "w.safetensors"
    save_file({"w": w}, path)
    (tmp_path / "m.mlir").write_text(layer())
    models = [gemmsmith.compile(tmp_path / "m.mlir", given, **CPU) for given in ({"w": w}, path)]
    w[:] = 0
    path.write_bytes(b"")
    (tmp_path / "m.mlir").write_text("")
    for model in models:
        check(model, 5)
    check(models[0].with_weights({"w": -2 * W}, copy_weights=False), 5, w=-2 * W)


@pytest.mark.parametrize("copy", [True, False])
@pytest.mark.parametrize("given", ["single", "sharded", "sharded/model.safetensors.index.json"])
def test_weights_may_be_a_checkpoint(tmp_path: Path, given: str, copy: bool) -> None:
    shards = {"other": "1.safetensors", "w": "2.safetensors"}
    for folder in ("single", "sharded"):
        (tmp_path / folder).mkdir()
    save_file({"w": W}, tmp_path / "single/model.safetensors")
    for key, name in shards.items():
        save_file({key: W}, tmp_path / "sharded" / name)
    index = tmp_path / "sharded/model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": shards}))

    model = gemmsmith.compile(layer(), tmp_path / given, copy_weights=copy, **CPU)
    source = tmp_path / (
        "single/model.safetensors" if given == "single" else "sharded/2.safetensors"
    )
    with pytest.raises(gemmsmith.InvalidArgumentError, match="would destroy the weights"):
        model.specialize((4, 8), (3, 8)).save(source)
    if copy:
        source.write_bytes(b"")
    check(model, 5)


def test_a_bad_checkpoint_is_named(tmp_path: Path) -> None:
    model = gemmsmith.compile(layer(), {"w": W}, **CPU)
    with pytest.raises(gemmsmith.NotFoundError, match="has none of"):
        model.with_weights(tmp_path)
    for text in ("{", "[]", '{"weight_map": {"w": 1}}', '{"weight_map": {"w": "../w"}}'):
        (tmp_path / "model.safetensors.index.json").write_text(text)
        with pytest.raises(gemmsmith.InvalidArgumentError, match="weight_map"):
            model.with_weights(tmp_path)


def test_a_weight_gives_its_own_sizes_and_may_be_bfloat16() -> None:
    t = "tensor<?xbf16>"
    text = f"func.func @main(%a: {t}, %b: {t}) -> {t} {{\n"
    text += f"%0 = stablehlo.concatenate %a, %b, dim = 0 : ({t}, {t}) -> {t}\nreturn %0 : {t} }}"
    model = gemmsmith.compile(text, {0: np.array([1, 2], ml_dtypes.bfloat16)}, **CPU)
    assert model([3.0])[0].tolist() == [1, 2, 3]


@pytest.mark.parametrize("shapes", [{}, {"x": (5, 8)}])
def test_context_may_vary(shapes: Any) -> None:
    model = gemmsmith.compile(layer(), {"w": W}, ["memory"], shapes=shapes, **CPU)
    memory = numbers(6)
    step = model.bind(memory)
    keys = (memory @ W).T
    memory[:] = 0
    for rows in [5] if shapes else [5, 2, 5]:
        assert_array_equal(step(numbers(rows))[0], numbers(rows) @ W @ keys)


def test_a_model_with_its_context_bound_says_how_to_save_it(tmp_path: Path) -> None:
    model = gemmsmith.compile(layer(), {"w": W}, ["memory"], shapes={"x": (5, 8)}, **CPU)
    step = model.bind(numbers(6))
    for use in (lambda: step.stats, lambda: step.save(tmp_path / "m.gsx")):
        with pytest.raises(gemmsmith.Error, match=r"sizes vary.*specialize"):
            use()
    model.specialize((5, 8), (6, 8)).bind(numbers(6)).save(tmp_path / "m.gsx")


def test_a_varying_argument_may_be_donated() -> None:
    text = """func.func @main(%cache: tensor<?xi32>, %new: tensor<1xi32>, %at: tensor<i32>)
        -> tensor<?xi32> {
      %0 = stablehlo.dynamic_update_slice %cache, %new, %at
          : (tensor<?xi32>, tensor<1xi32>, tensor<i32>) -> tensor<?xi32>
      return %0 : tensor<?xi32>
    }"""
    cache = np.zeros(3, np.int32)
    assert gemmsmith.compile(text, donate=[0], **CPU)(cache, [7], 1)[0] is cache
    assert cache.tolist() == [0, 7, 0]


def test_one_size_can_be_saved(tmp_path: Path) -> None:
    model = gemmsmith.compile(layer(), weights={"w": W}, **CPU)
    with pytest.raises(gemmsmith.Error, match=r"use model\.specialize"):
        model.save(tmp_path / "m.gsx")
    model.specialize((4, 8), (3, 8)).save(tmp_path / "m.gsx")
    check(gemmsmith.load(tmp_path / "m.gsx", {"w": W}, device="cpu"), 4)
    fixed = gemmsmith.compile(layer(), {"w": W}, shapes={0: "4, 8", "memory": [3, 8]}, **CPU)
    assert fixed.results[0].shape == (4, 3)


def test_wrong_sizes_are_named_and_leave_the_model_working() -> None:
    model = gemmsmith.compile(layer(), {"w": W}, shapes={"x": "n, 8", "memory": "n, 8"}, **CPU)
    for arguments, message in [
        ((numbers(4), numbers(3)), "since n is 4"),
        ((numbers(4, 9), numbers(4)), r"must be a tensor<\?x8xf32>"),
        ((numbers(4),), "takes 2 arguments"),
    ]:
        with pytest.raises(gemmsmith.InvalidArgumentError, match=message):
            model(*arguments)
    check(model, 3)
    for w in (W[:4], W.astype(np.float64)):
        with pytest.raises(gemmsmith.InvalidArgumentError, match=r"takes w: float32\[8, 8\]"):
            gemmsmith.compile(layer(), {"w": w}, **CPU)


def test_a_new_size_in_a_bucket_times_nothing_with_no_cache(monkeypatch: Any) -> None:
    monkeypatch.delenv("GEMMSMITH_CACHE_DIR", raising=False)
    model = gemmsmith.compile(layer(40), weights={"w": numbers(40, 40)}, device="cpu")
    timed = [model.specialize((n, 40), (3, 40)).stats["candidates_timed"] for n in (20, 9, 32)]
    assert [count > 0 for count in timed] == [True, False, False]
