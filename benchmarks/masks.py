"""Times one long head of attention with masks that follow from positions, and with none."""

import argparse
import sys
from functools import partial
from typing import Any

import jax
import numpy as np

import gemmsmith
from benchmarks import report
from benchmarks.engines import Array
from benchmarks.harness import add_timing_options, difference, isolate, progress, time_in_turns

WINDOW = 256
MASKS: dict[str, dict[str, Any]] = {
    "None": {},
    "Causal": {"is_causal": True},
    f"Causal, a window of {WINDOW}": {"is_causal": True, "local_window_size": (WINDOW - 1, 0)},
}


def expected_row(q: Array, k: Array, v: Array, row: int, mask: dict[str, Any]) -> Array:
    first = max(row - WINDOW + 1, 0) if "local_window_size" in mask else 0
    keys = slice(first, row + 1 if mask else None)
    weights = np.exp(k[keys].astype(np.float64) @ q[row] / np.sqrt(q.shape[1]))
    return np.asarray(weights @ v[keys] / weights.sum())


def main() -> int:
    parser = argparse.ArgumentParser("./dev benchmark masks", description=__doc__)
    parser.add_argument("--tokens", type=int, default=32768, help="default %(default)s")
    add_timing_options(parser, rounds=3)
    options = parser.parse_args()
    isolate(options)
    random = np.random.default_rng(0)
    q, k, v = random.standard_normal((3, options.tokens, 64), np.float32)
    inputs = [x[None, :, None] for x in (q, k, v)]
    rows = random.integers(options.tokens, size=64)

    models = {}
    for name, mask in MASKS.items():
        progress(name)
        text = jax.jit(partial(jax.nn.dot_product_attention, **mask)).lower(*inputs).as_text()
        models[name] = gemmsmith.compile(text, device="cpu", threads=options.threads, cache="")
        expected = np.array([expected_row(q, k, v, row, mask) for row in rows])
        if fault := difference([models[name](*inputs)[0][0, rows, 0]], [expected]):
            progress(f"benchmark: error: with the mask {name!r}, {fault}")
            return 1
    times = time_in_turns({name: partial(m, *inputs) for name, m in models.items()}, options)
    cells = (
        [
            name,
            report.milliseconds(times[name]),
            f"{times[name] / times['None']:.3f}",
            f"{model.stats['arena_bytes'] / 2**20:.1f}",
        ]
        for name, model in models.items()
    )
    print(report.table(["Mask", "Time, ms", "Over no mask's", "Arena, MiB"], cells), end="")
    return 0


if __name__ == "__main__":
    sys.exit(main())
