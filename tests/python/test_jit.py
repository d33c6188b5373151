"""The JAX front end."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from safetensors.numpy import load_file

import gemmsmith
from gemmsmith.__main__ import main

CPU: gemmsmith.Options = {"device": "cpu", "autotune_level": 0}


def normal(*shape: int) -> jax.Array:
    return jnp.asarray(np.random.default_rng(shape).standard_normal(shape, np.float32))


def assert_close(actual: Any, expected: Any) -> None:
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert isinstance(a, jax.Array)
        np.testing.assert_allclose(a, e, rtol=1e-4, atol=1e-4, strict=True)


def attend(params: dict[str, Any], x: Any, memory: Any, *, scale: Any = 0.25) -> dict[str, Any]:
    weights = jax.nn.softmax(x @ (memory @ params["k"]).T * scale)
    return {"out": weights @ (memory @ params["v"][0]), "more": [weights.argmax(-1), None]}


PARAMS = {"k": normal(12, 8), "v": [normal(12, 4)], 'un"used': normal(1)}


def test_compiles_once_for_each_shape() -> None:
    compiled = gemmsmith.jit(attend, **CPU)
    for rows, scale in ((3, 0.5), (5, 0.5), (3, 0.1)):
        arguments = (PARAMS, normal(rows, 8), np.asarray(normal(7, 12), np.float64))
        assert_close(compiled(*arguments, scale=scale), jax.jit(attend)(*arguments, scale=scale))
    assert len(compiled.models) == 2


def test_weights_and_context_follow_the_arrays_given() -> None:
    compiled = gemmsmith.jit(attend, weight_argnums=0, context_argnums=[2], **CPU)
    x, memory, mutable = normal(3, 8), normal(7, 12), np.array(normal(7, 12))
    doubled = jax.tree.map(lambda w: 2 * w, PARAMS)
    for params, context in [(PARAMS, memory), (doubled, memory), (doubled, -memory)] + [
        (PARAMS, mutable)
    ] * 2:
        mutable += 1
        assert_close(compiled(params, x, context), attend(params, x, context))
    (model,) = compiled.models
    assert [(p.name, p.role) for p in model.parameters] == [("x", "call"), ("memory", "context")]


def test_closed_over_arrays_are_weights() -> None:
    w = normal(64, 64)
    compiled = gemmsmith.jit(jax.jit(lambda x: jnp.tanh(x @ w) + jnp.arange(64)), **CPU)
    x = normal(2, 64)
    assert_close(compiled(x), jnp.tanh(x @ w) + jnp.arange(64))
    assert [a.role for a in compiled.models[0].arguments] == ["weight", "call"]


def test_static_arguments() -> None:
    compiled = gemmsmith.jit(lambda x, count: x[:count], static_argnames="count", **CPU)
    x = normal(5)
    assert_close(compiled(x, 2), x[:2])
    assert_close(compiled(x, count=3), x[:3])


def test_random_keys_and_bfloat16() -> None:
    def draw(key: Any, x: Any) -> Any:
        key, used = jax.random.split(key)
        return key, jax.random.bits(used, (3,)), x + x

    arguments = (jax.random.key(7), jnp.arange(4, dtype=jnp.bfloat16))
    for actual, expected in zip(
        gemmsmith.jit(draw, **CPU)(*arguments), draw(*arguments), strict=True
    ):
        assert actual.dtype == expected.dtype
        assert (actual == expected).all()


def test_transformations_see_the_function_itself() -> None:
    assert jax.grad(gemmsmith.jit(lambda x: x * x, **CPU))(3.0) == 6


def test_an_export_with_no_weights_compiles(tmp_path: Path) -> None:
    gemmsmith.export(jnp.negative, np.ones(2, np.float32)).save(tmp_path)
    model = gemmsmith.compile(tmp_path / "model.mlir", tmp_path / "weights.safetensors", **CPU)
    assert model([1, 2])[0].tolist() == [-1, -2]


def test_export_command(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    (tmp_path / "mine.py").write_text(
        "import jax.numpy as jnp\n"
        "def build():\n"
        "    w = jnp.ones((64, 32))\n"
        "    return (lambda x: x @ w), jnp.ones((1, 64))\n"
    )
    assert main(["export", f"{tmp_path}/mine.py:build", "-o", str(tmp_path)]) == 0
    model = gemmsmith.compile(tmp_path / "model.mlir", tmp_path / "weights.safetensors", **CPU)
    assert model(load_file(tmp_path / "inputs.safetensors")["x"])[0].tolist() == [[64] * 32]
    assert main(["export", f"{tmp_path}/mine.py:absent", "-o", str(tmp_path)]) == 1
    assert "defines no function absent" in capsys.readouterr().err


def test_numpy_weights_may_change_in_place() -> None:
    w, x = np.array(normal(64, 64)), normal(2, 64)
    row = w[3]
    compiled = gemmsmith.jit(lambda w, x: x @ w["a"] + x @ w["b"], weight_argnums=0, device="cpu")
    for a in (w, w, jnp.array(w), w):
        row += 1
        assert_close(compiled({"a": a, "b": x.T @ x}, x), x @ a + x @ (x.T @ x))
    roles = [[argument.role for argument in model.arguments] for model in compiled.models]
    assert roles == [["call", "weight", "call"], ["weight", "weight", "call"]]


def test_closed_over_numpy_arrays_are_read_once() -> None:
    table, x = np.ones((64, 64), np.float32), normal(64)
    compiled = gemmsmith.jit(lambda scale, x: scale * (x @ table), weight_argnums=0, **CPU)
    before = compiled(jnp.ones(64), x)
    table *= 2
    assert_close(compiled(jnp.ones(64), x), before)


@pytest.mark.parametrize("transform", [jax.grad, jax.jit, jax.jacfwd])
def test_closed_over_tracers(transform: Any) -> None:
    x = normal(5)
    actual = transform(lambda s: gemmsmith.jit(lambda x: x * s, **CPU)(x).sum())(2.0)
    np.testing.assert_allclose(actual, transform(lambda s: (x * s).sum())(2.0), rtol=1e-6)


def test_static_arguments_of_an_inner_jit() -> None:
    inner = jax.jit(lambda x, n, *, step: x[:n:step], static_argnums=1, static_argnames="step")
    compiled, x = gemmsmith.jit(inner, **CPU), normal(7)
    for n in (2, 5):
        assert_close(compiled(x, n, step=2), x[:n:2])


def test_references_are_read_and_written() -> None:
    def run(jit: Any) -> Any:
        total, scale = jax.new_ref(jnp.zeros(3)), jax.new_ref(jnp.ones(3))

        @jit
        def step(count: Any, x: Any) -> Any:
            total[...] += x * scale[...]
            count[...] += 1
            return total[...] + count[...]

        count, seen = jax.new_ref(jnp.int32(0)), []
        for _ in range(3):
            seen.append(step(count, normal(3)))
            scale[1] *= 3
        return seen, total[...], count[...]

    assert_close(run(lambda f: gemmsmith.jit(f, weight_argnums=0, **CPU)), run(jax.jit))


def test_settings_that_change_a_trace_are_followed() -> None:
    def draw(key: Any) -> Any:
        return jax.random.bits(key, (4,))

    compiled, key = gemmsmith.jit(draw, **CPU), jax.random.key(1)
    for partitionable in (True, False):
        with jax.threefry_partitionable(partitionable):
            assert compiled(key).tolist() == draw(key).tolist()


@pytest.mark.parametrize("transform", [jax.grad, jax.vmap])
def test_a_transformation_of_a_jitted_function(transform: Any) -> None:
    function, x = transform(jax.jit(lambda x: (x * x).sum())), normal(3, 2)
    assert_close(gemmsmith.jit(function, **CPU)(x), function(x))


def test_weak_types_and_the_gradients_of_integers() -> None:
    assert gemmsmith.jit(lambda a: a * 2, **CPU)(1.0).weak_type
    gradient = gemmsmith.jit(jax.grad(lambda n: n * 2.0, allow_int=True), **CPU)(3)
    assert gradient.dtype == jax.dtypes.float0


def test_jax_runs_the_function_while_it_is_debugged() -> None:
    with jax.debug_nans(True), pytest.raises(FloatingPointError):
        gemmsmith.jit(jnp.log, **CPU)(-1.0)


def test_an_op_that_is_refused_cites_the_users_line():
    def spectrum(x):
        return jax.lax.linalg.svd(x, compute_uv=False)

    with pytest.raises(
        gemmsmith.InvalidArgumentError, match=r'test_jit.py", line \d+\n.*linalg.svd'
    ):
        gemmsmith.jit(spectrum, device="cpu")(jnp.ones((3, 3)))
