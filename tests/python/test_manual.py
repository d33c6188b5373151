"""Runs the examples of the README and the Python page, as a reader would paste them."""

import os
import re
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCKS = [
    pytest.param(language, code, id=f"{Path(page).stem}-{number}")
    for page in ("README.md", "docs/python.md")
    for number, (language, code) in enumerate(
        re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    )
    if not code.startswith("pip install")  # ./dev test-package does that.
]


def skip_unless_models_can_be_had(code):
    for name in re.findall(r"(?:HuggingFaceTB|sentence-transformers)/[\w.-]+", code):
        try:
            huggingface_hub.hf_hub_download(name, "config.json")
        except OSError as error:
            pytest.skip(f"cannot download {name}: {error}")


@pytest.mark.parametrize(("language", "code"), BLOCKS)
def test_example(language, code, tmp_path):
    skip_unless_models_can_be_had(code)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    if language == "python":
        command = [sys.executable, "-c", code]
    else:
        lines = code.replace("./dev test\n", "").replace("./dev ", "")
        command = ["bash", "-ec", f'gemmsmith() {{ {sys.executable} -m gemmsmith "$@"; }}\n{lines}']
    path = f"{ROOT}/bazel-bin/tools:{os.environ['PATH']}"
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    # A Python example ends in a comment that holds its output.
    assert code.endswith(f"\n# {done.stdout}") if language == "python" else "result0" in done.stdout
