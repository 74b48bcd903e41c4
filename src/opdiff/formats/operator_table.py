"""A format's table of operators, under their full and exact names."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from opdiff.core.semantics import UNKNOWN, Function, Semantics


@dataclass(frozen=True, slots=True)
class Use:
    """What a node's meaning may depend on. `outputs` counts those that are not omitted."""

    attributes: Mapping[str, Any] = field(default_factory=dict)
    version: int = 0
    outputs: int = 1

    def get(self, attribute: str, default: Any = None) -> Any:
        return self.attributes.get(attribute, default)


Row: TypeAlias = Function | Semantics | Callable[[Use], Semantics]


class OperatorTable:
    """A key holds the names that share a row, with spaces between them."""

    def __init__(self, rows: Mapping[str, Row]) -> None:
        self._rows: dict[str, Semantics | Callable[[Use], Semantics]] = {}
        for names, row in rows.items():
            for name in names.split():
                if name in self._rows:
                    raise ValueError(f"{name} has two rows")
                self._rows[name] = Semantics(row) if isinstance(row, Function) else row

    @property
    def names(self) -> frozenset[str]:
        return frozenset(self._rows)

    def semantics(self, name: str, use: Use) -> Semantics:
        row = self._rows.get(name, UNKNOWN)
        return row if isinstance(row, Semantics) else row(use)

    def functions(self, names: Iterable[str]) -> frozenset[Function]:
        """With their default attributes."""
        return frozenset(self.semantics(name, Use()).function for name in names)
