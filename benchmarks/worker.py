"""Runs one engine in a process of its own, which is stopped whenever it is not its turn."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.engines import SET_UP, Array, Setup, load_inputs
from benchmarks.workloads import ONE_THREAD, WITHOUT


class WorkerError(Exception):
    """The engine's process ended."""


class Worker:
    def __init__(self, engine: str, setup: Setup) -> None:
        self._results = setup.folder / f"{engine}.npz"
        self._log = setup.folder / f"{engine}.log"
        words = [engine, setup.workload, setup.folder, setup.threads, setup.autotune_level]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.worker", *map(str, words)],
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


def _serve(name: str, setup: Setup) -> None:
    """Answers each line of standard input with one of JSON. Libraries print to standard error."""
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    sys.stdin.readline()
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
    # bf16 has no name in this format.
    results = [x.astype(np.float32) if x.dtype.kind == "V" else x for x in results]
    np.savez(setup.folder / f"{name}.npz", *results)
    del results
    print(json.dumps(facts), file=replies)

    for line in sys.stdin:
        call()  # The others have had the caches.
        times: list[float] = []
        deadline = time.perf_counter() + float(line)
        while not times or time.perf_counter() < deadline:
            start = time.perf_counter()
            call()
            times.append(time.perf_counter() - start)
        print(json.dumps({"times": times, "peak_bytes": _peak_bytes()}), file=replies)


if __name__ == "__main__":
    _, engine_name, workload, folder, threads, level = sys.argv
    _serve(engine_name, Setup(workload, Path(folder), int(threads), int(level)))
