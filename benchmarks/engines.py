"""Sets up one engine on a prepared workload. Each imports only what it needs itself.

As in a server, a model is ready before its inputs come.
"""

import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Call = Callable[[], Sequence[Any]]


@dataclass(frozen=True)
class Setup:
    workload: str
    folder: Path
    threads: int
    autotune_level: int
    disabled_passes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Engine:
    # Takes the inputs, and returns a call that waits for its results.
    bind: Callable[[list[Array]], Call]
    version: str
    started: float  # When, by time.perf_counter, the model began to be compiled or loaded.
    flops: int = 0


def load_inputs(folder: Path) -> list[Array]:
    import ml_dtypes

    arrays = [np.load(folder / f"input{i}.npy") for i in range(len([*folder.glob("input*.npy")]))]
    # The format has no name for bf16.
    return [x.view(ml_dtypes.bfloat16) if x.dtype.kind == "V" else x for x in arrays]


def forget_caches() -> None:
    """Those that the environment names would spare Gemmsmith its tuning."""
    for name in ("GEMMSMITH_CACHE_DIR", "GEMMSMITH_BASE_CACHE_DIR"):
        os.environ.pop(name, None)


def _gemmsmith(setup: Setup) -> Engine:
    import gemmsmith

    forget_caches()
    started = time.perf_counter()
    model = gemmsmith.compile(
        setup.folder / "model.mlir",
        setup.folder / "weights.safetensors",
        cache="",
        device="cpu",
        threads=setup.threads,
        autotune_level=setup.autotune_level,
        disable_passes=setup.disabled_passes,
    )
    flops = model.stats["flops_per_call"]
    return Engine(lambda inputs: partial(model, *inputs), gemmsmith.__version__, started, flops)


def compile_for_xla(text: str) -> Callable[[list[Any]], Call]:
    """The result takes all the arguments, which are on the device."""
    import jax
    import jax.extend
    from jax._src.interpreters import mlir
    from jaxlib import xla_client
    from jaxlib.mlir import ir

    client = jax.extend.backend.get_backend("cpu")
    module = ir.Module.parse(text, mlir.make_ir_context())
    main: Any = ir.SymbolTable(module.operation)["main"]
    if "arg_attrs" in main.attributes:  # A donated argument could be passed only once.
        del main.attributes["arg_attrs"]
    executable = client.compile_and_load(
        mlir.module_to_bytecode(module),
        executable_devices=xla_client.DeviceList(tuple(client.local_devices()[:1])),
        compile_options=jax.extend.backend.get_compile_options(num_replicas=1, num_partitions=1),
    )
    return lambda arguments: lambda: jax.block_until_ready(executable.execute(arguments))


def _xla(setup: Setup) -> Engine:
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_X64="1")
    import jax
    import jax.extend
    from jaxlib.cpu import _lapack
    from safetensors import safe_open

    def read(key: str) -> Any:
        # Closing the file after each tensor keeps its pages out of the peak memory.
        with safe_open(setup.folder / "weights.safetensors", "numpy") as file:
            return jax.device_put(file.get_tensor(key)).block_until_ready()

    with safe_open(setup.folder / "weights.safetensors", "numpy") as file:
        positions = sorted(int(key.removeprefix("arg")) for key in list(file.keys()))
    weights = {position: read(f"arg{position}") for position in positions}
    # JAX does this when it lowers an eigh, a step that a file skips.
    _lapack.initialize()

    started = time.perf_counter()
    bind_all = compile_for_xla((setup.folder / "model.mlir").read_text())

    def bind(inputs: list[Array]) -> Call:
        arguments = jax.block_until_ready(jax.device_put(inputs))
        for position, weight in weights.items():
            arguments.insert(position, weight)
        return bind_all(arguments)

    return Engine(bind, version("jaxlib"), started)


def _torch(setup: Setup, compiled: bool = False) -> Engine:
    cache = setup.folder / "inductor"
    os.environ.update(TORCHINDUCTOR_FREEZING="1", TORCHINDUCTOR_CACHE_DIR=str(cache))
    import torch

    from benchmarks import cases

    torch.set_num_threads(setup.threads)
    torch.set_grad_enabled(False)
    module: Callable[..., Any] = cases.build(setup.workload).module
    started = time.perf_counter()
    module = torch.compile(module) if compiled else torch.inference_mode()(module)
    return Engine(
        lambda inputs: partial(module, *map(torch.from_numpy, inputs)), version("torch"), started
    )


def _onnxruntime(setup: Setup) -> Engine:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    started = time.perf_counter()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = setup.threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(
        setup.folder / "model.onnx", options, providers=["CPUExecutionProvider"]
    )

    def bind(inputs: list[Array]) -> Call:
        names = [used.name for used in session.get_inputs()]
        return partial(session.run, None, {x: inputs[int(x.removeprefix("input"))] for x in names})

    return Engine(bind, version("onnxruntime"), started)


def import_openvino() -> Callable[[Path, int], Any]:
    """Gives what compiles an ONNX file for some threads, as an inference request."""
    # It reports each import unless this package is missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino

    def compile_file(path: Path, threads: int) -> Any:
        settings = {
            "INFERENCE_NUM_THREADS": threads,
            "INFERENCE_PRECISION_HINT": "f32",
            "PERFORMANCE_HINT": "LATENCY",
        }
        return openvino.Core().compile_model(path, "CPU", settings).create_infer_request()

    return compile_file


def _openvino(setup: Setup) -> Engine:
    compile_file = import_openvino()
    started = time.perf_counter()
    request = compile_file(setup.folder / "model.onnx", setup.threads)

    def bind(inputs: list[Array]) -> Call:
        names = [used.any_name for used in request.model_inputs]
        feed = {x: inputs[int(x.removeprefix("input"))] for x in names}
        return lambda: request.infer(feed, share_inputs=True, share_outputs=True).to_tuple()

    return Engine(bind, version("openvino"), started)


def _ctranslate2(setup: Setup) -> Engine:
    import ctranslate2

    from benchmarks.workloads import BEAMS, GENERATED_LENGTH

    started = time.perf_counter()
    translator = ctranslate2.Translator(
        str(setup.folder / "ctranslate2"), compute_type="float32", intra_threads=setup.threads
    )

    def call(sources: list[list[str]]) -> list[Array]:
        steps = GENERATED_LENGTH - 1
        # It must have an end token, so it gets the padding token, which is never the best.
        found = translator.translate_batch(
            sources,
            beam_size=BEAMS,
            end_token="1",
            min_decoding_length=steps,
            max_decoding_length=steps,
        )
        return [np.array([[2, *map(int, result.hypotheses[0])] for result in found], np.int32)]

    def bind(inputs: list[Array]) -> Call:
        return partial(
            call, [[*map(str, row[keep != 0])] for row, keep in zip(*inputs, strict=True)]
        )

    return Engine(bind, version("ctranslate2"), started)


SET_UP: dict[str, Callable[[Setup], Engine]] = {
    "gemmsmith": _gemmsmith,
    "xla": _xla,
    "torch": _torch,
    "torch.compile": lambda setup: _torch(setup, compiled=True),
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "ctranslate2": _ctranslate2,
}
