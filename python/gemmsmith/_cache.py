"""A folder in which processes keep what is slow to make: executables and traces.

An entry is a zip file of named parts, which is called after the hash of all that it was made from.
Anything amiss with an entry makes it a miss, and a folder that cannot be written only costs time.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import json
import logging
import os
import re
import warnings
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from gemmsmith import _native
from gemmsmith._files import write_by_rename

# An executable holds no weights and takes a few megabytes, so this is hundreds of them.
MAX_BYTES = 1 << 30

_ENTRY_NAME = re.compile(r"[0-9a-f]{64}\.zip")
_log = logging.getLogger("gemmsmith")


class _Build:
    """Files of Gemmsmith's own, as they were when it was imported."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._paths = sorted(paths)
        self._imported = self._stamps()

    def _stamps(self) -> list[tuple[int, int]]:
        return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, self._paths)]

    @functools.cached_property
    def fingerprint(self) -> str | None:
        """None if the files have been replaced, so that they may not be the code that runs."""
        with contextlib.suppress(OSError):
            digests = []
            for path in self._paths:
                with path.open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").digest())
            if self._stamps() == self._imported:
                return key(*digests)
        return None


COMPILER = _Build([Path(_native.__file__)])
FRONT_ENDS = _Build(Path(__file__).parent.rglob("*.py"))


def key(*parts: object) -> str:
    """The hash of bytes, and of anything that JSON can hold."""
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else json.dumps(part, sort_keys=True).encode()
        digest.update(hashlib.sha256(data).digest())
    return digest.hexdigest()


def choose(option: object) -> Cache | None:
    """The cache that the option `cache` names, or else the environment."""
    folder = os.environ.get("GEMMSMITH_CACHE") if option is None else option
    if not folder:
        return None
    return Cache(Path(folder).expanduser().absolute())  # type: ignore[arg-type]


@dataclass(frozen=True)
class Cache:
    """Any number of threads and processes may share one."""

    folder: Path

    def get(self, key: str) -> dict[str, bytes] | None:
        path = self._path(key)
        try:
            with zipfile.ZipFile(path) as entry:
                if entry.comment != key.encode():
                    raise zipfile.BadZipFile("it belongs to another key")
                parts = {name: entry.read(name) for name in entry.namelist()}
        except (FileNotFoundError, NotADirectoryError):
            return None
        except Exception as error:  # What zipfile raises depends on where the damage is.
            _log.info("passed over the damaged cache entry %s: %s", path, error)
            return None
        with contextlib.suppress(OSError):  # The folder may be read-only.
            os.utime(path)
        return parts

    def put(self, key: str, parts: Mapping[str, bytes]) -> None:
        def write(path: Path) -> None:
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as entry:
                entry.comment = key.encode()
                for name, data in parts.items():
                    entry.writestr(name, data)

        try:
            # Entries are code, so they are nobody else's to write.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._path(key).parent.mkdir(exist_ok=True)
            write_by_rename(self._path(key), write)
            self._evict(keep=self._path(key))
        except OSError as error:
            message = f"cannot write to the cache '{self.folder}': {error.strerror}"
            warnings.warn(message, RuntimeWarning, stacklevel=2)

    def _path(self, key: str) -> Path:
        return self.folder / "entries" / f"{key}.zip"

    def _evict(self, keep: Path) -> None:
        entries = []
        for path in keep.parent.iterdir():
            if _ENTRY_NAME.fullmatch(path.name):
                with contextlib.suppress(FileNotFoundError):  # Another process got there first.
                    status = path.stat()
                    entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > MAX_BYTES and path != keep:
                path.unlink(missing_ok=True)
