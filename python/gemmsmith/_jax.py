"""The JAX front end: keeps a function's compiled traces, and finds the one for each call."""

import dataclasses
import functools
import itertools
import logging
import operator
import threading
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax._src.core import trace_state_clean
from jax._src.lax.lax import _convert_element_type

from gemmsmith import _jax_sizes, _progress
from gemmsmith._bounds import MAX_BOUNDS
from gemmsmith._compile import compile
from gemmsmith._errors import InvalidArgumentError
from gemmsmith._export import positional_names
from gemmsmith._jax_lowering import (
    Call,
    Lowered,
    citing_python,
    is_key,
    keys_of,
    lower,
    plain,
    unwrap,
)
from gemmsmith._locks import hold_during_fork
from gemmsmith._model import Model
from gemmsmith._options import Options, check_options

# With any of these set, the user wants JAX itself to run each op.
_DEBUGGING = ("jax_debug_infs", "jax_debug_nans", "jax_disable_jit")

# How many sets of shapes a function remembers to be served by a symbolic trace, to save matching.
_MOST_REMEMBERED_SHAPES = 4096
# Of one function. A static argument that keeps changing takes an executable for each value.
_MOST_TRACES = MAX_BOUNDS

_uses = itertools.count()
_log = logging.getLogger("gemmsmith")
_COMPILING = hold_during_fork(threading.RLock())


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
        lowered: Lowered,
        leaves: Sequence[Any],
        weights: list[int],
        context: list[int],
        options: Options,
    ) -> None:
        self.last_use = next(_uses)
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
        return dict(zip(self._weights, map(plain, weights), strict=True))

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
            last = _Binding(binding.model.bind(*map(plain, context)), [binding, *context])
            self._with_context = last
        return last.model

    def __call__(self, leaves: Sequence[Any]) -> Any:
        self.last_use = next(_uses)
        values = [*self._lowered.constants, *leaves]
        model = self._bound(values)
        out = [... if jax.default_backend() == "gpu" else None] * len(model.results)
        arrays = model(*(plain(values[i]) for i in self._rest), out=out)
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


