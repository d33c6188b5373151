"""quantize=, its report, and modules that torchao has quantised."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
import transformers
from torch_harness import CPU

import gemmsmith


def mlp() -> torch.nn.Module:
    layers = [torch.nn.Linear(128, 256), torch.nn.ReLU(), torch.nn.Linear(256, 64)]
    return torch.nn.Sequential(*layers).eval()


def exported(module, x):
    each = gemmsmith.export(module, x)
    model = gemmsmith.compile(each.mlir, each.weights, **CPU)
    return lambda x: torch.from_numpy(model(x)[0]), model


@pytest.mark.parametrize("door", ["from_torch", "optimize", "torch.compile", "export"])
@pytest.mark.parametrize("scheme", ["weights", "groups", "dynamic"])
@torch.no_grad()
def test_torchao_stays_narrow(scheme, door, compiles):
    from torchao import quantization as ao

    module, x = mlp(), torch.randn(20, 128)
    config = {
        "weights": ao.Int8WeightOnlyConfig(),
        "groups": ao.Int8WeightOnlyConfig(granularity=ao.PerGroup(64)),
        "dynamic": ao.Int8DynamicActivationInt8WeightConfig(),
    }
    ao.quantize_(module, config[scheme])
    if door == "export":
        fast, model = exported(module, x)
    elif door == "torch.compile":
        fast = torch.compile(module, backend="gemmsmith", options=CPU)
    else:
        fast = getattr(gemmsmith, door)(module, **CPU)
    torch.testing.assert_close(fast(x), module(x))
    if door != "export":
        (model,) = compiles
    counts = model.specialize(*[x.shape] * len(model.parameters)).stats
    assert counts["gemms"] == 2
    assert 1 <= counts["prepared_weight_bytes"] / (256 * (128 + 64)) < 1.15


def test_pytorchs_own_int8_product():
    weight, scales = torch.randint(-128, 128, (40, 64), dtype=torch.int8), torch.rand(40)
    x = torch.randn(3, 64)
    compiled = torch.compile(torch._weight_int8pack_mm, backend="gemmsmith", options=CPU)
    expected = x @ (weight * scales[:, None]).T
    torch.testing.assert_close(compiled(x, weight, scales), expected, atol=1e-3, rtol=1e-5)


def test_jit_takes_int4():
    codes = np.random.default_rng(0).integers(-8, 8, (64, 32))
    weight, x = jnp.array(codes, jnp.int4), np.ones((2, 64), np.float32)
    product = gemmsmith.jit(lambda x: x @ (weight.astype(x.dtype) * 0.5), **CPU)
    np.testing.assert_array_equal(product(x), x @ codes / 2)


@torch.no_grad()
def test_the_report_names_layers_that_can_be_exempted():
    module, x = mlp(), torch.randn(20, 128)
    module[0].weight[7], module[0].bias[7], module[2].weight[:, 7] = 0, 0, 10
    fast = gemmsmith.optimize(module, quantize="int8", **CPU)
    report = gemmsmith.quantization_report(fast, x)
    assert list(report.layers) == ["2.weight", "0.weight"]
    assert "2.weight" in str(report)

    def error(compiled):
        return float((compiled(x) - module(x)).norm() / module(x).norm())

    assert report.error == pytest.approx(error(fast), rel=0.1)
    better = gemmsmith.optimize(module, quantize="int8", quantize_except=["2"], **CPU)
    assert error(better) == pytest.approx(report.layers["0.weight"], rel=0.1)
    assert error(better) < report.error / 10
    with pytest.raises(gemmsmith.InvalidArgumentError, match="nothing is quantised"):
        gemmsmith.quantization_report(module, x)


@torch.no_grad()
def test_a_saved_module_holds_only_the_small_weights(tmp_path):
    module, x = mlp(), torch.randn(20, 128)
    fast = gemmsmith.optimize(module, quantize="int4", **CPU)
    gemmsmith.save_torch(fast, tmp_path, x)
    assert (tmp_path / "weights.safetensors").stat().st_size < 0.7 * 256 * (128 + 64)
    torch.testing.assert_close(gemmsmith.load_torch(tmp_path)(x), fast(x))
    with pytest.raises(gemmsmith.InvalidArgumentError, match="only their executable takes"):
        gemmsmith.compile(gemmsmith.export(module, x).mlir, tmp_path / "weights.safetensors")


@torch.no_grad()
def test_generate_agrees_with_the_quantised_forward():
    config = transformers.LlamaConfig(
        vocab_size=300,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        tie_word_embeddings=True,
    )
    module = transformers.LlamaForCausalLM(config).to(torch.bfloat16).eval()
    fast = gemmsmith.optimize(module, quantize="int8", **CPU)
    prompt = torch.randint(300, (1, 9))
    settings = {"output_logits": True, "return_dict_in_generate": True, "do_sample": False}
    made = fast.generate(prompt, min_new_tokens=4, max_new_tokens=4, **settings)
    logits = torch.stack(made.logits, 1)
    quantised = fast(made.sequences).logits[:, 8:-1]
    exact = module.float()(made.sequences).logits[:, 8:-1]
    assert (logits - quantised).norm() < (logits - exact).norm() < 0.05 * exact.norm()


@torch.no_grad()
def test_a_module_from_from_torch_is_exported_and_brings_its_options():
    module, x = mlp(), torch.randn(20, 128)
    fast = gemmsmith.from_torch(module, quantize="int8", **CPU)
    assert gemmsmith.export(fast, x).mlir == gemmsmith.export(module, x).mlir
    assert set(gemmsmith.quantization_report(fast, x).layers) == {"0.weight", "2.weight"}
