"""What the benchmarks share: their options, their check of answers, and their turns."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from benchmarks.engines import Array, forget_caches
from benchmarks.report import Measurement
from benchmarks.worker import Worker, WorkerError

FOLDER = Path(os.environ.get("GEMMSMITH_DEV_CACHE", Path.home() / ".cache/gemmsmith")) / "benchmark"
# The relative error by which two engines' answers may differ.
TOLERANCE = 2e-4
# The threads of the engine before spin for some milliseconds after its last call.
_SECONDS_TO_SETTLE = 0.03


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive integer")
    return int(text)


def add_timing_options(parser: argparse.ArgumentParser, rounds: int, seconds: float = 0.5) -> None:
    add, cores = parser.add_argument, range(1, len(os.sched_getaffinity(0)) + 1)
    add("--threads", type=int, choices=cores, default=min(2, len(cores)), metavar="N")
    add("--rounds", type=_positive, default=rounds, help="turns for each; default %(default)s")
    add("--seconds", type=float, default=seconds, help="of a turn; default %(default)s")


def isolate(options: argparse.Namespace) -> None:
    """Leaves later threads and processes only `options.threads` cores, and no cache of tuning."""
    # XLA has no setting for its threads, but follows the cores that it may use.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    forget_caches()


def difference(
    actual: Sequence[Array], expected: Sequence[Array], tolerance: float = TOLERANCE
) -> str:
    """Empty if there is none."""
    if [x.shape for x in actual] != [x.shape for x in expected]:
        return "its results have other shapes"
    for i, (a, e) in enumerate(zip(actual, expected, strict=True)):
        exact = ~np.isfinite(e) if e.dtype.kind == "f" else np.ones(e.shape, bool)
        if not np.array_equal(a[exact], e[exact], equal_nan=True):
            return f"result {i} differs"
        a, e = a[~exact].astype(np.float64), e[~exact].astype(np.float64)
        if not (error := np.linalg.norm(a - e)) <= tolerance * np.linalg.norm(e):
            return f"result {i} has a relative error of {error / np.linalg.norm(e):.2g}"
    return ""


def take_turns(
    workers: Mapping[str, Worker], measured: Mapping[str, Measurement], options: argparse.Namespace
) -> None:
    """Times the engines that have not failed, in an order that reverses every round."""
    for turn in range(options.rounds):
        for name in list(workers)[:: -1 if turn % 2 else 1]:
            if (measurement := measured[name]).failure:
                continue
            try:
                reply = workers[name].time_calls(options.seconds)
            except WorkerError as error:
                measurement.failure = str(error)
            else:
                measurement.rounds.append(statistics.median(reply["times"]))
                measurement.peak_bytes = reply["peak_bytes"]


def time_in_turns(
    calls: Mapping[str, Callable[[], object]], options: argparse.Namespace
) -> dict[str, float]:
    """As `take_turns`, within this process. Gives the median of each call's rounds."""
    rounds: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(options.rounds):
        for name in list(calls)[:: -1 if turn % 2 else 1]:
            time.sleep(_SECONDS_TO_SETTLE)
            times: list[float] = []
            while not times or sum(times) < options.seconds:
                began = time.perf_counter()
                calls[name]()
                times.append(time.perf_counter() - began)
            rounds[name].append(statistics.median(times))
    return {name: statistics.median(times) for name, times in rounds.items()}
