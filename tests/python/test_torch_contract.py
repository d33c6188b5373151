"""Views, gradients, fallbacks and errors are as in PyTorch."""

import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close
from torch_harness import CPU, Function, both_doors, from_torch, torch_compile

import gemmsmith
from gemmsmith._torch import watch
from gemmsmith._torch.tracing import LOCK


def ramp(*shape):
    return torch.arange(torch.Size(shape).numel(), dtype=torch.float32).reshape(shape).clone()


@both_doors
def test_views_stay_views(door):
    def function(x):
        y = x * 2
        return x[1], y, y, y.T[::2], y.clone(), x.expand(2, 3, 4)

    def run(call):
        x = ramp(3, 4)
        results = call(x)
        results[0].add_(100)
        results[3].neg_()
        return x, results

    assert_close(run(door(function)), run(function), check_stride=True)


@both_doors
def test_results_have_eagers_strides(door):
    def function(x, image):
        return x.T * 2, x.T.clone(), x.T.softmax(0), F.conv2d(image, image), F.silu(image)

    inputs = ramp(3, 4), torch.randn(2, 4, 4, 3).permute(0, 3, 1, 2)
    assert_close(door(function)(*inputs), function(*inputs), check_stride=True)


@pytest.mark.parametrize("needs_gradients", [False, True])
def test_views_across_a_graph_break(needs_gradients):
    linear = nn.Linear(4, 4).requires_grad_(needs_gradients)

    def function(cache, x):
        y = linear(x)
        slot, row, columns = cache[1], y[0], y.T * 2
        torch._dynamo.graph_break()
        row.add_(10)
        slot.copy_(y[0])
        return cache.sum(0), y, columns.T.view(-1)

    compiled = torch_compile(function, {"device": "cpu"})
    assert_close(compiled(ramp(2, 4), ramp(3, 4)), function(ramp(2, 4), ramp(3, 4)))


@both_doors
def test_inputs_that_share_memory(door, recwarn):
    def function(a, b):
        a.mul_(3)
        return a + b

    compiled = door(function)
    for overlaps, split in [
        (False, lambda base: (base[:4], base[4:8])),
        (True, lambda base: (base[:4], base[2:6])),
        (True, lambda base: (base[1:5], base[:4])),
        (False, lambda base: (base[::2], base[1::2])),
        (False, lambda base: (base,) * 2),
    ]:
        recwarn.clear()
        ours, theirs = ramp(8), ramp(8)
        assert_close((compiled(*split(ours)), ours), (function(*split(theirs)), theirs))
        assert any("overlap" in str(each.message) for each in recwarn) == overlaps


@both_doors
def test_backward_raises(door):
    module, x = nn.Linear(4, 4), torch.randn(2, 4, requires_grad=True)
    with pytest.raises(gemmsmith.Error, match="inference only"):
        (x + door(module)(x)).sum().backward()
    assert x.grad is None


@both_doors
def test_backward_raises_through_written_inputs(door):
    linear, head = nn.Linear(4, 4), nn.Linear(4, 1)

    def function(cache, x, other):
        cache[0] = linear(x)
        return linear(other), linear(x).detach(), other * 2

    cache = torch.zeros(2, 4)
    results = door(function)(cache, ramp(4).requires_grad_(), ramp(4))
    assert [result.requires_grad for result in results] == [True, False, False]
    for tensor in (results[0], cache):
        with pytest.raises(gemmsmith.Error, match="inference only"):
            head(tensor).sum().backward()


@both_doors
def test_a_write_through_a_returned_view_reaches_the_gradient(door):
    leaf = ramp(2, 3).requires_grad_()
    row, _ = door(lambda x: (x[1], x + 1))(base := leaf * 1)
    row.mul_(5)
    base.sum().backward()
    assert leaf.grad.tolist() == [[1] * 3, [5] * 3]


def test_from_torch_freezes_the_modules_own_parameters():
    assert not from_torch(nn.Linear(4, 4))(ramp(4)).requires_grad


