"""Where a run's time goes, and what that says of how long a stage should take."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeAlias

# A stage and its owner.
Part: TypeAlias = tuple[str, str]

# The owner of whatever no converter, runtime or suite has announced.
OURSELVES = "opdiff"
FRAMEWORKS = "the frameworks"
# Stages besides those of a result.
START, IMPORT, CACHE, MESSAGES, DIAGNOSE, REPORT = (
    "start",
    "import",
    "cache",
    "messages",
    "diagnose",
    "report",
)

# No stage counts as slow before so many of its kind have ended.
_FEWEST_SEEN = 3
# Many slow cases are the run's pace too, and each would cost the wait for nothing.
_MORE_PATIENCE = 1.1


@dataclass(slots=True)
class Spent:
    times: int = 0
    seconds: float = 0.0
    longest: float = 0.0

    def add(self, other: "Spent") -> None:
        self.times += other.times
        self.seconds += other.seconds
        self.longest = max(self.longest, other.longest)


class Stopwatch:
    """A worker's own account."""

    def __init__(self) -> None:
        self._spent: dict[Part, Spent] = defaultdict(Spent)
        self._part: Part = MESSAGES, OURSELVES
        self._since = time.perf_counter()

    def switch_to(self, part: Part) -> None:
        now, spent = time.perf_counter(), self._spent[self._part]
        seconds = now - self._since
        spent.times, spent.seconds = spent.times + 1, spent.seconds + seconds
        spent.longest = max(spent.longest, seconds)
        self._part, self._since = part, now

    def stop(self) -> dict[Part, Spent]:
        self.switch_to(self._part)
        return dict(self._spent)


class Profile:
    """Seconds by stage and owner, added up over all workers. `cached` says of each case if it was."""

    def __init__(self) -> None:
        self.seconds: dict[Part, float] = defaultdict(float)
        self.cached: dict[str, bool] = {}
        self._lock = threading.Lock()

    def add(self, part: Part, seconds: float) -> None:
        with self._lock:
            self.seconds[part] += seconds

    @contextmanager
    def measuring(self, stage: str, owner: str = OURSELVES) -> Iterator[None]:
        since = time.perf_counter()
        try:
            yield
        finally:
            self.add((stage, owner), time.perf_counter() - since)

    def clear(self) -> None:
        self.seconds.clear()
        self.cached.clear()


# Of the run that this process is at.
profile = Profile()


class Pace:
    """What the stages of one kind of step have taken in this run, on any worker."""

    def __init__(self, least_patience: float) -> None:
        self._least_patience = least_patience
        self._seen: dict[Part, Spent] = defaultdict(Spent)
        self._lock = threading.Lock()

    def learn(self, spent: Mapping[Part, Spent]) -> None:
        with self._lock:
            for part, each in spent.items():
                self._seen[part].add(each)

    def is_overdue(self, part: Part, seconds: float) -> bool:
        """Whether it has taken twice as long as any before. The longest may have had to import its tool."""
        with self._lock:
            seen = self._seen[part]
            patience = max(2 * seen.longest, self._least_patience)
            if overdue := seen.times >= _FEWEST_SEEN and seconds > patience:
                seen.longest = patience * _MORE_PATIENCE / 2
            return overdue
