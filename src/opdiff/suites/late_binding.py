"""Functions that are defined in a loop and called after it, when the loop's variables have moved on."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from types import CellType, CodeType, FunctionType
from typing import Any

# By id, since equal code may stand in two files. Holding the code keeps its id from being reused.
_definitions: dict[int, list[CodeType]] = {}


class AsDefined:
    """Calls a function. If its definition ran several times, it sees its variables as they were then."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        if isinstance(function, FunctionType):
            _definitions.setdefault(id(function.__code__), []).append(function.__code__)
            names = function.__globals__.keys() & names_in(function.__code__)
            self._globals = {name: function.__globals__[name] for name in names}
            self._cells = tuple(map(_copied, function.__closure__ or ()))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.bound(*arguments, **keywords)

    @cached_property
    def bound(self) -> Callable[..., Any]:
        own = self._function
        if not isinstance(own, FunctionType) or len(_definitions[id(own.__code__)]) == 1:
            return own
        moved = any(own.__globals__.get(name) is not value for name, value in self._globals.items())
        names = own.__globals__ | self._globals if moved else own.__globals__
        bound = FunctionType(own.__code__, names, own.__name__, own.__defaults__, self._cells)
        bound.__kwdefaults__ = own.__kwdefaults__
        return bound


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def _copied(cell: CellType) -> CellType:
    with suppress(ValueError):  # It is empty as yet.
        return CellType(cell.cell_contents)
    return cell
