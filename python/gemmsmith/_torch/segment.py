"""Runs one StableHLO function on PyTorch's tensors, with its weights always up to date."""

from __future__ import annotations

import contextvars
import itertools
import logging
import weakref
from collections.abc import Callable, Collection, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gemmsmith._arrays import Role
from gemmsmith._compile import compile
from gemmsmith._model import Model
from gemmsmith._options import Options
from gemmsmith._symbolic import SymbolicModel
from gemmsmith._torch.tensors import as_real, from_numpy
from gemmsmith._torch.watch import (
    LOCK,
    ValueSnapshot,
    alias_for_reading,
    count_users,
    start_watching,
)

# While it is set, keeps each segment's work on the context from one call to the next.
BOUND_CONTEXT: contextvars.ContextVar[MutableMapping[Segment, tuple[Model, ValueSnapshot, Model]]]
BOUND_CONTEXT = contextvars.ContextVar("bound_context")


@dataclass(frozen=True)
class Signature:
    """The function returns `results`, and then a new value for each of `updates`."""

    mlir: str
    roles: tuple[Role, ...]  # A weight that turns out to be unfit is given on every call instead.
    shapes: tuple[tuple[int, str], ...]  # Those of the arguments whose sizes vary.
    results: tuple[torch.dtype, ...]
    updates: tuple[int, ...]
    gpu: torch.device | None


class ReadOnly:
    """Lends a tensor's memory. Any other export of it counts as a write."""

    __slots__ = ("lent_tensor", "shape")

    def __init__(self, tensor: Tensor) -> None:
        if tensor.is_cuda or tensor.is_neg() or tensor.is_complex():
            tensor = as_real(tensor).resolve_neg().contiguous()
        self.lent_tensor, self.shape = tensor, tensor.shape

    def __dlpack__(self, **_: object) -> object:
        return torch._C._to_dlpack_versioned(self.lent_tensor, read_only=True)


def size_carrier(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.int8, device="cpu")


def restride(
    dense: Tensor, order: Sequence[int], strides: Sequence[int], device: torch.device
) -> Tensor:
    """Gives a result the strides that PyTorch's op would. `dense` has its dimensions in `order`."""
    tensor = dense.to(device).permute([order.index(dim) for dim in range(len(order))])
    shape = tensor.shape
    if all(n == 1 or a == b for n, a, b in zip(shape, tensor.stride(), strides, strict=True)):
        return tensor.as_strided(shape, strides)
    return torch.empty_strided(shape, strides, dtype=tensor.dtype, device=device).copy_(tensor)


def _matmul_precision() -> str:
    """What torch.set_float32_matmul_precision and its newer spellings set for CUDA."""
    return str(torch.backends.cuda.matmul.fp32_precision)


class _Executable:
    """The function, compiled with certain arguments as weights, and bound to their values.

    torch.compile runs one graph for all the layers of a kind, so there is a binding for each set
    of parameters. Making a new one drops those whose parameters have gone.
    """

    def __init__(
        self, signature: Signature, weights: list[int], inputs: Sequence[Tensor], options: Options
    ) -> None:
        self.weights = weights
        self.context = [i for i, role in enumerate(signature.roles) if role == "context"]
        self.rest = sorted({*range(len(signature.roles))} - {*weights, *self.context})
        self.parameters = [i for i in weights if isinstance(inputs[i], torch.nn.Parameter)]
        self.precision = _matmul_precision()
        self._bindings: dict[tuple[int, ...], tuple[ValueSnapshot, Model, list[Any]]] = {}
        settings: Options = {"device": str(signature.gpu or "cpu"), **options}
        self.on_cpu = settings["device"] == "cpu"
        if self.precision == "tf32" and not self.on_cpu:
            settings.setdefault("tf32", True)
        snapshot = ValueSnapshot([inputs[i] for i in weights])
        arrays = self._arrays(inputs)
        shapes = dict(signature.shapes)
        self.model = compile(
            signature.mlir, arrays, self.context, copy_weights=False, shapes=shapes, **settings
        )
        self._remember(inputs, snapshot)

    def _arrays(self, inputs: Sequence[Tensor]) -> dict[int, ReadOnly]:
        return {i: ReadOnly(alias_for_reading(as_real(inputs[i]))) for i in self.weights}

    def _key(self, inputs: Sequence[Tensor]) -> tuple[int, ...]:
        return tuple(map(id, map(inputs.__getitem__, self.parameters)))

    def _remember(self, inputs: Sequence[Tensor], snapshot: ValueSnapshot) -> None:
        # A weak reference to a parameter itself would stop torch.utils.swap_tensors.
        storages = [weakref.ref(inputs[i].untyped_storage()) for i in self.parameters]
        self._bindings = {
            key: binding
            for key, binding in self._bindings.items()
            if all((storage := each()) is not None and count_users(storage) for each in binding[2])
        } | {self._key(inputs): (snapshot, self.model, storages)}

    def find(self, inputs: Sequence[Tensor]) -> tuple[Model | None, list[int]]:
        """The model that is bound to the weights as they are now, or else those that differ."""
        if (binding := self._bindings.get(self._key(inputs))) is None:
            return None, self.weights
        changed = binding[0].changed(list(map(inputs.__getitem__, self.weights)))
        return None if changed else binding[1], [self.weights[i] for i in changed]

    def bind(self, inputs: Sequence[Tensor]) -> Model:
        snapshot = ValueSnapshot([inputs[i] for i in self.weights])
        self.model = self.model.with_weights(self._arrays(inputs), copy_weights=False)
        self._remember(inputs, snapshot)
        return self.model


