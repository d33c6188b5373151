"""Keeps a symbolic model's weights for the bounds that it has yet to compile.

Each bound binds the weights again. It shares what earlier ones prepared, but may need another form
too, so the originals must stay. A copy of them waits in a temporary file, and not in memory.
"""

import mmap
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from gemmsmith._arrays import TensorInfo, on_host, shape_of
from gemmsmith._checkpoint import find_checkpoint
from gemmsmith._errors import InvalidArgumentError

_ALIGNMENT = 256  # As the runtime aligns its own tensors.


class KeptWeights:
    """Either arrays, by their arguments' positions, or checkpoints."""

    def __init__(
        self, arrays: Mapping[TensorInfo, Any], paths: Sequence[str], *, copy: bool
    ) -> None:
        self.copy = copy
        checkpoints = list(map(find_checkpoint, paths))
        shards = [shard for each in checkpoints for shard in each.shards]
        self.originals = [file for each in checkpoints for file in each.files]
        self.paths = list(map(str, shards))
        self.shapes = {info.index: shape_of(array) for info, array in arrays.items()}
        self._arrays = {info.index: array for info, array in arrays.items()}
        self._places: dict[int, tuple[np.dtype[Any], int]] = {}
        for info in arrays:
            _check_shape(info, self.shapes[info.index])
        if copy:
            self.paths = list(map(self._copy_file, shards))
            self._copy_arrays(arrays)

    def values(self) -> Mapping[int, Any] | list[str]:
        """In the form that binding takes. A copy is in memory only while the result lives."""
        if not self._places:
            return self.paths or self._arrays
        memory = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return {
            index: np.ndarray(self.shapes[index], dtype, memory, offset)
            for index, (dtype, offset) in self._places.items()
        }

    def _temporary_file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _copy_file(self, path: Path) -> str:
        file = self._temporary_file()
        with path.open("rb") as original:
            shutil.copyfileobj(original, file)
        file.flush()
        return f"/proc/self/fd/{file.fileno()}"

    def _copy_arrays(self, arrays: Mapping[TensorInfo, Any]) -> None:
        self._arrays = {}
        if not arrays:
            return
        self._file = self._temporary_file()
        for info, given in arrays.items():
            array = on_host(given, info)
            self._places[info.index] = array.dtype, self._file.tell()
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            self._file.write(bytes(_ALIGNMENT - self._file.tell() % _ALIGNMENT))
        self._file.flush()


def _check_shape(info: TensorInfo, shape: tuple[int, ...]) -> None:
    if shape != info.shape:
        raise InvalidArgumentError(f"weights: the model takes {info}, not the shape {list(shape)}")
