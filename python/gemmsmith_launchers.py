"""Starts the tools that the wheel holds. It stands outside the package, which is slow to import."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _launch(name: str) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("gemmsmith") / "bin" / name, [name, *sys.argv[1:]])


def opt_tool() -> NoReturn:
    _launch("opt-tool")


def run_tool() -> NoReturn:
    _launch("run-tool")


def autotune_tool() -> NoReturn:
    _launch("autotune-tool")
