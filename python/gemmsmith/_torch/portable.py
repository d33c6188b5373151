"""Spells functions and their constants as JSON, for another process with the same Python.

Classes, modules and other libraries' functions go by name, and nothing is pickled.
"""

import builtins
import enum
import functools
import importlib
import marshal
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from gemmsmith._torch.fingerprint import DoubtError, names_in

_SEQUENCES = {kind.__name__: kind for kind in (tuple, list, frozenset, torch.Size)}


def _find(module: str, name: str) -> Any:
    return functools.reduce(getattr, filter(None, name.split(".")), importlib.import_module(module))


def _name(value: Any) -> list[str]:
    """The module and the attribute under which it can be found."""
    module, name = getattr(value, "__module__", None), getattr(value, "__qualname__", "")
    if isinstance(value, types.ModuleType):
        module, name = value.__name__, ""
    elif type(value) is dict:  # Only a module's globals have a name.
        owners = (
            k for k, each in list(sys.modules.items()) if getattr(each, "__dict__", 0) is value
        )
        module, name = next(owners, None), "__dict__"
    elif isinstance(value, torch.dtype | torch.layout | torch.memory_format):
        module, _, name = str(value).partition(".")
    elif isinstance(value, enum.Enum):
        name = f"{type(value).__qualname__}.{value.name}"
    try:
        if isinstance(module, str) and module in sys.modules and _find(module, name) is value:
            return [module, name]
    except AttributeError:
        pass
    raise DoubtError(f"it needs a {type(value).__qualname__} that cannot be imported by name")


def encode(value: Any, special: Callable[[Any], Any] = lambda _: None) -> Any:
    """`special` may spell a value itself, as a list that starts with a word of its own."""
    again = functools.partial(encode, special=special)
    if value is None or type(value) in (bool, int, float, str):
        return value
    if spelt := special(value):
        return spelt
    if type(value) in _SEQUENCES.values():
        return [type(value).__name__, *map(again, value)]
    if isinstance(value, torch.device):
        return ["device", str(value)]
    if isinstance(value, types.CodeType):
        return ["code", marshal.dumps(value.replace(co_consts=())).hex(), again(value.co_consts)]
    return ["name", *_name(value)]


def encode_globals(
    scope: Mapping[str, Any], names: Iterable[str], special: Callable[[Any], Any] = lambda _: None
) -> dict[str, Any]:
    encoded = {}
    for name in sorted(names):
        try:
            encoded[name] = encode(scope[name], special)
        except DoubtError as doubt:
            raise DoubtError(f"{doubt}, in {name}") from None
    return encoded


def encode_function(function: Any, special: Callable[[Any], Any]) -> Any:
    """For a generated function, which has no name to go by. It takes its globals along."""
    if function.__closure__ or function.__defaults__:
        raise DoubtError("it needs a function with state of its own")
    used = function.__globals__.keys() & names_in(function.__code__)
    scope = encode_globals(function.__globals__, used, special)
    return ["function", encode(function.__code__, special), scope]


def decode(spelt: Any, special: Callable[..., Any] | None = None) -> Any:
    """`special` gets the items of each list that starts with an unknown word."""
    again = functools.partial(decode, special=special)
    match spelt:
        case ["name", module, name]:
            return _find(module, name)
        case ["device", name]:
            return torch.device(name)
        case ["code", code, constants]:
            return marshal.loads(bytes.fromhex(code)).replace(co_consts=again(constants))
        case ["function", code, scope]:
            names = {name: again(value) for name, value in scope.items()}
            return types.FunctionType(again(code), names | {"__builtins__": builtins})
        case [kind, *items] if kind in _SEQUENCES:
            return _SEQUENCES[kind](map(again, items))
        case list() if special:
            return special(*spelt)
    return spelt
