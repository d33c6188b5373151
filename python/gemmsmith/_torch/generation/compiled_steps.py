"""Keeps a model's traced and compiled steps, for as long as the model stays as it was."""

import dataclasses
import json
import logging
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gemmsmith import _cache, _progress
from gemmsmith._arrays import Role
from gemmsmith._errors import Error, InvalidArgumentError
from gemmsmith._model import Model
from gemmsmith._options import Options
from gemmsmith._torch.generation.kv_cache import KvCache, Slot, empty_cache
from gemmsmith._torch.generation.model_state import ModelState
from gemmsmith._torch.generation.signature import CONTEXT, Form, StepTrace, slot_name
from gemmsmith._torch.segment import ReadOnly, Segment, Signature
from gemmsmith._torch.tracing import LOCK

# For one form of step. A model that needs more is taken to need one for each length, and a trace
# and a compile take far longer than PyTorch's step.
_MOST_TRACES = 4

_log = logging.getLogger("gemmsmith")


class UntraceableError(Error):
    """The model's step cannot be compiled, so transformers has to run it."""


class Extent(NamedTuple):
    """The largest sizes that an executable serves."""

    sources: int
    new_tokens: int
    capacity: int
    states: int  # Of the encoder's.
    source_mask: int = 0


def argument_shapes(trace: StepTrace, rows: int, capacity: int) -> dict[str, list[int | str]]:
    slots = trace.slots
    return trace.inputs | {
        slot_name(i, slots): [rows, slot.heads, capacity, slot.width]
        for i, slot in enumerate(slots)
    }


def one_bound(trace: StepTrace, extent: Extent) -> Any:
    """The options that make one executable serve `extent`, as far as the trace holds."""
    largest = dict(zip("bqtsm", extent, strict=True))
    # A table of the model's own, such as a causal mask, may end before the cache does.
    lengths = range(extent.capacity, 1, -1)
    least = largest | {"q": min(extent.new_tokens, 2)}
    largest["t"] = next((t for t in lengths if trace.holds(least | {"t": t})), extent.capacity)
    largest["q"] = min(largest["q"], largest["t"])
    return {
        "ranges": {name: (1, largest[name]) for name in trace.symbols},
        "bounds": {name: [largest[name]] for name in trace.symbols},
    }


class Step:
    """A trace, and its executables."""

    def __init__(
        self, trace: StepTrace, form: Form, tensors: Mapping[str, Tensor], options: Options
    ):
        self.trace = trace
        self._form, self._options = form, options
        self._weights = [tensors[name] for name in trace.weights]
        self._segments: dict[Extent, Segment] = {}
        self._refusals: dict[Extent, str] = {}

    @property
    def models(self) -> list[Model]:
        return [segment.model for segment in list(self._segments.values()) if segment.model]

    def prepare(self, extent: Extent) -> tuple[Model, list[ReadOnly]]:
        """The model, with the weights as they are now, and any of them that a call must give."""
        if extent not in self._segments:
            _log.info("generation needs an executable for %s, which none serves yet", extent)
            self._segments.setdefault(extent, self._segment(extent))
        if extent in self._refusals:
            raise UntraceableError(self._refusals[extent])
        try:
            executable, model = self._segments[extent].prepare(self._weights)
        except InvalidArgumentError as error:  # The compiler cannot pad some op.
            self._refusals[extent] = str(error)
            raise UntraceableError(str(error)) from None
        return model, [
            ReadOnly(self._weights[i]) for i in executable.rest if i < len(self._weights)
        ]

    def _segment(self, extent: Extent) -> Segment:
        shapes = argument_shapes(self.trace, extent.sources * self._form.copies, extent.capacity)
        roles: list[Role] = ["weight"] * len(self._weights)
        roles += ["context" if name in CONTEXT else "call" for name in shapes]
        spelt = (",".join(map(str, shape)) for shape in shapes.values())
        numbered = tuple(enumerate(spelt, len(self._weights)))
        gpu = next((x.device for x in self._weights if x.is_cuda), None)
        signature = Signature(self.trace.mlir, tuple(roles), numbered, (), (), gpu)
        return Segment(signature, self._options | one_bound(self.trace, extent))