class Segment:
    """A run of ops with no part left to PyTorch. It compiles when it first gets its tensors."""

    def __init__(self, signature: Signature, options: Options) -> None:
        self.signature = signature
        self._options = options
        self._executable: _Executable | None = None

    @property
    def model(self) -> Model | None:
        return self._executable.model if self._executable else None

    def prepare(self, inputs: Sequence[Tensor]) -> tuple[_Executable, Model]:
        executable = self._executable
        if executable and not executable.on_cpu and executable.precision != _matmul_precision():
            executable = self._executable = None
        if executable and (model := executable.find(inputs)[0]):
            return executable, model
        with LOCK:
            weights = [i for i, role in enumerate(self.signature.roles) if role == "weight"]
            state: Collection[int] = ()
            if executable := self._executable:
                model, changed = executable.find(inputs)
                if model:
                    return executable, model
                weights = executable.weights
                # What changes while the parameters do not is likely to change on every call.
                state = () if {*changed} & {*executable.parameters} else changed
            fit = [i for i in weights if i not in state]
            fit = list(itertools.compress(fit, start_watching([inputs[i] for i in fit])))
            if executable and fit == weights:
                return executable, executable.bind(inputs)
            if unfit := len(weights) - len(fit):
                logging.getLogger("gemmsmith").info(
                    "%d of the module's tensors may change at any time, and are not packed", unfit
                )
            self._executable = _Executable(self.signature, fit, inputs, self._options)
            return self._executable, self._executable.model

    def compile_for(self, inputs: Sequence[Tensor]) -> None:
        """Does all that a run on these tensors would do first."""
        model = self.prepare(inputs)[1]
        varying = [i for i, _ in self.signature.shapes]
        # The arguments that bring only sizes come last, and may be left out.
        if isinstance(model, SymbolicModel) and max(varying) < len(inputs):
            model.compile_ahead(tuple((i, tuple(as_real(inputs[i]).shape)) for i in varying))

    def _with_context(self, model: Model, context: list[Tensor]) -> Model:
        kept = BOUND_CONTEXT.get(None)
        if kept and (last := kept.get(self)) and last[0] is model and not last[1].changed(context):
            return last[2]
        if isinstance(model, SymbolicModel):
            # It may keep them for later sizes, and reading them through NumPy would end the watch.
            bound = model.bind(*(as_real(x).detach().to("cpu", copy=True) for x in context))
        else:
            bound = model.bind(*map(ReadOnly, context))
        if kept is not None and all(start_watching([x for x in context if x.numel()])):
            kept[self] = model, ValueSnapshot(context), bound
        return bound

    def run(self, inputs: Sequence[Tensor], shapes: Sequence[Sequence[int]]) -> Sequence[Tensor]:
        """`shapes` are those of the results, which only a GPU's need to be given."""
        signature, gpu = self.signature, self.signature.gpu
        executable, model = self.prepare(inputs)
        if executable.context:
            model = self._with_context(model, [inputs[i] for i in executable.context])

        out: list[Tensor | None] = [None] * len(signature.results)
        if gpu:
            out = [
                torch.empty(shape, dtype=dtype, device=gpu)
                for shape, dtype in zip(shapes, signature.results, strict=True)
            ]
        changed = [inputs[i].detach() for i in signature.updates]
        dense = [tensor.resolve_neg().contiguous() for tensor in changed]
        arguments = [ReadOnly(inputs[i]) for i in executable.rest]
        results = model(*arguments, out=out + dense)[: len(out)]
        for tensor, new in zip(changed, dense, strict=True):
            if new is not tensor:
                tensor.copy_(new)
        return results if gpu else list(map(from_numpy, results))


# Gives a segment for the signature, which may be one that is compiled already.
MakeSegment = Callable[[Signature], Segment]
