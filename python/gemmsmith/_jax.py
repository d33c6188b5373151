"""The JAX front end."""

import contextlib
import dataclasses
import functools
import linecache
import logging
import operator
import os
import re
import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.config import trace_context
from jax._src.core import trace_state_clean
from jax._src.lax.lax import _convert_element_type
from jax._src.state.types import ReadEffect

from gemmsmith import _jax_sizes, _progress
from gemmsmith._compile import compile
from gemmsmith._errors import Error, InvalidArgumentError
from gemmsmith._export import Exported, distinct, positional_names, quoted
from gemmsmith._locks import hold_during_fork
from gemmsmith._model import Model
from gemmsmith._options import Options, check_options

# Larger constants become weights. Smaller ones stay in the graph, where the rewrites can read them.
_MOST_INLINE_ELEMENTS = 1024

# With any of these set, the user wants JAX itself to run each op.
_DEBUGGING = ("jax_debug_infs", "jax_debug_nans", "jax_disable_jit")

# How many sets of shapes a function remembers to be served by a symbolic trace, to save matching.
_MOST_REMEMBERED_SHAPES = 4096

_log = logging.getLogger("gemmsmith")
_COMPILING = hold_during_fork(threading.RLock())


def _is_key(value: Any) -> bool:
    return bool(jnp.issubdtype(jax.typeof(value).dtype, jax.dtypes.prng_key))


def _plain(value: Any) -> Any:
    """An array of the type that JAX would compute with."""
    if isinstance(value, jax.Ref):
        value = value[...]
    if isinstance(value, jax.Array):
        return jax.random.key_data(value) if _is_key(value) else value
    return np.asarray(value, jax.typeof(value).dtype)


class _Call:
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


def _keys(function: Callable[..., Any], positions: int | Iterable[int]) -> set[int | str]:
    """These positions, and the keywords by which the same arguments may be given."""
    chosen = {positions} if isinstance(positions, int) else set(positions)
    if any(position < 0 for position in chosen):
        raise InvalidArgumentError(f"positions of arguments count from 0, unlike {min(chosen)}")
    return {*chosen, *(name for i, name in enumerate(positional_names(function)) if i in chosen)}


def _unwrap(function: Callable[..., Any]) -> tuple[Callable[..., Any], set[int | str]]:
    """What a jitted function wraps, since it would hide its weights, and its static arguments."""
    if not isinstance(function, type(jax.jit(abs))):  # A decorator copies its attributes.
        return function, set()
    jitted: Any = function
    (inner, static), settings = _unwrap(jitted.__wrapped__), jitted._jit_info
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
class _Lowered:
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


def _lower(
    function: Callable[..., Any],
    call: _Call,
    shapes: Mapping[int, tuple[Any, ...]] | None = None,
    guards: _jax_sizes.Guards | None = None,
) -> _Lowered:
    """`shapes` gives some of the leaves symbolic sizes, and `guards` gets what those must obey."""
    key_results = {}

    def flat(*leaves: Any) -> Any:
        results, tree = jax.tree.flatten(call.apply(function, leaves))
        for i, result in enumerate(results):
            if _is_key(result):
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
        return [*results, *(_plain(values[i]) for i in written)]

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
    return _Lowered(
        text, names, constants, owners, trees[0], key_results, traced.out_avals, written, source
    )


def _citing_python(error: Error, source: Any) -> Error:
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
    function, static = _unwrap(function)
    call = _Call(args, kwargs, static)
    lowered = _lower(function, call)
    weights = {*range(len(lowered.constants)), *lowered.leaves_of(_keys(function, weight_argnums))}
    arrays = [np.asarray(_plain(value)) for value in (*lowered.constants, *call.leaves)]
    named = list(enumerate(zip(lowered.names, arrays, strict=True)))
    return Exported(
        lowered.mlir,
        dict(item for i, item in named if i in weights),
        dict(item for i, item in named if i not in weights),
    )


@dataclass(frozen=True)
class _Binding:
    """A model, and the very objects that are bound in it."""

    model: Model
    values: Sequence[Any]

    def holds(self, values: Sequence[Any]) -> bool:
        return all(map(operator.is_, values, self.values))


