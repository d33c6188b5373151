"""Times whole serving jobs with pretrained weights, beside the engines that people use for them."""

import argparse
import contextlib
import hashlib
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.engines import Array
from benchmarks.harness import FOLDER, add_timing_options, difference, isolate, progress, take_turns
from benchmarks.report import LABELS, Measurement
from benchmarks.serving import accuracy
from benchmarks.serving.engines import CACHE, FILES, REQUESTS, file_of, read_requests
from benchmarks.serving.jobs import JOBS, Job
from benchmarks.worker import Worker, WorkerError

COLD = "gemmsmith-cold"  # The run that fills the cache. It is started, but not timed.


def prepare(name: str, folder: Path, files: Iterable[str]) -> None:
    """Writes each file, unless the one that the same code wrote is still there."""
    sources = (Path(__file__).with_name(source) for source in ("jobs.py", "prepare.py"))
    recipe = hashlib.sha256(b"".join(map(Path.read_bytes, sources))).hexdigest()
    recipe += f" {version('torch')} {version('transformers')}"
    folder.mkdir(parents=True, exist_ok=True)
    for file in files:
        stamp = folder / f"{file}.done"
        if not stamp.exists() or stamp.read_text() != recipe:
            progress(f"{name}: writing {file}")
            words = ["benchmarks.serving.prepare", name, str(folder / file)]
            subprocess.run([sys.executable, "-m", *words], check=True, stdout=2)
            stamp.write_text(recipe)


def fault_in(job: Job, engine: str, results: Sequence[Array], expected: Sequence[Array]) -> str:
    """A peer's search may part from transformers' at a near tie, but must do as much work.

    The same goes for a quantised model, whose accuracy is a figure of its own.
    """
    if job.quantize or (job.kind != "encoder" and engine in job.peers):
        results, expected = ([np.zeros(np.shape(x)) for x in xs] for xs in (results, expected))
    fault = difference(results, expected)
    return fault and f"beside PyTorch's, {fault}"


def measure(name: str, options: argparse.Namespace) -> dict[str, Measurement]:
    job, folder = JOBS[name], options.folder / f"serving-{name.partition(':')[0]}"
    peers = [peer for peer in job.peers if peer in (options.peers or job.peers)]
    files = [REQUESTS, *(FILES[peer] for peer in peers), *(file_of(peer, job) for peer in peers)]
    is_scored = job.kind == "decoder" and job.quantize is not None
    prepare(name, folder, files + [accuracy.LOG_PROBABILITIES] * is_scored)
    shutil.rmtree(folder / CACHE, ignore_errors=True)
    _, expected = read_requests(folder)
    measured, workers = {}, {}
    with contextlib.ExitStack() as stack:
        for run in [COLD, "gemmsmith", *peers]:
            progress(f"{name}: starting {run}")
            engine = "gemmsmith" if run == COLD else run
            words = ["benchmarks.serving.engines", engine, name, folder, options.threads]
            worker = stack.enter_context(contextlib.closing(Worker(engine, folder, words)))
            try:
                facts, results = worker.start()
            except WorkerError as error:
                measured[run] = Measurement(failure=str(error))
                continue
            measured[run] = Measurement(**facts, failure=fault_in(job, run, results, expected))
            if run == COLD:
                worker.close()
                continue
            workers[run] = worker
            if job.quantize and not measured[run].failure:
                measured[run].accuracy = accuracy.describe(engine, name, folder, results, expected)
        progress(f"{name}: timing")
        take_turns(workers, measured, options)
    return measured


def _summary(name: str, measured: dict[str, Measurement]) -> list[str]:
    timed = {engine: m for engine, m in measured.items() if m.rounds and not m.failure}
    if (ours := timed.pop("gemmsmith", None)) is None:
        return [JOBS[name].title, "failed", "", "", "", "", ""]
    cells = [JOBS[name].title, report.milliseconds(ours.seconds), "", "", ours.accuracy]
    if peer := min(timed, key=lambda engine: timed[engine].seconds, default=None):
        cells[2] = f"{LABELS[peer]} {report.milliseconds(timed[peer].seconds)}"
        cells[3] = report.times(timed[peer].seconds / ours.seconds)
        cells[4] += f" ({timed[peer].accuracy})" * bool(ours.accuracy)
    starts = (measured[COLD], ours)
    return [*cells, *(f"{m.compile_seconds:.1f} s, {m.peak_bytes >> 20} MiB" for m in starts)]


def tables(jobs: dict[str, dict[str, Measurement]]) -> str:
    versions = {e: m.version for job in jobs.values() for e, m in job.items() if e != COLD}
    columns = ["Job", "Gemmsmith, ms", "Fastest peer, ms", "Ratio", "Accuracy (the peer's)"]
    columns += ["Cold start", "Warm start"]
    header = ["Job", *(f"{LABELS[engine]} {number}" for engine, number in versions.items())]
    details = (
        [JOBS[name].title, *(report.details(job.get(engine)) for engine in versions)]
        for name, job in jobs.items()
    )
    failures = (
        f"\n{name}, {engine}: {m.failure}\n"
        for name, job in jobs.items()
        for engine, m in job.items()
        if m.failure
    )
    return (
        report.table(columns, (_summary(*item) for item in jobs.items()))
        + "\nMedian time and half its interquartile range, start-up time, and peak memory:\n\n"
        + report.table(header, details)
        + "".join(failures)
    )


def main() -> int:
    parser = argparse.ArgumentParser("./dev benchmark serving", description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*JOBS], help=f"by default {', '.join(JOBS)}")
    parser.add_argument("--peers", type=lambda text: text.split(","), help=",".join(FILES))
    parser.add_argument("--folder", type=Path, default=FOLDER, help="keeps the peers' models")
    add_timing_options(parser, rounds=5)
    options = parser.parse_args()
    if unknown := {*options.jobs} - {*JOBS} or {*(options.peers or ())} - {*FILES, "none"}:
        parser.error(f"there is no job or peer {unknown.pop()!r}")
    isolate(options)
    # The stopped workers must be ended on the way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        jobs = {name: measure(name, options) for name in options.jobs}
    except (OSError, subprocess.CalledProcessError) as error:
        progress(f"benchmark: error: {error}")
        return 1
    print(tables(jobs), end="")
    return int(any(m.failure for job in jobs.values() for m in job.values()))


if __name__ == "__main__":
    sys.exit(main())
