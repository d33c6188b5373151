"""Keeps traces in the cache folder, so that another process need not trace.

A trace is kept with its guards' reads, and with a fingerprint of what they gave. It serves a
process in which they give the same. Nothing here imports PyTorch's tracers.
"""

import ast
import builtins
import contextlib
import dataclasses
import functools
import json
import logging
import re
import sys
import types
from collections.abc import Collection, Hashable
from typing import Any, NoReturn

import torch

from gemmsmith import _cache
from gemmsmith._torch import portable
from gemmsmith._torch.fingerprint import (
    DoubtError,
    Fingerprint,
    behind_pytorchs_ops,
    is_pythons,
    is_pytorchs,
)
from gemmsmith._torch.guards import LIBRARIES, A, B, Check, Guards, Read, Variables
from gemmsmith._torch.segment import MakeSegment, Segment, Signature
from gemmsmith._torch.trace import History, Settings, Trace

# For one model and one kind of call. A miss tries them all, at about 0.1 s each for a large model.
_MOST_VARIANTS = 16

_log = logging.getLogger("gemmsmith")


def _fingerprint(guards: Guards, call: Variables) -> Fingerprint:
    fingerprint = guards.fingerprint(call)
    fingerprint.add(behind_pytorchs_ops())
    return fingerprint


def _encode_scope(guards: Guards) -> dict[str, Any]:
    """The globals that the reads use. Raises DoubtError if they need anything else."""
    expressions = {read.expression for read in guards.reads}
    text = ",".join(expressions).replace(A, "L").replace(B, "L")
    names = {each.id for each in ast.walk(ast.parse(text)) if isinstance(each, ast.Name)}
    if unknown := names - {"L", "G", *LIBRARIES, *vars(builtins)}:
        raise DoubtError(f"it needs Dynamo's {min(unknown)}")
    used = set(re.findall(r"\bG\['([^']*)'\]", text))
    return portable.encode_globals(guards.scope["G"], used)


def _encode_run(trace: Trace) -> dict[str, Any]:
    segments = []

    def special(value: Any) -> Any:
        if isinstance(segment := getattr(value, "segment", None), Segment):
            segments.append(segment)
            return ["segment", portable.encode(dataclasses.astuple(segment.signature))]
        if hasattr(value, "as_function"):
            return ["graph", portable.encode_function(value.as_function(), special)]
        return None

    return {"run": portable.encode_function(trace.run, special), "has_segment": bool(segments)}


class _PreparedError(Exception):
    """Ends a run once it has shown a segment its tensors."""


def _prepare(segment: Segment, inputs: list[Any], _shapes: object) -> NoReturn:
    segment.compile_for(inputs)
    raise _PreparedError


def _decode_run(spelt: Any, make_segment: MakeSegment, method: Any) -> Any:
    """The function calls `method` on its segment."""

    def special(kind: str, value: Any) -> Any:
        if kind == "segment":
            return functools.partial(method, make_segment(Signature(*portable.decode(value))))
        # The function is a GraphModule's method, but does not use the module.
        return functools.partial(portable.decode(value, special), None)

    return portable.decode(spelt, special)


class TraceCache:
    """The traces of one module, for one kind of call."""

    def __init__(
        self, cache: _cache.Cache, settings: Settings, call: Variables, kinds: Hashable
    ) -> None:
        module = call["module"]
        weights = [(name, str(x.dtype), list(x.shape)) for name, x in module.named_parameters()]
        versions = _cache.FRONT_ENDS.fingerprint, sys.version, torch.__version__
        # Only the versions and the settings matter to answers. The rest keeps models apart.
        sorts = type(module).__qualname__, weights, repr(kinds), sorted(call["kwargs"])
        self._key = _cache.key("trace", versions, torch.version.git_version, repr(settings), sorts)
        self._cache = cache if _cache.FRONT_ENDS.fingerprint else None
        self._call = call
        self._name = type(module).__name__

    def _variants(self) -> list[bytes]:
        """The newest first."""
        entry = self._cache.get(self._key) if self._cache else None
        return list(entry.values()) if entry else []

    def find(self, make_segment: MakeSegment) -> tuple[Trace, History] | None:
        for variant in self._variants():
            try:
                stored = json.loads(variant)
                reads = [Read(text, tuple(operands)) for text, operands in stored["reads"]]
                checks = [Check(*each[:2], *map(tuple, each[2:])) for each in stored["checks"]]
                scope = {name: portable.decode(each) for name, each in stored["scope"].items()}
                guards = Guards(reads, checks, {"G": scope}, self._call)
                if _fingerprint(guards, self._call).hexdigest() != stored["fingerprint"]:
                    continue
                run = _decode_run(stored["run"], make_segment, Segment.run)
            except Exception as error:  # A read may fail in any way, when it meets another object.
                _log.debug("a cached trace does not fit %s: %r", self._name, error)
                continue
            if stored["has_segment"]:  # It is compiled for the call, as a new trace's is.
                with contextlib.suppress(_PreparedError):
                    _decode_run(stored["run"], make_segment, _prepare)(**self._call)
            return Trace(guards, run, stored["needs_gradients"]), stored["history"]
        return None

    def add(self, trace: Trace, history: History, codes: Collection[types.CodeType]) -> None:
        """`codes` are those that Dynamo followed."""
        try:
            fingerprint = _fingerprint(trace.guards, self._call)
            others = (code for code in codes if not (is_pytorchs(code) or is_pythons(code)))
            if unseen := [code for code in others if code not in fingerprint.codes]:
                raise DoubtError(f"no guard would notice a change to {unseen[0].co_qualname}")
            stored = {
                "reads": trace.guards.reads,
                "checks": trace.guards.checks,
                "scope": _encode_scope(trace.guards),
                "fingerprint": fingerprint.hexdigest(),
                **_encode_run(trace),
                "needs_gradients": trace.needs_gradients,
                "history": history,
            }
        except DoubtError as doubt:
            _log.info("the trace of %s is not cached: %s", self._name, doubt)
            return
        variants = [json.dumps(stored).encode(), *self._variants()][:_MOST_VARIANTS]
        if self._cache:
            self._cache.put(self._key, {f"{i}.json": each for i, each in enumerate(variants)})
