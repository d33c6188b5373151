"""A cached trace serves a module that would be traced alike, and no other."""

import logging
import subprocess
import sys
import types

import pytest
import torch
import torch.nn.functional as F
import transformers
from torch import nn
from torch.testing import assert_close
from torch_harness import CPU, Function

import gemmsmith

SOURCE = """
import torch
from torch import nn

OFFSET = 1.0
TABLE = {"scale": 2.0}

def helper(x, power=2):
    return x**power + OFFSET

class Settings:
    shift = 3.0

    def __init__(self):
        self.gain = 0.5

    def __getitem__(self, x):
        return x * self.gain + self.shift

class Base(nn.Module):
    def forward(self, x):
        return x.softmax(-1) * 4.0

class Model(Base):
    def __init__(self):
        super().__init__()
        self.linear, self.norm, self.settings = nn.Linear(4, 4), nn.LayerNorm(4), Settings()
        self.eval()

    def forward(self, x):
        x = helper(self.norm(self.linear(x))) * TABLE["scale"]
        x = self.settings[x] + super().forward(x)
        return {"y": -x if self.training else x}
"""


@pytest.fixture
def options(tmp_path):
    return {**CPU, "cache": tmp_path / "cache"}


@pytest.fixture
def traces(caplog):
    """Counts the traces so far."""
    caplog.set_level(logging.INFO, "gemmsmith")
    return lambda: sum(line.startswith("tracing ") for line in caplog.messages)


@pytest.fixture
def start(monkeypatch):
    """Imports the source anew, as another process would, and gives its names and a model."""

    def run(source=SOURCE):
        library = types.ModuleType("cached_library")
        monkeypatch.setitem(sys.modules, library.__name__, library)
        exec(compile(source, "cached_library.py", "exec"), vars(library))
        return library, library.Model()

    return run


def assert_agrees(module, options, x=None):
    x = torch.randn(3, 4) if x is None else x
    assert_close(gemmsmith.optimize(module, **options)(x), module(x), atol=1e-4, rtol=1e-4)


def test_other_weights_and_sizes_are_a_hit(start, options, traces):
    assert_agrees(start()[1], options)
    assert_agrees(start()[1], options, torch.randn(7, 4))
    assert traces() == 1


def test_changed_source_is_a_miss(start, options, traces):
    for old, new in [
        ("x**power + OFFSET", "x**power - OFFSET"),
        ("power=2", "power=3"),
        ("OFFSET = 1.0", "OFFSET = 1.5"),
        ("shift = 3.0", "shift = 2.0"),
        ("x * self.gain", "x / self.gain"),
        ("* 4.0", "* 5.0"),
        ("-x if self.training else x", "x + 1"),
        ('{"y"', '{"z"'),
    ]:
        assert_agrees(start()[1], options)
        before = traces()
        for _ in range(2):
            assert_agrees(start(SOURCE.replace(old, new))[1], options)
        assert traces() == before + 1, old


CHANGES = {
    "method": lambda patch, library, model: patch(library.Base, "forward", lambda _, x: x),
    "function": lambda patch, library, model: patch(library, "helper", torch.sin),
    "global": lambda patch, library, model: library.TABLE.update(scale=3.0),
    "configuration": lambda patch, library, model: patch(model.settings, "gain", 2.0),
    "shadow": lambda patch, library, model: setattr(model.settings, "shift", 0.0),
    "attribute": lambda patch, library, model: patch(model.norm, "eps", 0.5),
    "instance's method": lambda patch, library, model: patch(model.norm, "forward", torch.cos),
    "hook": lambda patch, library, model: model.norm.register_forward_hook(lambda m, x, y: -y + 1),
    "mode": lambda patch, library, model: model.train(),
    "no bias": lambda patch, library, model: patch(model.linear, "bias", None),
    "layer's method": lambda patch, library, model: patch(nn.Linear, "forward", lambda _, x: x),
    "functional": lambda patch, library, model: patch(F, "layer_norm", lambda x, *_: x),
    "what that calls": lambda patch, library, model: patch(torch, "layer_norm", lambda x, *_: x),
    "tensor's method": lambda patch, library, model: patch(torch.Tensor, "softmax", lambda x, _: x),
}


