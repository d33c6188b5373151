"""Each benchmark isolates itself before it does any work."""

import importlib
import os
import sys
from unittest import mock

import pytest


@pytest.mark.parametrize(
    ("name", "first_step", "cores"),
    [
        ("masks", "progress", [3]),
        ("matrices", "progress", [3]),
        ("sizes", "progress", [3]),
        ("opencl", "tune", [3, 4]),  # Its driver's threads are not ours to count.
    ],
)
def test_a_benchmark_takes_its_cores_and_no_cache(name, first_step, cores, monkeypatch, tmp_path):
    benchmark, allowed = importlib.import_module(f"benchmarks.{name}"), {0: [3, 4]}
    monkeypatch.setattr(os, "sched_getaffinity", allowed.__getitem__)
    monkeypatch.setattr(os, "sched_setaffinity", allowed.__setitem__)
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(sys, "argv", [name, "--threads=1"])
    monkeypatch.setattr(benchmark, "torch", mock.Mock(), raising=False)  # Its settings are global.
    monkeypatch.setattr(benchmark, first_step, mock.Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        benchmark.main()
    assert (allowed[0], os.getenv("GEMMSMITH_CACHE_DIR")) == (cores, None)
