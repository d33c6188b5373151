"""Chooses which sizes a trace of from_torch's leaves symbolic."""

import inspect
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import torch
from torch.export import Dim
from torch.utils import _pytree as pytree

from gemmsmith._errors import InvalidArgumentError
from gemmsmith._torch.trace import History

# What `dynamic_shapes` says of each tensor's dimensions, by the tensor's id.
Declared = dict[int, dict[int, Any]]


def is_fixed(declaration: object) -> bool:
    return isinstance(declaration, int) or declaration == Dim.STATIC


def _refuse(place: str, problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"dynamic_shapes{place} {problem}")


def _dimensions(spec: Any, tensor: torch.Tensor, place: str) -> dict[int, Any]:
    if isinstance(spec, list | tuple) and len(spec) == tensor.ndim:
        spec = dict(enumerate(spec))
    if not isinstance(spec, Mapping):
        raise _refuse(place, f"must be a dict by dimension, or list all {tensor.ndim} of them")
    for dim, declaration in spec.items():
        if not isinstance(dim, int) or not -tensor.ndim <= dim < tensor.ndim:
            raise _refuse(place, f"names dimension {dim!r} of a tensor that has {tensor.ndim}")
        if not isinstance(declaration, Dim | type(Dim.AUTO) | str | int | None):
            raise _refuse(f"{place}[{dim}]", "must be a torch.export.Dim, a name or None")
    return {dim % tensor.ndim: each for dim, each in spec.items() if each is not None}


def _match(spec: Any, value: Any, place: str) -> Iterator[tuple[int, dict[int, Any]]]:
    """`spec` has the structure of `value`, but may leave parts out."""
    if spec is None or value is None:
        return
    if isinstance(value, torch.Tensor):
        yield id(value), _dimensions(spec, value, place)
    elif isinstance(spec, Mapping) and isinstance(value, Mapping):
        for key, part in spec.items():
            yield from _match(part, value.get(key), f"{place}[{key!r}]")
    elif not pytree.tree_is_leaf(value):
        parts = pytree.tree_leaves(value, is_leaf=lambda part: part is not value)
        if not isinstance(spec, list | tuple) or len(spec) != len(parts):
            raise _refuse(place, f"must have the structure of its {type(value).__name__}")
        for i, part in enumerate(parts):
            yield from _match(spec[i], part, f"{place}[{i}]")


def read_dynamic_shapes(
    spec: Any, module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Declared:
    """As torch.export reads it: by the names of `forward`'s arguments, or in their order."""
    if spec is None:
        return {}
    if not isinstance(spec, Mapping | list | tuple):
        raise _refuse("", f"must be a dict or a tuple, not a {type(spec).__name__}")
    signature = inspect.signature(module.forward)
    given = signature.bind(*args, **kwargs).arguments
    takes_any = any(p.kind == p.VAR_KEYWORD for p in signature.parameters.values())
    if isinstance(spec, Mapping):
        if not takes_any and (unknown := spec.keys() - signature.parameters.keys()):
            raise _refuse("", f"names {min(unknown, key=str)!r}, which forward does not take")
        return dict(_match(spec, kwargs | given, ""))
    in_order = [*args, *(given[name] for name in given if name in kwargs)]
    in_order += [value for name, value in kwargs.items() if name not in given]
    return dict(_match(dict(enumerate(spec)), dict(enumerate(in_order)), ""))


def choose(
    history: History, declared: Declared, leading: int, source: str, tensor: torch.Tensor
) -> dict[int, Hashable]:
    """A label for each dimension that varies. Those with equal labels are taken to be equal.

    A size varies if it is declared to, or once two traces have seen different values of it. So do
    the first `leading` dimensions of every tensor that a call brings.
    """
    earlier = [shape for shape in history.get(source, ()) if len(shape) == tensor.ndim]
    leading *= "L['args']" in source or "L['kwargs']" in source
    labels: dict[int, Hashable] = {}
    for dim, size in enumerate(tensor.shape):
        values = (*(shape[dim] for shape in earlier), size)
        declaration = declared.get(id(tensor), {}).get(dim)
        if is_fixed(declaration) or dim in getattr(tensor, "_dynamo_static_indices", ()):
            continue
        if isinstance(declaration, Dim | str):
            labels[dim] = getattr(declaration, "__name__", declaration), values
        elif declaration is not None or dim < leading or len(set(values)) > 1:
            labels[dim] = dim, values
    return labels
