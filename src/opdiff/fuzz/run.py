"""A fuzzing run. Each batch is steered by a fixed set of earlier ones, so timing decides no case."""

import itertools
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opdiff.core.result import Result
from opdiff.core.target import Target
from opdiff.engine.pool import Done, Pool
from opdiff.fuzz.batch import Batch, Cause, Lessons, Message, Report
from opdiff.fuzz.dialect import Dialect
from opdiff.fuzz.steering import Steering, counters

# The first batches are small, since nothing is known yet of what the targets refuse.
_FIRST_SIZE = 8
# When the time is up, the last failures get so long to be shrunk.
_GRACE_SECONDS, _GRACE_SHARE = 10, 0.05


def _horizon(position: int) -> int:
    """How many batches must be done before this one. Ever more may run at once."""
    return max(position - max(1, min(position // 4, 8), position // 32), 0)


@dataclass(frozen=True)
class Limits:
    """Of `cases` in all, a shard takes every n-th."""

    seconds: float = math.inf
    cases: int | None = None
    shard: tuple[int, int] = (1, 1)

    def numbers(self) -> Iterator[int]:
        return itertools.islice(itertools.count(), self.shard[0] - 1, self.cases, self.shard[1])


class Fuzzing:
    def __init__(self, dialect: Dialect, seed: int, targets: Sequence[Target]) -> None:
        self._dialect, self._seed, self._targets = dialect, seed, tuple(targets)
        self._tried = counters()
        self._steering = {str(each): Steering(self._tried) for each in targets}
        self._known: dict[Cause, None] = {}
        self._lessons: dict[int, Lessons] = {}
        self._learned = 0
        self._reports: dict[tuple[int, str], Report] = {}

    def run(self, pool: Pool[Batch, Message], limits: Limits) -> Iterator[Report]:
        """Yields each report as it arrives."""
        # By the wall clock, which a cluster's machines share.
        deadline, numbers = time.time() + limits.seconds, limits.numbers()
        end = deadline + _GRACE_SECONDS + limits.seconds * _GRACE_SHARE
        position, running, more = 0, 0, True
        while more or running:
            more = more and time.time() < deadline
            while more and running <= pool.workers and self._learn_up_to(_horizon(position)):
                size = min(_FIRST_SIZE + 2 * position, self._dialect.batch)
                if more := bool(own := list(itertools.islice(numbers, size))):
                    pool.submit(replace(self._batch(position, own), deadline=deadline))
                    position, running = position + 1, running + 1
            if not running or (left := end - time.time()) <= 0:
                return
            try:
                message = pool.receive(min(left, 3600))
            except TimeoutError:
                continue
            if isinstance(message, Done):
                running -= 1
            elif isinstance(message, Lessons):
                self._lessons[message.position] = message
            else:
                self._reports[message.number, message.result.target] = message
                yield message

    def _learn_up_to(self, horizon: int) -> bool:
        while self._learned < horizon and (lessons := self._lessons.pop(self._learned, None)):
            self._learned += 1
            self._known.update(dict.fromkeys(lessons.causes))
            self._tried += lessons.tried
            for target, steering in self._steering.items():
                np.add.at(steering.passed, lessons.passed.get(target, []), 1)
                np.add.at(steering.failed, lessons.failed.get(target, []), 1)
        return self._learned == horizon

    def _batch(self, position: int, numbers: Sequence[int]) -> Batch:
        """The targets take turns, so that what one refuses is still tried on the others."""
        own = self._steering[str(self._targets[position % len(self._targets)])]
        steering = Steering(own.tried.copy(), own.passed.copy(), own.failed.copy())
        return Batch(position, self._dialect, self._seed, numbers, self._targets, steering, list(self._known))

    def reports(self) -> list[Report]:
        """In the order of the cases. Only the first of each cause has a script, even if two were shrunk."""
        places = {str(each): at for at, each in enumerate(self._targets)}
        ordered = [self._reports[key] for key in sorted(self._reports, key=lambda k: (k[0], places[k[1]]))]
        firsts: dict[Cause, Report] = {}
        for at, report in enumerate(ordered):
            if report.cause and report.script and firsts.setdefault(report.cause, report) is not report:
                ordered[at] = replace(report, script=None, result=_plain(report.result))
        return ordered


def _plain(result: Result) -> Result:
    return replace(result, culprits=tuple(replace(each, code=()) for each in result.culprits))
