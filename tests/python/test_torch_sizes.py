"""One trace serves every size that its guards allow, and the others get a trace of their own."""

import logging
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch.utils import _pytree as pytree
from torch_harness import CPU, Function, both_doors, from_torch, torch_compile

import gemmsmith


def assigned(x, where, value):
    x = x.clone()
    x[where] = value
    return x


def heads(x):
    return x.unflatten(-1, (2, 3)).transpose(1, 2)


# Each takes floats of shape [b, s, 6], indices of shape [b, s] below 6, and a 6 by 6 matrix.
FROM_ONE = {
    "pointwise": lambda x, i, w: (
        F.gelu(x) * w[0] + i[..., None],
        x.bfloat16() * x.shape[1],
        i > 2,
    ),
    "sizes as data": lambda x, i, w: (
        x / x.shape[1] ** 0.5,
        i * (x.shape[0] * x.shape[1] ** 2 - 20) // 3 + (x.shape[1] - 9) % 4,
        torch.full_like(x, x.shape[0] / x.shape[1]),
        i < (x.shape[1] - 4) // 2,
        x.shape[0] + 1,
    ),
    "reductions": lambda x, i, w: (
        x.sum((0, 1)),
        x.mean(1),
        x.var((0, 2)),
        x.amax(0),
        x.argmin(1),
        x.softmax(1),
        F.layer_norm(x, [6]),
        (i > 3).any(1),
    ),
    "scans": lambda x, i, w: (x.cumsum(1), i.cumsum(0), x.sort(1)[0], x.topk(2)[0], x.flip(0, 1)),
    "attention": lambda x, i, w: (
        F.scaled_dot_product_attention(*[heads(x)] * 3, is_causal=True),
        F.scaled_dot_product_attention(*[heads(x)] * 3, i[:, None, None] > 1),
    ),
    "moves": lambda x, i, w: (
        torch.cat([x, x[:, :1], x], 1),
        x[:, -1] + x[0, 0],
        x.reshape(-1, 3) * 2,
        x.repeat(1, 2, 1),
        F.pad(x, (0, 0, 1, x.shape[0])),
        torch.arange(x.shape[0], x.shape[0] + x.shape[1]),
        torch.ones(x.shape[1], x.shape[1]).tril(),
        x.mT * 2,
    ),
    "lookups": lambda x, i, w: (
        F.embedding(i, w),
        x.gather(2, i[..., None]),
        x[:, :, i[0]],
        x.index_select(1, i[0] % x.shape[1]),
        x.scatter_add(2, i[..., None], x),
        assigned(x, (slice(None), -1), 3.0),
    ),
}
FROM_FOUR = {
    "products": lambda x, i, w: (x @ w, x @ x.mT, x.mT @ x, F.linear(x.flatten(0, 1), w, w[0])),
    "slices": lambda x, i, w: (
        x[:, 1:] - x[:, :-1],
        x[:, -2:] * 2,
        x[:, 1::2] * 2,
        x.roll(1, 1),
        x[:, : x.shape[1] // 2] * 2,
        assigned(x, (slice(None), slice(1, None, 2)), 5.0),
        x.topk(x.shape[1] - 1, 1)[0],
    ),
    "windows": lambda x, i, w: (
        F.conv1d(x.mT, w[..., None].repeat(1, 1, 3), padding=1),
        F.max_pool2d(x[:, None], 3, 1, 1),
        F.avg_pool2d(x[:, None], 3, 1, 1, count_include_pad=False),
        F.group_norm(x.mT, 2),
        F.pad(x.mT, (2, 1), mode="reflect"),
    ),
}
# These need some sizes fixed, or to know whether they are 1.
GUARDED = {
    "squeeze": lambda x, i, w: (x.squeeze(0) * 2, i.squeeze() * 2),
    "a view that is written": lambda x, i, w: (y := x * 2, y.transpose(0, 1).contiguous().neg_()),
    "merge": lambda x, i, w: x.transpose(0, 1).reshape(-1, 3) * 2,
    "branch": lambda x, i, w: x + 1 if x.shape[1] > 3 else x[:, :2] - 1,
    "resize": lambda x, i, w: F.interpolate(x[:, None], scale_factor=1.5),
    "fixed late": lambda x, i, w: F.interpolate(x[:, None] * x.shape[1], scale_factor=1.5),
    "pool": lambda x, i, w: F.adaptive_avg_pool2d(x[:, None], (2, 4)),
    "broadcast": lambda x, i, w: x[:, :1, 0] + i[:1] + i[:1, :1].T,
}


def draw(b, s):
    return torch.randn(b, s, 6), torch.randint(6, (b, s)), torch.randn(6, 6)


@pytest.fixture
def traces(caplog):
    """Gives the causes of the traces so far."""
    caplog.set_level(logging.INFO, "gemmsmith")
    return lambda: [line.partition(" s: ")[2] for line in caplog.messages if line[:8] == "tracing "]


class Case(Function):
    def forward(self, x, i, w):
        return self.function(x, i, w)


def symbolic(function):
    sizes = {0: Dim("b"), 1: Dim("s")}
    return gemmsmith.from_torch(Case(function), dynamic_shapes={"x": sizes, "i": sizes}, **CPU)


def assert_agrees(compiled, function, sizes):
    for b, s in sizes:
        inputs = draw(b, s)
        assert_close(compiled(*inputs), function(*inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("error:Gemmsmith")
@pytest.mark.parametrize("name", FROM_ONE | FROM_FOUR)
def test_one_trace_serves_random_sizes(name, traces, caplog):
    random.seed(name)
    function, least = (FROM_ONE[name], 1) if name in FROM_ONE else (FROM_FOUR[name], 4)
    sizes = [(random.randint(1, 5), random.randint(least, 20)) for _ in range(2)]
    assert_agrees(symbolic(function), function, [*sizes, (1, least), (4, 4)])
    assert len(traces()) == 1, traces()
    assert not [line for line in caplog.messages if "serves no other size" in line]


@pytest.mark.parametrize("name", GUARDED)
@pytest.mark.parametrize("sizes", [[(3, 5), (1, 5), (2, 1)], [(1, 1), (2, 4), (1, 3)]])
def test_guards_keep_answers_right(name, sizes):
    assert_agrees(symbolic(GUARDED[name]), GUARDED[name], sizes)


def exported(function, b, s, length=None):
    sizes = {0: Dim("b"), 1: length or Dim("s")}
    found = gemmsmith.export(Case(function), draw(b, s), dynamic_shapes=(sizes, sizes, None))
    model = gemmsmith.compile(found.mlir, found.weights, shapes=found.shapes, **CPU)
    return lambda *inputs: [torch.from_numpy(each) for each in model(*inputs)]


@pytest.mark.parametrize("name", ["reductions", "attention", "moves", "slices", *GUARDED])
def test_an_export_is_right_or_refuses_the_sizes(name):
    function = (FROM_ONE | FROM_FOUR | GUARDED)[name]
    model, served = exported(function, 3, 5, Dim.AUTO if name in GUARDED else None), []
    for sizes in ((3, 5), (2, 7), (1, 5), (2, 1), (2, 3)):
        inputs = draw(*sizes)
        try:
            actual = model(*inputs)
        except gemmsmith.InvalidArgumentError:
            continue
        assert_close(actual, pytree.tree_leaves(function(*inputs)), atol=1e-4, rtol=1e-4)
        served.append(sizes)
    assert len(served) >= (5 if name in FROM_ONE else 3 if name in FROM_FOUR else 1)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (GUARDED["resize"], "fixes s at 5"),
        (lambda x, i, w: x + 1 if x.shape[1] < 8 else x, "same steps only up to 7"),
    ],
)
def test_an_export_that_cannot_vary_as_declared(function, cause):
    with pytest.raises(gemmsmith.InvalidArgumentError, match=cause):
        exported(function, 3, 5, Dim("s", max=9))


def test_an_export_asserts_its_guards():
    model = exported(GUARDED["branch"], 3, 5)
    with pytest.raises(gemmsmith.InvalidArgumentError, match=r"traced for s >=? [34]"):
        model(*draw(3, 2))


def test_the_guard_that_failed_is_logged(traces):
    assert_agrees(symbolic(GUARDED["branch"]), GUARDED["branch"], [(2, 5), (3, 6), (2, 3)])
    assert traces()[1:] == [
        "since the last trace, 4 <= L['args'][0].size()[1] is now False, not True"
    ]


def test_an_empty_tensor_has_its_own_trace():
    def function(x, i, w):
        return x.sum(1), (x @ w).flatten(0, 1)

    assert_agrees(symbolic(function), function, [(2, 3), (0, 3), (2, 0), (3, 2)])


def test_a_size_varies_once_a_second_value_comes(traces):
    module = nn.Linear(6, 6)
    compiled = from_torch(module)
    for length in (3, 4, 9, 1, 3):
        x = torch.randn(2, length, 6)
        assert_close(compiled(x), module(x))
    assert [model.parameters[0].shape for model in compiled.models] == [(2, 3, 6), (2, -1, 6)]
    assert "is now torch.float32 [2, 4, 6]" in traces()[1]


@pytest.mark.parametrize(
    ("spec", "shape"),
    [
        ({"input": {0: Dim("rows", max=8)}}, (-1, 3, 6)),
        ({"input": [None, Dim.AUTO, Dim.STATIC]}, (2, -1, 6)),
        (({-2: Dim.DYNAMIC, 0: 2 * Dim("half")},), (-1, -1, 6)),
        ([None], (2, 3, 6)),
    ],
)
def test_spellings_of_dynamic_shapes(spec, shape):
    compiled = gemmsmith.from_torch(
        nn.Linear(6, 6), torch.ones(2, 3, 6), dynamic_shapes=spec, **CPU
    )
    assert compiled.models[0].parameters[0].shape == shape


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"x": None}, "'x', which forward does not take"),
        ({"input": {2: Dim.AUTO}}, "dimension 2 of a tensor that has 2"),
        ({"input": [Dim.AUTO]}, "list all 2"),
        ({"input": {0: 1.5}}, "must be a torch.export.Dim"),
        (Dim.AUTO, "must be a dict or a tuple"),
    ],
)
def test_bad_dynamic_shapes(spec, cause):
    with pytest.raises(gemmsmith.InvalidArgumentError, match=cause):
        gemmsmith.from_torch(nn.Linear(6, 6), torch.ones(2, 6), dynamic_shapes=spec, **CPU)


