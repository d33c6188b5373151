"""After any change to a module, the next call gives what PyTorch gives."""

import contextlib
import copy
import gc
import random
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils import prune
from torch.testing import assert_close
from torch_harness import CPU, both_doors, from_torch, torch_compile

import gemmsmith
from gemmsmith._torch import frontend

OFFSET = 0.0


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 16)
        self.first, self.second = nn.Linear(16, 16), nn.Linear(16, 16)
        self.activation, self.norm = nn.LeakyReLU(), nn.BatchNorm1d(16)
        self.gate, self.settings = torch.rand(16), SimpleNamespace(scale=1.0)
        self.eval()

    def forward(self, ids):
        x = self.norm(self.activation(self.first(self.embed(ids)))) * self.gate
        return self.second(x) * self.settings.scale + OFFSET


def optimise(module):
    for parameter in module.second.parameters():
        parameter.grad = torch.ones_like(parameter)
    torch.optim.AdamW(module.second.parameters(), lr=0.1, fused=True).step()


def prune_first(module):
    prune.l1_unstructured(module.first, "weight", 0.25)
    if random.random() < 0.5:
        prune.remove(module.first, "weight")


def reload(module, assign):
    module.second.load_state_dict(nn.Linear(16, 16).state_dict(), assign=assign)


def swap_data(module):
    a, b = module.second.bias, module.first.bias
    a.data, b.data = b.data, a.data


def write_through_numpy(module):
    module.second.weight.detach().numpy()[1] += 1


CHANGES = {
    "merge an adapter": lambda m: m.second.weight.data.add_(torch.rand(16, 1) @ torch.rand(1, 16)),
    "one row": lambda m: m.embed.weight.data[3].normal_(),
    "one element": lambda m: m.second.weight.data[5, 7].add_(1),
    "fused optimiser": optimise,
    "statistics": lambda m: torch.batch_norm(
        torch.randn(4, 16), None, None, m.norm.running_mean, m.norm.running_var, True, 0.5, 0, False
    ),
    "load": lambda m: reload(m, assign=False),
    "assign": lambda m: reload(m, assign=True),
    "transpose data": lambda m: setattr(m.second.weight, "data", m.second.weight.data.T),
    "swap data": swap_data,
    "numpy": write_through_numpy,
    "prune": prune_first,
    "tensor attribute": lambda m: m.gate.mul_(-1.5),
    "new tensor attribute": lambda m: setattr(m, "gate", torch.rand(16)),
    "nested attribute": lambda m: setattr(m.settings, "scale", 3 - m.settings.scale),
    "submodule": lambda m: setattr(m, "activation", random.choice([nn.Tanh(), nn.LeakyReLU(0.5)])),
    "mode": lambda m: m.train(not m.training),
}
MODES = [contextlib.nullcontext, torch.no_grad, torch.inference_mode]


def assert_agrees(compiled, module, ids):
    """A copy is the judge, since running the module itself could count as a change."""
    with torch.no_grad():
        if prune.is_pruned(module):  # The pruned weight is remade by each call.
            module.first.weight = module.first.weight.detach()
        judge = copy.deepcopy(module)
        expected = judge(ids)
    assert_close(compiled(ids), expected, atol=1e-4, rtol=1e-4)
    assert_close(module.norm.state_dict(), judge.norm.state_dict())


@both_doors
@pytest.mark.parametrize("seed", [0, 1])
def test_random_changes_and_calls(door, seed):
    random.seed(seed)
    module = Network()
    compiled = door(module)
    names = random.sample(list(CHANGES), len(CHANGES)) + random.choices(list(CHANGES), k=8)
    for name in names:
        if random.random() < 0.8:
            with random.choice(MODES)():
                assert_agrees(compiled, module, torch.arange(random.choice([6, 10])))
        with torch.no_grad():
            CHANGES[name](module)


@both_doors
def test_each_write_is_seen_at_the_default_level(door):
    module, ids = Network(), torch.arange(10)
    compiled = door(module, {"device": "cpu"})
    for name in ("merge an adapter", "one row", "one element", "fused optimiser", "statistics"):
        before = compiled(ids)
        CHANGES[name](module)
        after = compiled(ids)
        assert not torch.equal(before, after)
        assert_close(after, module(ids))


@both_doors
def test_a_module_made_in_inference_mode(door):
    with torch.inference_mode():
        module, x = nn.Linear(16, 16), torch.randn(4, 16)
        compiled = door(module)
        for _ in range(2):
            assert_close(compiled(x), module(x))
            module.load_state_dict(nn.Linear(16, 16).state_dict())


@both_doors
def test_a_change_of_type_that_no_input_shows(door):
    module, ids = nn.Sequential(nn.Embedding(10, 8), nn.Linear(8, 8)), torch.arange(4)
    compiled = door(module)
    compiled(ids)
    assert_close(compiled(ids), module(ids))
    module.double()
    assert_close(compiled(ids), module(ids))