def test_a_float_that_changes_stops_compiling(compiles):
    def function(x, temperature, epsilon):
        return F.layer_norm(x / temperature, [4], eps=epsilon)

    compiled = torch_compile(function)
    for temperature in (0.5, 0.7, 0.9, 1.1):
        assert_close(compiled(ramp(4), temperature, 0.1), function(ramp(4), temperature, 0.1))
    assert len(compiles) == 2
    assert_close(compiled(ramp(4), 2.0, 5.0), function(ramp(4), 2.0, 5.0))


def test_dynamic_shapes_and_sizes_as_results():
    norm = nn.Sequential(nn.LayerNorm(4), nn.Dropout(0.1), nn.BatchNorm1d(4)).eval()

    def function(x, count):
        return norm(x)[:count] / x.shape[0] ** 0.5, x.shape[0] * count

    compiled = torch_compile(function, dynamic=True)
    for rows, count in ((3, 2), (6, 2), (6, 4)):
        x = torch.randn(rows, 4)
        assert_close(compiled(x, count), function(x, count))


def test_modes():
    for mode in ("reduce-overhead", "max-autotune"):
        assert_close(torch_compile(lambda x: x @ x, None, mode=mode)(torch.eye(3)), torch.eye(3))
    with pytest.raises(Exception, match="there is no mode 'fast'"):
        torch_compile(lambda x: x + 1, None, mode="fast")(ramp(3))


def test_an_op_with_no_lowering_runs_in_pytorch(compiles):
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)

    def function(x):
        y = first(x)
        return second(torch.special.airy_ai(torch.special.airy_ai(y.T))) + y

    compiled = torch_compile(function)
    with pytest.warns(RuntimeWarning, match="airy_ai") as warned:
        for _ in range(2):
            x = torch.randn(4, 4)
            assert_close(compiled(x), function(x), atol=1e-3, rtol=1e-3)
    assert len([each for each in warned if "airy_ai" in str(each.message)]) == 1
    assert [model.stats["gemms"] for model in compiles] == [1, 1]


@pytest.mark.filterwarnings("ignore:Gemmsmith leaves")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.fft.rfft(x * 2).abs() + 1,
        lambda x: (x + 1)[1:].as_strided((2, 2), (1, 2), 5) * 2,
        lambda x: F.dropout(x + 1, 0.5) * 2,
        lambda x: x + (x + 1)[x > 3].sum(),
        lambda x: torch.cond(x.sum() > 0, lambda y: y + 1, lambda y: y - 1, (x * 2,)) * 3,
        lambda x: F.max_pool2d(x[None] * 2, 2, return_indices=True)[1] + 1,
        lambda x: torch._scaled_dot_product_flash_attention_for_cpu(*[x[None, None]] * 3)[1],
    ],
    ids=["complex", "as_strided", "random", "data-dependent", "cond", "indices", "logsumexp"],
)
def test_fallbacks_give_pytorchs_values(function):
    torch.manual_seed(0)
    actual = torch_compile(function, fullgraph=True)(ramp(4, 4))
    torch.manual_seed(0)
    assert_close(actual, function(ramp(4, 4)))


def export(function):
    return lambda *inputs: gemmsmith.export(Function(function), inputs)


@pytest.mark.parametrize("door", [from_torch, export])
@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: torch.linalg.qr(x), "linalg_qr"),
        (lambda x: x.nonzero(), "nonzero"),
        (lambda x: x + torch.rand(3), "rand"),
        (lambda x: x + 1 if x.sum() > 0 else x, "ata-dependent"),
        (lambda x: F.linear(x, x.double()), "mix the types|same dtype"),
    ],
)
def test_refusals_name_their_cause(door, function, cause, capfd):
    with pytest.raises(gemmsmith.Error, match=cause) as caught:
        door(function)(torch.eye(3))
    assert "File " in str(caught.value)
    assert len(str(caught.value).splitlines()) < 8
    assert "def forward" not in capfd.readouterr().err


def test_python_that_dynamo_cannot_follow_runs_between_compiled_pieces():
    seen = []
    note = torch.compiler.disable(lambda y: seen.append(y.tolist()))

    def function(x):
        note(y := x + 1)
        return y * 2

    compiled = from_torch(function)
    with pytest.warns(RuntimeWarning, match="in pieces"):
        assert [compiled(ramp(n)).tolist() for n in (1, 2)] == [[2], [2, 4]]
    assert seen == [[1], [1, 2]]
    assert len(compiled.models) == 4


