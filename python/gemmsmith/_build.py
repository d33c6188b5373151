"""Turns a compilation into an executable, or finds that executable in the cache."""

from __future__ import annotations

import json
import logging
import os
import re
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gemmsmith import _cache, _native, _progress
from gemmsmith._errors import Error
from gemmsmith._files import write_by_rename

Settings = list[tuple[str, str]]

# The C API's kinds of output and of message.
ANNOTATED_MLIR, STATISTICS, AUTOTUNING_LOG, _EXECUTABLE = 0, 1, 2, 4
_WARNING, _EXPLANATION = 1, 2
_PARTS = {
    ANNOTATED_MLIR: "annotated.mlir",
    STATISTICS: "stats.json",
    AUTOTUNING_LOG: "autotune_log.textproto",
    _EXECUTABLE: "model.gsx",
}

# These read or write files as the model is tuned, so a stored executable cannot stand in for that.
_NEED_TUNING = {"autotune_log", "autotune_shard", "dump_autotune_results", "load_autotune_results"}
# These do not affect the executable, or do so only through its signature.
_NOT_IN_KEY = {"autotune_base_cache", "autotune_cache", "cache", "shape_near"}

_PROBE = b"""func.func @main(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %y = stablehlo.dot %x, %x : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %y : tensor<2x2xf32>
}"""

_log = logging.getLogger("gemmsmith")


class Outputs(Protocol):
    """What a compile gives besides the loaded executable."""

    def output(self, kind: int, /) -> bytes: ...
    def save(self, path: str, /) -> None: ...


@dataclass(frozen=True)
class Built:
    executable: _native.Executable
    outputs: Outputs
    explanations: list[str]


@dataclass(frozen=True)
class _Stored:
    """The outputs of a compile that some earlier process made."""

    parts: Mapping[str, bytes]

    def output(self, kind: int, /) -> bytes:
        if kind != STATISTICS:
            return self.parts[_PARTS[kind]]
        # As when every choice comes from the autotune cache.
        stats = json.loads(self.parts[_PARTS[kind]])
        stats["cache_hits"] += stats["problems_tuned"]
        return json.dumps(stats | {"problems_tuned": 0, "candidates_timed": 0}).encode()

    def save(self, path: str, /) -> None:
        data = self.output(_EXECUTABLE)
        try:
            if Path(path).exists() and not Path(path).is_file():
                Path(path).write_bytes(data)  # A pipe or a device, which a rename would replace.
            else:
                write_by_rename(Path(path).resolve(), lambda scratch: scratch.write_bytes(data))
        except OSError as error:
            raise Error(f"cannot write '{path}': {error.strerror}") from None


def native_settings(settings: Settings) -> Settings:
    """The compiler knows no `cache`, but keeps its choices in that folder if it has no other."""
    native = [setting for setting in settings if setting[0] != "cache"]
    named = "autotune_cache" in dict(settings) or os.environ.get("GEMMSMITH_CACHE_DIR")
    if (cache := cache_of(settings)) and not named:
        # A choice for another count of threads would be a miss with a warning, and be replaced.
        threads = dict(settings).get("threads", "default")
        native.append(("autotune_cache", str(cache.folder / "autotune" / f"threads-{threads}")))
    return native


def cache_of(settings: Settings) -> _cache.Cache | None:
    return _cache.choose(dict(settings).get("cache"))


def build(
    compilation: _native.Compilation, name: str, text: bytes | None, settings: Settings
) -> Built:
    """`compilation` was made from the other arguments, and has its roles and sizes.

    Without its text, the cache is not used.
    """
    cache = cache_of(settings)
    key = _key(compilation, name, text, settings) if cache and text is not None else None
    if cache and key and (parts := cache.get(key)):
        try:
            executable = _load(parts[_PARTS[_EXECUTABLE]], settings)
            messages = json.loads(parts["messages.json"])
        except (Error, KeyError, OSError) as error:
            _log.info("passed over the cache's executable for %s: %s", name, error)
        else:
            _log.info("took the executable for %s from the cache '%s'", name, cache.folder)
            return Built(executable, _Stored(parts), _report(messages))

    with _progress.step("tuning and compiling" + f" {name}" * (name != "<text>")):
        executable = compilation.load()
    messages = _take_messages(compilation)
    if cache and key:
        parts = {part: compilation.output(kind) for kind, part in _PARTS.items()}
        kept = [message for message in messages if message[0] in (_WARNING, _EXPLANATION)]
        cache.put(key, parts | {"messages.json": json.dumps(kept).encode()})
    return Built(executable, compilation, _report(messages))


def save(compilation: _native.Compilation, path: Path) -> None:
    """Like `build`, but into a file. The cache serves only its choices."""
    with _progress.step(f"tuning and compiling {path.name}"):
        compilation.save(str(path))
    _report(_take_messages(compilation))


def _take_messages(compilation: _native.Compilation) -> list[tuple[int, str]]:
    return [(kind, line.decode(errors="replace")) for kind, line in compilation.take_messages()]


def _key(
    compilation: _native.Compilation, name: str, text: bytes, settings: Settings
) -> str | None:
    if _NEED_TUNING & dict(settings).keys() or _cache.COMPILER.fingerprint is None:
        return None
    if (target := _target(settings)) is None:
        return None
    options = [setting for setting in settings if setting[0] not in _NOT_IN_KEY]
    options.sort(key=lambda setting: setting[0])
    signature = repr(compilation.arguments())
    return _cache.key(
        "executable", _cache.COMPILER.fingerprint, target, name, text, options, signature
    )


def _target(settings: Settings) -> str | None:
    """The compiler's own description of the device, its threads and its libraries."""
    device = [
        setting for setting in settings if setting[0] in ("device", "threads", "target", "cpu")
    ]
    probe = _native.Compilation("<probe>", _PROBE, [*device, ("deterministic", "true")])
    found = re.search(rb'gemmsmith\.target = "(.+?)"', probe.output(ANNOTATED_MLIR))
    return found[1].decode() if found else None


def _load(data: bytes, settings: Settings) -> _native.Executable:
    device = [setting for setting in settings if setting[0] in ("device", "threads")]
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.flush()
        return _native.Executable.load(f"/proc/self/fd/{file.fileno()}", device)


def _report(messages: list[tuple[int, str]]) -> list[str]:
    """Passes on the compiler's warnings and notes, and returns its explanations."""
    for kind, line in messages:
        if kind == _WARNING:
            warnings.warn(line, RuntimeWarning, stacklevel=5)
        elif kind != _EXPLANATION:
            _log.info("%s", line)
    return [line for kind, line in messages if kind == _EXPLANATION]
