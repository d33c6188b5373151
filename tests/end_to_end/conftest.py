import os
from pathlib import Path

import pytest

os.environ.pop("GEMMSMITH_CACHE_DIR", None)
os.environ.pop("GEMMSMITH_BASE_CACHE_DIR", None)


@pytest.fixture(autouse=True)
def _work_in_a_scratch_folder(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
