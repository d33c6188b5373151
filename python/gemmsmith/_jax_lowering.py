"""Traces one call of a JAX function to StableHLO."""

import contextlib
import linecache
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.config import trace_context
from jax._src.state.types import ReadEffect

from gemmsmith import _jax_sizes
from gemmsmith._errors import Error, InvalidArgumentError
from gemmsmith._export import Exported, distinct, positional_names, quoted

# Larger constants become weights. Smaller ones stay in the graph, where the rewrites can read them.
_MOST_INLINE_ELEMENTS = 1024


def is_key(value: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key))


def plain(value: Any) -> Any:
    """An array of the type that JAX would compute with."""
    if isinstance(value, jax.Ref):
        value = value[...]
    if isinstance(value, jax.Array):
        return jax.random.key_data(value) if is_key(value) else value
    return np.asarray(value, jax.typeof(value).dtype)


class Call:
    """A call's arguments, split into those that are traced and those that are not."""

    def __init__(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], static: Collection[int | str]
    ) -> None:
        self.count = len(args)
        given: dict[int | str, Any] = dict([*enumerate(args), *sorted(kwargs.items())])
        self.static = {key: value for key, value in given.items() if key in static}
        self.keys = [key for key in given if key not in static]
        self.traced = [given[key] for key in self.keys]
        self.tree: Any
        self.leaves, self.tree = jax.tree.flatten(self.traced)

    def cache_key(self) -> tuple[Any, tuple[Any, ...]]:
        """The leaves' types, after all else that a trace depends on."""
        static = tuple((key, type(value), value) for key, value in self.static.items())
        types = tuple(map(jax.typeof, self.leaves))
        return (static, tuple(self.keys), self.tree, trace_context()), types

    def apply(self, function: Callable[..., Any], leaves: Sequence[Any]) -> Any:
        given = self.static | dict(zip(self.keys, self.tree.unflatten(leaves), strict=True))
        args = [given.pop(position) for position in range(self.count)]
        return function(*args, **{str(name): value for name, value in given.items()})

    def describe_leaves(self, function: Callable[..., Any]) -> list[tuple[int | str, str]]:
        """The argument that each leaf is part of, and a name for the leaf."""
        names = dict(enumerate(positional_names(function)))
        described = []
        for (first, *rest), _ in jax.tree.leaves_with_path(self.traced):
            key = self.keys[first.idx]
            head = key if isinstance(key, str) else names.get(key, f"input{key}")
            tail = jax.tree_util.keystr(tuple(rest), simple=True, separator=".")
            described.append((key, f"{head}.{tail}" if rest else head))
        return described


def keys_of(function: Callable[..., Any], positions: int | Iterable[int]) -> set[int | str]:
    """These positions, and the keywords by which the same arguments may be given."""
    chosen = {positions} if isinstance(positions, int) else set(positions)
    if any(position < 0 for position in chosen):
        raise InvalidArgumentError(f"positions of arguments count from 0, unlike {min(chosen)}")
    return {*chosen, *(name for i, name in enumerate(positional_names(function)) if i in chosen)}


def unwrap(function: Callable[..., Any]) -> tuple[Callable[..., Any], set[int | str]]:
    """What a jitted function wraps, since it would hide its weights, and its static arguments."""
    if not isinstance(function, type(jax.jit(abs))):  # A decorator copies its attributes.
        return function, set()
    jitted: Any = function
    (inner, static), settings = unwrap(jitted.__wrapped__), jitted._jit_info
    count = len(positional_names(inner))
    positions = (i + count if i < 0 else i for i in settings.static_argnums)
    return inner, {*static, *positions, *settings.static_argnames}


def _name_arguments(text: str, names: Sequence[str]) -> str:
    """JAX writes names only along with the source location of every op."""

    def name(argument: re.Match[str]) -> str:
        return f"{argument[0]} loc({quoted(names[int(argument[1])])})"

    def rename(header: re.Match[str]) -> str:
        bare = re.sub(r' loc\((?:"[^"]*"|#loc\d*|unknown)\)', "", header[0])
        return re.sub(r"%arg(\d+): tensor<[^>]*>(?: \{.*?\}(?=, %arg|\)))?", name, bare)

    return re.sub(r"func\.func public @main\(.*", rename, text, count=1)


@dataclass(frozen=True)
class Lowered:
    """The module takes `constants`, and then the call's leaves.

    It returns the function's results, and then a new value for each of the `written` references.
    """

    mlir: str
    names: list[str]
    constants: list[Any]
    owners: list[int | str]  # The argument that each leaf is part of.
    result_tree: Any
    key_results: dict[int, Any]  # The generator of each result that is a random key.
    result_types: list[Any]
    written: list[int]
    source: Any  # JAX's own form of `mlir`, which knows each op's line of Python. May be None.

    def leaves_of(self, keys: Collection[int | str]) -> list[int]:
        return [len(self.constants) + i for i, owner in enumerate(self.owners) if owner in keys]


