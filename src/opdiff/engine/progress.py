"""Where a worker posts what it is doing. The memory is shared, so a post wakes no one."""

import itertools
import mmap
import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from opdiff.core.result import Stage

_STAGES = tuple(Stage)
# A serial number, the stage, whether it is slow, and the owner.
_LAYOUT = struct.Struct("QB?4096s")
_POSITION = struct.Struct("I")
_DOING = {
    Stage.REFERENCE: "the reference runs",
    Stage.BUDGET: "working out the budget",
    Stage.CONVERT: "{} converts",
    Stage.LOAD: "{} loads",
    Stage.RUN: "{} runs",
}


@dataclass(frozen=True)
class Activity:
    """`owner` is who a death or a hang belongs to. A `slow` stage loads a suite, which may take minutes."""

    stage: Stage
    owner: str
    slow: bool = False


class Status:
    """Tells a person what goes on: the `task` that the parent is at, and what its worker does for that."""

    def __init__(self, show: Callable[[str], None] = lambda text: None) -> None:
        self._show, self._task = show, ""

    def task(self, text: str) -> None:
        self._task = text
        self._show(text)

    def activity(self, now: Activity) -> None:
        if now.stage in _DOING:
            self._show(f"{self._task}: {_DOING[now.stage].format(now.owner)}")


class Progress:
    def __init__(self, path: Path) -> None:
        with path.open("a+b") as file:
            file.truncate(_LAYOUT.size + _POSITION.size)
            self._memory = mmap.mmap(file.fileno(), 0)
        self._serials = itertools.count(1)
        self._seen = 0

    @property
    def position(self) -> int:
        """Which of its items a step has reached."""
        return int(_POSITION.unpack_from(self._memory, _LAYOUT.size)[0])

    @position.setter
    def position(self, position: int) -> None:
        _POSITION.pack_into(self._memory, _LAYOUT.size, position)

    def post(self, stage: Stage, owner: str, slow: bool) -> None:
        name = owner.encode(errors="replace")
        self._memory[: _LAYOUT.size] = _LAYOUT.pack(next(self._serials), _STAGES.index(stage), slow, name)

    def news(self) -> Activity | None:
        """The latest activity, unless the last call saw it."""
        serial, stage, slow, owner = _LAYOUT.unpack(self._memory[: _LAYOUT.size])
        if serial == self._seen:
            return None
        self._seen = serial
        return Activity(_STAGES[stage], owner.rstrip(b"\0").decode(errors="replace"), slow)
