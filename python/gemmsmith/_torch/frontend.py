"""The two front doors for PyTorch: from_torch's Module, and the backend for torch.compile.

PyTorch's tracers take seconds to import, so that waits until something has to be traced.
"""

from __future__ import annotations

import copy
import functools
import itertools
import logging
import time
import warnings
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils import _pytree as pytree

from gemmsmith import _cache
from gemmsmith._bounds import MAX_BOUNDS
from gemmsmith._errors import Error, InvalidArgumentError
from gemmsmith._model import Model
from gemmsmith._options import Options, check_options
from gemmsmith._torch.segment import BOUND_CONTEXT, Segment, Signature
from gemmsmith._torch.trace import History, Settings, Trace
from gemmsmith._torch.trace_cache import TraceCache

# For one set of arguments. A module that counts its calls needs a new trace for each, and this
# bounds their memory. It is torch.compile's own limit on the variants of a function.
_MOST_VARIANTS = 8
# For all arguments. A Python number that keeps changing takes an executable for each value.
_MOST_TRACES = MAX_BOUNDS

_uses = itertools.count()
_log = logging.getLogger("gemmsmith")


def _kind(leaf: object) -> object:
    if isinstance(leaf, torch.Tensor):
        return leaf.ndim, leaf.dtype
    return leaf if isinstance(leaf, int | float | str | None) else type(leaf)


def _is_transforming() -> bool:
    """Whether the caller wants more than values, as torch.func and the JIT's tracer do."""
    return bool(
        torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
        or torch._C._is_tracing()
    )


def _copy(leaf: object) -> object:
    return leaf.clone() if isinstance(leaf, torch.Tensor) else copy.deepcopy(leaf)


@dataclass(eq=False)
class _Kept:
    trace: Trace
    shapes: object  # Those of the call that was traced.
    last_use: int = field(default_factory=lambda: next(_uses))


class _Segments:
    """Lets traces that differ only in their guards share their compiled code and weights."""

    def __init__(self, options: Options) -> None:
        check_options(options)
        self.options = options
        self._in_use: weakref.WeakValueDictionary[Signature, Segment] = (
            weakref.WeakValueDictionary()
        )

    def get(self, signature: Signature) -> Segment:
        return self._in_use.setdefault(signature, Segment(signature, self.options))

    def models(self) -> list[Model]:
        return [model for segment in list(self._in_use.values()) if (model := segment.model)]


