import os
import sys
from collections.abc import Iterator

import pytest

import gemmsmith

os.environ.pop("GEMMSMITH_CACHE", None)


@pytest.fixture(autouse=True)
def _fresh_pytorch() -> Iterator[None]:
    """Dynamo would run a function in PyTorch once it has compiled a few variants of it."""
    if (torch := sys.modules.get("torch")) is None:
        yield
        return
    torch.manual_seed(0)
    with torch._dynamo.config.patch(recompile_limit=256, fail_on_recompile_limit_hit=True):
        yield
    torch.compiler.reset()


@pytest.fixture
def compiles(monkeypatch: pytest.MonkeyPatch) -> list[gemmsmith.Model]:
    """Gets each model that a PyTorch front end compiles."""
    models = []

    def record(*args, **kwargs):
        models.append(gemmsmith.compile(*args, **kwargs))
        return models[-1]

    monkeypatch.setattr("gemmsmith._torch.segment.compile", record)
    return models


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--all-architectures", action="store_true", help="generate with every model")
