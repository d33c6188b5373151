"""Executables for AVX-512, run by run-tool in Bochs."""

import contextlib
import re
import shlex

import pytest

import bochs
from cases import CASES, OUTPUT
from harness import ROOT, TOOLS, load_results

# Only integers are multiplied otherwise where VNNI is missing.
RUNS = [(name, "icelake-server") for name in CASES] + [
    (name, "skylake-avx512") for name in CASES if name.startswith(("int", "bytes"))
]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("bochs") / "root"


@pytest.fixture(scope="module")
def outcome(root):
    """Bochs boots once, for all the cases."""
    cases, script = {}, ""
    for name, cpu in RUNS:
        folder = root / f"{name}-{cpu}"
        folder.mkdir(parents=True)
        with contextlib.chdir(folder):
            cases[name, cpu] = CASES[name]()
            words = shlex.join(cases[name, cpu].compile_for(cpu))
        script += f"cd /{folder.name} && run-tool {words} && mv {OUTPUT} /out/{folder.name}\n"
    return cases, bochs.run(root, [TOOLS / "run-tool"], script)


@pytest.mark.parametrize(("name", "cpu"), RUNS)
def test_is_right(root, outcome, tmp_path, name, cpu):
    if bochs.refuses(root / f"{name}-{cpu}/model.gsx"):
        pytest.skip("Bochs cannot decode one of its gathers")
    cases, files = outcome
    assert f"{name}-{cpu}" in files, files["log"].decode()
    (tmp_path / OUTPUT).write_bytes(files[f"{name}-{cpu}"])
    cases[name, cpu].check(load_results(tmp_path / OUTPUT))


@pytest.mark.usefixtures("outcome")
def test_the_cases_have_every_kind_of_kernel(root):
    """The probe of the peak is left out, since it has no result."""
    source = (ROOT / "compiler/backends/cpu/microkernels/microkernels.cc").read_text()
    named = set(re.findall(r'Add\("(\w+)"', source)) - {"peak"}
    wanted = {f"{kind}_[0-9a-f]{{8}}" for kind in named}
    wanted |= {r"tile_\d+x\d+_[0-9a-f]{8}", r"dot_\d+x", r"\d_rescale", r"\d_exp", "avx512vnni"}
    code = b"".join(x.read_bytes() for x in root.glob("*/model.gsx") if not bochs.refuses(x))
    assert len(named) > 5
    assert {pattern for pattern in wanted if not re.search(pattern.encode(), code)} == set()
