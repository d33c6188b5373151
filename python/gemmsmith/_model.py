"""A compiled model, bound to its weights."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gemmsmith import _build, _native, _streams
from gemmsmith._arguments import Key, Weights, donors, few, import_all
from gemmsmith._arrays import BFloat16Array, TensorInfo, bfloat16, can_overwrite, writable
from gemmsmith._errors import InvalidArgumentError
from gemmsmith._options import StrPath
from gemmsmith._program import Program


class Model:
    """A compiled model with its weights. It never changes, so threads may share it.

    `compile` and `load` make one.
    """

    def __init__(
        self, program: Program, native: _native.Model, donated: list[int], bound: bool = False
    ) -> None:
        self._program = program
        self._native = native
        self._donated = donated
        roles = ("call",) if bound else ("context", "call")
        self._parameters = tuple(info for info in program.arguments if info.role in roles)
        self._indices = [info.index for info in self._parameters]

    @property
    def arguments(self) -> tuple[TensorInfo, ...]:
        """Every argument of the module's function, bound or not."""
        return self._program.arguments

    @property
    def parameters(self) -> tuple[TensorInfo, ...]:
        """The arguments that a call takes, in order."""
        return self._parameters

    @property
    def results(self) -> tuple[TensorInfo, ...]:
        return self._program.results

    @property
    def device(self) -> str:
        """One of cpu, cuda:N and opencl:N."""
        return self._program.executable.device()

    @property
    def mlir(self) -> str:
        """The annotated graph, which compiles again with no tuning."""
        return self._program.output(_build.ANNOTATED_MLIR)

    @property
    def stats(self) -> dict[str, int]:
        """The counts that opt-tool's --stats writes."""
        return self._program.stats()

    @property
    def autotune_log(self) -> str:
        """Every candidate's time or failure, as the text of an AutotuningLogs proto."""
        return self._program.output(_build.AUTOTUNING_LOG)

    @property
    def explanations(self) -> tuple[str, ...]:
        """What each rewrite did, if the model was compiled with `explain=True`."""
        return tuple(self._program.explanations)

    def __repr__(self) -> str:
        signature = f"({few(self._parameters)}) -> ({few(self.results)})"
        return f"<gemmsmith.Model {signature} on {self.device}>"

    def __call__(
        self,
        *arguments: Any,
        donate: Iterable[Key] | None = None,
        out: Sequence[Any] | None = None,
        stream: int | None = None,
    ) -> tuple[Any, ...]:
        """Runs the model on the arguments that are not bound, and returns NumPy arrays.

        `donate` names arguments that results may overwrite; such a result is that very array.
        `out` holds an array to fill, or None, for each result. `stream` is a CUDA stream's handle,
        and is by default PyTorch's current one if any array is its CUDA tensor.
        """
        program = self._program
        inputs = import_all(self._parameters, arguments, "the model")
        if out is None:
            out = [None] * len(program.results)
        elif not isinstance(out, list | tuple) or len(out) != len(program.results):
            raise InvalidArgumentError(f"out must list an array or None for {few(program.results)}")
        targets = list(out)
        for index in self._donated if donate is None else donors(program.arguments, donate):
            result = program.updaters.get(index)
            if result is not None and targets[result] is None and index in self._indices:
                donor = arguments[self._indices.index(index)]
                targets[result] = donor if can_overwrite(donor) else None

        # The front ends give `...` for a new array that stays on the device.
        given = [i for i, target in enumerate(targets) if target is not None and target is not ...]
        results = targets.copy()
        for index in given:
            results[index] = writable(targets[index], program.results[index])
        if program.on_cuda:
            stream = _streams.stream_for([*inputs, *results], stream)
        self._native.run(inputs, self._indices, results, stream)
        for index in given:
            results[index] = targets[index]
        for index in program.bfloat16_results:
            if index not in given and isinstance(results[index], np.ndarray):
                results[index] = results[index].view(bfloat16(), BFloat16Array)
        return tuple(results)

    def bind(self, *context: Any, stream: int | None = None) -> Model:
        """Does the work that depends on the context arguments, and returns a model without them."""
        wanted = [info for info in self._parameters if info.role == "context"]
        if not wanted:
            raise InvalidArgumentError("the model has no context to bind; compile it with context=")
        arrays = import_all(wanted, context, "bind")
        if self._program.on_cuda:
            stream = _streams.stream_for(arrays, stream)
        native = self._native.bind_context(arrays, [info.index for info in wanted], stream)
        return Model(self._program, native, self._donated, bound=True)

    def specialize(self, *shapes: Sequence[int]) -> Model:
        """The model for one shape of each parameter, which has its own graph and can be saved."""
        if [tuple(shape) for shape in shapes] != [info.shape for info in self._parameters]:
            raise InvalidArgumentError(f"the model is compiled for {few(self._parameters)}")
        return self

    def with_weights(self, weights: Weights, *, copy_weights: bool = True) -> Model:
        """The same executable with other weights, and no context bound."""
        return Model(self._program, self._program.bind(weights, copy_weights), self._donated)

    def save(self, path: StrPath) -> None:
        """Writes the executable, without its weights, for `load`, run-tool or the C API."""
        self._program.check_not_source(path, "executable")
        self._program.compilation.save(os.fspath(path))

    def save_weights(self, path: StrPath) -> None:
        """Writes the weights as they were merged, quantised and packed, as a safetensors file.

        The saved executable takes that file in place of the original weights.
        """
        self._program.check_not_source(path, "prepared weights")
        self._native.save_weights(os.fspath(path))
