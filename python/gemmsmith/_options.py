"""The options of a compile, and their spelling as the compiler's settings."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from gemmsmith import _build, _native
from gemmsmith._errors import InvalidArgumentError

StrPath = str | os.PathLike[str]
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
    _native.check_options(_build.native_settings(settings_of(options)))


def settings_of(options: Mapping[str, object]) -> list[tuple[str, str]]:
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


def spell_shape(key: int | str, shape: str | Sequence[int | str]) -> str:
    name = key if isinstance(key, str) else f"arg{operator.index(key)}"
    return f"{name}={shape if isinstance(shape, str) else ','.join(map(str, shape))}"


def size_settings(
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
