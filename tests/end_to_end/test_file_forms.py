"""Bytecode and portable artifacts, as jaxlib writes them, run like the text that they came from."""

import io
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo

from harness import MODELS, assert_same_bits, opt_tool, results
from jax_model import check, normal, write


def bytecode(text, version=6):
    file = io.BytesIO()
    ir.Module.parse(text, make_ir_context()).operation.write_bytecode(file, version)
    return file.getvalue()


def portable(text, version=None):
    module = ir.Module.parse(text, make_ir_context())
    return stablehlo.serialize_portable_artifact(module, version or stablehlo.get_current_version())


FORMS = {
    "bytecode": bytecode,
    "bytecode_1": lambda text: bytecode(text, 1),
    "portable": portable,
    "portable_1.0": lambda text: portable(text, "1.0.0"),
    "portable_0.9": lambda text: portable(text, "0.9.0"),
}


def many_ops(x, w):
    image = lax.conv_general_dilated(x[None, None], w[:, None, None, :3], (1, 2), [(0, 1), (2, 1)])
    pooled = lax.reduce_window(image, -jnp.inf, lax.max, (1, 1, 2, 2), (1, 1, 1, 2), "SAME")
    order = jnp.argsort(x[0])
    moved = x.at[order[:2] % 4].add(x[order[2:4] % 4])
    looped = lax.fori_loop(0, 3, lambda i, y: lax.cond(i > 0, jnp.tanh, jnp.exp, y), moved)
    flags = np.arange(24).reshape(4, 6) % 5 == 0
    return (
        pooled,
        jnp.dot(looped.astype(jnp.bfloat16), w.T.astype(jnp.bfloat16), precision="highest"),
        jnp.where(flags, x, -0.5) * jnp.where(np.ones((4, 6), bool), 1, 2),
        lax.pad(x, 1.5, [(1, -1, 1), (0, 2, 0)])[::-1, 1::2],
        lax.dynamic_slice(x, (order[0], 1), (2, 3)).astype(jnp.int8) - np.int8([-128, 0, 127]),
        lax.reduce_precision(jnp.concatenate([x, w]), 5, 4).argmax(0),
    )


@pytest.mark.parametrize("form", FORMS)
def test_many_ops(form):
    model, *arguments = write(many_ops, normal(4, 6), normal(3, 6))
    Path("model.bc").write_bytes(FORMS[form](Path(model).read_text()))
    assert_same_bits(results("model.bc", *arguments), results(model, *arguments))


@pytest.mark.parametrize("form", ["bytecode", "portable"])
def test_newer_ops(form):
    def newer(x, i):
        product = jnp.dot(x, x.T, precision=lax.DotAlgorithmPreset.BF16_BF16_F32)
        return product, jax.vmap(lambda x, i: x.at[i].set(x[i - 1]))(x, i), lax.top_k(x, 2)

    arrays = normal(4, 6), np.int32([5, 0, 3, 3])
    model, *arguments = write(newer, *arrays)
    exported = jax.export.export(jax.jit(newer))(*arrays).mlir_module_serialized
    Path("model.bc").write_bytes(
        exported if form == "portable" else bytecode(Path(model).read_text())
    )
    assert_same_bits(results("model.bc", *arguments), results(model, *arguments))


@pytest.mark.parametrize("name", ["flax_bart_generate_beam", "flax_sd_unet"])
def test_the_bytecode_of_a_model_is_the_same_graph(name):
    path = MODELS / f"{name}.mlir"
    Path("model.bc").write_bytes(bytecode(path.read_text()))
    graphs = [opt_tool(x, "--passes=legalize", "--stop-early").stdout for x in (path, "model.bc")]
    assert graphs[0].partition("\n")[2] == graphs[1].partition("\n")[2] != ""


def test_symbolic_sizes_and_names():
    def scaled(rows):
        return rows / rows.shape[0]

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), np.float32)
    Path("model.bc").write_bytes(jax.export.export(jax.jit(scaled))(shape).mlir_module_serialized)
    np.save("x.npy", x := normal(4, 3))
    np.testing.assert_array_equal(results("model.bc", "--input=rows=x.npy")[0], x / 4)


def test_resources():
    text = """func.func @main() -> tensor<2xi16> {
      %0 = stablehlo.constant dense_resource<w> : tensor<2xi16>
      return %0 : tensor<2xi16>
    }
    {-# dialect_resources: {builtin: {w: "0x400000000100FFFF"}} #-}"""
    Path("model.bc").write_bytes(bytecode(text))
    assert results("model.bc")[0].tolist() == [1, -1]


@pytest.mark.parametrize("parameters", ["f32, 0.3:-2", "f32:0, {0.5:1, 0.125:-3}"])
def test_quantised_types(parameters):
    quantised = f"tensor<2x!quant.uniform<i8<-100:90>:{parameters}>>"
    text = f"""func.func @main(%x: tensor<2xf32>) -> tensor<2xf32> {{
      %0 = stablehlo.uniform_quantize %x : (tensor<2xf32>) -> {quantised}
      %1 = stablehlo.uniform_dequantize %0 : ({quantised}) -> tensor<2xf32>
      return %1 : tensor<2xf32>
    }}"""
    Path("model.mlir").write_text(text)
    Path("model.bc").write_bytes(stablehlo.serialize_portable_artifact_str(text, "1.0.0"))
    np.save("x.npy", np.float32([1.37, 500]))
    assert_same_bits(*(results(x, "--input=arg0=x.npy") for x in ("model.bc", "model.mlir")))


@pytest.mark.parametrize("search", [lax.approx_max_k, lax.approx_min_k])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_approximate_top_k_is_exact(search, axis):
    check(lambda x: search(x, 3, axis), normal(20, 50), tolerance=0)


def test_an_eigh_may_give_a_tuple():
    both = "tuple<tensor<2x2xf32>, tensor<2xf32>>"
    Path("model.mlir").write_text(f"""func.func @main() -> tensor<2xf32> {{
      %x = stablehlo.constant dense<[[2.0, 1.0], [1.0, 2.0]]> : tensor<2x2xf32>
      %0 = stablehlo.custom_call @Eigh(%x) : (tensor<2x2xf32>) -> {both}
      %1 = stablehlo.get_tuple_element %0[1] : ({both}) -> tensor<2xf32>
      return %1 : tensor<2xf32>
    }}""")
    np.testing.assert_allclose(results("model.mlir")[0], [1, 3], rtol=1e-6)
