"""The cache folder, and progress on a terminal."""

import logging
import os
import pty
import subprocess
import sys
import tempfile
import time

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gemmsmith
from gemmsmith import _cache, _progress

TEXT = """
func.func @main(%x: tensor<4x8xf32> loc("x"), %w: tensor<8x8xf32> loc("w")) -> tensor<4x8xf32> {
  %t = stablehlo.transpose %w, dims = [1, 0] : (tensor<8x8xf32>) -> tensor<8x8xf32>
  %y = stablehlo.dot %x, %t : (tensor<4x8xf32>, tensor<8x8xf32>) -> tensor<4x8xf32>
  %z = stablehlo.add %y, %x : tensor<4x8xf32>
  return %z : tensor<4x8xf32>
}"""
X = np.arange(32, dtype=np.float32).reshape(4, 8)
W = np.arange(64, dtype=np.float32).reshape(8, 8) % 5


@pytest.fixture
def hits(caplog):
    """Counts the executables that have come from a cache."""
    caplog.set_level(logging.INFO, "gemmsmith")
    return lambda: sum("took the executable" in line for line in caplog.messages)


def run(cache, text=TEXT, w=W, **options):
    options = {"device": "cpu", "autotune_level": 0, **options}
    model = gemmsmith.compile(text, {"w": w}, cache=cache, **options)
    assert_array_equal(model(X)[0], X @ w.T + X)
    return model


def entries(cache):
    return sorted((cache / "entries").iterdir())


def test_a_second_process_takes_the_executable_and_binds_its_own_weights(tmp_path, hits):
    script = f"""
import gemmsmith, numpy
gemmsmith.compile({TEXT!r}, {{"w": numpy.ones((8, 8), "f4")}}, device="cpu", autotune_level=0)"""
    environment = {**os.environ, "GEMMSMITH_CACHE": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    run(tmp_path)
    assert hits() == 1


def test_a_hit_has_all_that_the_compile_had(tmp_path, hits):
    first, second = (run(tmp_path / "c", autotune_level=4, explain=True) for _ in range(2))
    assert hits() == 1
    assert (second.mlir, second.autotune_log) == (first.mlir, first.autotune_log)
    assert second.explanations == first.explanations != ()
    assert first.stats["candidates_timed"] > 0
    untimed = {"candidates_timed": 0, "problems_tuned": 0, "cache_hits": 1}
    assert second.stats == first.stats | untimed
    second.save(tmp_path / "m.gsx")
    assert_array_equal(gemmsmith.load(tmp_path / "m.gsx", {"w": W})(X)[0], X @ W.T + X)


def test_a_hit_with_no_temporary_folder_is_compiled_afresh(tmp_path, hits, monkeypatch):
    run(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    run(tmp_path)
    assert hits() == 0


def test_saving_a_hit_spares_the_model(tmp_path, hits):
    (path := tmp_path / "m.mlir").write_text(TEXT)
    run(tmp_path, path)
    with pytest.raises(gemmsmith.InvalidArgumentError, match="would destroy the model"):
        run(tmp_path, path).save(path)
    assert hits() == 1


@pytest.mark.parametrize(
    "change", [{"text": TEXT + " "}, {"threads": 3}, {"fast_math": True}, {"autotune_level": 1}]
)
def test_other_text_or_options_miss(tmp_path, hits, change):
    run(tmp_path)
    run(tmp_path, **change)
    assert (hits(), len(entries(tmp_path))) == (0, 2)


def test_other_roles_and_sizes_miss(tmp_path, hits):
    run(tmp_path)
    plain = gemmsmith.compile(TEXT, cache=tmp_path, device="cpu", autotune_level=0)
    assert_array_equal(plain(X, W)[0], X @ W.T + X)
    options = {"cache": tmp_path, "device": "cpu", "autotune_level": 0}
    symbolic = gemmsmith.compile(TEXT.replace("4x8", "?x8"), {"w": W}, **options)
    for rows in (2, 3, 2):
        assert_array_equal(symbolic.specialize((rows, 8))(X[:rows])[0], (X @ W.T + X)[:rows])
    assert hits() == 1


@pytest.mark.parametrize("fingerprint", ["another build", None])
def test_another_build_misses(tmp_path, hits, monkeypatch, fingerprint):
    run(tmp_path)
    monkeypatch.setattr(_cache.COMPILER, "fingerprint", fingerprint)
    run(tmp_path)
    assert hits() == 0


def test_files_that_were_replaced_since_the_import_have_no_fingerprint(tmp_path):
    (path := tmp_path / "module.so").write_text("old")
    stale = _cache._Build([path])
    path.write_text("newer")
    assert stale.fingerprint is None
    assert _cache._Build([path]).fingerprint is not None


def test_a_log_that_is_asked_for_is_written(tmp_path):
    for _ in range(2):
        run(tmp_path, autotune_log=tmp_path / "log.textproto")
        (tmp_path / "log.textproto").unlink()


def test_it_keeps_tuning_choices_unless_they_have_a_folder(tmp_path, monkeypatch):
    monkeypatch.delenv("GEMMSMITH_CACHE_DIR", raising=False)
    run(tmp_path / "a", autotune_level=1)
    assert run(tmp_path / "a", TEXT + " ", autotune_level=1).stats["candidates_timed"] == 0
    run(tmp_path / "b", autotune_level=1, autotune_cache=tmp_path / "choices")
    assert any((tmp_path / "choices").iterdir())
    assert not (tmp_path / "b/autotune").exists()


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-40], lambda data: data[:200] + bytes(50) + data[250:], bytes.upper],
)
def test_a_damaged_entry_is_a_miss_and_is_replaced(tmp_path, hits, damage):
    run(tmp_path)
    (entry,) = entries(tmp_path)
    entry.write_bytes(damage(entry.read_bytes()))
    run(tmp_path)
    assert hits() == 0
    run(tmp_path)
    assert hits() == 1


def test_the_least_recently_used_entries_go_and_other_files_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(_cache, "MAX_BYTES", 25_000)
    cache, (a, b, c) = _cache.Cache(tmp_path), map(_cache.key, "abc")
    for age, key in enumerate((a, b)):
        cache.put(key, {"data": os.urandom(10_000)})
        os.utime(tmp_path / f"entries/{key}.zip", (age, age))
    (notes := tmp_path / "entries/notes.zip").write_bytes(bytes(30_000))
    assert cache.get(a)
    cache.put(c, {"data": os.urandom(10_000)})
    assert [cache.get(key) is not None for key in (a, b, c)] == [True, False, True]
    assert notes.exists()


def test_a_folder_that_cannot_be_written_only_warns(tmp_path):
    (tmp_path / "entries").touch()
    with pytest.warns(RuntimeWarning, match="cannot write to the cache"):
        run(tmp_path)


def test_an_empty_name_overrides_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMMSMITH_CACHE", str(tmp_path))
    run("")
    assert not any(tmp_path.iterdir())
    with pytest.raises(gemmsmith.InvalidArgumentError, match="path of a folder"):
        run(True)


def test_progress_shows_on_a_terminal_and_is_cleared(monkeypatch):
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    with os.fdopen(terminal, "w") as stream, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stream)
        with _progress.step("tracing \x1bModel"):
            shown = os.read(screen, 1000)
        while not shown.endswith(b"\r\x1b[K"):
            shown += os.read(screen, 1000)
    os.close(screen)
    assert shown.startswith(b"\r\x1b[Kgemmsmith: tracing Model (")


def test_progress_is_silent_elsewhere(monkeypatch, capfd):
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    with _progress.step("tracing"):
        time.sleep(0.05)
    assert capfd.readouterr() == ("", "")
