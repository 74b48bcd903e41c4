"""The search among releases for two neighbours of which one has a fault and the other has not."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum


class State(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"


# By a release's position, oldest first. It is asked once for each.
Test = Callable[[int], State]


@dataclass(frozen=True)
class Boundary:
    """Positions. Those between the two were skipped. Without a `good` one, `bad` is the oldest that ran."""

    good: int | None
    bad: int | None


class Bisection:
    def __init__(self, count: int, test: Test) -> None:
        self._count, self._test = count, test
        self.states: dict[int, State] = {}

    def state(self, at: int) -> State:
        if at not in self.states:
            self.states[at] = self._test(at)
        return self.states[at]

    def _first_that_runs(self, positions: Sequence[int]) -> int | None:
        return next((at for at in positions if self.state(at) is not State.SKIPPED), None)

    def _away_from(self, start: int, end: int) -> Iterator[int]:
        """Releases that run, in steps that double, and last the one nearest to `end`."""
        way = range(start, end - 1, -1) if end < start else range(start, end + 1)
        for distance in (2**power for power in range(max(len(way) - 2, 0).bit_length())):
            if self.state(way[distance]) is not State.SKIPPED:
                yield way[distance]
        if (last := self._first_that_runs(way[:0:-1])) is not None:
            yield last

    def find(self, state: State, start: int) -> int | None:
        """Older releases come first."""
        sought = (at for end in (0, self._count - 1) for at in self._away_from(start, end))
        return next((at for at in sought if self.state(at) is state), None)

    def between(self, good: int, bad: int) -> Boundary:
        """Either may be the older. What is known of the releases between them is used first."""
        while True:
            inner = range(min(good, bad) + 1, max(good, bad))
            order = sorted(inner, key=lambda at: (at not in self.states, abs(2 * at - good - bad)))
            if (at := self._first_that_runs(order)) is None:
                return Boundary(good, bad)
            good, bad = (at, bad) if self.state(at) is State.GOOD else (good, at)

    def around(self, start: int) -> Boundary:
        """From a release that runs, to the nearest change that the steps come upon."""
        if self.state(start) is State.GOOD:
            bad = self.find(State.BAD, start)
            return Boundary(start, None) if bad is None else self.between(start, bad)
        if (good := self.find(State.GOOD, start)) is None:
            return Boundary(None, min(at for at, state in self.states.items() if state is State.BAD))
        return self.between(good, start)
