"""Compiles, loads and runs models."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

import numpy as np

from gemmsmith import _build, _native, _streams
from gemmsmith._arrays import (
    ROLES,
    BFloat16Array,
    Role,
    TensorInfo,
    bfloat16,
    can_overwrite,
    describe,
    importable,
    is_bfloat16,
    is_open,
    on_host,
    shape_of,
    writable,
)
from gemmsmith._errors import Error, InvalidArgumentError

Key = int | str
StrPath = str | os.PathLike[str]
Weights = Mapping[Any, Any] | StrPath | Sequence[StrPath] | None
Shapes = Mapping[Any, str | Sequence[int | str]]
NamedSizes = Mapping[str, Sequence[int]]


class Options(TypedDict, total=False):
    """For type checkers, the keyword arguments. All but `cache` are opt-tool's flags."""

    cache: StrPath | None
    device: str | None
    threads: int | None
    local_memory: int | str
    entry: str
    passes: Sequence[str]
    disable_passes: Sequence[str]
    fast_math: bool
    tf32: bool
    quantize: Literal["int8", "int4"] | None
    quantize_except: Sequence[str]
    explain: bool
    deterministic: bool
    autotune_level: int
    autotune_exhaustive: bool
    autotune_budget: float
    autotune_memory_budget: int | str
    autotune_shard: str
    autotune_cache: StrPath | None
    autotune_base_cache: StrPath | None
    autotune_log: StrPath | None
    load_autotune_results: StrPath | None
    dump_autotune_results: StrPath | None
    require_complete_autotune_results: bool
    crash_on_verification_failure: bool


def check_options(options: Mapping[str, object]) -> None:
    _native.check_options(_build.native_settings(_settings(options)))


def _settings(options: Mapping[str, object]) -> list[tuple[str, str]]:
    def spell(value: object) -> str:
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        return str(value).lower() if isinstance(value, bool) else str(value)

    if not isinstance(options.get("cache"), str | os.PathLike | None):
        raise InvalidArgumentError('cache must be the path of a folder, or "" for none')
    return [
        (name, spell(item))
        for name, value in options.items()
        for item in (value if isinstance(value, list | tuple) else [value])
        if item is not None
    ]


def few(infos: Sequence[TensorInfo]) -> str:
    return ", ".join([*map(str, infos[:6]), *["..."] * (len(infos) > 6)])


def _indices(arguments: Sequence[TensorInfo], keys: Iterable[Key], what: str) -> list[int]:
    """The positions of arguments that are given by position, by name or as "argN"."""
    known: dict[Key, int] = {}
    for info in reversed(arguments):
        known |= {info.index: info.index, f"arg{info.index}": info.index}
    known |= {info.name: info.index for info in reversed(arguments)}
    found: dict[int, None] = {}
    for key in [keys] if isinstance(keys, int | str) else keys:
        index = known.get(key if isinstance(key, str) else operator.index(key))
        if index is None:
            raise InvalidArgumentError(
                f"{what}: there is no argument {key!r}; the model takes {few(arguments) or 'none'}"
            )
        if index in found:
            raise InvalidArgumentError(f"{what}: {arguments[index].name} is given twice")
        found[index] = None
    return list(found)


def weight_files(weights: Weights) -> list[str]:
    if weights is None or isinstance(weights, Mapping):
        return []
    paths = [weights] if isinstance(weights, str | os.PathLike) else list(weights)
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InvalidArgumentError(
            "weights must map arguments' positions or names to arrays, or name safetensors files"
        )
    return [os.fspath(path) for path in paths]


def weight_arrays(arguments: Sequence[TensorInfo], weights: Weights) -> dict[TensorInfo, Any]:
    """The value of each weight, in order."""
    arrays = weights if isinstance(weights, Mapping) else {}
    given = dict(zip(_indices(arguments, arrays, "weights"), arrays.values(), strict=True))
    wanted = [info for info in arguments if info.role == "weight"]
    if missing := [info for info in wanted if info.index not in given]:
        raise InvalidArgumentError(f"weights has no value for {few(missing)}")
    if spare := [arguments[i] for i in given if arguments[i].role != "weight"]:
        raise InvalidArgumentError(f"the model was not compiled with {few(spare)} as weights")
    return {info: given[info.index] for info in wanted}


