"""A saved module answers as the module did, or says why it cannot."""

import copy
import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from torch import nn
from torch.export import Dim
from torch.testing import assert_close
from torch_harness import CPU

import gemmsmith

ROWS = {"x": {0: Dim("rows", max=6)}}


class Running(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.total = nn.Buffer(torch.zeros(4))

    def forward(self, x, scale=1):
        self.total += super().forward(x).sum(0)
        x.mul_(scale)
        return {"y": x + self.total, "about": (x.shape[0], None)}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("saved"), Running().requires_grad_(False)
    compiled = gemmsmith.from_torch(module, dynamic_shapes=ROWS, **CPU)
    gemmsmith.save_torch(compiled, folder, (torch.randn(3, 4), 2))
    return folder, module


def test_a_transformer_over_ranges(tmp_path):
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 16, "vocab_size": 9}
    config = transformers.BertConfig(num_hidden_layers=1, max_position_embeddings=8, **sizes)
    module = transformers.BertModel(config).bfloat16().eval()

    def batch(rows, length):
        mask = torch.arange(length) <= torch.randint(length, (rows, 1))
        return {"input_ids": torch.randint(9, (rows, length)), "attention_mask": mask.long()}

    shapes = dict.fromkeys(batch(1, 1), (Dim("batch", max=3), Dim("length")))
    fast = gemmsmith.optimize(module, skip_padding=True, **CPU)
    gemmsmith.save_torch(fast, tmp_path, batch(1, 4), dynamic_shapes=shapes)
    loaded, judge = gemmsmith.load_torch(tmp_path), copy.deepcopy(module).float()
    for inputs in (batch(1, 1), batch(3, 8), batch(2, 5), batch(3, 1)):
        actual, expected = loaded(*inputs.values()), judge(**inputs)
        assert type(actual) is type(expected)
        assert_close(actual[0], expected[0] * inputs["attention_mask"][..., None])
        assert_close(actual.pooler_output, expected.pooler_output)
    with pytest.raises(gemmsmith.InvalidArgumentError, match="input_ids"):
        loaded(**batch(4, 2))


def test_changes_and_structure(saved):
    loaded, judge = gemmsmith.load_torch(saved[0]), copy.deepcopy(saved[1])
    for rows in (1, 6, 4):
        ours = torch.randn(rows, 4)
        theirs = ours.clone()
        assert_close((loaded(ours, scale=2), ours), (judge(theirs, 2), theirs))


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((torch.ones(2, 4), 3), {}, "saved for scale=2"),
        ((torch.ones(2, 4),), {}, "scale is missing"),
        ((torch.ones(2, 4), 2), {"bias": 1}, "bias is not among them"),
        ((torch.ones(2, 4), 2), {"scale": 2}, "scale is given twice"),
        ((1.0, 2), {}, "x must be a tensor"),
    ],
)
def test_another_call_is_refused(saved, args, kwargs, cause):
    with pytest.raises(gemmsmith.InvalidArgumentError, match=cause):
        gemmsmith.load_torch(saved[0])(*args, **kwargs)


def test_version_1_of_the_description(saved):
    """What is written today. When that changes, this must still load."""
    call = json.loads((saved[0] / "call.json").read_text())
    assert json.loads(call.pop("structure"))[1]["type"] == "builtins.dict"
    assert call == {
        "version": 1,
        "positional": ["x", "scale"],
        "inputs": {"x": {"argument": "x"}, "scale": {"constant": 2}},
        "outputs": [{"result": "tensor"}, {"result": "int"}, {"constant": None}],
        "imports": ["builtins"],
        "changed": ["total", "x"],
        "widen": False,
    }


def test_loading_needs_no_source_and_no_tracer(saved):
    script = (
        "import sys, torch, gemmsmith\n"
        "result = gemmsmith.load_torch(sys.argv[1])(torch.ones(5, 4), 2)\n"
        "print(result['about'], 'torch._dynamo' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, saved[0]], text=True)
    assert printed == "(5, None) False\n"


def test_fixed_sizes_and_saving_over_a_folder(tmp_path):
    x = torch.randn(2, 4).bfloat16()
    for module in (nn.Linear(4, 4).bfloat16(), nn.Linear(4, 2).bfloat16()):
        gemmsmith.save_torch(module, tmp_path, x, **CPU)
        assert_close(gemmsmith.load_torch(tmp_path)(x), module(x), atol=2e-2, rtol=2e-2)


def test_what_cannot_be_saved_or_loaded(tmp_path):
    with pytest.raises(gemmsmith.InvalidArgumentError, match="needs a bound for rows"):
        gemmsmith.save_torch(nn.Tanh(), tmp_path, torch.ones(3), dynamic_shapes=(["rows"],))
    with pytest.raises(gemmsmith.NotFoundError, match="a folder that save_torch wrote"):
        gemmsmith.load_torch(tmp_path)
    for text, cause in (("{", "is damaged"), ('{"version": 2}', "has version 2")):
        (tmp_path / "call.json").write_text(text)
        with pytest.raises(gemmsmith.InvalidArgumentError, match=cause):
            gemmsmith.load_torch(tmp_path)


def test_export_decomposes_an_op_that_was_defined_after_an_earlier_export():
    x = torch.ones(3)
    gemmsmith.export(torch.nn.ReLU(), (x,))
    library = torch.library.Library("defined_late", "DEF")
    library.define("twice(Tensor x) -> Tensor")
    library.impl("twice", lambda x: x + x, "CompositeImplicitAutograd")

    class Twice(torch.nn.Module):
        def forward(self, x):
            return torch.ops.defined_late.twice(x)

    assert gemmsmith.compile(gemmsmith.export(Twice(), (x,)).mlir)(x)[0].tolist() == [2, 2, 2]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the sample is for x86-64")
@pytest.mark.parametrize("rows", [1, 5, 12])
def test_a_stored_folder_gives_its_answers(rows):
    """The sample is relu(x @ w.T) for 1 to 12 rows, and is never rewritten."""
    x, w = (torch.arange(n * 8.0).reshape(n, 8).square().sin() for n in (rows, 4))
    loaded = gemmsmith.load_torch(Path(__file__).with_name("samples") / "saved_v1")
    assert_close(loaded(x), (x @ w.T).relu())


def test_a_stored_annotated_range_gives_its_answers():
    """It is the same model, annotated for x86-64."""
    x, w = (torch.arange(n * 8.0).reshape(n, 8).square().sin() for n in (5, 4))
    path = Path(__file__).with_name("samples") / "annotated_range_v1.mlir"
    model = gemmsmith.compile(path, weights={0: w}, device="cpu")
    assert_close(torch.from_dlpack(model(x)[0]), (x @ w.T).relu())
