"""Telling which framework a plain Python callable is written in."""

import functools
import sys
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

from opdiff.core.model_format import Arguments
from opdiff.suites.late_binding import names_in

_FRAMEWORKS = {
    "tensorflow": "tensorflow",
    "torch": "torch",
    **dict.fromkeys(("jax", "jaxlib", "flax", "equinox", "haiku"), "jax"),
}
_MOST_OBJECTS = 2000


def is_written_in(framework: str, given: Any, example: Arguments) -> bool:
    """By its inputs, or else by what its code names. One that names none fits any imported framework."""
    found = set(_frameworks([list(example.calls), example.keywords], {})) or set(_frameworks(given, {}))
    return framework in found if found else framework in sys.modules


def _frameworks(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if id(value) in seen or len(seen) > _MOST_OBJECTS:
        return
    seen[id(value)] = value
    if isinstance(value, ModuleType):
        homes = [value.__name__]
    elif isinstance(value, FunctionType):
        homes = [value.__module__ or ""]
    else:
        homes = [each.__module__ for each in type(value).__mro__]
    if own := {_FRAMEWORKS.get(home.partition(".")[0], "") for home in homes} - {""}:
        yield from own
    else:
        for member in _members(value):
            yield from _frameworks(member, seen)


def _members(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):
        named = [value.__globals__.get(name) for name in names_in(value.__code__)]
        return [*named, *(cell.cell_contents for cell in value.__closure__ or ()), value.__defaults__]
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, Mapping | list | tuple):
        return list(value.values() if isinstance(value, Mapping) else value)
    return [type(value).__call__] if callable(value) and not isinstance(value, type) else []