class _Program:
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

    @property
    def compilation(self) -> _build.Outputs:
        if self._compilation is None:
            raise Error("a model that was loaded from a file has only its executable")
        return self._compilation

    def drop_compilation(self) -> None:
        self._compilation = None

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
            for path in map(Path, paths):
                is_one = path.is_file() and not path.name.endswith(".index.json")
                folder = path if path.is_dir() else path.parent
                files = [path] if is_one else folder.glob("*.safetensors*")
                self.sources |= {file.absolute(): "weights" for file in files}
            return self.executable.bind_weight_files(paths, copy)
        arrays = weight_arrays(self.arguments, weights)
        values = [importable(array, info) for info, array in arrays.items()]
        if self.on_cuda:
            _streams.wait_for(values)
        return self.executable.bind_weights(values, [info.index for info in arrays], copy)


class Model:
    """A compiled model with its weights. It never changes, so threads may share it.

    `compile` and `load` make one.
    """

    def __init__(
        self, program: _Program, native: _native.Model, donated: list[int], bound: bool = False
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
        inputs = _import(self._parameters, arguments, "the model")
        if out is None:
            out = [None] * len(program.results)
        elif not isinstance(out, list | tuple) or len(out) != len(program.results):
            raise InvalidArgumentError(f"out must list an array or None for {few(program.results)}")
        targets = list(out)
        for index in self._donated if donate is None else _donors(program.arguments, donate):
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
        arrays = _import(wanted, context, "bind")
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


def _donors(arguments: Sequence[TensorInfo], keys: Iterable[Key]) -> list[int]:
    indices = _indices(arguments, keys, "donate")
    if weights := [arguments[i] for i in indices if arguments[i].role == "weight"]:
        raise InvalidArgumentError(f"donate: {few(weights)} is a weight")
    return indices


def check_count(wanted: Sequence[TensorInfo], given: Sequence[Any], taker: str) -> None:
    if len(given) != len(wanted):
        missing = f"; there is no value for {few(wanted[len(given) :])}" * (
            len(given) < len(wanted)
        )
        raise InvalidArgumentError(
            f"{taker} takes {len(wanted)} arguments ({few(wanted)}), not {len(given)}{missing}"
        )


def _import(wanted: Sequence[TensorInfo], given: Sequence[Any], taker: str) -> list[object]:
    check_count(wanted, given, taker)
    return list(map(importable, given, wanted))


def _open(
    model: StrPath, settings: _build.Settings
) -> tuple[_native.Compilation, str, bytes | None]:
    """Also gives the model's name and its text. A file's text is read only for the cache."""
    if not isinstance(model, str | os.PathLike):
        raise InvalidArgumentError(
            f"the model must be a path or StableHLO text, not a {type(model).__name__}; "
            "gemmsmith.jit takes JAX functions, and gemmsmith.from_torch modules"
        )
    native = _build.native_settings(settings)
    if is_text(model):
        text = str(model).encode()
        return _native.Compilation("<text>", text, native), "<text>", text

    def read() -> bytes | None:
        path = Path(model)
        return path.read_bytes() if _build.cache_of(settings) and path.is_file() else None

    before = read()
    compilation = _native.Compilation(os.fspath(model), None, native)
    return compilation, os.fspath(model), before if before == read() else None


def is_text(model: StrPath) -> bool:
    return isinstance(model, str) and ("\n" in model or ("func.func" in model and "{" in model))


def spell_shape(key: Key, shape: str | Sequence[int | str]) -> str:
    name = key if isinstance(key, str) else f"arg{operator.index(key)}"
    return f"{name}={shape if isinstance(shape, str) else ','.join(map(str, shape))}"


def _size_settings(
    shapes: Shapes | None, ranges: NamedSizes | None, bounds: NamedSizes | None
) -> list[tuple[str, str]]:
    settings = [("shape", spell_shape(*item)) for item in (shapes or {}).items()]
    for option, given, separator in (("range", ranges, ":"), ("bounds", bounds, ",")):
        for name, sizes in (given or {}).items():
            if not isinstance(sizes, list | tuple):
                raise InvalidArgumentError(
                    f"the {option} of {name} must be a tuple, as (1, 512) is"
                )
            settings.append((option, f"{name}={separator.join(map(str, sizes))}"))
    return settings


def build(
    compilation: _native.Compilation, name: str, text: bytes | None, settings: _build.Settings
) -> _Program:
    built = _build.build(compilation, name, text, settings)
    program = _Program(built.executable, built.outputs)
    program.explanations = built.explanations
    return program


def compile(
    model: StrPath,
    weights: Weights = None,
    context: Iterable[Key] = (),
    *,
    donate: Iterable[Key] = (),
    copy_weights: bool = True,
    shapes: Shapes | None = None,
    ranges: NamedSizes | None = None,
    bounds: NamedSizes | None = None,
    **options: Unpack[Options],
) -> Model:
    """Compiles and tunes a StableHLO model, given as a path or as text.

    Arguments are named by their position in the module's function, or by name. `weights` maps them
    to arrays, or is the path of a safetensors file, or a list of paths. `context` lists those that
    `Model.bind` takes, and `donate` those that calls may overwrite. With `copy_weights=False` the
    model may go on reading the weights' memory or files, which must then not change.

    A model with `?` sizes takes any, and is compiled for a bound when a call first needs that.
    `shapes` fixes or names such sizes, as in {"x": "b, s, 48"}. `ranges` gives a named size its
    least and greatest value, as in {"s": (1, 512)}; once all have one, the model is compiled now,
    and can be saved. `bounds` lists the sizes that one is padded to, in place of the usual ones.
    """
    files = [("weights", path) for path in weight_files(weights)]
    settings = _settings(options) + _size_settings(shapes, ranges, bounds)
    compilation, name, text = _open(model, settings + files)
    arguments = describe(compilation.arguments())
    arrays = weights if isinstance(weights, Mapping) else {}
    if open_weights := [
        ("shape", spell_shape(index, shape_of(array)))
        for index, array in zip(
            _indices(arguments, arrays, "weights"), arrays.values(), strict=True
        )
        if is_open(arguments[index])
    ]:
        settings += open_weights
        compilation, name, text = _open(model, settings)
        arguments = describe(compilation.arguments())
    declared: dict[Role, Iterable[Key]] = {
        "weight": arrays,
        "context": context,
    }
    for role, keys in declared.items():
        for index in _indices(arguments, keys, "weights" if role == "weight" else role):
            compilation.set_role(index, ROLES.index(role))
    donated = _donors(describe(compilation.arguments()), donate)

    if any(map(is_open, arguments)):
        from gemmsmith._symbolic import SymbolicModel  # Late, since it imports this module.

        return SymbolicModel.create(model, settings, compilation, weights, copy_weights, donated)
    program = build(compilation, name, text, settings)
    program.sources |= {} if is_text(model) else {Path(model).absolute(): "model"}
    return Model(program, program.bind(weights, copy_weights), donated)


def measure_quantization(
    model: StrPath, weights: Mapping[Any, Any], inputs: Sequence[Any], options: Options
) -> Any:
    """The report of gemmsmith_compilation_measure_quantization."""
    settings = _settings(options)
    arguments = describe(_open(model, settings)[0].arguments())
    values = dict(zip(_indices(arguments, weights, "weights"), weights.values(), strict=True))
    declared, others = [*values], [info for info in arguments if info.index not in values]
    check_count(others, inputs, "the model")
    values |= {info.index: value for info, value in zip(others, inputs, strict=True)}
    settings += [("shape", spell_shape(i, shape_of(value))) for i, value in values.items()]
    compilation = _open(model, settings)[0]
    for index in declared:
        compilation.set_role(index, ROLES.index("weight"))
    arrays = [importable(on_host(values[info.index], info)) for info in arguments]
    return json.loads(compilation.measure_quantization(arrays, [*range(len(arrays))]))


def load(
    path: StrPath,
    weights: Weights = None,
    *,
    donate: Iterable[Key] = (),
    copy_weights: bool = True,
    device: str | None = None,
    threads: int | None = None,
    entry: str | None = None,
) -> Model:
    """Loads an executable file. It is native code: trust it as you would a shared library."""
    settings = _settings({"device": device, "threads": threads, "entry": entry})
    program = _Program(_native.Executable.load(os.fspath(path), settings))
    return Model(program, program.bind(weights, copy_weights), _donors(program.arguments, donate))
