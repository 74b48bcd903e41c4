"""Grids of parameters, and the ids of the cases that they make."""

import enum
import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opdiff.core.tensors import dtype_name
from opdiff.suites.late_binding import AsDefined

MAX_CASES = 1_000_000
_LONGEST_SPELLED_ARRAY = 8

Params: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Grid:
    """Combinations of parameters. `a * b` has each of `a` with each of `b`, and `a + b` has those of both."""

    combinations: Callable[[], Iterable[Params]]
    size: int  # an upper bound, known without expanding

    def __post_init__(self) -> None:
        if self.size > MAX_CASES:
            raise ValueError(f"this grid has {self.size:,} cases, and the limit is {MAX_CASES:,}")

    def __iter__(self) -> Iterator[Params]:
        return iter(self.combinations())

    def __add__(self, other: "Grid") -> "Grid":
        return Grid(lambda: itertools.chain(self, other), self.size + other.size)

    def __mul__(self, other: "Grid") -> "Grid":
        return Grid(lambda: ({**a, **b} for a, b in itertools.product(self, other)), self.size * other.size)

    def where(self, keep: Callable[[Params], bool]) -> "Grid":
        """Only the combinations for which `keep(params)` is true."""
        bound = AsDefined(keep)
        return Grid(lambda: filter(bound, self), self.size)


def grid(**axes: Iterable[Any]) -> Grid:
    """Every combination of the values given for each parameter."""
    listed = _listed(axes)
    return Grid(
        lambda: (dict(zip(listed, values, strict=True)) for values in itertools.product(*listed.values())),
        math.prod(map(len, listed.values())),
    )


def pairwise(**axes: Iterable[Any]) -> Grid:
    """Few combinations, in which each value of a parameter still meets each value of every other."""
    listed = _listed(axes)
    if len(listed) < 3:
        return grid(**listed)
    rows = _covering_rows([len(values) for values in listed.values()])
    return Grid(
        lambda: ({name: listed[name][at] for name, at in zip(listed, row, strict=True)} for row in rows),
        len(rows),
    )


def _listed(axes: Mapping[str, Iterable[Any]]) -> dict[str, list[Any]]:
    listed = {}
    for name, values in axes.items():
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise TypeError(f"{name} needs a list of values, such as {name}=[{values!r}]")
        # A set's order differs from one process to the next.
        ordered = sorted(values, key=spell) if isinstance(values, set | frozenset) else values
        listed[name] = list(itertools.islice(ordered, MAX_CASES + 1))
        if not listed[name]:
            raise ValueError(f"{name} has no values, so the grid would make no case")
    return listed


def _covering_rows(sizes: list[int]) -> list[list[int]]:
    """Greedy: start each row from a pair that is still missing, and add what covers the most others."""
    missing = dict.fromkeys(
        ((a, i), (b, j))
        for a, b in itertools.combinations(range(len(sizes)), 2)
        for i in range(sizes[a])
        for j in range(sizes[b])
    )
    rows = []
    while missing:
        row = dict(next(iter(missing)))
        for axis, size in enumerate(sizes):
            if axis not in row:
                gains = [
                    sum((min(held, (axis, at)), max(held, (axis, at))) in missing for held in row.items())
                    for at in range(size)
                ]
                row[axis] = gains.index(max(gains))
        for pair in itertools.combinations(sorted(row.items()), 2):
            missing.pop(pair, None)
        rows.append([row[axis] for axis in range(len(sizes))])
    return rows


def spell(value: Any) -> str:
    """Readable text for a parameter's value, the same in every process."""
    if isinstance(value, enum.Enum):
        return value.name
    if value is None or isinstance(value, str | int | float | complex | np.generic | bytes | range | slice):
        return str(value)
    if isinstance(value, list | tuple):
        return f"({','.join(map(spell, value))})"
    if isinstance(value, set | frozenset):
        return f"{{{','.join(sorted(map(spell, value)))}}}"
    if isinstance(value, Mapping):
        return f"{{{','.join(f'{spell(key)}:{spell(item)}' for key, item in value.items())}}}"
    if isinstance(value, np.ndarray):
        text = spell(value.tolist())
        if value.size > _LONGEST_SPELLED_ARRAY:
            text = f"{spell(value.shape)}#{hashlib.sha256(text.encode()).hexdigest()[:6]}"
        return f"{dtype_name(value.dtype)}{text}"
    if isinstance(value, np.dtype) or hasattr(value, "as_numpy_dtype"):
        return dtype_name(value)
    if hasattr(value, "__name__"):
        return str(value.__name__)
    text = repr(value)
    return type(value).__name__ if " at 0x" in text else text.replace(" ", "")


def case_id(suite: str, spelled: Mapping[str, str]) -> str:
    """`spelled` holds each parameter's value after `spell`."""
    return f"{suite}[{','.join(f'{name}={text}' for name, text in spelled.items())}]" if spelled else suite


def distinct(combinations: Iterable[Params]) -> Iterator[tuple[Params, dict[str, str]]]:
    """Each combination once, with its spelling. Values that differ but read alike are numbered."""
    alike: dict[tuple[str, str], list[Any]] = {}
    spellings: dict[tuple[str, int], tuple[Any, str]] = {}
    seen = set()

    def label(name: str, value: Any) -> str:
        if (name, id(value)) not in spellings:
            text = spell(value)
            others = alike.setdefault((name, text), [])
            place = next((at for at, other in enumerate(others) if _same(value, other)), len(others))
            if place == len(others):
                others.append(value)
            # Holding the value keeps its id from being reused.
            spellings[name, id(value)] = value, f"{text}~{place + 1}" if place else text
        return spellings[name, id(value)][1]

    for params in combinations:
        spelled = {name: label(name, value) for name, value in params.items()}
        if (key := frozenset(spelled.items())) not in seen:
            seen.add(key)
            yield params, spelled


def _same(a: Any, b: Any) -> bool:
    """For two values that are spelled alike."""
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(_same, a, b))
    if isinstance(a, Mapping) and isinstance(b, Mapping):
        return _same(list(a.values()), list(b.values()))
    return a is b or isinstance(a, np.ndarray | float) or bool(a == b)