def test_a_static_size_never_varies():
    compiled = gemmsmith.from_torch(nn.Tanh(), dynamic_shapes=([Dim.STATIC],), **CPU)
    for size in (2, 3):
        compiled(torch.ones(size))
    assert [model.parameters[0].shape for model in compiled.models] == [(2,), (3,)]


def test_sizes_that_were_equal_may_part():
    def function(a, b):
        return a.sum() + b

    compiled = from_torch(function)
    for sizes in ((2, 2), (3, 3), (4, 5), (6, 2)):
        inputs = [torch.randn(size) for size in sizes]
        assert_close(compiled(*inputs), function(*inputs))
    assert len(compiled.models) == 3


@both_doors
def test_mark_dynamic(door, compiles):
    def function(x):
        return F.interpolate(x, scale_factor=1.5)

    compiled, x = door(function), torch.randn(2, 1, 4)
    for dim in (0, 2):
        torch._dynamo.mark_dynamic(x, dim)
    for each in (x, torch.randn(3, 1, 4)):
        assert_close(compiled(each), function(each))
    assert [model.parameters[0].shape for model in compiles] == [(-1, 1, 4)]


def test_a_cache_is_updated_in_place(traces):
    def function(cache, new, positions):
        cache.index_copy_(1, positions, new)
        return cache.sum(1)

    sizes = (None, {1: "t"}, {0: "t"})
    compiled = gemmsmith.from_torch(Function(function), dynamic_shapes=sizes, **CPU)
    ours, theirs = torch.zeros(2, 8, 4), torch.zeros(2, 8, 4)
    for positions in ([0, 1, 2], [3], [4, 5]):
        inputs = torch.randn(2, len(positions), 4), torch.tensor(positions)
        assert_close((compiled(ours, *inputs), ours), (function(theirs, *inputs), theirs))
    assert len(traces()) == 1


