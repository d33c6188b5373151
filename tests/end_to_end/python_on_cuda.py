"""The package on the CUDA stand-in, whose streams run work only when something waits for it."""

import ctypes
import re
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers

import gemmsmith
from harness import MODELS, WEIGHT_ARGS

CUDA = {"device": "cuda", "autotune_level": 0, "cache": ""}
DRIVER = ctypes.CDLL("libcuda.so.1")
ONES = np.ones((16, 16), np.float32)


def compiled(function, *examples, **options):
    return gemmsmith.compile(jax.jit(function).lower(*examples).as_text(), **CUDA, **options)


def on_device(array):
    return compiled(lambda x: x, array)(array, out=[...])[0]


def on_host(array, like=ONES):
    return compiled(lambda x: x, like)(array)[0]


@pytest.fixture
def trace(capfd, monkeypatch):
    """Gives the calls that the stand-in has seen since the last time."""
    monkeypatch.setenv("CUDA_STAND_IN_TRACE", "1")
    return lambda: capfd.readouterr().err


class Tensor:
    """Like PyTorch's CUDA tensor, it makes nothing ready when it is exported."""

    is_cuda, requires_grad, device, shape = True, False, 0, ONES.shape

    def __init__(self, array):
        self.array, self.streams = array, []
        self.__dlpack__, self.record_stream = array.__dlpack__, self.streams.append

    def is_neg(self):
        return False


@pytest.fixture
def late_ones(monkeypatch):
    """Makes a tensor whose values are still to be written, on PyTorch's current stream."""
    context, handle = ctypes.c_void_p(), ctypes.c_void_p()
    zeros = on_device(0 * ONES)
    assert DRIVER.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    assert (
        DRIVER.cuCtxPushCurrent_v2(context) == DRIVER.cuStreamCreate(ctypes.byref(handle), 1) == 0
    )
    stream = SimpleNamespace(
        cuda_stream=handle.value, synchronize=lambda: DRIVER.cuStreamSynchronize(handle)
    )

    def make():
        cuda = SimpleNamespace(current_stream=lambda _: stream)
        monkeypatch.setitem(sys.modules, "torch", SimpleNamespace(Tensor=Tensor, cuda=cuda))
        capsule, pointer_of = zeros.__dlpack__(), ctypes.pythonapi.PyCapsule_GetPointer
        pointer_of.restype = ctypes.POINTER(ctypes.c_void_p)
        address = ctypes.c_void_p(pointer_of(ctypes.py_object(capsule), b"dltensor")[0])
        assert (
            DRIVER.cuMemcpyHtoDAsync_v2(address, ONES.ctypes, ctypes.c_size_t(ONES.nbytes), handle)
            == 0
        )
        return type("Lent", (Tensor,), {"__dlpack__": lambda _, **kw: zeros.__dlpack__(**kw)})(
            zeros
        )

    yield make
    assert stream.synchronize() == DRIVER.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


@pytest.mark.parametrize("role", ["call", "context", "weight"])
def test_pytorchs_current_stream_is_waited_for(late_ones, role):
    roles = {"call": {}, "context": {"context": [0]}, "weight": {"weights": {0: ONES}}}
    model = compiled(lambda w, x: x @ (w + w), ONES, ONES, **roles[role])
    late = late_ones()
    if role == "call":
        result = model(late, ONES)
    else:
        result = (model.bind(late) if role == "context" else model.with_weights({0: late}))(ONES)
    np.testing.assert_array_equal(result[0], 32 * ONES)
    assert bool(late.streams) == (role != "weight")


def test_after_the_warm_up_a_call_is_one_launch_at_any_addresses(trace):
    model = compiled(lambda x, w: jnp.tanh(x @ w) @ w, ONES, ONES, weights={1: ONES / 16})
    inputs = [on_device(ONES * i) for i in range(6)]
    kept = [model(inputs[0], out=[...])[0]]
    assert "cuStreamBeginCapture" in trace()
    kept += [model(x, out=[...])[0] for x in inputs[1:]]
    calls = trace()
    # A capture would make another thread's synchronisation of the device fail.
    assert not re.search(
        r"cuStreamBeginCapture|cuGraphInstantiate|cuLaunchKernel|cublasLtMatmul\b", calls
    )
    assert calls.count("cuGraphLaunch") == 5
    for i, result in enumerate(kept):
        np.testing.assert_allclose(on_host(result), np.tanh(ONES * i), rtol=1e-5)


def test_a_decoding_step_is_one_graph_and_copies_nothing_to_the_host(trace):
    name = "torch_llama_bf16_decode_sdpa"
    infos = gemmsmith.compile(MODELS / f"{name}.mlir", **CUDA).arguments
    first, last = map(int, re.findall(r"\d+", WEIGHT_ARGS[name])[-2:])
    arrays = [np.zeros(info.shape, info.dtype) for info in infos]
    model = gemmsmith.compile(
        MODELS / f"{name}.mlir", dict(list(enumerate(arrays))[first : last + 1]), **CUDA
    )
    kept = []
    for _ in range(3):
        trace()
        kept.append(
            model(*(arrays[x.index] for x in model.parameters), out=[...] * len(model.results))
        )
    calls = trace()
    assert calls.count("cuGraphLaunch") == 1
    assert not re.search(r"cuLaunchKernel|cublasLtMatmul\b|cuMemcpyDtoH", calls)


def test_jit_leaves_its_results_on_the_gpu(trace, monkeypatch):
    devices = []

    def take(array):
        devices.append(array.__dlpack_device__())
        assert "cuMemcpyDtoH" not in trace()
        return jnp.asarray(on_host(array))

    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jnp, "from_dlpack", take)
    np.testing.assert_array_equal(gemmsmith.jit(lambda x: x @ x, **CUDA)(ONES), 16 * ONES)
    assert devices == [(2, 0)]


def test_pytorchs_matmul_precision_is_followed():
    x = torch.full((16, 16), 1 + 2.0**-12)
    fast = gemmsmith.from_torch(lambda x, w: x @ w, **CUDA)
    for precision, expected in [("highest", x), ("high", torch.ones(16, 16)), ("highest", x)]:
        torch.set_float32_matmul_precision(precision)
        assert torch.equal(fast(x, torch.eye(16)), expected)


@pytest.mark.filterwarnings("error:.*generates in PyTorch")
def test_generation_at_level_four():
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 48, "vocab_size": 96, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(
        num_hidden_layers=2, num_attention_heads=4, max_position_embeddings=32, **sizes
    )
    model = transformers.LlamaForCausalLM(config).eval()
    fast = gemmsmith.optimize(
        model, **CUDA | {"autotune_level": 4, "crash_on_verification_failure": True}
    )
    prompt = torch.tensor([[5, 9, 17]])
    assert torch.equal(*(each.generate(prompt, max_new_tokens=8) for each in (fast, model)))