@pytest.mark.filterwarnings("ignore:Gemmsmith compiles")
def test_printing_and_logging_happen_on_each_call(capsys, caplog):
    logger = logging.getLogger("model")

    def function(x):
        print("sum", x.sum())
        logger.error("careful")
        return x + 1

    compiled = from_torch(function)
    for x in (ramp(3), ramp(3) * 2):
        compiled(x)
    assert capsys.readouterr().out == "sum tensor(3.)\nsum tensor(6.)\n"
    assert caplog.messages.count("careful") == 2


def test_a_modules_own_errors_are_pytorchs():
    def function(x):
        if len(x) > 3:
            raise ValueError("too many rows")
        return x @ x

    compiled = from_torch(function)
    with pytest.raises(ValueError, match=r"^too many rows$"):
        compiled(ramp(4, 4))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        compiled(ramp(2, 3))
    assert_close(compiled(ramp(2, 2)), function(ramp(2, 2)))


def test_transforms_see_the_module_itself():
    module, x = nn.Linear(4, 4), ramp(3, 4)
    compiled = gemmsmith.from_torch(module, x, **CPU)
    assert_close(torch.func.jacfwd(compiled)(x), torch.func.jacfwd(module)(x))
    assert_close(torch.vmap(compiled)(x[None]), module(x[None]))


def test_example_inputs_are_not_run():
    module, x = nn.BatchNorm1d(4), torch.randn(3, 4)
    assert len(gemmsmith.from_torch(module, x, **CPU).models) == 1
    assert module.num_batches_tracked == 0


@both_doors
@pytest.mark.parametrize("padded", [False, True])
def test_pytorchs_own_transformer_is_compiled(door, padded, compiles):
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True, norm_first=padded).eval()
    attention = nn.MultiheadAttention(16, 2, batch_first=True).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) > torch.tensor([[4], [2]])

    def function(x, mask):
        return layer(x, src_key_padding_mask=mask), attention(x, x, x, key_padding_mask=mask)

    with torch.no_grad():
        inputs = x, padding if padded else None
        assert_close(door(function)(*inputs), function(*inputs))
    assert len(compiles) == 1


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize(("check", "norm"), [(True, False), (True, True), (False, True)])
def test_an_encoders_padded_places_are_as_in_eager_mode(check, norm):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    last = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8)) if norm else None
    module = nn.TransformerEncoder(layer, 1, last, mask_check=check).eval()
    compiled, x = from_torch(module), torch.randn(2, 4, 8)
    for rows in ([[0, 0, 0, 0], [0, 0, 1, 1]], [[0, 0, 0, 1], [0, 1, 0, 1]], None):
        padding = rows and torch.tensor(rows, dtype=torch.bool)
        with torch.no_grad():
            expected = module(x, src_key_padding_mask=padding)
        assert_close(compiled(x, src_key_padding_mask=padding), expected)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_waits_for_another_threads_trace():
    held, forked = threading.Event(), threading.Event()

    def hold():
        with LOCK:
            held.set()
            forked.wait(0.2)

    thread = threading.Thread(target=hold)
    thread.start()
    held.wait()
    if (child := os.fork()) == 0:
        os._exit(0 if LOCK.acquire(blocking=False) else 1)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_a_fork_takes_the_locks_in_the_order_that_a_trace_does():
    script = """
import os
hooks = []
os.register_at_fork = lambda before=None, **_: hooks.insert(0, getattr(before, "__self__", None))
from gemmsmith._torch import tracing
from gemmsmith._torch import watch
assert hooks.index(tracing.LOCK) < hooks.index(watch.LOCK)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_binding_a_context_does_not_wait_for_another_modules_compile():
    compiled, x = gemmsmith.from_torch(lambda a, b: a * 2 + b, context=[0], **CPU), ramp(4)
    compiled(x + 1, x)
    with ThreadPoolExecutor(1) as pool, watch.LOCK:
        assert_close(pool.submit(compiled.bind(x), x).result(60), 3 * x)