def test_a_write_is_seen_by_every_shape_and_every_wrapper():
    module = nn.Linear(16, 16)
    wrappers = [from_torch(module), from_torch(module), torch_compile(module)]
    for _ in range(3):
        for compiled in wrappers:
            for x in (torch.randn(2, 16), torch.randn(3, 16)):
                assert_close(compiled(x), module(x))
        module.weight.data += 1


def test_unchanged_weights_are_packed_once(compiles, monkeypatch):
    monkeypatch.delattr(gemmsmith.Model, "with_weights")
    module = Network()
    compiled = gemmsmith.from_torch(module, torch.arange(4), **CPU)
    monkeypatch.delattr("gemmsmith._torch.capture.capture")
    for mode in MODES:
        with mode():
            assert_close(compiled(torch.arange(4)), module(torch.arange(4)))
    (model,) = compiles
    assert [p.name for p in model.parameters] == ["ids"]


@both_doors
@pytest.mark.parametrize("way", ["numpy()", "from_dlpack", "from_numpy", "memmap"])
def test_weights_that_numpy_can_write(door, way, tmp_path):
    module, x = nn.Linear(16, 16), torch.randn(4, 16)
    if way == "numpy()":
        array = module.weight.detach().numpy()
    elif way == "from_dlpack":
        array = np.from_dlpack(module.weight.detach())
    else:
        np.save(tmp_path / "weight.npy", np.ones((16, 16), np.float32))
        array = np.load(tmp_path / "weight.npy", mmap_mode="c" if way == "memmap" else None)
        module.weight = nn.Parameter(torch.from_numpy(array))
    compiled = door(module)
    for _ in range(3):
        assert_close(compiled(x), x @ torch.tensor(array).T + module.bias)
        array[2] += 1


def test_pytorchs_own_aliases_do_not_stop_the_packing():
    module, x = nn.Linear(4, 4), torch.ones(4, requires_grad=True)
    state, result = module.state_dict(), module(x)
    compiled = gemmsmith.from_torch(module, x.detach(), **CPU)
    assert [a.role for a in compiled.models[0].arguments] == ["weight", "weight", "call"]
    state["weight"] += 1
    assert_close(compiled(x), result + 4)


@both_doors
def test_swapped_tensors(door):
    module, x = nn.Linear(4, 4), torch.ones(4)
    compiled = door(module)
    with torch.no_grad():
        compiled(x)
        torch.utils.swap_tensors(module.weight, nn.Parameter(torch.eye(4)))
        assert_close(compiled(x), x + module.bias)


def test_replaced_parameters_free_their_binding():
    module, x = nn.Linear(4, 4), torch.ones(4)
    compiled = gemmsmith.from_torch(module, x, **CPU)
    first = weakref.ref(compiled.models[0])
    module.load_state_dict(nn.Linear(4, 4).state_dict(), assign=True)
    assert_close(compiled(x), module(x))
    gc.collect()
    assert first() is None


def test_a_bound_context_follows_the_weights_but_not_the_callers_objects():
    class Project(nn.Linear):
        def forward(self, context, x):
            return super().forward(context.states) * x

    module, context, x = Project(4, 4), SimpleNamespace(states=torch.ones(4)), torch.ones(4)
    step = gemmsmith.from_torch(module, context=[0], **CPU).bind(context)
    original = copy.deepcopy(context)
    for _ in range(2):
        context.states += 1
        module.weight.data += 1
        assert_close(step(x), module(original, x))


def test_a_copy_of_the_wrapper_has_its_own_module():
    module, x = nn.Linear(4, 4), torch.ones(4)
    copied, before = copy.deepcopy(gemmsmith.from_torch(module, x, **CPU)), module(x)
    module.bias.data += 1
    assert_close(copied(x), before)


def test_weights_in_shared_memory_are_read_on_every_call():
    compiled = gemmsmith.from_torch(nn.Linear(4, 4).share_memory(), torch.ones(4), **CPU)
    assert {argument.role for argument in compiled.models[0].arguments} == {"call"}


def test_weights_mapped_from_a_checkpoint_are_packed_and_watched(tmp_path):
    module, x = nn.Linear(16, 16), torch.randn(4, 16)
    save_file(module.state_dict(), tmp_path / "weights")
    module.load_state_dict(load_file(tmp_path / "weights"), assign=True)
    compiled = gemmsmith.from_torch(module, x, **CPU)
    assert [a.role for a in compiled.models[0].arguments] == ["weight", "weight", "call"]
    before = compiled(x)
    (tmp_path / "weights").write_bytes(b"")
    assert_close(compiled(x), before)
    module.weight.data[0] += 1
    assert_close(compiled(x), module(x))


