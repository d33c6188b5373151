"""Measures how compile time and memory grow from 12 layers to 120, at autotune level 0.

Fails if either grows more than 12 times. Needs JAX, and a built opt-tool.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
FAMILIES = ["bert", "cross_attention", "chain", "heads", "updates", "loops"]
SIZES = (12, 120)
MOST_GROWTH = 12


def measure(opt_tool: Path, family: str, size: int) -> tuple[float, float]:
    """The processor seconds and peak MiB of one compilation, down to kernels and a memory plan."""
    with tempfile.TemporaryDirectory() as scratch:
        model = f"{scratch}/model.mlir"
        # A child starts with its parent's peak memory, so JAX stays out of this process.
        export = [sys.executable, str(HERE / "graphs.py"), family, str(size), model]
        flags = subprocess.check_output(export, text=True).split()
        flags += ["--device=cpu", "--autotune-level=0", f"--stats={scratch}/stats.json"]
        command = [str(opt_tool), *flags, "-o", f"{scratch}/annotated.mlir", model]
        _, status, usage = os.wait4(os.posix_spawn(opt_tool, command, os.environ), 0)
    if status != 0:
        sys.exit(f"opt-tool failed on {family} at size {size}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", default=FAMILIES, help=", ".join(FAMILIES))
    parser.add_argument(
        "--opt-tool", type=Path, default=HERE.parents[1] / "bazel-bin/tools/opt-tool"
    )
    options = parser.parse_args()
    growths = []
    for family in options.families:
        small, large = (measure(options.opt_tool, family, size) for size in SIZES)
        growths += [large[0] / small[0], large[1] / small[1]]
        print(
            f"{family}: {small[0]:.2f} s to {large[0]:.2f} s ({growths[-2]:.1f} times), "
            f"{small[1]:.0f} MiB to {large[1]:.0f} MiB ({growths[-1]:.1f} times)",
            flush=True,
        )
    return int(max(growths) > MOST_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
