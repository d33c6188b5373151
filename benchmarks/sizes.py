"""Times one saved BERT-base for a range of sizes, beside a static compile of each size."""

import argparse
import random
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers

import gemmsmith
from benchmarks import report
from benchmarks.cases import Forward
from benchmarks.harness import add_timing_options, difference, isolate, progress, time_in_turns

RANGES = {"b": (1, 16), "s": (1, 512)}


def export_bert() -> gemmsmith.Exported:
    torch.manual_seed(0)
    bert = transformers.AutoModel.from_config(transformers.BertConfig())
    module = Forward(lambda ids, mask: bert(ids, mask).last_hidden_state, bert)
    example = tuple(torch.ones(2, 9, dtype=torch.int64) for _ in range(2))
    sizes = {dim: torch.export.Dim(name, max=RANGES[name][1]) for dim, name in enumerate(RANGES)}
    return gemmsmith.export(module, example, dynamic_shapes=(sizes, sizes))


def main() -> int:
    parser = argparse.ArgumentParser("./dev benchmark sizes", description=__doc__)
    parser.add_argument("--count", type=int, default=20, help="of sizes; default %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    add_timing_options(parser, rounds=3)
    options = parser.parse_args()
    isolate(options)
    settings = gemmsmith.Options(device="cpu", threads=options.threads, cache="")

    progress("exporting")
    exported = export_bert()

    def compile_for(shape: str, ranges: dict[str, tuple[int, int]] | None) -> gemmsmith.Model:
        shapes = dict.fromkeys(exported.inputs, shape)
        return gemmsmith.compile(
            exported.mlir, exported.weights, shapes=shapes, ranges=ranges, **settings
        )

    progress("compiling the range")
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        compile_for("b, s", RANGES).save(path := Path(scratch) / "bert.gsx")
        facts = (
            f"compiled in {time.perf_counter() - start:.1f} s to {path.stat().st_size >> 10} KiB"
        )
        saved = gemmsmith.load(path, exported.weights, device="cpu", threads=options.threads)

    draw = random.Random(options.seed)
    shapes = [tuple(draw.randint(*span) for span in RANGES.values()) for _ in range(options.count)]
    rows, ratios = [], []
    for shape in sorted(shapes):
        title = "x".join(map(str, shape))
        progress(title)
        ids = np.random.default_rng(shape).integers(3, 30000, shape)
        inputs = ids, np.ones_like(ids)
        models = saved, compile_for(", ".join(map(str, shape)), None)
        if fault := difference(models[0](*inputs), models[1](*inputs)):
            progress(f"benchmark: error: at {title}, {fault}")
            return 1
        calls = {"ranged": partial(models[0], *inputs), "static": partial(models[1], *inputs)}
        ranged, static = time_in_turns(calls, options).values()
        ratios.append(ranged / static)
        rows.append([title, *map(report.milliseconds, (ranged, static)), f"{ratios[-1]:.2f}"])
    print(report.table(["Size", "The range, ms", "Static, ms", "Time over static"], rows))
    mean = statistics.geometric_mean(ratios)
    print(f"Geometric mean {mean:.3f}, at worst {max(ratios):.3f}. The range {facts}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
