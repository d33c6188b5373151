"""Times the generated GEMM beside CLBlast, on the first device of the first OpenCL driver.

Each call includes its transfers. CLBlast gets, for each shape, the best of its own defaults and of
the leaders from its tuner.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
import time
from ctypes import byref, c_float, c_size_t, c_void_p
from functools import partial
from typing import Any

import numpy as np

import gemmsmith
from benchmarks import report
from benchmarks.engines import Array, forget_caches
from benchmarks.harness import add_timing_options, difference, progress, time_in_turns

SHAPES = [(512, 512, 512), (128, 2304, 768), (128, 768, 3072), (8, 3072, 768)]
LEADERS = 3
# The tuner's whole space takes days, so it runs twice, on one random configuration in so many. The
# first run samples its short list of likely ones, and the second all four of its lists.
FRACTIONS = (8, 2500)
_ALL_DEVICES, _READ_WRITE, _ROW_MAJOR, _NOT_TRANSPOSED, _SINGLE = 0xFFFFFFFF, 1, 101, 111, 32


def tune(fraction: int, seconds: int) -> list[tuple[float, dict[str, int]]]:
    """The milliseconds of each configuration that CLBlast's tuner has timed at 512 cubed."""
    command = f"timeout {seconds} stdbuf -oL clblast_tuner_xgemm -m 512 -n 512 -k 512 -runs 3"
    with tempfile.TemporaryDirectory() as folder:
        words = [*command.split(), "-fraction", str(fraction)]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    timed, names = [], []
    for line in re.sub(r"\x1b\[\d*m", "", done.stdout).splitlines():
        if "Parameters explored:" in line:
            names = line.partition(":")[2].split()
        elif "results match" in line:
            cells = line.split("|")
            values = dict(zip(names, map(int, cells[3].split()), strict=True))
            timed.append((float(cells[7].split()[0]), values))
    if not timed:
        sys.exit("benchmark: error: CLBlast's tuner has timed nothing; raise --tuner-seconds")
    return timed


def require(status: int) -> None:
    if status != 0:
        sys.exit(f"benchmark: error: OpenCL or CLBlast failed with {status}")


class Clblast:
    def __init__(self) -> None:
        self.cl, self.blas = ctypes.CDLL("libOpenCL.so.1"), ctypes.CDLL("libclblast.so.1")
        platform, self.device = c_void_p(), c_void_p()
        require(self.cl.clGetPlatformIDs(1, byref(platform), None))
        require(
            self.cl.clGetDeviceIDs(platform, c_size_t(_ALL_DEVICES), 1, byref(self.device), None)
        )
        self.context = self.create("Context", None, 1, byref(self.device), None, None)
        self.queue = self.create("CommandQueue", self.context, self.device, c_size_t(0))
        most = c_size_t(4 * max(max(m * k, k * n, m * n) for m, n, k in SHAPES))
        self.buffers = [
            self.create("Buffer", self.context, c_size_t(_READ_WRITE), most, None) for _ in range(3)
        ]

    def create(self, kind: str, *arguments: Any) -> c_void_p:
        function = self.cl[f"clCreate{kind}"]
        function.restype = c_void_p
        return c_void_p(function(*arguments, None))

    def override(self, kernel: str, values: dict[str, int]) -> None:
        names = (ctypes.c_char_p * len(values))(*(name.encode() for name in values))
        numbers = (c_size_t * len(values))(*values.values())
        require(
            self.blas.CLBlastOverrideParameters(
                self.device, kernel.encode(), _SINGLE, c_size_t(len(values)), names, numbers
            )
        )

    def use(self, values: dict[str, int]) -> None:
        self.override("Xgemm", values)
        self.override("GemmRoutine", {"XGEMM_MIN_INDIRECT_SIZE": 0})

    def __call__(self, a: Array, b: Array) -> Array:
        c = np.empty((len(a), b.shape[1]), np.float32)
        (m, k), n, zero = map(c_size_t, a.shape), c_size_t(b.shape[1]), c_size_t(0)

        def move(function: Any, buffer: c_void_p, x: Array) -> None:
            require(
                function(self.queue, buffer, 1, zero, c_size_t(x.nbytes), x.ctypes, 0, None, None)
            )

        on_a, on_b, on_c = self.buffers
        move(self.cl.clEnqueueWriteBuffer, on_a, a)
        move(self.cl.clEnqueueWriteBuffer, on_b, b)
        layout = _ROW_MAJOR, _NOT_TRANSPOSED, _NOT_TRANSPOSED, m, n, k
        operands = c_float(1), on_a, zero, k, on_b, zero, n, c_float(0), on_c, zero, n
        require(self.blas.CLBlastSgemm(*layout, *operands, byref(self.queue), None))
        move(self.cl.clEnqueueReadBuffer, on_c, c)
        return c


