"""Times batches of small Cholesky solves, and a mixture of experts that uses few or all of them."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
import transformers

import gemmsmith
from benchmarks import report
from benchmarks.harness import add_timing_options, difference, isolate, progress, time_in_turns

SYSTEMS = [(10000, 8), (128, 32)]
EXPERTS, USED, TOKENS = 16, 2, 128


def require_same(actual: Any, expected: Any) -> None:
    if fault := difference([np.asarray(actual)], [np.asarray(expected)]):
        sys.exit(f"benchmark: error: {fault}")


def time_solves(batch: int, n: int, options: argparse.Namespace) -> list[str]:
    def solve(a: Any, b: Any) -> Any:
        return jax.scipy.linalg.cho_solve((jax.numpy.linalg.cholesky(a), True), b)

    random = np.random.default_rng(0)
    x = random.standard_normal((batch, n, n), np.float32)
    a, b = x @ x.mT / n + np.eye(n, dtype=np.float32), np.ascontiguousarray(x[..., :1])
    xla, arrays, tensors = (
        jax.jit(solve),
        jax.device_put((a, b)),
        (torch.tensor(a), torch.tensor(b)),
    )
    model = gemmsmith.compile(
        xla.lower(a, b).as_text(), device="cpu", threads=options.threads, cache=""
    )
    calls: dict[str, Callable[[], Any]] = {
        "Gemmsmith": lambda: model(a, b)[0],
        "XLA": lambda: xla(*arrays).block_until_ready(),
        "PyTorch": lambda: torch.cholesky_solve(tensors[1], torch.linalg.cholesky(tensors[0])),
    }
    for call in calls.values():
        require_same(call(), np.linalg.solve(a, b))
    times = time_in_turns(calls, options)
    ratio = min(times["XLA"], times["PyTorch"]) / times["Gemmsmith"]
    return [f"{batch} of {n} x {n}", *map(report.milliseconds, times.values()), f"{ratio:.2f}"]


def time_experts(options: argparse.Namespace) -> list[list[str]]:
    calls: dict[str, Callable[[], Any]] = {}
    for used in (USED, EXPERTS):
        torch.manual_seed(0)
        settings: dict[str, Any] = {
            "hidden_size": 256,
            "intermediate_size": 1024,
            "num_hidden_layers": 2,
            "vocab_size": 1000,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "num_local_experts": EXPERTS,
            "num_experts_per_tok": used,
        }
        model: Any = transformers.MixtralModel(
            transformers.MixtralConfig(use_cache=False, **settings)
        )
        fast = gemmsmith.from_torch(model.eval(), device="cpu", threads=options.threads, cache="")
        tokens = torch.randint(1000, (1, TOKENS))
        require_same(fast(tokens)[0], model(tokens)[0])
        calls |= {f"ours {used}": partial(fast, tokens), f"eager {used}": partial(model, tokens)}
    times = time_in_turns(calls, options)
    rows = []
    for used in (USED, EXPERTS):
        ours, eager = times[f"ours {used}"], times[f"eager {used}"]
        cells = map(report.milliseconds, (ours, eager))
        rows.append(
            [
                f"{used} of {EXPERTS}",
                *cells,
                f"{eager / ours:.2f}",
                f"{ours / times[f'ours {EXPERTS}']:.2f}",
            ]
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser("./dev benchmark matrices", description=__doc__)
    add_timing_options(parser, rounds=5)
    options = parser.parse_args()
    isolate(options)
    torch.set_num_threads(options.threads)
    torch.set_grad_enabled(False)
    progress("solves")
    rows = [time_solves(*sizes, options) for sizes in SYSTEMS]
    print(report.table(["Systems", "Gemmsmith, ms", "XLA", "PyTorch", "Speed-up"], rows))
    progress("experts")
    heads = ["Experts used", "Gemmsmith, ms", "PyTorch", "Speed-up", "Over the time of all"]
    print(report.table(heads, time_experts(options)), end="")


if __name__ == "__main__":
    main()
