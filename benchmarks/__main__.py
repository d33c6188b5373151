"""Times Gemmsmith beside other engines on single graphs, and checks every engine's answers."""

import argparse
import contextlib
import dataclasses
import hashlib
import json
import platform
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import numpy as np

from benchmarks import report, workloads
from benchmarks.engines import Array
from benchmarks.harness import (
    FOLDER,
    TOLERANCE,
    add_timing_options,
    difference,
    isolate,
    progress,
    take_turns,
)
from benchmarks.report import Measurement, Row
from benchmarks.worker import Worker, WorkerError
from benchmarks.workloads import (
    ENGINES,
    ONE_THREAD,
    REWRITES,
    WITHOUT,
    WORKLOADS,
    Workload,
)

ROOT = Path(__file__).resolve().parents[1]


@dataclasses.dataclass(frozen=True)
class Peak:
    flops_per_second: float
    bytes_per_second: float


def measure_peak(threads: int, earlier: Peak) -> Peak:
    """A shared machine's speed varies, so this keeps the most that has been seen."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch) / "peak.textproto"
        words = ["peak", "--device=cpu", f"--threads={threads}", "--no-sweep", "-o", str(path)]
        subprocess.run(
            [ROOT / "bazel-bin/tools/autotune-tool", *words], check=True, stdout=subprocess.DEVNULL
        )
        text = path.read_text()
    flops = re.findall(r"type: F32\s+flops_per_second: (\S+)", text)[0]
    moved = re.findall(r"bytes_per_second: (\S+)", text)[0]
    return Peak(
        max(float(flops), earlier.flops_per_second), max(float(moved), earlier.bytes_per_second)
    )


def recipe(part: str) -> str:
    """Changes with the code that writes this part of a workload's files."""
    sources = [ROOT / "benchmarks" / f"{name}.py" for name in ("cases", "prepare")]
    if part == "stablehlo":
        package = ROOT / "python/gemmsmith"
        sources += [ROOT / "benchmarks/jax_bart.py", package / "_jax_lowering.py"]
        sources += sorted([*package.glob("_torch/*.py"), *package.glob("_torch/lowerings/*.py")])
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    return " ".join([digest, *map(version, ("jax", "torch", "transformers"))])


def prepare(workload: Workload, engines: Sequence[str], options: argparse.Namespace) -> Path:
    """Exports the workload, unless the files that the same code wrote are still there."""
    is_file = workload.name.endswith(".mlir")
    folder: Path = options.folder / ("file" if is_file else workload.name)
    if is_file:
        shutil.rmtree(folder, ignore_errors=True)
    if not options.reuse_inductor:
        shutil.rmtree(folder / "inductor", ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    parts = {"onnxruntime": "onnx", "openvino": "onnx", "ctranslate2": "ctranslate2"}
    for part in ["stablehlo", *(parts[engine] for engine in engines if engine in parts)]:
        stamp = folder / f"{part}.done"
        if not stamp.exists() or stamp.read_text() != recipe(part):
            words = ["benchmarks.prepare", str(folder), workload.name, options.weight_args, part]
            subprocess.run([sys.executable, "-m", *words], check=True, stdout=2)
            stamp.write_text(recipe(part))
    return folder


def comparable(workload: Workload, results: list[Array]) -> list[Array]:
    """An eigenvector's sign is free, so the matrices that they make up are compared instead."""
    if "eigh" not in workload.title:
        return results
    values, vectors = sorted(results, key=np.ndim)
    return [values, (vectors * values[..., None, :]) @ vectors.swapaxes(-1, -2)]


def check(row: Row, answers: dict[str, list[Array]], tolerance: float) -> None:
    """The reference is PyTorch's answer, or else another peer's, or else our own."""
    reference = next(
        (name for name in ("torch", *ENGINES[1:], ENGINES[0]) if name in answers), None
    )
    for name, answer in answers.items():
        if reference and (fault := difference(answer, answers[reference], tolerance)):
            row.engines[name].failure = f"beside {report.LABELS[reference]}'s, {fault}"


def measure(workload: Workload, options: argparse.Namespace) -> tuple[Row, int, int]:
    """Also returns the FLOPs and the bytes that a call needs at least."""
    engines = [name for name in workload.engines if name in options.engines]
    engines += [WITHOUT + rewrite for rewrite in REWRITES if options.rewrites]
    engines += [ONE_THREAD] * options.scaling
    row = Row(workload.name, workload.title)
    progress(f"{workload.name}: exporting")
    folder = prepare(workload, engines, options)
    setup = workload.name, folder, options.threads, options.autotune_level
    with contextlib.ExitStack() as stack:
        workers, answers, written = {}, {}, 0
        for name in engines:
            progress(f"{workload.name}: starting {name}")
            worker = Worker(name, folder, ["benchmarks.worker", name, *setup])
            workers[name] = stack.enter_context(contextlib.closing(worker))
            try:
                facts, results = workers[name].start()
            except WorkerError as error:
                row.engines[name] = Measurement(failure=str(error))
                continue
            row.engines[name] = Measurement(facts["version"], facts["compile_seconds"])
            row.engines[name].cached = name == "torch.compile" and options.reuse_inductor
            if name == "gemmsmith":
                row.flops = facts["flops"]
            answers[name] = comparable(workload, results)
            written = sum(result.nbytes for result in results)
        check(row, answers, options.tolerance)

        progress(f"{workload.name}: timing")
        take_turns(workers, row.engines, options)
    moved = int((folder / "bytes.txt").read_text()) + written
    flops = row.flops
    if "stablehlo.while" in (folder / "model.mlir").read_text():
        row.flops = 0  # A loop's body was counted once.
    return row, flops, moved


def describe_machine(threads: int, peak: Peak) -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{names[0] if names else platform.machine()}, {threads} thread{'s' * (threads > 1)}, f32: "
        f"{peak.flops_per_second / 1e9:.0f} GFLOP/s, {peak.bytes_per_second / 1e9:.0f} GB/s"
    )