def test_a_changed_process_is_a_miss(start, options, traces):
    assert_agrees(start()[1], options)
    for count, (name, change) in enumerate(CHANGES.items(), 2):
        with pytest.MonkeyPatch.context() as patcher:
            library, model = start()
            change(patcher.setattr, library, model)
            assert_agrees(model, options)
        assert traces() == count, name
        assert_agrees(start()[1], options)
        assert traces() == count, name


def test_global_state_is_a_miss(start, options, traces):
    module, x = nn.Linear(4, 4), torch.randn(3, 4)
    assert_agrees(module, options)
    with nn.modules.module.register_module_forward_hook(lambda _module, _inputs, y: y + 1):
        assert_close(gemmsmith.from_torch(module, **options)(x), module(x))
    with torch.autocast("cpu"):
        assert gemmsmith.optimize(module, **options)(x).dtype == torch.bfloat16
    assert traces() == 3


def test_a_cached_trace_sees_later_changes(start, options, traces):
    assert_agrees(start()[1], options)
    (library, module), x = start(), torch.randn(3, 4)
    compiled = gemmsmith.optimize(module, **options)
    for change in (
        lambda: None,
        lambda: module.linear.weight.data.mul_(2),
        lambda: setattr(library, "OFFSET", 5.0),
        lambda: setattr(module.norm, "eps", 1.0),
    ):
        change()
        assert_close(compiled(x), module(x), atol=1e-4, rtol=1e-4)
    assert traces() == 3


@pytest.mark.parametrize(
    "hide", [torch.compiler.allow_in_graph, torch.compiler.assume_constant_result]
)
def test_code_that_dynamo_does_not_follow_is_not_cached(hide, options, caplog):
    caplog.set_level(logging.INFO, "gemmsmith")
    settings = types.SimpleNamespace(scale=2.0)
    hidden = hide(lambda: torch.full((), settings.scale))
    for settings.scale in (2.0, 3.0):
        assert_agrees(Function(lambda x: x * hidden()), options)
    assert sum("is not cached" in line for line in caplog.messages) == 2


def test_a_result_that_is_promised_to_be_constant_is_asked_for_again(options, traces):
    scales = {"a": 2.0}
    scale = torch.compiler.assume_constant_result(lambda name: scales[name])
    for scales["a"], count in ((2.0, 1), (2.0, 1), (3.0, 2)):
        assert_agrees(Function(lambda x: x * scale("a")), options)
        assert traces() == count


def test_a_transformer_and_its_guards_on_sizes(options, traces):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "vocab_size": 9}
    for length, changes, count in [
        (5, {}, 1),
        (8, {}, 1),
        (1, {}, 2),
        (5, {"is_decoder": True}, 3),
    ]:
        config = transformers.BertConfig(num_hidden_layers=1, use_cache=False, **sizes, **changes)
        module, ids = transformers.BertModel(config).eval(), torch.randint(9, (2, length))
        actual, expected = gemmsmith.optimize(module, **options)(ids), module(ids)
        assert (type(actual), traces()) == (type(expected), count)
        assert_close(actual.to_tuple(), expected.to_tuple())


def test_another_process_does_not_import_the_tracers(options, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"{SOURCE}\nimport sys, gemmsmith\n"
        "model, x = Model(), torch.randn(3, 4)\n"
        "fast = gemmsmith.from_torch(model, x, device='cpu', autotune_level=0, cache=sys.argv[1])\n"
        "print(len(fast.models), fast(x)['y'].allclose(model(x)['y'], atol=1e-3),"
        " *(name in sys.modules for name in ('torch._dynamo', 'sympy')))"
    )
    command = [sys.executable, script, options["cache"]]
    printed = [subprocess.check_output(command, text=True) for _ in range(2)]
    assert printed == ["1 True True True\n", "1 True False False\n"]
