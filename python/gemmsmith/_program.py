"""An executable, before any weights are bound to it."""

from __future__ import annotations

import json
import os
from pathlib import Path

from gemmsmith import _build, _native, _streams
from gemmsmith._arguments import Weights, weight_arrays, weight_files
from gemmsmith._arrays import describe, importable, is_bfloat16
from gemmsmith._checkpoint import find_checkpoint
from gemmsmith._errors import Error, InvalidArgumentError
from gemmsmith._options import StrPath


class Program:
    """What all the bindings of one executable share."""

    def __init__(
        self, executable: _native.Executable, compilation: _build.Outputs | None = None
    ) -> None:
        self.executable = executable
        self.arguments = describe(executable.arguments())
        self.results = describe(executable.results())
        self.updaters = {value[-1]: i for i, value in enumerate(executable.results())}
        self.bfloat16_results = [info.index for info in self.results if is_bfloat16(info.dtype)]
        self.on_cuda = executable.device().startswith("cuda")
        self.explanations: list[str] = []
        self.sources: dict[Path, str] = {}  # The files that it came from, and what each holds.
        self._compilation = compilation
        self._why_none = "a model that was loaded from a file has only its executable"

    @property
    def compilation(self) -> _build.Outputs:
        if self._compilation is None:
            raise Error(self._why_none)
        return self._compilation

    def drop_compilation(self, explanation: str) -> None:
        """Frees the compiler's memory. What needs it then fails with this message."""
        self._compilation, self._why_none = None, explanation

    def output(self, kind: int) -> str:
        return self.compilation.output(kind).decode(errors="replace")

    def stats(self) -> dict[str, int]:
        return dict(json.loads(self.output(_build.STATISTICS)))

    def check_not_source(self, path: StrPath, written: str) -> None:
        for source, what in list(self.sources.items()):
            if Path(path).is_file() and source.is_file() and source.samefile(path):
                raise InvalidArgumentError(
                    f"writing the {written} to '{os.fspath(path)}' would destroy the {what} in "
                    f"'{source}'; choose another path"
                )

    def bind(self, weights: Weights, copy: bool) -> _native.Model:
        if paths := weight_files(weights):
            model = self.executable.bind_weight_files(paths, copy)
            for path in paths:
                self.sources |= dict.fromkeys(find_checkpoint(path).files, "weights")
            return model
        arrays = weight_arrays(self.arguments, weights)
        values = [importable(array, info) for info, array in arrays.items()]
        if self.on_cuda:
            _streams.wait_for(values)
        return self.executable.bind_weights(values, [info.index for info in arrays], copy)


def build(
    compilation: _native.Compilation, name: str, text: bytes | None, settings: _build.Settings
) -> Program:
    built = _build.build(compilation, name, text, settings)
    program = Program(built.executable, built.outputs)
    program.explanations = built.explanations
    return program
