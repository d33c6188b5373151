"""Matches the values that a caller gives with a model's arguments."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from gemmsmith._arrays import TensorInfo, importable
from gemmsmith._errors import InvalidArgumentError
from gemmsmith._options import StrPath

Key = int | str
Weights = Mapping[Any, Any] | StrPath | Sequence[StrPath] | None


def few(infos: Sequence[TensorInfo]) -> str:
    return ", ".join([*map(str, infos[:6]), *["..."] * (len(infos) > 6)])


def indices_of(arguments: Sequence[TensorInfo], keys: Iterable[Key], what: str) -> list[int]:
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
    given = dict(zip(indices_of(arguments, arrays, "weights"), arrays.values(), strict=True))
    wanted = [info for info in arguments if info.role == "weight"]
    if missing := [info for info in wanted if info.index not in given]:
        raise InvalidArgumentError(f"weights has no value for {few(missing)}")
    if spare := [arguments[i] for i in given if arguments[i].role != "weight"]:
        raise InvalidArgumentError(f"the model was not compiled with {few(spare)} as weights")
    return {info: given[info.index] for info in wanted}


def donors(arguments: Sequence[TensorInfo], keys: Iterable[Key]) -> list[int]:
    indices = indices_of(arguments, keys, "donate")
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


def import_all(wanted: Sequence[TensorInfo], given: Sequence[Any], taker: str) -> list[object]:
    check_count(wanted, given, taker)
    return list(map(importable, given, wanted))