def test_example_inputs_are_compiled_for():
    sizes = {"input": {0: "rows"}}
    compiled = gemmsmith.from_torch(nn.Linear(6, 6), torch.ones(2, 6), dynamic_shapes=sizes, **CPU)
    assert compiled.models[0].device == "cpu"  # It has none before it has compiled.


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_context_and_calls_of_any_size(dtype, monkeypatch):
    def function(memory, x):
        return x @ (memory * 2).T

    compiled = gemmsmith.from_torch(Function(function), context=[0], **CPU)
    for length in (3, 5, 9):
        memory = torch.randint(4, (length, 4)).to(dtype)
        step = compiled.bind(memory)
        for rows in (1, 2, 12):
            x = torch.randint(4, (rows, 4)).to(dtype)
            assert_close((step(x), compiled(-memory, x)), (function(memory, x), -step(x)))
    monkeypatch.delattr(gemmsmith.Model, "bind")
    monkeypatch.delattr(type(compiled.models[-1]), "bind")
    assert_close(step(x[:10]), function(memory, x[:10]))


def test_threads_share_a_trace(traces):
    module = nn.Sequential(nn.Linear(6, 6), nn.Softmax(1))
    fast = gemmsmith.optimize(module, **CPU)
    inputs = [torch.randn(1 + i % 3, 2 + i % 11, 6) for i in range(64)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(fast, inputs)), list(map(module, inputs)))
    assert len(traces()) == 1


def test_expanded_and_sliced_arguments():
    fast, whole = gemmsmith.optimize(nn.Softmax(1), **CPU), torch.randn(5, 7)
    for x in (whole[0].expand(3, 7), whole[1:, 2:], whole[:2, :3], whole.T, whole[2:3, ::2], whole):
        assert_close(fast(x), x.softmax(1))


def test_an_index_beyond_a_varying_size_names_it():
    compiled = gemmsmith.from_torch(Function(lambda x, i: x[i]), dynamic_shapes=(["n"],), **CPU)
    with pytest.raises(gemmsmith.CheckFailedError, match=r"index 7 .* whose size is 5"):
        compiled(torch.ones(5), torch.tensor([7]))


@pytest.mark.filterwarnings("ignore:Gemmsmith leaves")
def test_sizes_reach_across_an_op_that_stays_in_pytorch(compiles):
    def function(x, count):
        y = torch.special.airy_ai(torch.cat([x, x]) * 2)
        return y.reshape(x.shape[0], -1).T * count + torch.arange(count).sum()

    compiled = torch_compile(function, dynamic=True)
    for rows, count in ((3, 2), (5, 7)):
        x = torch.randn(rows, 4)
        assert_close(compiled(x, count), function(x, count), check_stride=True)
    assert len(compiles) == 2