def lower(
    function: Callable[..., Any],
    call: Call,
    shapes: Mapping[int, tuple[Any, ...]] | None = None,
    guards: _jax_sizes.Guards | None = None,
) -> Lowered:
    """`shapes` gives some of the leaves symbolic sizes, and `guards` gets what those must obey."""
    key_results = {}

    def flat(*leaves: Any) -> Any:
        results, tree = jax.tree.flatten(call.apply(function, leaves))
        for i, result in enumerate(results):
            if is_key(result):
                key_results[i] = jax.random.key_impl(result)
                results[i] = jax.random.key_data(result)
        trees.append(tree)
        return results

    trees: list[Any] = []
    examples = list(call.leaves)
    for i, shape in (shapes or {}).items():
        known = jax.typeof(examples[i])
        examples[i] = jax.ShapeDtypeStruct(shape, known.dtype, weak_type=known.weak_type)
    with guards.watch() if guards else contextlib.nullcontext():
        traced = jax.make_jaxpr(flat)(*examples)
        if guards:
            repr(trees)  # A size in a result's static part is refused, like any that is spelt.
    large = [
        i
        for i, value in enumerate(traced.consts)
        if isinstance(value, jax.Ref) or np.size(value) > _MOST_INLINE_ELEMENTS
    ]
    # As under jax.jit, a NumPy array that the function closes over is read only while tracing.
    constants = [traced.consts[i] for i in large]
    constants = [x if isinstance(x, jax.Array | jax.Ref) else jnp.array(x) for x in constants]
    given = [*constants, *examples]
    references = [i for i, value in enumerate(given) if isinstance(value, jax.Ref)]
    written = references * any(not isinstance(effect, ReadEffect) for effect in traced.effects)

    def main(*arrays: Any) -> Any:
        values = [jax.new_ref(x) if i in references else x for i, x in enumerate(arrays)]
        replaced = dict(zip(large, values, strict=False))
        closed_over = [replaced.get(i, value) for i, value in enumerate(traced.consts)]
        results = jax.core.eval_jaxpr(traced.jaxpr, closed_over, *values[len(large) :])
        return [*results, *(plain(values[i]) for i in written)]

    types = [jax.typeof(x[...] if i in references else x) for i, x in enumerate(given)]
    jitted = jax.jit(main, keep_unused=True)
    source = None
    if shapes:
        text = jax.export.export(jitted, platforms=("cpu",))(*types).mlir_module()
    else:
        source = jitted.trace(*types).lower(lowering_platforms=("cpu",))
        text = source.as_text()
    leaves = call.describe_leaves(function)
    names = distinct([*(f"constant{i}" for i in range(len(large))), *(name for _, name in leaves)])
    text = _name_arguments(text, names)
    owners = [owner for owner, _ in leaves]
    return Lowered(
        text, names, constants, owners, trees[0], key_results, traced.out_avals, written, source
    )


def citing_python(error: Error, source: Any) -> Error:
    """Puts the user's line of Python in place of that of the StableHLO, which they never saw."""
    if source is None or not (cited := re.match(r"<text>:(\d+):\d+: error: ", str(error))):
        return error
    text = source.compiler_ir().operation.get_asm(enable_debug_info=True, use_local_scope=True)
    # An op with regions has its location after them.
    rest = "\n".join(text.splitlines()[int(cited[1]) - 1 :])
    places = ((found[1], int(found[2])) for found in re.finditer(r'"([^"]+)":(\d+):\d+', rest))
    ours = str(Path(__file__).parent) + os.sep
    if (place := next((each for each in places if not each[0].startswith(ours)), None)) is None:
        return error
    file, line = place
    code = linecache.getline(file, line).strip()
    return type(error)(f'{str(error)[cited.end() :]}, at\n  File "{file}", line {line}\n    {code}')


def export(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    weight_argnums: int | Iterable[int],
) -> Exported:
    function, static = unwrap(function)
    call = Call(args, kwargs, static)
    lowered = lower(function, call)
    weights = {
        *range(len(lowered.constants)),
        *lowered.leaves_of(keys_of(function, weight_argnums)),
    }
    arrays = [np.asarray(plain(value)) for value in (*lowered.constants, *call.leaves)]
    named = list(enumerate(zip(lowered.names, arrays, strict=True)))
    return Exported(
        lowered.mlir,
        dict(item for i, item in named if i in weights),
        dict(item for i, item in named if i not in weights),
    )
