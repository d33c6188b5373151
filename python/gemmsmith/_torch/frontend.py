"""Runs PyTorch modules, and the graphs that torch.compile captures."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from gemmsmith._arrays import BFLOAT16, Array
from gemmsmith._errors import InvalidArgumentError
from gemmsmith._export import Exported
from gemmsmith._model import Model, Options, check_options, compile
from gemmsmith._torch.convert import convert
from gemmsmith._torch.graph import Value

# Tracing changes PyTorch's global state.
_COMPILING = threading.RLock()


def _tensors(tree: Any) -> list[torch.Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def _to_numpy(tensor: torch.Tensor) -> Array:
    array: Array
    if tensor.dtype == torch.bfloat16:
        array = tensor.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
    else:
        array = tensor.numpy(force=True)
    return array


def _from_numpy(array: Any) -> torch.Tensor:
    if array.dtype == BFLOAT16:
        return torch.from_numpy(array.view("int16")).view(torch.bfloat16)
    return torch.from_numpy(array)


def export(module: torch.nn.Module, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Exported:
    converted = convert(module, args, kwargs)
    inputs = dict(zip(converted.input_names, _tensors((args, kwargs)), strict=True))
    return Exported(
        converted.mlir,
        {name: _to_numpy(tensor) for name, tensor in converted.weights.items()},
        {name: _to_numpy(tensor) for name, tensor in (converted.state | inputs).items()},
    )


def _fingerprint(tensors: Iterable[torch.Tensor]) -> list[tuple[int, int]]:
    """Changes whenever PyTorch knows that a tensor has."""
    return [(t.data_ptr(), 0 if t.is_inference() else t._version) for t in tensors]


class _Specialized:
    """A module, compiled for one set of shapes. Arguments are numbered as in its function."""

    def __init__(
        self,
        module: torch.nn.Module,
        call: tuple[Sequence[Any], Mapping[str, Any]],
        is_weight: Callable[[torch.Tensor], bool],
        context_inputs: Sequence[int],
        options: Options,
    ) -> None:
        converted = self._converted = convert(module, *call)
        self._own = [*converted.weights.values(), *converted.state.values()]
        values = self._own + _tensors(call)
        self._updates = [len(converted.weights) + i for i in converted.updates]
        self._context = [len(self._own) + i for i in context_inputs]
        if set(self._context) & set(self._updates):
            raise InvalidArgumentError("the module changes an argument that is given as context")
        self._weights = [
            i
            for i, value in enumerate(values)
            if i < len(converted.weights) or (is_weight(value) and i not in self._updates)
        ]
        self._rest = sorted({*range(len(values))} - {*self._weights, *self._context})
        self._gpu = next((value.device for value in values if value.is_cuda), None)

        settings: Options = {"device": str(self._gpu or "cpu"), **options}
        weights = self._ready(values)
        self.model = compile(converted.mlir, weights, self._context, copy_weights=False, **settings)
        # torch.compile runs one graph for all the layers of a kind, each with its own weights.
        self._bindings: dict[Hashable, tuple[object, Model]] = {}
        self._remember([values[i] for i in self._weights], self.model)

    def _ready(self, values: Sequence[torch.Tensor]) -> dict[int, torch.Tensor]:
        """Detached, so that a model keeps a weight's memory alive but not the weight itself."""
        if self._gpu:
            torch.cuda.synchronize(self._gpu)
        return {i: _dense_if_on_gpu(values[i].detach()) for i in self._weights}

    def _remember(self, weights: Sequence[torch.Tensor], model: Model) -> None:
        key = tuple(map(id, weights))
        if key not in self._bindings and self._weights and self._weights[-1] >= len(self._own):
            weakref.finalize(weights[-1], self._bindings.pop, key, None).atexit = False
        self._bindings[key] = _fingerprint(weights), model

    def _with_weights(self, values: Sequence[torch.Tensor]) -> Model:
        weights = [values[i] for i in self._weights]
        fingerprint, model = self._bindings.get(tuple(map(id, weights)), (None, self.model))
        if fingerprint != _fingerprint(weights):
            self.model = model = model.with_weights(self._ready(values), copy_weights=False)
            self._remember(weights, model)
        return model

    def __call__(self, inputs: list[torch.Tensor], bound: dict[Model, Model] | None) -> Any:
        """`bound`, if given, keeps the work on the context from one call to the next."""
        converted, values = self._converted, self._own + inputs
        stream = torch.cuda.current_stream(self._gpu).cuda_stream if self._gpu else None
        model = self._with_weights(values)
        if self._context:
            bound = {} if bound is None else bound
            if model not in bound:
                context = [_dense_if_on_gpu(values[i]) for i in self._context]
                bound[model] = model.bind(*context, stream=stream)
            model = bound[model]

        out: list[torch.Tensor | None] = [
            torch.empty(value.shape, dtype=value.dtype, device=self._gpu) if self._gpu else None
            for value in converted.outputs
            if isinstance(value, Value)
        ]
        changed = [values[i] for i in self._updates]
        dense = [tensor.contiguous() for tensor in changed]
        arguments = (_dense_if_on_gpu(values[i]) for i in self._rest)
        results = iter(model(*arguments, out=out + dense, stream=stream))
        with torch.no_grad():
            for tensor, new in zip(changed, dense, strict=True):
                if new is not tensor:
                    tensor.copy_(new)
                torch.autograd.graph.increment_version(tensor)

        def take(output: object) -> object:
            if not isinstance(output, Value):
                return output
            return next(results) if self._gpu else _from_numpy(next(results))

        return pytree.tree_unflatten(map(take, converted.outputs), converted.output_tree)


