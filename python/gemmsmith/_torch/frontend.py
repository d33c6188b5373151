"""The two front doors for PyTorch: from_torch's Module, and the backend for torch.compile."""

from __future__ import annotations

import copy
import functools
import logging
import time
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from gemmsmith._errors import Error, InvalidArgumentError
from gemmsmith._model import Model, Options, check_options
from gemmsmith._torch.capture import Capture, ModuleFailsError, NotOneGraphError, capture_in_pieces
from gemmsmith._torch.compiled_graph import CompiledGraph
from gemmsmith._torch.segment import BOUND_CONTEXT, Segment, Signature
from gemmsmith._torch.symbols import Generality, Symbols, allow_fixing_marked_sizes
from gemmsmith._torch.tracing import LOCK
from gemmsmith._torch.varying import VaryingSizes, read_dynamic_shapes

# For one set of arguments. A module that counts its calls needs a new capture for each, and this
# bounds their memory. It is torch.compile's own limit on the variants of a function.
_MOST_CAPTURES = 8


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

    def __init__(
        self,
        module: torch.nn.Module,
        context: Iterable[int],
        options: Options,
        dynamic_shapes: object = None,
        leading: int = 0,
    ) -> None:
        """The first `leading` sizes of each argument are symbols from the first trace."""
        self._module = module
        self._context = sorted(set(context))
        self._dynamic_shapes, self._leading = dynamic_shapes, leading
        self._varying = VaryingSizes(leading)
        # By the kinds of the arguments, the newest first, each with the shapes that it traced.
        self._captures: dict[Hashable, list[tuple[Capture, object]]] = {}
        self._newest: Capture | None = None
        self._last: Capture | None = None
        self._segments = _Segments(options)
        self._broken: set[Hashable] = set()  # The arguments for which there is no one graph.

    @property
    def models(self) -> list[Model]:
        """What has been compiled so far, oldest first."""
        return self._segments.models()

    def __reduce__(self) -> tuple[object, ...]:
        options = self._segments.options
        return Module, (self._module, self._context, options, self._dynamic_shapes, self._leading)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if _is_transforming():
            return self._module(*args, **kwargs)
        return self.specialize(args, kwargs)(self._module, args, kwargs)

    def bind(self, *context: Any) -> Callable[..., Any]:
        """A function of the other arguments, which does the work on these ones only once."""
        if len(context) != len(self._context):
            raise InvalidArgumentError(
                f"bind takes the arguments at positions {self._context}, not {len(context)} values"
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
        capture = self._last
        if capture is None or not capture.holds(call):
            capture = self._last = self._capture(call, grad_enabled=False)
        if capture and capture.needs_gradients and torch.is_grad_enabled():
            capture = self._capture(call, grad_enabled=True)
        return capture.run if capture else self._in_pieces

    @functools.cached_property
    def _in_pieces(self) -> Callable[..., Any]:
        return capture_in_pieces(self._segments.get)

    def _capture(self, call: dict[str, Any], grad_enabled: bool) -> Capture | None:
        """An earlier one that holds, or else a new one. None if the call is not one graph."""
        leaves = pytree.tree_leaves((call["args"], call["kwargs"]))
        key = grad_enabled, *map(_kind, leaves)

        def find() -> Capture | None:
            return next((each for each, _ in self._captures.get(key, ()) if each.holds(call)), None)

        if (capture := find()) or key in self._broken:
            return capture
        if any(not 0 <= position < len(call["args"]) for position in self._context):
            raise InvalidArgumentError(
                f"context is {self._context}, but {len(call['args'])} arguments are positional"
            )
        with LOCK:
            if capture := find():
                return capture
            try:
                capture = self._trace(call, grad_enabled)
                shapes = [leaf.shape for leaf in leaves if isinstance(leaf, torch.Tensor)]
                kept = [(capture, shapes), *self._captures.get(key, ())]
                alike = [each for each in kept if each[1] == shapes]
                self._captures[key] = [each for each in kept if each not in alike[_MOST_CAPTURES:]]
                return capture
            except (ModuleFailsError, NotOneGraphError) as error:
                failure = error
        name = type(self._module).__name__
        if isinstance(failure, ModuleFailsError):
            self._module(*call["args"], **call["kwargs"])  # Raises PyTorch's own exception.
            raise Error(f"cannot trace {name}, although PyTorch can run it: {failure}")
        if not self._broken:
            warnings.warn(f"Gemmsmith compiles {name} in pieces: {failure}", RuntimeWarning, 4)
        self._broken.add(key)
        return None

    def _trace(self, call: dict[str, Any], grad_enabled: bool) -> Capture:
        """With as many sizes left open as PyTorch and the lowerings allow."""
        start, name = time.perf_counter(), type(self._module).__name__
        declared = read_dynamic_shapes(self._dynamic_shapes, **call)
        choose = functools.partial(self._varying.choose, declared=declared)
        for generality in Generality:
            symbols = Symbols(choose, generality)
            try:
                capture = Capture(call, self._context, self._segments.get, grad_enabled, symbols)
                break
            except Error as error:
                if not symbols.any:
                    raise
                _log.info("%s is traced again with more of its sizes fixed: %s", name, error)
        self._varying.record(symbols.shapes)
        cause = "it had no trace yet"
        if self._newest is not None:
            cause = f"a guard of the last trace failed: {self._newest.why_not(call)}"
        _log.info("tracing %s took %.2f s: %s", name, time.perf_counter() - start, cause)
        self._newest = capture
        return capture


def backend(
    graph: torch.fx.GraphModule,
    example_inputs: Sequence[Any],
    options: Options | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """For torch.compile. Each `mode` asks for tuning or for replay, and both are the default."""
    if mode is not None and mode not in (modes := torch._inductor.list_mode_options()):
        raise InvalidArgumentError(f"there is no mode {mode!r}; the modes are {', '.join(modes)}")
    segments = _Segments(options or {})
    allow_fixing_marked_sizes()
    return CompiledGraph(graph, example_inputs, segments.get, whole=False).__call__
