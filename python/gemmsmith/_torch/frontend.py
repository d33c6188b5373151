"""The two front doors for PyTorch: from_torch's Module, and the backend for torch.compile."""

from __future__ import annotations

import warnings
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from gemmsmith._errors import InvalidArgumentError
from gemmsmith._model import Model, Options, check_options
from gemmsmith._torch.capture import Capture, NotOneGraphError, capture_in_pieces
from gemmsmith._torch.compiled_graph import CompiledGraph
from gemmsmith._torch.segment import BOUND_CONTEXT, Segment, Signature
from gemmsmith._torch.tracing import LOCK

# For one set of arguments. A module that counts its calls needs a new capture for each, and this
# bounds their memory. It is torch.compile's own limit on the variants of a function.
_MOST_CAPTURES = 8


def _describe(leaf: object) -> object:
    if isinstance(leaf, torch.Tensor):
        return leaf.shape, leaf.dtype
    return leaf if isinstance(leaf, int | float | str | None) else type(leaf)


class _Segments:
    """Lets traces that differ only in their guards share their compiled code and weights."""

    def __init__(self, options: Options) -> None:
        check_options(options)
        self._options = options
        self._in_use: weakref.WeakValueDictionary[Signature, Segment] = (
            weakref.WeakValueDictionary()
        )

    def get(self, signature: Signature) -> Segment:
        return self._in_use.setdefault(signature, Segment(signature, self._options))

    def models(self) -> list[Model]:
        return [model for segment in list(self._in_use.values()) if (model := segment.model)]


class Module:
    """A PyTorch module that is traced again whenever anything that it reads has changed."""

    def __init__(self, module: torch.nn.Module, context: Iterable[int], options: Options) -> None:
        self._module = module
        self._context = sorted(set(context))
        self._captures: dict[Hashable, list[Capture]] = {}  # By arguments, the newest first.
        self._last: Capture | None = None
        self._segments = _Segments(options)
        self._broken: set[Hashable] = set()  # The arguments for which there is no one graph.
        self._in_pieces: Callable[..., Any] | None = None

    @property
    def models(self) -> list[Model]:
        """What has been compiled so far, oldest first."""
        return self._segments.models()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.specialize(args, kwargs)(self._module, args, kwargs)

    def bind(self, *context: Any) -> Callable[..., Any]:
        """A function of the other arguments, which does the work on these ones only once."""
        if len(context) != len(self._context):
            raise InvalidArgumentError(
                f"bind takes the arguments at positions {self._context}, not {len(context)} values"
            )
        context = pytree.tree_map_only(torch.Tensor, torch.clone, context)
        bound: dict[Model, Model] = {}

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
        if (last := self._last) and last.holds(call):
            return last.run
        key = tuple(map(_describe, pytree.tree_leaves((args, kwargs))))
        if (run := self._find(key, call)) is None:
            with LOCK:
                run = self._find(key, call) or self._capture(key, call)
        return run

    def _find(self, key: Hashable, call: dict[str, Any]) -> Callable[..., Any] | None:
        for capture in self._captures.get(key, ()):
            if capture.holds(call):
                self._last = capture
                return capture.run
        return self._in_pieces if key in self._broken else None

    def _capture(self, key: Hashable, call: dict[str, Any]) -> Callable[..., Any]:
        count = len(call["args"])
        if any(not 0 <= position < count for position in self._context):
            raise InvalidArgumentError(
                f"context is {self._context}, but there are {count} positional arguments"
            )
        try:
            self._last = capture = Capture(call, self._context, self._segments.get)
        except NotOneGraphError as error:
            if self._in_pieces is None:
                name = type(self._module).__name__
                warnings.warn(f"Gemmsmith compiles {name} in pieces: {error}", RuntimeWarning, 4)
                self._in_pieces = capture_in_pieces(self._segments.get)
            self._broken.add(key)
            return self._in_pieces
        self._captures[key] = [capture, *self._captures.get(key, ())][:_MOST_CAPTURES]
        return capture.run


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
    return CompiledGraph(graph, example_inputs, segments.get, whole=False).__call__
