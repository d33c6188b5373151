"""--device=opencl on three drivers that others wrote. `./dev test-opencl` adds the slow cases."""

import os
import re
import stat
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import (
    ROOT,
    WEIGHT_ARGS,
    assert_same_bits,
    load_results,
    model,
    need_driver,
    opt_tool,
    results,
    tool,
)
from jax_model import check, normal, write
from test_traps import TRAPS, check_trap

EVERYTHING = "GEMMSMITH_ALL_OPENCL" in os.environ
OPENCL = "--device=opencl"
TUNE = ["--autotune-level=4", "--crash-on-verification-failure"]
DRIVERS = {
    "pocl": {"OCL_ICD_VENDORS": "pocl.icd"},
    "rusticl": {"OCL_ICD_VENDORS": "rusticl.icd", "RUSTICL_ENABLE": "llvmpipe", "LP_CL": "1"},
    "oclgrind": {
        "OCL_ICD_VENDORS": "/usr/lib/oclgrind/liboclgrind-rt-icd.so",
        "OCLGRIND_LOCAL_MEM_SIZE": "4096",
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_CHECK_API": "1",
        # It cannot run all that its own optimiser makes.
        "OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable",
    },
}
SCHEDULES = (ROOT / "tests/compiler/codegen/gpu/kernels.mlir").read_text().split("\n// -----\n")


def some(cases, every):
    return list(cases)[:: 1 if EVERYTHING else every]


@pytest.fixture
def use(monkeypatch):
    def choose(driver):
        need_driver(DRIVERS[driver]["OCL_ICD_VENDORS"])
        for name, value in DRIVERS[driver].items():
            monkeypatch.setenv(name, value)

    return choose


def complaints(errors):
    """Oclgrind prints what it finds, and the program still succeeds."""
    return re.findall(
        r"^.*(?:data race|Invalid (?:read|write)|[Uu]naligned|divergence|Oclgrind).*$", errors, re.M
    )


def layer(x, w, b):
    return jax.nn.gelu(x @ w + b)


@pytest.mark.parametrize("driver", ["pocl", "rusticl"])
@pytest.mark.parametrize("trap", some(TRAPS, 3), ids=lambda path: path.stem)
def test_trap(use, driver, trap):
    use(driver)
    check_trap(trap, "opencl", 0, with_weights=driver == "pocl")


@pytest.mark.parametrize(
    ("driver", "name"),
    some(
        [*(("pocl", x) for x in sorted(WEIGHT_ARGS, reverse=True)), ("rusticl", "torch_bert_sdpa")],
        99,
    ),
)
def test_model(use, driver, name):
    use(driver)
    opt_tool(*model(name), OPENCL, "--verify", "--local-memory=4K" if driver == "pocl" else "--run")


@pytest.mark.parametrize("text", SCHEDULES, ids=lambda text: text[3 : text.index(":")])
def test_a_schedule_has_no_race_or_stray_access_in_4_kib(use, text):
    use("oclgrind")
    assert complaints(opt_tool("-", OPENCL, "--verify", stdin=text).stderr) == []


@pytest.mark.parametrize("text", some(SCHEDULES, 8), ids=lambda text: text[3 : text.index(":")])
def test_a_schedule_is_right_on_pocl(text):
    opt_tool("-", OPENCL, "--verify", stdin=text)


@pytest.mark.parametrize("shape", some([(19, 21, 11), (3, 40, 33), (32, 32, 16)], 2), ids=str)
def test_gemm_candidates_have_no_race_or_stray_access_in_4_kib(use, shape):
    use("oclgrind")
    m, n, k = shape
    words = write(layer, normal(m, k), normal(k, n), normal(n))
    done = opt_tool(
        *words, OPENCL, *TUNE, "--autotune-budget=8", "--verify", "--autotune-log=log.pbtxt"
    )
    assert complaints(done.stderr) == []
    log = Path("log.pbtxt").read_text()
    assert "failure" not in log
    assert re.search("summary: .* local", log)
    assert re.search("summary: .* direct", log)


def test_oclgrind_notices_a_dropped_barrier(use, monkeypatch):
    use("oclgrind")
    words = [*write(layer, normal(32, 32), normal(32, 32), normal(32)), OPENCL, "--run"]
    assert complaints(opt_tool(*words).stderr) == []
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", "-Dbarrier(x)=")
    assert any("data race" in line for line in complaints(opt_tool(*words).stderr))


@pytest.mark.parametrize("seed", some(range(12), 6))
def test_products_in_any_layout(seed):
    random = np.random.default_rng(seed)
    sizes = dict(zip("bmnk", random.choice([1, 3, 8, 17, 40], 4), strict=True))
    a, b, d = (
        "".join(random.permutation(list(x))) for x in ("bmk", "bkn" if seed % 2 else "kn", "bmn")
    )
    dtype = [np.float32, np.float16, jnp.bfloat16][seed % 3]
    arrays = [random.integers(-2, 3, [sizes[i] for i in x]).astype(dtype) for x in (a, b, d)]
    flags = [OPENCL, *TUNE, "--autotune-budget=3"]
    check(
        lambda x, y, z: jnp.maximum(jnp.einsum(f"{a},{b}->{d}", x, y), z),
        *arrays,
        flags=flags,
        weights=[1][: seed % 4],
        tolerance=0,
    )


