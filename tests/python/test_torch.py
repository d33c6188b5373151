"""The PyTorch front end."""

from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from safetensors.numpy import load_file
from torch.export import Dim
from torch.testing import assert_close
from torch_harness import CPU

import gemmsmith
from gemmsmith.__main__ import main

SMALL = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
CONFIGS = {
    "bert": {"intermediate_size": 48},
    "gpt2": {"bos_token_id": 0, "eos_token_id": 0},
    "llama": {"intermediate_size": 48, "num_key_value_heads": 2},
}


def small_transformer(kind: str) -> Any:
    config = transformers.AutoConfig.for_model(kind, use_cache=False, **SMALL, **CONFIGS[kind])
    return transformers.AutoModel.from_config(config).eval()


def perceptron() -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.Linear(16, 4))


class Counter(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.total = torch.nn.Buffer(torch.zeros(3))

    def forward(self, x: torch.Tensor, factor: int = 2) -> tuple[torch.Tensor, str]:
        self.total += x
        x.mul_(factor)
        return self.total + x, "done"


class Attend(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention = torch.nn.MultiheadAttention(16, 2, batch_first=True)

    def forward(self, memory: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return self.attention(x, memory, memory, need_weights=False)[0]


def test_from_torch_compiles_once_for_each_shape() -> None:
    module = perceptron()
    compiled = gemmsmith.from_torch(module, (torch.randn(2, 8),), **CPU)
    assert [a.role for a in compiled.models[0].arguments] == ["weight"] * 4 + ["call"]
    for x in (torch.randn(2, 8), torch.randn(8, 5).T, torch.randn(2, 8, requires_grad=True)):
        assert_close(compiled(x), module(x))
    assert len(compiled.models) == 2


def test_torch_compile_across_shapes_and_modules(compiles: list[gemmsmith.Model]) -> None:
    for module in (perceptron(), perceptron()):
        compiled = torch.compile(module, backend="gemmsmith", options=CPU, dynamic=True)
        for rows in (2, 5, 2):
            x = torch.randn(rows, 8)
            assert_close(compiled(x), module(x))
    assert [[p.shape for p in model.parameters] for model in compiles] == [[(-1, 8)]]


@pytest.mark.filterwarnings("ignore:Gemmsmith compiles")
def test_buffers_and_inputs_that_the_module_changes() -> None:
    module, reference = Counter(), Counter()
    compiled = gemmsmith.from_torch(module, **CPU)
    for factor in (2, 2, 3):
        x, y = torch.arange(6.0)[::2], torch.arange(6.0)[::2]
        result, word = compiled(x, factor=factor)
        assert_close((result, x, module.total), (reference(y, factor)[0], y, reference.total))
        assert word == "done"


def test_context() -> None:
    module, memory = Attend().eval(), torch.randn(2, 9, 16)
    compiled = gemmsmith.from_torch(module, context=[0], **CPU)
    step = compiled.bind(memory)
    for x in (torch.randn(2, 1, 16), torch.randn(2, 1, 16)):
        assert_close(step(x), module(memory, x))
        assert_close(compiled(-memory, x), module(-memory, x))


def test_masked_attention_need_not_project_its_memory() -> None:
    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.k, self.v = torch.nn.Linear(16, 16), torch.nn.Linear(16, 16)

        def forward(self, memory: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
            qkv = (x, self.k(memory), self.v(memory))
            heads = (y.unflatten(-1, (2, 8)).transpose(1, 2) for y in qkv)
            visible = memory[:, None, None, :, 0] < 1
            return torch.nn.functional.scaled_dot_product_attention(*heads, visible)

    module, inputs = Step().eval(), (torch.randn(2, 256, 16), torch.randn(2, 1, 16))
    compiled = gemmsmith.from_torch(module, inputs, **CPU)
    assert_close(compiled(*inputs), module(*inputs))
    assert compiled.models[0].stats["flops_per_call"] < 2 * inputs[0].numel() * 16


def test_torch_compile_of_a_transformer_in_inference_mode() -> None:
    module = small_transformer("gpt2")
    compiled = torch.compile(module, backend="gemmsmith", options=CPU)
    with torch.inference_mode():
        for length in (4, 7):
            tokens = torch.randint(50, (2, length))
            assert_close(compiled(tokens).last_hidden_state, module(tokens).last_hidden_state)


def test_bfloat16() -> None:
    module, x = perceptron().bfloat16(), torch.randn(2, 8).bfloat16()
    assert_close(gemmsmith.from_torch(module, x, **CPU)(x), module(x), rtol=3e-2, atol=1e-2)


@pytest.mark.filterwarnings("error:Gemmsmith")
def test_a_recurrent_layer() -> None:
    module, x = torch.nn.LSTM(4, 6, bidirectional=True), torch.randn(3, 2, 4)
    assert_close(gemmsmith.from_torch(module, x, **CPU)(x), module(x))


@pytest.mark.filterwarnings("error:Gemmsmith")
@pytest.mark.parametrize("kind", CONFIGS)
def test_transformers(kind: str) -> None:
    module = small_transformer(kind)
    mask = torch.arange(6) < torch.tensor([[6], [4]])
    inputs = {"attention_mask": mask.long(), "input_ids": torch.randint(50, (2, 6))}
    compiled = gemmsmith.from_torch(module, inputs, **CPU)
    assert_close(compiled(**inputs).last_hidden_state, module(**inputs).last_hidden_state)
    stats = compiled.models[0].stats
    assert stats["attention_rewritten"] == stats["attention_sites"] == 1


def test_an_unsupported_op_is_named() -> None:
    with pytest.raises(gemmsmith.Error, match=r"cannot convert aten\.native_dropout.*eval"):
        gemmsmith.from_torch(torch.nn.Dropout(), torch.ones(3), **CPU)


def test_a_symbolic_export_of_a_transformer_takes_a_single_token() -> None:
    module, sizes = small_transformer("bert"), {0: Dim("batch", max=4), 1: Dim("length")}
    inputs = {"input_ids": torch.randint(50, (1, 6)), "attention_mask": torch.ones(1, 6).long()}
    found = gemmsmith.export(module, inputs, dynamic_shapes=dict.fromkeys(inputs, sizes))
    assert found.shapes == dict.fromkeys(inputs, "batch,length")
    assert found.ranges == {"batch": (1, 4), "length": (1, 512)}
    model = gemmsmith.compile(found.mlir, found.weights, shapes=found.shapes, **CPU)
    for shape in ((3, 9), (2, 1), (1, 1)):
        ids, mask = torch.randint(50, shape), torch.ones(shape).long()
        assert_close(torch.from_numpy(model(ids, mask)[0]), module(ids, mask).last_hidden_state)


def test_export_command(tmp_path: Path) -> None:
    module = small_transformer("bert")
    module.save_pretrained(tmp_path / "saved")
    assert main(["export", str(tmp_path / "saved"), "-o", str(tmp_path), "--length=5"]) == 0
    model = gemmsmith.compile(tmp_path / "model.mlir", tmp_path / "weights.safetensors", **CPU)
    inputs = {k: torch.from_numpy(v) for k, v in load_file(tmp_path / "inputs.safetensors").items()}
    hidden = model(*(inputs[p.name] for p in model.parameters))[0]
    assert_close(torch.from_numpy(hidden), module(**inputs).last_hidden_state)


def test_a_function_and_an_exported_program_are_modules(tmp_path, recwarn) -> None:
    options = {"device": "cpu", "autotune_level": 0, "cache": tmp_path / "cache"}
    x = torch.randn(5, 4)
    for activation in (torch.nn.Tanh(), torch.nn.ReLU()):
        module = torch.nn.Sequential(torch.nn.Linear(4, 3), activation)
        program = torch.export.export(module, (x,), dynamic_shapes=[{0: torch.export.Dim("n")}])
        torch.export.save(program, tmp_path / "model.pt2")
        for source in (lambda x, module=module: module(x), program, tmp_path / "model.pt2"):
            compiled = gemmsmith.from_torch(source, x, **options)
            assert [a.role for a in compiled.models[0].arguments] == ["weight", "weight", "call"]
            for rows in (x, x[:3]):
                torch.testing.assert_close(compiled(rows), module(rows))
    assert not [each for each in recwarn if "Gemmsmith" in str(each.message)]
    for source in (3, tmp_path / "absent.pt2"):
        with pytest.raises(gemmsmith.InvalidArgumentError, match=r"\.pt2 file"):
            gemmsmith.from_torch(source)
