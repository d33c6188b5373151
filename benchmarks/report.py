"""The measurements, as tables and as a chart."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.workloads import ENGINES, INFORMATIONAL, ONE_THREAD, REWRITES, WITHOUT

LABELS = {
    "gemmsmith": "Gemmsmith",
    "xla": "XLA:CPU",
    "torch": "PyTorch",
    "torch.compile": "torch.compile",
    "onnxruntime": "ONNX Runtime",
    "ctranslate2": "CTranslate2",
    "openvino": "OpenVINO",
    "llama.cpp": "llama.cpp",
}
_COLOURS = ("#d1495b", "#00798c", "#edae49", "#8d6a9f", "#66a182", "#30638e", "#9aa0a6")


@dataclass
class Measurement:
    version: str = ""
    compile_seconds: float = 0  # Until the first results.
    cached: bool = False  # Whether compiling may have used an earlier run's work.
    peak_bytes: int = 0
    rounds: list[float] = field(default_factory=list)  # The median call of each.
    failure: str = ""
    accuracy: str = ""  # Of a quantised model.

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)

    @property
    def spread(self) -> float:
        """The interquartile range of the rounds, relative to their median."""
        if len(self.rounds) < 2:
            return 0
        low, _, high = statistics.quantiles(self.rounds, method="inclusive")
        return (high - low) / self.seconds


@dataclass
class Row:
    name: str
    title: str
    engines: dict[str, Measurement] = field(default_factory=dict)
    flops: int = 0
    roofline_seconds: float = 0

    def timed(self) -> dict[str, Measurement]:
        engines = {name: m for name, m in self.engines.items() if name in ENGINES}
        return {name: m for name, m in engines.items() if m.rounds and not m.failure}

    def fastest_peer(self) -> str | None:
        peers = {k: m for k, m in self.timed().items() if k not in ("gemmsmith", INFORMATIONAL)}
        return min(peers, key=lambda name: peers[name].seconds, default=None)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def times(ratio: float) -> str:
    """Rounds down, so that a ratio never reads as more than it is."""
    return f"{math.floor(ratio * 100) / 100:.2f}x"


def _summary(row: Row) -> list[str]:
    if (ours := row.timed().get("gemmsmith")) is None:
        return [row.title, *[""] * 6]
    cells = [row.title, milliseconds(ours.seconds), "", ""]
    if name := row.fastest_peer():
        ratio = row.engines[name].seconds / ours.seconds
        cells[2:4] = f"{LABELS[name]} {milliseconds(row.engines[name].seconds)}", times(ratio)
    rate = f"{row.flops / ours.seconds / 1e9:.0f}" if row.flops else ""
    share = f"{row.roofline_seconds / ours.seconds:.0%}"
    return [*cells, milliseconds(row.roofline_seconds), share, rate]


def details(m: Measurement | None) -> str:
    if m is None or m.failure or not m.rounds:
        return "failed" if m else ""
    time = f"{milliseconds(m.seconds)} ms ±{m.spread / 2:.0%}"
    return f"{time}, {m.compile_seconds:.1f} s{' cached' * m.cached}, {m.peak_bytes >> 20} MiB"


def _gain(row: Row, variant: str) -> str:
    ours, without = row.timed().get("gemmsmith"), row.engines[variant]
    return f"{without.seconds / ours.seconds:.2f}x" if ours and not without.failure else "failed"


def _gains(rows: Sequence[Row]) -> str:
    cells = [
        [row.title, *(_gain(row, WITHOUT + rewrite) for rewrite in REWRITES)]
        for row in rows
        if WITHOUT + REWRITES[0] in row.engines
    ]
    caption = "\nTime without each rewrite, over the time with all of them:\n\n"
    return caption + table(["Workload", *REWRITES], cells) if cells else ""


def _scaling(rows: Sequence[Row]) -> str:
    cells = [[row.title, _gain(row, ONE_THREAD)] for row in rows if ONE_THREAD in row.engines]
    return "\n" + table(["Workload", "Speed over one thread's"], cells) if cells else ""


def tables(rows: Sequence[Row]) -> str:
    engines = [name for name in ENGINES if any(name in row.engines for row in rows)]
    versions = {name: m.version for row in rows for name, m in row.timed().items()}
    columns = ["Workload", "Gemmsmith, ms", "Fastest peer, ms", "Ratio", "Roofline, ms"]
    header = ["Workload", *(f"{LABELS[name]} {versions.get(name, '')}" for name in engines)]
    failures = [
        f"\n{row.name}, {LABELS.get(name, name)}: {m.failure}\n"
        for row in rows
        for name, m in row.engines.items()
        if m.failure
    ]
    return (
        table([*columns, "Of roofline", "GFLOP/s"], map(_summary, rows))
        + "\nMedian time and half its interquartile range, compile time, and peak memory:\n\n"
        + table(
            header, ([row.title, *(details(row.engines.get(e)) for e in engines)] for row in rows)
        )
        + _gains(rows)
        + _scaling(rows)
        + "".join(failures)
    )


def draw(rows: Sequence[Row], machine: str, path: Path) -> None:
    """One panel for each workload, since their times differ a thousandfold."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": "chart"})
    rows = [row for row in rows if row.timed()]
    columns = max(min(len(rows), 3), 1)
    lines = max(-(-len(rows) // columns), 1)
    figure = Figure(figsize=(3.9 * columns, 0.4 + 1.6 * lines), layout="constrained")
    for index, row in enumerate(rows):
        axes, timed = figure.add_subplot(lines, columns, index + 1), row.timed()
        lengths = [m.seconds for m in timed.values()]
        colours = [_COLOURS[ENGINES.index(name)] for name in timed]
        bars = axes.barh([LABELS[name] for name in timed], lengths, color=colours)
        labels = list(map(milliseconds, lengths))
        if (peer := row.fastest_peer()) and "gemmsmith" in timed:
            labels[0] += f"  ({times(timed[peer].seconds / lengths[0])})"
        axes.bar_label(bars, labels, padding=3)
        axes.set(xticks=[], xlim=(0, 1.5 * max(lengths)), ylim=(5.5, -0.5))
        axes.set_title(row.title, loc="left", x=-0.3, fontsize=9, fontweight="bold")
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
    figure.suptitle(
        f"Milliseconds per call, and speed over the fastest peer's\n{machine}", wrap=True
    )
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
