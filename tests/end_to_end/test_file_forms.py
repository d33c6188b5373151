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

from harness import MODELS, assert_same_bits, opt_tool, results, save_arguments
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


def one_op(op, attributes, operands, result):
    names = [f"%a{i}" for i in range(len(operands))]
    types = [f"tensor<{x}>" for x in operands]
    arguments = ", ".join(map(": ".join, zip(names, types, strict=True)))
    return f"""func.func @main({arguments}) -> tensor<{result}> {{
      %0 = "{op}"({", ".join(names)}) {{{attributes}}} : ({", ".join(types)}) -> tensor<{result}>
      return %0 : tensor<{result}>
    }}"""


def assert_runs_like_its_text(text, form, *arrays):
    Path("model.mlir").write_text(text)
    Path("model.bc").write_bytes(FORMS[form](text))
    files = save_arguments(arrays)
    assert_same_bits(results("model.bc", *files), results("model.mlir", *files))


SQUARE = "2x2xf32"


@pytest.mark.parametrize("form", ["bytecode", "portable", "portable_1.0"])
@pytest.mark.parametrize("flag", ["true", "false"])
def test_factorisations_and_solves(form, flag):
    a = np.float32([[4, 1], [2, 10]])
    cholesky = one_op("stablehlo.cholesky", f"lower = {flag}", [SQUARE], SQUARE)
    assert_runs_like_its_text(cholesky, form, a)
    for how in ("NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"):
        settings = f"left_side = {flag}, lower = true, unit_diagonal = false"
        settings += f", transpose_a = #stablehlo<transpose {how}>"
        solve = one_op("stablehlo.triangular_solve", settings, [SQUARE, SQUARE], SQUARE)
        assert_runs_like_its_text(solve, form, a, normal(2, 2))


def test_chlo_ops():
    numbers = """ragged_dot_dimension_numbers = #chlo.ragged_dot<lhs_contracting_dimensions = [1],
      rhs_contracting_dimensions = [1], lhs_ragged_dimensions = [0], rhs_group_dimensions = [0]>"""
    ragged = one_op("chlo.ragged_dot", numbers, ["4x2xf32", "2x2x3xf32", "2xi32"], "4x3xf32")
    assert_runs_like_its_text(ragged, "bytecode", normal(4, 2), normal(2, 2, 3), np.int32([1, 3]))
    order = """comparison_direction = #chlo<comparison_direction LT>,
      compare_type = #chlo<comparison_type TOTALORDER>"""
    compare = one_op("chlo.broadcast_compare", order, ["3xf32", "1xf32"], "3xi1")
    assert_runs_like_its_text(compare, "bytecode", np.float32([-0.0, 0, 1]), np.float32([0]))


def test_properties_that_are_not_known_are_refused():
    reverse = one_op("stablehlo.reverse", "dimensions = array<i64: 0>", [SQUARE], SQUARE)
    Path("model.bc").write_bytes(bytecode(reverse).replace(b"reverse", b"reshape"))
    assert "has properties that cannot be read" in opt_tool("model.bc", status=1).stderr


def test_an_unsupported_op_is_refused_by_its_name():
    mapping = one_op("stablehlo.einsum", 'einsum_config = "ab,bc->ac"', [SQUARE, SQUARE], SQUARE)
    Path("model.bc").write_bytes(bytecode(mapping))
    assert "unsupported op 'stablehlo.einsum'" in opt_tool("model.bc", status=1).stderr


def test_the_smallest_are_not_taken_for_the_largest():
    text = """func.func @main(%x: tensor<4xf32>) -> tensor<2xf32> {
      %0:2 = "mhlo.topk"(%x) {k = 2, largest = false}
          : (tensor<4xf32>) -> (tensor<2xf32>, tensor<2xi32>)
      return %0#0 : tensor<2xf32>
    }"""
    assert "unsupported op 'mhlo.topk'" in opt_tool("-", stdin=text, status=1).stderr
    opt_tool("-", stdin=text.replace("false", "true"))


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
