"""Writes files so that nobody sees half of one."""

import tempfile
from collections.abc import Callable
from pathlib import Path


def write_by_rename(path: Path, write: Callable[[Path], object]) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".gemmsmith-") as scratch:
        new = Path(scratch) / path.name
        # Some writers keep a file to its owner, so it gets the mode that an ordinary one would.
        new.touch()
        mode = (path if path.is_file() else new).stat().st_mode & 0o777
        write(new)
        new.chmod(mode)
        new.replace(path)