def test_a_convolution_is_one_gemm():
    def convolve(x, w):
        return jax.lax.conv_general_dilated(
            x, w, (2, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
        )

    graph = check(convolve, normal(2, 9, 7, 5), normal(3, 3, 5, 6), flags=[OPENCL], weights=[1])
    assert graph.count("gemmsmith.gemm") == 1


def test_no_kernel_or_candidate_exceeds_a_lowered_limit(use):
    use("oclgrind")
    words = write(lambda x, w: jax.nn.softmax(x @ w).T, normal(32, 32), normal(32, 64))
    flags = [OPENCL, "--local-memory=1K", *TUNE, "--autotune-budget=8", "--autotune-log=log.pbtxt"]
    opt_tool(*words, *flags, "--verify", "--dump-kernels=kernels")
    assert "failure" not in Path("log.pbtxt").read_text()
    source = "".join(path.read_text() for path in Path("kernels").glob("*.cl"))
    assert 0 < max(map(int, re.findall(r"__local uchar \w+\[(\d+)\]", source))) <= 1024

    opt_tool(words[0], OPENCL, "--emit-executable=m.gsx")
    errors = tool("run-tool", "m.gsx", OPENCL, "--local-memory=1K", status=1).stderr
    assert re.search(r"needs \d+ bytes of local memory, and the limit is 1024", errors)
    assert (
        "raise --local-memory" in opt_tool(words[0], OPENCL, "--local-memory=512", status=1).stderr
    )


def test_a_candidate_that_does_not_build_is_disqualified_with_the_reason(use, monkeypatch):
    use("oclgrind")
    monkeypatch.setenv("OCLGRIND_BUILD_OPTIONS", "-Dbarrier=broken")
    words = write(jnp.dot, normal(16, 16), normal(16, 16))
    opt_tool(
        *words,
        OPENCL,
        "--autotune-level=4",
        "--autotune-budget=4",
        "--verify",
        "--autotune-log=log.pbtxt",
    )
    assert re.search("cannot build our kernels.*broken", Path("log.pbtxt").read_text())


def test_a_device_without_f64_refuses_it_by_name_and_still_has_sines_and_powers(use):
    use("rusticl")
    text = """func.func @main(%x: tensor<4xf64>) -> tensor<4xf64> {
      %y = stablehlo.add %x, %x : tensor<4xf64>
      return %y : tensor<4xf64>
    }"""
    assert "has no f64" in opt_tool("-", OPENCL, "--run", stdin=text, status=1).stderr
    whole = np.array([2**24 + 2**16 + 2, -(2**31), 3], np.int32)
    check(
        lambda x, n: (jnp.sin(x), jnp.cos(x), jnp.abs(x) ** x, n.astype(jnp.bfloat16)),
        normal(64),
        whole,
        flags=[OPENCL],
    )


def test_an_executable_is_saved_and_its_programs_are_cached(monkeypatch):
    words = write(layer, normal(9, 16), normal(16, 8), normal(8))
    first = results(*words, OPENCL, "--emit-executable=m.gsx", "--autotune-cache=cache")
    [folder] = Path("cache").glob("opencl-*")
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    damaged, *others = sorted(folder.iterdir(), key=lambda path: -path.stat().st_size)
    kept = [path.stat().st_ino for path in others]
    damaged.write_bytes(damaged.read_bytes()[:100])
    monkeypatch.setenv("GEMMSMITH_CACHE_DIR", "cache")
    monkeypatch.setenv("OCL_ICD_VENDORS", "pocl.icd")
    tool("run-tool", "m.gsx", words[1], "--outputs=second")
    assert_same_bits(load_results("second"), first)
    assert [path.stat().st_ino for path in others] == kept
    assert damaged.stat().st_size > 100


def test_auto_only_mentions_an_opencl_gpu(use):
    use("oclgrind")
    done = opt_tool(write(jnp.sin, normal(4))[0])
    assert re.search("using the CPU .*--device=opencl would use the GPU Oclgrind", done.stderr)
    listed = tool("autotune-tool", "devices").stdout
    assert re.search(r"^cpu: .*\nopencl:0: Oclgrind.*\n.* 4096 bytes of local memory", listed)
    assert (
        "there is no OpenCL device 3"
        in opt_tool("model.mlir", "--device=opencl:3", status=1).stderr
    )


def test_peak_and_report():
    said = tool(
        "autotune-tool",
        "peak",
        OPENCL,
        "--gemm=16x32x16",
        "--convolution=4x4x8x3",
        "--seconds=0.1",
        "-o",
        "peak.pb",
    ).stdout
    for shape in ("NN", "NT", "TN", "TT", "3x3"):
        assert re.search(shape + r" .*% +(compute|memory) +generated", said)
    opt_tool(
        write(jnp.dot, normal(16, 16), normal(16, 32))[0],
        OPENCL,
        *TUNE,
        "--autotune-budget=1",
        "--autotune-log=log.pb",
    )
    assert "generated" in tool("autotune-tool", "report", "log.pb", "--peak=peak.pb").stdout


@pytest.mark.parametrize("width", [5, 72])
def test_a_gate_joins_its_product(use, width):
    def mlp(x, gate, up):
        return jax.nn.silu(x @ gate) * (x @ up)

    use("pocl")
    arrays = normal(3, 40), normal(40, width), normal(40, width, seed=1)
    assert "gated" in check(mlp, *arrays, flags=[OPENCL, "--autotune-level=0"], weights=[1, 2])
