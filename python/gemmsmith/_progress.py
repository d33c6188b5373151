"""Says on a terminal what a long wait is for."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from typing import TextIO

# A shorter step is over before anyone wonders.
QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.25
_CLEAR_LINE = "\r\x1b[K"

_steps: list[threading.Event] = []  # Those under way. The newest one has the line.
os.register_at_fork(after_in_child=_steps.clear)


@contextlib.contextmanager
def step(title: str) -> Iterator[None]:
    """Shows `title` and the time so far on standard error, and leaves nothing behind.

    Steps may nest. Nothing is written unless standard error is a terminal.
    """
    terminal = sys.stderr
    if terminal is None or terminal.closed or not terminal.isatty() or os.getenv("TERM") == "dumb":
        yield
        return
    done = threading.Event()
    wait = _REDRAW_SECONDS if _steps else QUIET_SECONDS
    painter = threading.Thread(target=_paint, args=(terminal, title, done, wait), daemon=True)
    _steps.append(done)
    painter.start()
    try:
        yield
    finally:
        done.set()
        painter.join()
        with contextlib.suppress(ValueError):  # A forked child starts with none.
            _steps.remove(done)


def _paint(terminal: TextIO, title: str, done: threading.Event, wait: float) -> None:
    start, shown = time.monotonic(), False
    title = "".join(filter(str.isprintable, title))
    with contextlib.suppress(OSError, ValueError):  # The terminal has gone.
        while not done.wait(wait):
            wait = _REDRAW_SECONDS
            if _steps[-1:] == [done]:
                clock = f" ({time.monotonic() - start:.0f} s)"
                # A line that wraps cannot be cleared.
                width = (os.get_terminal_size(terminal.fileno()).columns or 80) - len(clock) - 1
                print(_CLEAR_LINE + f"gemmsmith: {title}"[:width] + clock, end="", file=terminal)
                terminal.flush()
                shown = True
        if shown:
            print(_CLEAR_LINE, end="", file=terminal, flush=True)