@dataclass(frozen=True)
class _Sizes:
    """A call's types, split into the sizes that may vary and all the rest."""

    family: Hashable
    free: list[int]  # The leaves that have such sizes.
    shapes: _jax_sizes.Shapes  # Theirs.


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

    def drop(self, old: _Specialized) -> None:
        """If it is a symbolic trace, the sizes that it served may widen the pattern again."""
        kept = [each for each in self.traces if each[2] is not old]
        if len(kept) < len(self.traces):
            self.traces, self.seen = kept, self.seen[:1]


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
        function, static = unwrap(function)
        names = {static_argnames} if isinstance(static_argnames, str) else set(static_argnames)
        positions = [i for i, name in enumerate(positional_names(function)) if name in names]
        self._function = function
        self._static = {*keys_of(function, static_argnums), *names, *positions, *static}
        self._weights = keys_of(function, weight_argnums)
        self._context = keys_of(function, context_argnums)
        self._options = options
        self._name = getattr(function, "__qualname__", type(function).__name__)
        self._traces: dict[_Specialized, Hashable] = {}  # Each with the key of its family.
        self._families: dict[Hashable, _Family] = {}
        self._exact: dict[Hashable, _Specialized] = {}
        self._symbolic: dict[Hashable, _Specialized] = {}

    @property
    def models(self) -> list[Model]:
        """What has been compiled and is still kept, oldest first."""
        return [compiled.model for compiled in list(self._traces)]

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else functools.partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Under grad, vmap or jit, the arguments or what the function closes over have no values.
        if not trace_state_clean() or any(getattr(jax.config, name) for name in _DEBUGGING):
            return self._original(*args, **kwargs)
        call = Call(args, kwargs, self._static)
        weights = [
            tree for key, tree in zip(call.keys, call.traced, strict=True) if key in self._weights
        ]
        rest, types = call.cache_key()
        rest = rest, *(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(weights))
        key = rest, types
        if compiled := self._exact.get(key):
            return compiled(call.leaves)
        found = self._symbolic.get(key) or self._find_symbolic(call, self._sizes(call, rest, types))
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
            if (compiled := self._exact.get(key)) is None:
                shapes = ", ".join(known.str_short() for known in types[:6])
                _log.info("tracing %s for %s: %s", self._name, shapes, found)
                compiled = self._compile(call)
                self._keep(compiled, self._sizes(call, rest, types).family)
                self._exact[key] = compiled
        return compiled(call.leaves)

    def _sizes(self, call: Call, rest: Hashable, types: Sequence[Any]) -> _Sizes:
        owners = [owner for owner, _ in call.describe_leaves(self._function)]
        free = [
            i
            for i, leaf in enumerate(call.leaves)
            if owners[i] not in self._weights and not isinstance(leaf, jax.Ref) and not is_key(leaf)
        ]
        fixed = (t.update(shape=(1,) * t.ndim) if i in free else t for i, t in enumerate(types))
        return _Sizes((rest, *fixed), free, tuple(types[i].shape for i in free))

    def _find_symbolic(self, call: Call, sizes: _Sizes) -> _Specialized | str:
        """A symbolic trace for this call, which may be a new one, or why there is none."""
        family = self._families.get(sizes.family)
        if family and isinstance(found := family.find(sizes.shapes), _Specialized):
            return found
        with _COMPILING:
            return self._trace_symbolic(call, sizes)

    def _trace_symbolic(self, call: Call, sizes: _Sizes) -> _Specialized | str:
        family, shapes = self._families.setdefault(sizes.family, _Family()), sizes.shapes
        if not family.seen:
            family.seen.append(shapes)
            return "its types, ranks or static arguments are new"
        found = family.find(shapes)
        if isinstance(found, _Specialized) or (pattern := family.widen(shapes)) is None:
            return found
        _log.info("tracing %s for the sizes %s: %s", self._name, pattern, found)
        guards = _jax_sizes.Guards()
        symbolic = dict(zip(sizes.free, _jax_sizes.symbolic_shapes(pattern), strict=True))
        try:
            compiled = self._compile(call, symbolic, guards)
        except Exception as error:  # If the sizes are not to blame, the exact trace raises it too.
            reason = str(error).partition("\n")[0]
            family.refusal = f"its sizes cannot be symbolic: {reason}"
        else:
            family.traces.append((pattern, guards, compiled))
            family.refusal = None
            self._keep(compiled, sizes.family)
        return family.find(shapes)

    def _keep(self, compiled: _Specialized, family: Hashable) -> None:
        """Drops the least recently used if there are then too many. For the holder of the lock."""
        self._traces[compiled] = family
        if len(self._traces) <= _MOST_TRACES:
            return
        old = min(list(self._traces)[:-1], key=lambda each: each.last_use)
        family = self._traces.pop(old)
        self._exact = {key: each for key, each in self._exact.items() if each is not old}
        self._symbolic.clear()
        if family not in set(self._traces.values()):
            self._families.pop(family, None)
        elif family in self._families:
            self._families[family].drop(old)

    def _compile(
        self,
        call: Call,
        shapes: Mapping[int, tuple[Any, ...]] | None = None,
        guards: _jax_sizes.Guards | None = None,
    ) -> _Specialized:
        with _progress.step(f"tracing {self._name}"):
            lowered = lower(self._function, call, shapes, guards)
        if guards and guards.refusal:
            raise InvalidArgumentError(guards.refusal)
        weights, context = lowered.leaves_of(self._weights), lowered.leaves_of(self._context)
        try:
            kept = dataclasses.replace(lowered, source=None)
            return _Specialized(kept, call.leaves, weights, context, self._options)
        except InvalidArgumentError as error:
            raise citing_python(error, lowered.source) from None
