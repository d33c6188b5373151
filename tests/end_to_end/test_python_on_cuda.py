"""Runs python_on_cuda.py in a process whose GPU is the CUDA stand-in."""

import os
import subprocess
import sys
from pathlib import Path

from harness import STAND_IN, as_cuda_12


def test_the_package_on_cuda():
    # PyTorch may load the real libraries of CUDA 13.
    as_cuda_12(Path("lib"))
    Path("lib/libcuda.so.1").symlink_to(STAND_IN / "libcuda.so.1")
    settings = {"CUDA_STAND_IN_ABORT": "1", "CUDA_STAND_IN_DRIVER_VERSION": "12080"}
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-p",
            "no:cacheprovider",
            Path(__file__).with_name("python_on_cuda.py"),
        ],
        env=os.environ | settings | {"LD_LIBRARY_PATH": str(Path("lib").resolve())},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
