"""--device=cuda and --target from the command line, through the CUDA stand-in."""

import ctypes
import ctypes.util
import os
import re
import shutil
import subprocess
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from harness import (
    MODELS,
    ROOT,
    STAND_IN,
    TOOLS,
    as_cuda_12,
    load_results,
    model,
    opt_tool,
    results,
    save_arguments,
    tool,
)
from jax_model import check, normal, write

PTXAS = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "bin/ptxas"
BERT = model("torch_bert_sdpa")

LINEAR = """
func.func @main(%x: tensor<64x512xf32>, %w: tensor<512x512xf32>) -> tensor<64x512xf32> {
  %0 = stablehlo.dot_general %x, %w, contracting_dims = [1] x [0]
      : (tensor<64x512xf32>, tensor<512x512xf32>) -> tensor<64x512xf32>
  %1 = stablehlo.abs %0 : tensor<64x512xf32>
  return %1 : tensor<64x512xf32>
}"""
SMALL_LINEAR = LINEAR.replace("512", "32")


def has_driver() -> bool:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    return True


@pytest.mark.skipif(has_driver(), reason="a driver is installed")
def test_says_that_there_is_no_driver() -> None:
    assert "no NVIDIA driver" in opt_tool(*BERT, "--device=cuda:0", status=1).stderr


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("DRIVER_VERSION", "11080", "driver is too old"),
        ("DEVICES", "0", "sees no GPU"),
        ("CAPABILITY", "61", "sm_70 or newer"),
        ("MEMORY", "500000", "memory"),
    ],
)
def test_names_what_is_wrong_with_the_gpu(
    setting: str, value: str, cause: str, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv(f"CUDA_STAND_IN_{setting}", value)
    errors = opt_tool("-", "--device=cuda", "--run", stdin=LINEAR, status=1).stderr
    assert re.search(f"error: .*{cause}", errors)


@pytest.mark.parametrize(("driver", "kind"), [("13000", "cuda"), ("11080", "cpu")])
def test_auto_takes_a_usable_gpu_and_says_so(driver: str, kind: str) -> None:
    done = subprocess.run(
        [TOOLS / "opt-tool", "-", "--autotune-level=0"],
        input=SMALL_LINEAR,
        env={"LD_LIBRARY_PATH": str(STAND_IN), "CUDA_STAND_IN_DRIVER_VERSION": driver},
        capture_output=True,
        text=True,
        check=True,
    )
    assert re.search(f"gemmsmith.target = .*{kind}", done.stdout)
    assert kind in done.stderr.lower()
    assert bool(re.search("warning: .*too old", done.stderr)) == (kind == "cpu")


def test_repeated_calls_replay_one_graph(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("CUDA_STAND_IN_TRACE", "1")
    calls = opt_tool("-", "--device=cuda", "--run", "--benchmark", stdin=SMALL_LINEAR).stderr
    assert calls.count("cuGraphInstantiateWithFlags") == 1
    assert calls.count("cuGraphLaunch") > 1
    before, after = calls.split("cuGraphLaunch", maxsplit=1)
    assert re.search(r"cublasLtMatmul\b", before)
    assert not re.search(r"cublasLtMatmul\b", after)


def test_a_choice_belongs_to_its_library_version() -> None:
    tuned = tool("opt-tool", "-", "--device=cuda", "--autotune-log=log.pbtxt", stdin=SMALL_LINEAR)
    assert "library_version: 130100" in Path("log.pbtxt").read_text()
    # Which candidate wins is up to the clock, so the choice is made here.
    config = "algorithm { cuda { cublas_lt { config { library_version: 130000 } } } }"
    recorded = re.sub(
        r'backend_config = "(\\.|[^"\\])*"', f'backend_config = "version: 1 {config}"', tuned.stdout
    )
    errors = opt_tool("-", "--device=cuda", "--run", "--verify", stdin=recorded).stderr
    assert re.search("miss .* cuBLAS 13.0.0, and this is cuBLAS 13.1.0", errors)


def test_an_absent_gpu_takes_loaded_results_and_its_executable_runs() -> None:
    tool("opt-tool", "-", "--device=cuda", "--dump-autotune-results=results.pb", stdin=SMALL_LINEAR)
    tool(
        "opt-tool",
        "-",
        "--target=sm_80",
        "--load-autotune-results=results.pb",
        "--require-complete-autotune-results",
        "--emit-executable=linear.gsx",
        stdin=SMALL_LINEAR,
    )
    saved = tool("run-tool", "linear.gsx", "--device=cuda").stdout
    assert saved == opt_tool("-", "--device=cuda", "--run", stdin=SMALL_LINEAR).stdout


@pytest.mark.skipif(not PTXAS.exists(), reason="no CUDA toolkit is installed")
@pytest.mark.parametrize("target", ["sm_80", "sm_90", "sm_100", "sm_120"])
@pytest.mark.parametrize(
    "words",
    [BERT, [*model("torch_llama_bf16_decode_sdpa"), "--quantize=int4"]],
    ids=["bert", "llama"],
)
def test_dumped_ptx_assembles_without_spills(target, words):
    opt_tool(*words, f"--target={target}", "--dump-ptx=ptx")
    modules = list(Path("ptx").glob("*.ptx"))
    assert modules
    for module in modules:
        assert f".target sm_{min(int(target[3:]), 90)}" in module.read_text()
        command = [PTXAS, "-v", f"-arch={target}", module, "-o", os.devnull]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert set(re.findall(r"(\d+) bytes spill", report)) == {"0"}


def test_a_kernel_may_have_more_operands_than_fit_in_4_kib() -> None:
    # One op cannot be split between kernels, and this one has 260 inputs and as many results.
    each = range(260)
    names, inputs = ", ".join(f"%x{i}" for i in each), ", ".join("tensor<2xf32>" for _ in each)
    scalars = ", ".join("tensor<f32>" for _ in each)
    text = f"""func.func @main({", ".join(f"%x{i}: tensor<2xf32>" for i in each)}) -> ({scalars}) {{
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %r:260 = "stablehlo.reduce"({names}, {", ".join("%zero" for _ in each)}) ({{
      ^body({", ".join(f"%{side}{i}: tensor<f32>" for side in "ab" for i in each)}):
        {" ".join(f"%s{i} = stablehlo.add %a{i}, %b{i} : tensor<f32>" for i in each)}
        stablehlo.return {", ".join(f"%s{i}" for i in each)} : {scalars}
      }}) {{dimensions = array<i64: 0>}} : ({inputs}, {scalars}) -> ({scalars})
      return {", ".join(f"%r#{i}" for i in each)} : {scalars}
    }}"""
    opt_tool("-", "--device=cuda", "--run", "--verify", "--dump-ptx=ptx", stdin=text)
    assert ".version 8.1" in Path("ptx/module0.ptx").read_text()


def test_a_candidate_that_faults_ends_the_run_and_a_rerun_leaves_it_out(monkeypatch):
    monkeypatch.setenv("CUDA_STAND_IN_FAULT", "illegal_address")
    words = [
        "-",
        "--device=cuda",
        "--autotune-cache=cache",
        "--autotune-exhaustive",
        "-o",
        "tuned.mlir",
    ]
    errors = tool("opt-tool", *words, stdin=SMALL_LINEAR, status=1).stderr
    assert re.search(r"error: .*cuBLASLt.*CUDA_ERROR_ILLEGAL_ADDRESS.*run again", errors)
    assert not Path("tuned.mlir").exists()
    errors = tool("opt-tool", *words, "--verify", stdin=SMALL_LINEAR).stderr
    assert "leaving out a candidate that has faulted" in errors
    assert "1 tuned" in errors


def run_without_cudnn(names, *words, **environment):
    Path("lib").mkdir()
    Path("lib/libcudnn.so.9").touch()  # It hides any that is installed.
    for name in names:
        shutil.copy(STAND_IN / name, "lib")
    environment |= {"LD_LIBRARY_PATH": "lib", "CUDA_HOME": "none", "CUDA_STAND_IN_ABORT": "1"}
    done = subprocess.run(
        [TOOLS / words[0], *words[1:]], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.skipif(
    ctypes.util.find_library(":libcublas.so.12") is not None, reason="CUDA 12 is installed"
)
def test_libraries_from_pip_are_found():
    as_cuda_12(Path("venv/lib/python3.12/site-packages/nvidia/cublas/lib"))
    words = ["opt-tool", *BERT, "--autotune-level=4", "--verify"]
    settings = {"VIRTUAL_ENV": str(Path("venv").resolve()), "CUDA_STAND_IN_DRIVER_VERSION": "12080"}
    assert "using cuda:0" in run_without_cudnn(["libcuda.so.1"], *words, **settings).stderr


def test_an_executable_that_names_cudnn_runs_without_it():
    q, k, v = (normal(2, 24, 2, 16, seed=i).astype(np.float16) for i in range(3))
    words = write(attend, q, k, v)
    assert "cudnn" in opt_tool(words[0], "--target=sm_80", "--emit-executable=m.gsx").stdout
    libraries = ["libcuda.so.1", "libcublas.so.13", "libcublasLt.so.13"]
    run_without_cudnn(libraries, "run-tool", "m.gsx", words[1], "--outputs=out")
    np.testing.assert_allclose(load_results("out")[0], attend(q, k, v), atol=4e-3)


def attend(q, k, v):
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(jnp.einsum("bqhd,bkhd->bhqk", q, k) / 4), v)


@pytest.mark.parametrize(
    ("flags", "precision", "rounds"),
    [
        ([], None, False),
        (["--tf32"], None, True),
        (["--tf32"], "highest", False),
        ([], "TF32_TF32_F32", True),
    ],
)
def test_tf32_is_used_only_when_asked_for(flags, precision, rounds):
    x, w = np.full((16, 16), 1 + 2.0**-12, np.float32), np.eye(16, dtype=np.float32)
    exported = jax.export.export(
        jax.jit(lambda x, w: jnp.dot(x, w, precision=precision)), platforms=["cuda"]
    )
    Path("model.mlir").write_text(exported(x, w).mlir_module())
    found = results("model.mlir", "--device=cuda", *flags, *save_arguments([x, w]))[0]
    np.testing.assert_array_equal(found, np.ones_like(x) if rounds else x)


def test_a_scatter_that_replaces_runs_in_parallel_and_the_last_update_wins():
    x, new = normal(3, 50), normal(3, 400, seed=1)
    places = np.random.default_rng(0).integers(0, 50, (3, 400)).astype(np.int32)
    words = write(jax.vmap(lambda x, i, u: x.at[i].set(u)), x, places, new)
    found = results(*words, "--device=cuda", "--dump-ptx=ptx")[0]
    np.put_along_axis(x, places, new, 1)
    np.testing.assert_array_equal(found, x)
    assert re.search(r"(atom|red)\..*max", Path("ptx/module0.ptx").read_text())


def self_check(*words: str, fault: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [ROOT / "bazel-bin/tools/gpu_check/gpu-check", "--quick", f"--models={MODELS}", *words],
        env={"LD_LIBRARY_PATH": str(STAND_IN), "CUDA_STAND_IN_FAULT": fault},
        capture_output=True,
        text=True,
        check=False,
    )


def test_the_self_check_passes() -> None:
    done = self_check()
    assert done.returncode == 0, done.stdout
    assert "8 of 8 problems checked, 0 wrong" in done.stdout
    assert "4 of 4 problems checked, 0 wrong" in done.stdout
    assert "yes  the ReLU epilogue keeps NaN" in done.stdout
    assert "no   classic cuBLAS takes a batch stride of 0" in done.stdout


def test_the_self_check_notices_a_wrong_library() -> None:
    done = self_check("--only=gemms,models,tuning", fault="wrong_result")
    assert done.returncode == 1
    assert "failed: gemms, models, tuning" in done.stderr


def test_a_llama_layer_decodes_in_eight_ops():
    graph = opt_tool(*model("torch_llama_bf16_decode_sdpa"), "--target=sm_90").stdout
    ops = re.findall(r"= gemmsmith\.(gemm|attention|fusion)\b(.*)", graph)
    # Some fusions merge weights, once.
    calls = [kind for kind, rest in ops if not re.match(r"\((%arg\d+(, )?)+\)", rest)]
    first, second = (i for i, kind in enumerate(calls) if kind == "attention")
    assert second - first == 8


@pytest.mark.parametrize("seed", range(8))
def test_a_gate_joins_its_product(seed):
    random = np.random.default_rng(seed)
    rows, depth, width = (int(random.integers(1, most)) for most in (9, 100, 70))
    kind, tolerance = [(jnp.float32, 2e-5), (jnp.bfloat16, 2e-2)][seed % 2]
    stored = (depth, width + 1) if seed & 2 else (width + 1, depth)

    def mlp(x, gate, up):
        gate, up = (gate, up) if seed & 2 else (gate.T, up.T)
        return jax.nn.silu(x @ gate) * (x @ up)

    shapes = [(1, rows, depth), stored, stored]
    arrays = [normal(*shape, seed=i).astype(kind) for i, shape in enumerate(shapes)]
    flags = ["--device=cuda", "--crash-on-verification-failure"]
    assert "gated" in check(mlp, *arrays, flags=flags, weights=[1, 2], tolerance=tolerance)


@pytest.mark.parametrize("bits", ["int8", "int4"])
def test_a_gate_joins_a_product_of_codes(bits):
    def mlp(x, gate, up):
        return jax.nn.silu(x @ gate.T) * (x @ up.T)

    words = write(mlp, normal(2, 128), normal(96, 128), normal(96, 128, seed=1), weights=[1, 2])
    words += ["--device=cuda", f"--quantize={bits}", "--crash-on-verification-failure"]
    apart = results(*words, "--disable-passes=fuse-epilogues")[0]
    joined = results(*words, "-o", "tuned.mlir")[0]
    np.testing.assert_allclose(joined, apart, rtol=0, atol=2e-5 * np.abs(apart).max())
    assert "gated" in Path("tuned.mlir").read_text()
