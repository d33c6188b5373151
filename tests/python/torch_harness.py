"""What the tests of the PyTorch front ends share."""

from collections.abc import Callable
from typing import Any

import pytest
import torch

import gemmsmith

CPU: gemmsmith.Options = {"device": "cpu", "autotune_level": 0}


class Function(torch.nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *args: Any) -> Any:
        return self.function(*args)


def from_torch(model: Any, options: Any = CPU) -> Any:
    module = model if isinstance(model, torch.nn.Module) else Function(model)
    return gemmsmith.from_torch(module, **options)


def torch_compile(model: Any, options: Any = CPU, **settings: Any) -> Any:
    return torch.compile(model, backend="gemmsmith", options=options, **settings)


both_doors = pytest.mark.parametrize("door", [from_torch, torch_compile])