def _dense_if_on_gpu(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.contiguous() if tensor.is_cuda else tensor


def _describe(leaf: object) -> Hashable:
    if isinstance(leaf, torch.Tensor):
        return leaf.shape, leaf.dtype, leaf.device
    return type(leaf), leaf


class Module:
    """A PyTorch module that compiles once for each set of shapes, types and other arguments."""

    def __init__(
        self,
        module: torch.nn.Module,
        context: Iterable[int],
        options: Options,
        is_weight: Callable[[torch.Tensor], bool] = lambda _: False,
    ) -> None:
        check_options(options)
        self._module = module
        self._context = sorted(set(context))
        self._options = options
        self._is_weight = is_weight
        self._compiled: dict[Hashable, _Specialized] = {}

    @property
    def models(self) -> list[Model]:
        """What has been compiled so far, oldest first."""
        return [compiled.model for compiled in list(self._compiled.values())]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        compiled, inputs = self.specialize(args, kwargs)
        return compiled(inputs, None)

    def bind(self, *context: Any) -> Callable[..., Any]:
        """A function of the other arguments, which does the work on these ones only once."""
        if len(context) != len(self._context):
            raise InvalidArgumentError(
                f"bind takes the arguments at positions {self._context}, not {len(context)} values"
            )
        context = pytree.tree_map_only(torch.Tensor, lambda t: t.detach().clone(), context)
        bound: dict[Model, Model] = {}

        def call(*args: Any, **kwargs: Any) -> Any:
            merged = list(args)
            for position, value in zip(self._context, context, strict=True):
                merged.insert(position, value)
            compiled, inputs = self.specialize(tuple(merged), kwargs)
            return compiled(inputs, bound)

        return call

    def specialize(
        self, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[_Specialized, list[torch.Tensor]]:
        leaves, tree = pytree.tree_flatten((args, kwargs))
        key = tree, tuple(map(_describe, leaves))
        if (compiled := self._compiled.get(key)) is None:
            with _COMPILING:
                compiled = self._compiled.get(key) or self._compile(args, kwargs)
                self._compiled[key] = compiled
        return compiled, [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]

    def _compile(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Specialized:
        if any(not 0 <= position < len(args) for position in self._context):
            raise InvalidArgumentError(
                f"context is {self._context}, but there are {len(args)} positional arguments"
            )
        owners = [position for position, arg in enumerate(args) for _ in _tensors(arg)]
        context = [i for i, position in enumerate(owners) if position in self._context]
        return _Specialized(self._module, (args, kwargs), self._is_weight, context, self._options)


def _is_module_state(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or hasattr(tensor, "_dynamo_static_input_type")


def backend(
    graph: torch.fx.GraphModule, example_inputs: Sequence[Any], options: Options | None = None
) -> Callable[..., Any]:
    """For torch.compile. The examples may have symbolic shapes, so compiling waits for a call."""
    return Module(graph, (), options or {}, _is_module_state).__call__
