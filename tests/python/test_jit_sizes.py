"""gemmsmith.jit makes sizes symbolic where that gives the same answer."""

import dataclasses
import gc
import logging
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import gemmsmith
from gemmsmith import _jax

CPU = {"device": "cpu", "autotune_level": 0}


def numbers(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def check(function, *calls, **options):
    """Returns how many traces were compiled."""
    compiled = gemmsmith.jit(function, **CPU, **options)
    for shapes in calls:
        arrays = [jnp.asarray(numbers(*shape)) for shape in shapes]
        got, want = compiled(*arrays), function(*arrays)
        assert got.shape == want.shape
        assert_allclose(got, want, rtol=1e-5, atol=1e-5)
    return len(compiled.models)


def rows(*counts):
    return [[(count, 4)] for count in counts]


def test_a_second_size_gives_a_trace_for_all(caplog):
    w = jnp.asarray(numbers(4, 300))
    with caplog.at_level(logging.INFO, "gemmsmith"):
        assert check(lambda x: jax.nn.softmax(x @ w, 0) / x.shape[0], *rows(3, 5, 9, 1, 4)) == 2
    assert sum("no trace has these sizes" in line for line in caplog.messages) == 1


def test_sizes_stay_equal_until_they_differ():
    together = [[(n, 4), (n, 4)] for n in (2, 3, 5)]
    assert check(lambda x, y: x @ y.T, *together) == 2
    assert check(lambda x, y: x @ y.T, *together, [(2, 4), (6, 4)], [(7, 4), (3, 4)]) == 3


def test_broadcasting_still_works_after_equal_sizes():
    check(jnp.add, [(2,), (2,)], [(3,), (3,)], [(1,), (4,)], [(5,), (5,)])


def test_context_may_vary():
    calls = [[(n, 4), (m, 4)] for n, m in ((2, 3), (4, 5), (3, 7))]
    assert check(lambda x, y: x @ jnp.tanh(y).T, *calls, context_argnums=1) == 2


@pytest.mark.parametrize(
    ("condition", "traces"),
    [
        (lambda shape: shape[0] == 6, 3),
        (lambda shape: shape[0] != 6.0, 3),
        (lambda shape: shape == (1, 4), 3),
        (lambda shape: shape[0] % 2, 3),
        (lambda shape: shape[0] in (6, 1), 4),
        (lambda shape: shape[0] in {6, 1}, 5),
        (lambda shape: shape[0] > 5, 5),
        (lambda shape: f"{shape[0]}" == "6", 5),
        (lambda shape: len(range(shape[0])) == 6, 5),
    ],
)
def test_a_branch_on_a_size_is_followed(condition, traces):
    assert check(lambda x: x + 1 if condition(x.shape) else -x, *rows(3, 5, 6, 1, 7)) == traces


def test_empty_arrays_have_their_own_trace():
    assert check(lambda x: x.sum(0), *rows(2, 3, 0, 5)) == 3


def test_a_size_in_the_static_part_of_a_result_is_a_number():
    @jax.tree_util.register_static
    @dataclasses.dataclass(frozen=True)
    class Count:
        value: int

    compiled = gemmsmith.jit(lambda x: (x + 1, Count(x.shape[0])), **CPU)
    assert [compiled(numbers(n))[1] for n in (2, 3, 4)] == [Count(2), Count(3), Count(4)]


def test_a_size_that_the_function_rejects_raises_its_error():
    compiled = gemmsmith.jit(lambda x: x.reshape(2, -1), **CPU)
    assert [compiled(numbers(n)).shape for n in (2, 4)] == [(2, 1), (2, 2)]
    with pytest.raises(TypeError, match="reshape"):
        compiled(numbers(5))


def test_a_new_size_that_a_trace_serves_does_not_wait_for_other_traces():
    compiled = gemmsmith.jit(lambda x: x + 1, **CPU)
    for n in (2, 3):
        compiled(numbers(n))
    with ThreadPoolExecutor(1) as pool, _jax._COMPILING:
        assert_allclose(pool.submit(compiled, numbers(4)).result(60), numbers(4) + 1)


def test_the_least_recently_used_traces_are_dropped(monkeypatch):
    monkeypatch.setattr(_jax, "_MOST_TRACES", 3)
    compiled = gemmsmith.jit(lambda x, k: x * k, static_argnums=1, **CPU)

    def call(size, k):
        assert_allclose(compiled(numbers(size), k), numbers(size) * k)

    for size, k in ((2, 0), (2, 1), (3, 1)):
        call(size, k)
    hot, *cold = map(weakref.ref, compiled.models)
    for k in (2, 3, 4):
        call(2, 0)
        call(2, k)
    gc.collect()
    assert (len(compiled.models), [each() for each in cold]) == (3, [None, None])
    assert hot() in compiled.models
    assert len(compiled._families) == 3


def test_a_symbolic_trace_that_was_dropped_is_made_again(monkeypatch):
    monkeypatch.setattr(_jax, "_MOST_TRACES", 2)
    compiled = gemmsmith.jit(lambda x, k: x * k, static_argnums=1, **CPU)
    for size, k in ((2, 0), (3, 0), (2, 0), (2, 1), (2, 0), (4, 0)):
        compiled(numbers(size), k)
    assert [model.parameters[0].shape for model in compiled.models] == [(2,), (-1,)]