@pytest.mark.parametrize("holder", [None, torch.Tensor.contiguous, np.from_dlpack])
def test_a_buffer_that_views_a_checkpoint_is_a_weight_unless_its_base_is_held(tmp_path, holder):
    module, x = nn.BatchNorm1d(16).eval(), torch.randn(4, 16)
    save_file({"mean": torch.randn(16)}, tmp_path / "weights")
    module.running_mean = load_file(tmp_path / "weights")["mean"][...]
    held = holder(module.running_mean._base) if holder else module.running_mean
    compiled = gemmsmith.from_torch(module, x, **CPU)
    roles = {a.name: a.role for a in compiled.models[0].arguments}
    assert roles["running_mean"] == ("call" if holder else "weight")
    held += 1
    assert_close(compiled(x), module(x))


def test_hooks_globals_and_methods(monkeypatch):
    module, ids = Network(), torch.arange(4)
    compiled = gemmsmith.from_torch(module, ids, **CPU)
    for change in (
        lambda: module.first.register_forward_hook(lambda _module, _inputs, y: y * 2),
        lambda: module.register_forward_pre_hook(lambda _module, inputs: inputs[0] + 1),
        lambda: monkeypatch.setitem(globals(), "OFFSET", 2.0),
        lambda: setattr(module.activation, "forward", torch.sin),
        lambda: monkeypatch.setattr(nn.BatchNorm1d, "forward", lambda _self, x: -x),
    ):
        change()
        assert_close(compiled(ids), module(ids))
    with nn.modules.module.register_module_forward_hook(lambda _module, _inputs, y: y + 1):
        assert_close(compiled(ids), module(ids))
    assert_close(compiled(ids), module(ids))


@both_doors
def test_autocast_is_followed(door):
    module, x = nn.Linear(16, 8), torch.randn(4, 16)
    compiled = door(module)
    for enabled in (False, True, False):
        with torch.autocast("cpu", enabled=enabled):
            assert_close(compiled(x), module(x), atol=2e-2 if enabled else 1e-5, rtol=0)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.state, self.steps = nn.Linear(4, 4), torch.zeros(4), 0

    def forward(self, x, cache, seen):
        self.state = self.linear(self.state + x).detach()
        self.steps += 1
        cache["k"] = cache["k"] + x
        seen.append(self.state * 2)
        return cache["k"] * self.steps


@both_doors
def test_side_effects_on_python_objects_happen(door):
    def run(wrap, module):
        call, cache, seen = wrap(module), {"k": torch.zeros(4)}, []
        results = [call(torch.ones(4), cache, seen) for _ in range(3)]
        return results, cache, seen, module.state, module.steps

    module = Recurrent()
    assert_close(run(door, copy.deepcopy(module)), run(lambda m: m, module))


def test_a_buffer_that_keeps_changing_does_not_pack_the_parameters_again(monkeypatch):
    module, ids = Network(), torch.arange(4)
    compiled = gemmsmith.from_torch(module, ids, **CPU)
    monkeypatch.delattr(gemmsmith.Model, "with_weights")
    for _ in range(3):
        module.gate += 1
        assert_close(compiled(ids), module(ids))
    assert [p.name for p in compiled.models[0].parameters] == ["gate", "ids"]


def test_a_cache_object_is_updated():
    sizes = {"n_embd": 16, "n_layer": 1, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    module = transformers.GPT2Model(transformers.GPT2Config(vocab_size=20, **sizes)).eval()
    compiled, ours, theirs = from_torch(module), None, None
    for ids in (torch.tensor([[3, 4, 5]]), torch.tensor([[6]])):
        actual, expected = compiled(ids, ours), module(ids, theirs)
        ours, theirs = actual.past_key_values, expected.past_key_values
        assert_close(actual.last_hidden_state, expected.last_hidden_state)
    assert ours.get_seq_length() == 4


def test_dropping_the_wrapper_frees_the_module_and_its_models():
    module = Network()
    compiled = gemmsmith.from_torch(module, torch.arange(4), **CPU)
    held = [weakref.ref(each) for each in (module, module.first.weight, compiled.models[0])]
    gc.collect()  # The cycles that PyTorch's tracers leave take two passes to go.
    del module, compiled
    gc.collect()
    assert [each() for each in held] == [None] * 3


def test_an_argument_that_is_a_parameter():
    class Tied(nn.Linear):
        def forward(self, x):
            return x + (1 if x is self.bias else 2) * self.bias

    module = Tied(4, 4)
    compiled = from_torch(module)
    for x in (nn.Parameter(torch.ones(4)), module.bias, nn.Parameter(torch.ones(4))):
        assert_close(compiled(x), module(x))


def test_the_least_recently_used_traces_are_dropped(monkeypatch):
    monkeypatch.setattr(frontend, "_MOST_TRACES", 3)
    compiled, x = from_torch(lambda x, scale: x * scale), torch.ones(4)
    compiled(x, 0.5)
    hot = weakref.ref(compiled.models[0])
    for scale in (1.5, 2.5, 3.5, 4.5):
        assert_close((compiled(x, 0.5), compiled(x, scale)), (x * 0.5, x * scale))
        gc.collect()
    assert len(compiled.models) == 3
    assert hot() in compiled.models