class Module:
    """A PyTorch module that is traced again whenever anything that it reads has changed."""

    def __init__(self, module: torch.nn.Module, settings: Settings, options: Options) -> None:
        self._module = module
        self._settings = settings
        self._context = settings.context
        self._history: History = {}
        # By the kinds of the arguments, the newest first.
        self._traces: dict[Hashable, list[_Kept]] = {}
        self._newest: Trace | None = None
        self._last: Trace | None = None
        self._cache = _cache.choose(options.get("cache"))
        self._segments = _Segments(options)
        self._broken: set[Hashable] = set()  # The arguments for which there is no one graph.

    @property
    def models(self) -> list[Model]:
        """What has been compiled and is still kept, oldest first."""
        return self._segments.models()

    @property
    def recipe(self) -> tuple[torch.nn.Module, Settings, Options]:
        """What it was made from."""
        return self._module, self._settings, self._segments.options

    def __reduce__(self) -> tuple[object, ...]:
        return Module, self.recipe

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _is_transforming():
            return self._settings.callee(self._module)(*args, **kwargs)
        return self.specialize(args, kwargs)(self._module, args, kwargs)

    def bind(self, *context: Any) -> Callable[..., Any]:
        """A function of the other arguments, which does the work on these ones only once."""
        if len(context) != len(self._context):
            raise InvalidArgumentError(
                f"bind takes the arguments at positions {list(self._context)}, "
                f"not {len(context)} values"
            )
        context = pytree.tree_map(_copy, context)
        bound: weakref.WeakKeyDictionary[Segment, Any] = weakref.WeakKeyDictionary()

        def call(*args: Any, **kwargs: Any) -> Any:
            merged = list(args)
            for position, value in zip(self._context, context, strict=True):
                merged.insert(position, value)
            token = BOUND_CONTEXT.set(bound)
            try:
                return self(*merged, **kwargs)
            finally:
                BOUND_CONTEXT.reset(token)

        return call

    def specialize(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[..., Any]:
        """The function that does this call, given the module, `args` and `kwargs`."""
        call = {"module": self._module, "args": args, "kwargs": kwargs}
        trace = self._last
        if trace is None or not trace.guards.hold(call):
            trace = self._last = self._trace_for(call, grad_enabled=False)
        if trace and trace.needs_gradients and torch.is_grad_enabled():
            trace = self._trace_for(call, grad_enabled=True)
        return trace.run if trace else self._in_pieces

    @functools.cached_property
    def _in_pieces(self) -> Callable[..., Any]:
        from gemmsmith._torch.capture import capture_in_pieces

        return capture_in_pieces(self._settings, self._segments.get)

    def _trace_for(self, call: dict[str, Any], grad_enabled: bool) -> Trace | None:
        """An earlier one that holds, or else a new one. None if the call is not one graph."""
        key = grad_enabled, *map(_kind, pytree.tree_leaves((call["args"], call["kwargs"])))
        if (trace := self._find(key, call)) or key in self._broken:
            return trace
        if any(not 0 <= position < len(call["args"]) for position in self._context):
            raise InvalidArgumentError(
                f"context is {list(self._context)}, "
                f"but {len(call['args'])} arguments are positional"
            )
        start, cache = time.perf_counter(), None
        if self._cache and not grad_enabled:
            cache = TraceCache(self._cache, self._settings, call, key)
        if cache and (found := cache.find(self._segments.get)):
            self._history = found[1] | self._history
            return self._keep(key, call, found[0], "loading the cached trace of", start)
        return self._capture(key, call, grad_enabled, cache)

    def _capture(
        self, key: Hashable, call: dict[str, Any], grad_enabled: bool, cache: TraceCache | None
    ) -> Trace | None:
        from gemmsmith._torch.capture import ModuleFailsError, NotOneGraphError, capture
        from gemmsmith._torch.tracing import LOCK

        with LOCK:
            if trace := self._find(key, call):
                return trace
            start, make_segment = time.perf_counter(), self._segments.get
            try:
                trace, codes = capture(
                    call, self._settings, self._history, make_segment, grad_enabled
                )
                if cache:
                    cache.add(trace, self._history, codes)
                return self._keep(key, call, trace, "tracing", start)
            except (ModuleFailsError, NotOneGraphError) as error:
                failure = error
        name = type(self._module).__name__
        if isinstance(failure, ModuleFailsError):
            # This raises PyTorch's own exception.
            self._settings.callee(self._module)(*call["args"], **call["kwargs"])
            raise Error(f"cannot trace {name}, although PyTorch can run it: {failure}")
        if not self._broken:
            warnings.warn(f"Gemmsmith compiles {name} in pieces: {failure}", RuntimeWarning, 5)
        self._broken.add(key)
        return None

    def _find(self, key: Hashable, call: dict[str, Any]) -> Trace | None:
        for kept in self._traces.get(key, ()):
            if kept.trace.guards.hold(call):
                kept.last_use = next(_uses)
                return kept.trace
        return None

    def _keep(
        self, key: Hashable, call: dict[str, Any], trace: Trace, work: str, start: float
    ) -> Trace:
        cause = "it had no trace yet"
        if self._newest is not None:
            failure = (
                self._newest.guards.first_failure(call) or "gradients are wanted, or no longer"
            )
            cause = f"since the last trace, {failure}"
        name = type(self._module).__name__
        _log.info("%s %s took %.2f s: %s", work, name, time.perf_counter() - start, cause)
        leaves = pytree.tree_leaves((call["args"], call["kwargs"]))
        shapes = [leaf.shape for leaf in leaves if isinstance(leaf, torch.Tensor)]
        kept = [_Kept(trace, shapes), *self._traces.get(key, ())]
        surplus = [each for each in kept if each.shapes == shapes][_MOST_VARIANTS:]
        self._traces[key] = [each for each in kept if each not in surplus]
        self._drop_least_used()
        self._newest = trace
        return trace

    def _drop_least_used(self) -> None:
        traces = self._traces.copy()
        uses = sorted(each.last_use for alike in traces.values() for each in alike)
        if len(uses) > _MOST_TRACES:
            self._traces = {
                key: recent
                for key, alike in traces.items()
                if (recent := [each for each in alike if each.last_use >= uses[-_MOST_TRACES]])
            }


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Options | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """For torch.compile. Each `mode` asks for tuning or for replay, and both are the default."""
    from gemmsmith._torch.compiled_graph import CompiledGraph
    from gemmsmith._torch.symbols import allow_fixing_marked_sizes

    if mode is not None and mode not in (modes := torch._inductor.list_mode_options()):
        raise InvalidArgumentError(f"there is no mode {mode!r}; the modes are {', '.join(modes)}")
    segments = _Segments(options or {})
    allow_fixing_marked_sizes()
    return CompiledGraph(graph, example_inputs, segments.get, whole=False).__call__
