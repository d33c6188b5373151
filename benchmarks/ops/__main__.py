"""Times single ops and small graphs beside XLA:CPU and PyTorch, tuned and untuned."""

import argparse
import fnmatch
import statistics
import sys
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
import torch

import gemmsmith
from benchmarks import report
from benchmarks.engines import Call, compile_for_xla
from benchmarks.harness import add_timing_options, difference, isolate, progress, time_in_turns
from benchmarks.ops.suite import OPS, Op

PEERS = ("xla", "torch")
TUNINGS = {
    "tuned": gemmsmith.Options(autotune_level=4),
    "untuned": gemmsmith.Options(autotune_level=0),
    "exhaustive": gemmsmith.Options(autotune_level=4, autotune_exhaustive=True),
}


def calls_of(op: Op, options: argparse.Namespace) -> dict[str, Call]:
    """Gemmsmith and XLA get the same StableHLO."""
    inputs = [x.numpy() for x in op.inputs]
    if op.in_jax:
        weights = [weight.numpy() for weight in op.module.parameters()]
        text = jax.jit(op.in_jax).lower(*weights, *inputs).as_text()
    else:
        exported = gemmsmith.export(op.module, op.inputs)
        text, weights = exported.mlir, [*exported.weights.values()]
    calls: dict[str, Call] = {
        "torch": partial(torch.inference_mode()(op.module), *op.inputs),
        "xla": compile_for_xla(text)(jax.device_put(weights + inputs)),
    }
    for name in list(TUNINGS)[: None if options.exhaustive else -1]:
        settings = TUNINGS[name] | gemmsmith.Options(
            device="cpu", threads=options.threads, cache=""
        )
        calls[name] = partial(
            gemmsmith.compile(text, dict(enumerate(weights)), **settings), *inputs
        )
    return calls


def tables(measured: dict[str, dict[str, float]]) -> str:
    ratios: dict[str, Callable[[dict[str, float]], float]] = {
        "Time over the faster peer's": lambda x: x["tuned"] / min(x[peer] for peer in PEERS),
        "Level 4's gain": lambda x: x["untuned"] / x["tuned"],
    }
    if all("exhaustive" in times for times in measured.values()):
        ratios["Time over an exhaustive search's"] = lambda x: x["tuned"] / x["exhaustive"]
    rows = (
        [name]
        + [report.milliseconds(times[engine]) for engine in ("tuned", *PEERS)]
        + [f"{ratio(times):.2f}" for ratio in ratios.values()]
        for name, times in measured.items()
    )
    text = report.table(["Op", "Gemmsmith, ms", "XLA:CPU, ms", "PyTorch, ms", *ratios], rows)
    for title, ratio in ratios.items():
        values = list(map(ratio, measured.values()))
        text += f"\n{title}: {statistics.geometric_mean(values):.3f} in geometric mean,"
        text += f" from {min(values):.2f} to {max(values):.2f}."
    return text


def main() -> int:
    parser = argparse.ArgumentParser("./dev benchmark ops", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help=f"for {', '.join(OPS)}")
    parser.add_argument("--exhaustive", action="store_true", help="also tune exhaustively")
    add_timing_options(parser, rounds=5, seconds=0.04)
    options = parser.parse_args()
    names = [name for name in OPS if any(fnmatch.fnmatch(name, x) for x in options.patterns)]
    if not names:
        parser.error("no op has such a name; see --help")
    isolate(options)
    torch.set_num_threads(options.threads)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)

    measured = {}
    for name in names:
        progress(name)
        torch.manual_seed(0)
        calls = calls_of(OPS[name](), options)
        answers = {engine: list(map(np.asarray, call())) for engine, call in calls.items()}
        for engine, answer in answers.items():
            if fault := difference(answer, answers["torch"]):
                progress(f"benchmark: error: {name}, {engine}: beside PyTorch's, {fault}")
                return 1
        measured[name] = time_in_turns(calls, options)
    print(tables(measured))
    return 0


if __name__ == "__main__":
    sys.exit(main())