class CompiledSteps:
    """Threads may share it."""

    def __init__(self, model: Any, state: ModelState, options: Options) -> None:
        self.model = model
        self._options = options
        self.state = state
        self.device: torch.device = model.device
        self.runs_on_cpu = (options.get("device") or self.device.type) == "cpu"
        layers, config = empty_cache(model).layers, model.config.get_text_config(decoder=True)
        self.windows = {x.sliding_window for x in layers if getattr(x, "is_sliding", False)}
        self.positions: int | None = getattr(config, "max_position_embeddings", None)
        self.pad: int | None = getattr(config, "pad_token_id", None)
        self._steps: dict[Form, list[Step]] = {}
        self._refusals: dict[Form, str] = {}
        self._spare_caches: list[KvCache] = []

    @property
    def models(self) -> list[Model]:
        steps = [each for alike in list(self._steps.values()) for each in alike]
        return [model for each in steps for model in each.models]

    def find(self, form: Form, sizes: Mapping[str, int]) -> Step:
        """A step whose trace holds for these sizes."""
        for each in self._steps.get(form, ()):
            if each.trace.holds(sizes):
                return each
        with LOCK:
            steps = self._steps.setdefault(form, [])
            # A trace in mid-sequence usually holds for the start too, but not the other way round.
            general = {**sizes, "t": max(sizes["t"], sizes["q"] + 2), "s": max(sizes["s"], 2)}
            for hints in [sizes] if steps else [general, sizes]:
                if len(steps) < _MOST_TRACES and not any(x.trace.holds(sizes) for x in steps):
                    steps.append(
                        Step(self._trace(form, hints), form, self.state.tensors, self._options)
                    )
            if found := next((each for each in steps if each.trace.holds(sizes)), None):
                return found
        raise UntraceableError(f"its trace assumed {steps[-1].trace.guard}, which does not hold")

    def _trace(self, form: Form, hints: Mapping[str, int]) -> StepTrace:
        if form in self._refusals:
            raise UntraceableError(self._refusals[form])
        what = f"{type(self.model).__name__}'s {'prefill' if form.prefill else 'decoding'} step"
        cache, key = _cache.choose(self._options.get("cache")), None
        stored: dict[str, bytes] = {}
        if cache and (key := self._key(form)):
            stored = cache.get(key) or {}
        for each in stored.values():
            fields = json.loads(each)
            trace = StepTrace(**fields | {"slots": [Slot(*slot) for slot in fields["slots"]]})
            if trace.holds(hints):
                return trace

        from gemmsmith._torch.generation import step  # The tracers take a second to import.

        start = time.perf_counter()
        try:
            with _progress.step(f"tracing {what}"):
                trace = step.trace(self.model, form, hints)
            if not self.state.reach.holds_the_same():
                raise Error("it keeps state outside its cache, in a Python container or variable")
        except Error as error:
            self._refusals[form] = str(error)
            raise UntraceableError(str(error)) from None
        seconds = time.perf_counter() - start
        _log.info("tracing %s took %.2f s: no trace held for %s at %s", what, seconds, form, hints)
        if cache and key:
            new = json.dumps(dataclasses.asdict(trace)).encode()
            cache.put(key, stored | {f"{len(stored)}.json": new})
        return trace

    def _key(self, form: Form) -> str | None:
        parts = _cache.FRONT_ENDS.fingerprint, self.state.fingerprint
        spelt = vars(form) | {"windows": sorted(form.windows)}
        return None if None in parts else _cache.key("step", parts, spelt)

    def take_cache(self, slots: list[Slot], rows: int, capacity: int) -> KvCache:
        try:
            spare = self._spare_caches.pop()
            if (spare.slots, spare.rows, spare.capacity) == (tuple(slots), rows, capacity):
                return spare
        except IndexError:
            pass
        return KvCache(slots, rows, capacity, self.device)

    def return_cache(self, cache: KvCache) -> None:
        """The last one is kept for the next call, which then has no pages to fault in."""
        self._spare_caches = [cache]