class _Specialized:
    """A function, compiled from one trace."""

    def __init__(
        self,
        lowered: _Lowered,
        leaves: Sequence[Any],
        weights: list[int],
        context: list[int],
        options: Options,
    ) -> None:
        self._lowered = lowered
        values = [*lowered.constants, *leaves]
        declared = [*range(len(lowered.constants)), *weights]
        # Nothing tells when a NumPy array or a reference changes, so those are read on every call.
        self._weights = [i for i in declared if isinstance(values[i], jax.Array)]
        self._context = context
        self._rest = sorted({*range(len(values))} - {*self._weights, *context})
        weight_values = [values[i] for i in self._weights]
        arrays = self._arrays(weight_values)
        self.model = compile(lowered.mlir, arrays, context, copy_weights=False, **options)
        self._with_weights = _Binding(self.model, weight_values)
        self._with_context: _Binding | None = None

    def _arrays(self, weights: Sequence[Any]) -> dict[int, Any]:
        return dict(zip(self._weights, map(_plain, weights), strict=True))

    def _bound(self, values: Sequence[Any]) -> Model:
        weights = [values[i] for i in self._weights]
        if not (binding := self._with_weights).holds(weights):
            self.model = model = binding.model.with_weights(
                self._arrays(weights), copy_weights=False
            )
            binding = self._with_weights = _Binding(model, weights)
        if not (context := [values[i] for i in self._context]):
            return binding.model
        last = self._with_context
        immutable = all(isinstance(value, jax.Array) for value in context)
        if not (immutable and last and last.holds([binding, *context])):
            last = _Binding(binding.model.bind(*map(_plain, context)), [binding, *context])
            self._with_context = last
        return last.model

    def __call__(self, leaves: Sequence[Any]) -> Any:
        values = [*self._lowered.constants, *leaves]
        model = self._bound(values)
        out = [... if jax.default_backend() == "gpu" else None] * len(model.results)
        arrays = model(*(_plain(values[i]) for i in self._rest), out=out)
        arrays = tuple(
            np.asarray(x) if isinstance(x, np.ndarray) else jnp.from_dlpack(x) for x in arrays
        )
        results = list(jax.device_put(arrays, may_alias=True))
        for i, generator in self._lowered.key_results.items():
            results[i] = jax.random.wrap_key_data(results[i], impl=generator)
        for i, wanted in enumerate(self._lowered.result_types):
            if wanted.dtype == jax.dtypes.float0:
                results[i] = np.zeros(results[i].shape, wanted.dtype)
            elif wanted.weak_type:
                results[i] = _convert_element_type(results[i], wanted.dtype, weak_type=True)
        for i in reversed(self._lowered.written):
            reference, new = values[i], results.pop()
            if jnp.issubdtype(reference.dtype, jax.dtypes.prng_key):
                new = jax.random.wrap_key_data(new, impl=jax.random.key_impl(reference[...]))
            reference[...] = new
        return self._lowered.result_tree.unflatten(results)


@dataclass
class _Family:
    """Calls that differ only in their sizes, and the symbolic traces that serve them."""

    seen: list[_jax_sizes.Shapes] = field(default_factory=list)  # Those that widened the pattern.
    traces: list[tuple[_jax_sizes.Pattern, _jax_sizes.Guards, _Specialized]] = field(
        default_factory=list
    )
    refusal: str | None = None  # Why the widest pattern has no trace.

    def find(self, shapes: _jax_sizes.Shapes) -> _Specialized | str:
        """A trace that holds for `shapes`, or why there is none."""
        cause = self.refusal or "no trace has these sizes"
        for pattern, guards, compiled in self.traces:
            if (values := _jax_sizes.match(pattern, shapes)) is not None:
                if not (broken := guards.broken(values)):
                    return compiled
                cause = f"the trace for {pattern} assumed {broken}"
        return cause

    def widen(self, shapes: _jax_sizes.Shapes) -> _jax_sizes.Pattern | None:
        """A new pattern that also fits `shapes`, if there is one."""
        wider = _jax_sizes.generalize([*self.seen, shapes])
        if self.seen and wider == _jax_sizes.generalize(self.seen):
            return None
        self.seen.append(shapes)
        return wider if _jax_sizes.match(wider, shapes) else None


