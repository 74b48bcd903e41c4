"""What a right answer looks like."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from opdiff.core.tensors import Array


@dataclass(frozen=True, slots=True)
class Tolerance:
    """A fixed rule that replaces the budget for floats: |actual - expected| <= atol + rtol * |expected|."""

    rtol: float = 0.0
    atol: float = 0.0


@dataclass(frozen=True, slots=True)
class DriverTolerance(Tolerance):
    """As a device's test driver judges: `atol` alone where |expected| is below `rtol`, else `rtol` alone.

    Integers must be equal, unless `steps` allows their dtype a distance.
    """

    steps: tuple[tuple[str, int], ...] = ()


@dataclass(frozen=True, slots=True)
class Answer:
    """Right values with their budget, as in an `Expectation`."""

    value: Array
    allowed: Array | None = None


@dataclass(frozen=True, slots=True)
class AnyOrder:
    """The elements along `axis` may come in any order, but in the same one for all outputs of a `group`."""

    axis: int
    group: str


@dataclass(frozen=True)
class Expectation:
    """One output's right value, and how far from it each element may be.

    `allowed` has the shape of `value`; None asks for equality, and infinity accepts anything.
    `rule` names where it came from, and `notes` say which fallbacks were taken, both for the result.
    An element is right too if it is within the budget of one of the `alternatives`. A sequence has none.
    A `lower_bound` of the budget can only pass an answer: one beyond it may still be right.
    """

    value: Array
    allowed: Array | None = None
    rule: str = "exact"
    notes: tuple[str, ...] = ()
    alternatives: tuple[Answer, ...] = ()
    any_order: AnyOrder | None = None
    lower_bound: bool = False

    @property
    def answers(self) -> tuple[Answer, ...]:
        return (Answer(self.value, self.allowed), *self.alternatives)

    def noting(self, *notes: str) -> "Expectation":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes)))) if notes else self


Expectations: TypeAlias = Mapping[str, Expectation]
