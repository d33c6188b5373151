"""Writes files so that nobody sees half of one."""

import tempfile
from collections.abc import Callable
from pathlib import Path


def write_by_rename(path: Path, write: Callable[[Path], object]) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gemmsmith-") as scratch:
        write(Path(scratch) / path.name)
        (Path(scratch) / path.name).replace(path)