class Function:
    """A JAX function that is traced once for each set of types and static arguments.

    A size becomes symbolic when a second value of it comes, if the function allows.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: int | Iterable[int],
        static_argnames: str | Iterable[str],
        weight_argnums: int | Iterable[int],
        context_argnums: int | Iterable[int],
        options: Options,
    ) -> None:
        check_options(options)
        functools.update_wrapper(self, function, updated=())
        self._original = function
        function, static = _unwrap(function)
        names = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
        positions = [i for i, name in enumerate(positional_names(function)) if name in names]
        self._function = function
        self._static = {*_keys(function, static_argnums), *names, *positions, *static}
        self._weights = _keys(function, weight_argnums)
        self._context = _keys(function, context_argnums)
        self._options = options
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._traces: list[_Specialized] = []
        self._families: dict[Hashable, _Family] = {}
        self._exact: dict[Hashable, _Specialized] = {}
        self._symbolic: dict[Hashable, _Specialized] = {}

    @property
    def models(self) -> list[Model]:
        """What has been compiled so far, oldest first."""
        return [compiled.model for compiled in list(self._traces)]

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Under grad, vmap or jit, the arguments or what the function closes over have no values.
        if not trace_state_clean() or any(getattr(jax.config, name) for name in _DEBUGGING):
            return self._original(*args, **kwargs)
        call = _Call(args, kwargs, self._static)
        weights = [
            tree for key, tree in zip(call.keys, call.traced, strict=True) if key in self._weights
        ]
        rest, types = call.cache_key()
        rest = rest, *(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(weights))
        key = rest, types
        if compiled := self._exact.get(key):
            return compiled(call.leaves)
        found: _Specialized | str | None = self._symbolic.get(key)
        if found is None:
            with _COMPILING:
                found = self._find_symbolic(call, rest, types)
        if isinstance(found, _Specialized):
            try:
                result = found(call.leaves)
            except InvalidArgumentError as error:
                found = f"the symbolic trace does not compile: {error}"
            else:
                if len(self._symbolic) >= _MOST_REMEMBERED_SHAPES:
                    self._symbolic.clear()
                self._symbolic[key] = found
                return result
        with _COMPILING:
            if key not in self._exact:
                shapes = ", ".join(known.str_short() for known in types[:6])
                _log.info("tracing %s for %s: %s", self._name, shapes, found)
                self._exact[key] = self._compile(call)
        return self._exact[key](call.leaves)

    def _find_symbolic(
        self, call: _Call, rest: Hashable, types: Sequence[Any]
    ) -> _Specialized | str:
        """A symbolic trace for this call, which may be a new one, or why there is none."""
        owners = [owner for owner, _ in call.describe_leaves(self._function)]
        free = [
            i
            for i, leaf in enumerate(call.leaves)
            if owners[i] not in self._weights
            and not isinstance(leaf, jax.Ref)
            and not _is_key(leaf)
        ]
        fixed = (t.update(shape=(1,) * t.ndim) if i in free else t for i, t in enumerate(types))
        family = self._families.setdefault((rest, *fixed), _Family())
        shapes = tuple(types[i].shape for i in free)
        if not family.seen:
            family.seen.append(shapes)
            return "its types, ranks or static arguments are new"
        found = family.find(shapes)
        if isinstance(found, _Specialized) or (pattern := family.widen(shapes)) is None:
            return found
        _log.info("tracing %s for the sizes %s: %s", self._name, pattern, found)
        guards = _jax_sizes.Guards()
        symbolic = dict(zip(free, _jax_sizes.symbolic_shapes(pattern), strict=True))
        try:
            family.traces.append((pattern, guards, self._compile(call, symbolic, guards)))
            family.refusal = None
        except Exception as error:  # If the sizes are not to blame, the exact trace raises it too.
            reason = str(error).partition("\n")[0]
            family.refusal = f"its sizes cannot be symbolic: {reason}"
        return family.find(shapes)

    def _compile(
        self,
        call: _Call,
        shapes: Mapping[int, tuple[Any, ...]] | None = None,
        guards: _jax_sizes.Guards | None = None,
    ) -> _Specialized:
        with _progress.step(f"tracing {self._name}"):
            lowered = _lower(self._function, call, shapes, guards)
        if guards and guards.refusal:
            raise InvalidArgumentError(guards.refusal)
        weights, context = lowered.leaves_of(self._weights), lowered.leaves_of(self._context)
        try:
            kept = dataclasses.replace(lowered, source=None)
            compiled = _Specialized(kept, call.leaves, weights, context, self._options)
        except InvalidArgumentError as error:
            raise _citing_python(error, lowered.source) from None
        self._traces.append(compiled)
        return compiled