def workload_named(name: str) -> Workload:
    if name.endswith(".mlir") and not Path(name).is_file():
        raise argparse.ArgumentTypeError(f"there is no file {name}")
    if workload := workloads.find(name):
        return workload
    raise argparse.ArgumentTypeError(f"there is no workload {name!r}; see --help")


def parse_options() -> argparse.Namespace:
    others = (
        "./dev benchmark serving, sizes, ops, masks, matrices and opencl each have a --help of "
        "their own."
    )
    parser = argparse.ArgumentParser("./dev benchmark", description=__doc__, epilog=others)
    add = parser.add_argument
    add(
        "workloads",
        nargs="*",
        type=workload_named,
        default=WORKLOADS,
        help=f"by default {', '.join(w.name for w in WORKLOADS)}; or bert_BATCHxLENGTH, "
        "eigh_BATCHxSIZE, or a FILE.mlir to run on random values beside XLA",
    )
    add("--weight-args", default="", metavar="argI-argJ", help="a file's weights")
    add("--engines", type=lambda text: text.split(","), default=ENGINES, help=",".join(ENGINES))
    add("--rewrites", action="store_true", help="also time Gemmsmith without each rewrite")
    add("--scaling", action="store_true", help="also time Gemmsmith on one thread")
    add_timing_options(parser, rounds=7)
    add("--autotune-level", type=int, choices=range(5), default=4)
    add("--tolerance", type=float, default=TOLERANCE, help="relative; default %(default)s")
    add("--folder", type=Path, default=FOLDER, help="keeps the exported models")
    add("--reuse-inductor", action="store_true", help="keep torch.compile's slow-to-build kernels")
    add("--json", type=Path, help="write the measurements there, after each workload")
    add("--chart", type=Path, help="draw them there, as .svg or .png")
    add("--show", type=Path, nargs="+", metavar="JSON", help="report these; measure nothing")
    options = parser.parse_args()
    if unknown := set(options.engines) - set(ENGINES):
        parser.error(f"there is no engine {unknown.pop()!r}")
    return options


def load(paths: Sequence[Path]) -> tuple[str, list[Row]]:
    """A later file's row replaces an earlier one's."""
    runs = [json.loads(path.read_text()) for path in paths]
    rows = {row["name"]: row for run in runs for row in run["rows"]}
    for row in rows.values():
        row.pop("target", None)  # Version 1 has it.
        row["engines"] = {name: Measurement(**fields) for name, fields in row["engines"].items()}
    return runs[-1]["machine"], [Row(**row) for row in rows.values()]


def run(options: argparse.Namespace) -> tuple[str, list[Row]]:
    isolate(options)
    peak, measured = measure_peak(options.threads, Peak(0, 0)), []
    for workload in options.workloads:
        measured.append(measure(workload, options))
        peak = measure_peak(options.threads, peak)
        for row, flops, moved in measured:
            row.roofline_seconds = max(flops / peak.flops_per_second, moved / peak.bytes_per_second)
        machine, rows = describe_machine(options.threads, peak), [row for row, _, _ in measured]
        if options.json:
            saved = {"version": 2, "machine": machine, "rows": [*map(dataclasses.asdict, rows)]}
            scratch = options.json.with_name(f".{options.json.name}.part")
            scratch.write_text(json.dumps(saved, indent=1) + "\n")
            scratch.replace(options.json)
    return machine, rows


def main() -> int:
    options = parse_options()
    # The stopped workers must be ended on the way out.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    try:
        machine, rows = load(options.show) if options.show else run(options)
    except (OSError, subprocess.CalledProcessError) as error:
        progress(f"benchmark: error: {error}")
        return 1
    print(f"{machine}\n\n{report.tables(rows)}", end="")
    if options.chart:
        report.draw(rows, machine, options.chart)
    return int(any(m.failure for row in rows for m in row.engines.values()))


if __name__ == "__main__":
    sys.exit(main())
