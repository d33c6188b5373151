"""Runs one engine in a process of its own, which is stopped whenever it is not its turn."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import SET_UP, Array, Call, Setup, load_inputs
from benchmarks.workloads import ONE_THREAD, WITHOUT


class WorkerError(Exception):
    """The engine's process ended."""


class Worker:
    """`words` are a module that calls `serve`, and its arguments."""

    def __init__(self, engine: str, folder: Path, words: Sequence[object]) -> None:
        self._results = folder / f"{engine}.npz"
        self._log = folder / f"{engine}.log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", *map(str, words)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def _ask(self, seconds: float) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        self._process.send_signal(signal.SIGCONT)
        if self._process.poll() is None:
            print(seconds, file=self._process.stdin, flush=True)
        if not (line := self._process.stdout.readline()):
            last = self._log.read_text().strip().rpartition("\n")[2]
            raise WorkerError(f"exit status {self._process.wait()}: {last} (see {self._log})")
        self._process.send_signal(signal.SIGSTOP)
        return dict(json.loads(line))

    def start(self) -> tuple[dict[str, Any], list[Array]]:
        """Waits for the first call. Returns facts about the engine, and the call's results."""
        facts = self._ask(0)
        with np.load(self._results) as results:
            return facts, list(results.values())

    def time_calls(self, seconds: float) -> dict[str, Any]:
        return self._ask(seconds)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        self._results.unlink(missing_ok=True)


def _peak_bytes() -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _start(name: str, setup: Setup) -> tuple[Call, dict[str, Any], list[Array]]:
    if name.startswith(WITHOUT):
        engine = SET_UP["gemmsmith"](replace(setup, disabled_passes=(name.removeprefix(WITHOUT),)))
    elif name == ONE_THREAD:
        engine = SET_UP["gemmsmith"](replace(setup, threads=1))
    else:
        engine = SET_UP[name](setup)
    ready = time.perf_counter()
    call = engine.bind(load_inputs(setup.folder))
    bound = time.perf_counter()
    results = [np.asarray(result) for result in call()]
    facts = {
        "version": engine.version,
        "compile_seconds": ready - engine.started + time.perf_counter() - bound,
        "flops": engine.flops,
    }
    # bf16 has no name in the format of the results' file.
    return call, facts, [x.astype(np.float32) if x.dtype.kind == "V" else x for x in results]


def serve(path: Path, start: Callable[[], tuple[Call, dict[str, Any], list[Array]]]) -> None:
    """Answers each line of standard input with one of JSON. Libraries print to standard error.

    `start` gives the call to time, facts about the engine, and the results that go to `path`.
    """
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    sys.stdin.readline()
    call, facts, results = start()
    np.savez(path, *results)
    del results
    print(json.dumps(facts | {"peak_bytes": _peak_bytes()}), file=replies)

    for line in sys.stdin:
        call()  # The others have had the caches.
        times: list[float] = []
        deadline = time.perf_counter() + float(line)
        while not times or time.perf_counter() < deadline:
            began = time.perf_counter()
            call()
            times.append(time.perf_counter() - began)
        print(json.dumps({"times": times, "peak_bytes": _peak_bytes()}), file=replies)


if __name__ == "__main__":
    _, engine_name, workload, folder, threads, level = sys.argv
    chosen = Setup(workload, Path(folder), int(threads), int(level))
    serve(chosen.folder / f"{engine_name}.npz", lambda: _start(engine_name, chosen))