def compile_product(m: int, n: int, k: int, level: int) -> gemmsmith.Model:
    a, b, c = (f"tensor<{rows}x{columns}xf32>" for rows, columns in ((m, k), (k, n), (m, n)))
    text = f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %c = stablehlo.dot %a, %b : ({a}, {b}) -> {c}
      return %c : {c}
    }}"""
    return gemmsmith.compile(text, device="opencl", autotune_level=level, cache="")


def main() -> None:
    parser = argparse.ArgumentParser("./dev benchmark opencl", description=__doc__)
    parser.add_argument("--tuner-seconds", type=int, default=600, help="default %(default)s")
    add_timing_options(parser, rounds=3, seconds=0.2)
    options = parser.parse_args()
    forget_caches()  # Both sides run on the driver's threads, which keep every core.
    shares = options.tuner_seconds // 3, options.tuner_seconds * 2 // 3
    timed = [each for run in map(tune, FRACTIONS, shares) for each in run]
    leaders = [values for _, values in sorted(timed, key=lambda each: each[0])[:LEADERS]]
    progress(f"CLBlast's tuner has timed {len(timed)} configurations, of which {leaders[0]} leads")
    # PoCL keeps what it has built, which would shorten the searches of a second run.
    programs = tempfile.TemporaryDirectory()
    os.environ["POCL_CACHE_DIR"] = programs.name
    random, peer = np.random.default_rng(0), Clblast()
    inputs, ours, searches = {}, {}, {}
    for m, n, k in SHAPES:
        progress(name := f"{m} x {n} x {k}")
        inputs[name] = (
            random.standard_normal((m, k), np.float32),
            random.standard_normal((k, n), np.float32),
        )
        start = time.perf_counter()
        ours[name, 4] = compile_product(m, n, k, 4)
        searches[name] = time.perf_counter() - start
        ours[name, 0] = compile_product(m, n, k, 0)

    # Its parameters are the process's, so each set of them meets our kernels in turns of its own.
    best: dict[str, dict[str, float]] = {}
    for values in [None, *leaders]:
        if values:
            peer.use(values)
        for name, (a, b) in inputs.items():
            for result in (peer(a, b), ours[name, 4](a, b)[0]):
                if fault := difference([result], [a @ b]):
                    sys.exit(f"benchmark: error: at {name}, {fault}")
            calls = {f"level {x}": partial(ours[name, x], a, b) for x in (4, 0)}
            times = time_in_turns({**calls, "CLBlast": partial(peer, a, b)}, options)
            best[name] = min(best.get(name, times), times, key=lambda each: each["CLBlast"])
    rows = (
        [
            name,
            *map(report.milliseconds, x.values()),
            *(f"{x[other] / x['level 4']:.2f}" for other in ("level 0", "CLBlast")),
            f"{searches[name]:.0f}",
        ]
        for name, x in best.items()
    )
    heads = [
        "M x N x K",
        "Level 4, ms",
        "Level 0",
        "CLBlast",
        "Gain over level 0",
        "Speed-up over CLBlast",
        "Search, s",
    ]
    print(report.table(heads, rows), end="")


if __name__ == "__main__":
    main()
