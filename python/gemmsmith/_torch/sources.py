"""Makes a module of anything else that `from_torch` takes."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from gemmsmith._errors import InvalidArgumentError


class Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


def as_module(source: object) -> torch.nn.Module:
    if isinstance(source, str | os.PathLike):
        if not Path(source).is_file() or Path(source).suffix != ".pt2":
            raise InvalidArgumentError(
                f"{os.fspath(source)!r} is not a .pt2 file; give one that torch.export.save wrote"
            )
        source = torch.export.load(source)
    if isinstance(source, torch.export.ExportedProgram):
        return source.module()
    if not callable(source):
        raise InvalidArgumentError(
            "from_torch takes a module, a function, an ExportedProgram or the path of a .pt2 file, "
            f"and not a {type(source).__name__}"
        )
    return source if isinstance(source, torch.nn.Module) else Function(source)
