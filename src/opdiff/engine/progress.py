"""Where a worker posts what it is doing. The memory is shared, so a post wakes no one."""

import itertools
import mmap
import pickle
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opdiff.core.result import Stage

_STAGES = tuple(Stage)
# A serial number, the stage, whether it is slow, and the end of the owner.
_LAYOUT = struct.Struct("QB?256p")
_LENGTH = struct.Struct("Q")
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
    """The file goes on, behind the shared part, with what a step has reported."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("a+b", buffering=0)
        self._file.truncate(_LAYOUT.size)
        self._memory = mmap.mmap(self._file.fileno(), _LAYOUT.size)
        self._serials = itertools.count(1)
        self._seen = 0
        self._read_to = _LAYOUT.size

    def report(self, value: object) -> None:
        content = pickle.dumps(value, 5)
        self._file.write(_LENGTH.pack(len(content)) + content)

    def reported(self) -> Iterator[Any]:
        """What has come whole since the last call."""
        self._file.seek(self._read_to)
        rest = memoryview(self._file.read())
        while len(rest) >= _LENGTH.size and len(rest) >= (end := _LENGTH.size + _LENGTH.unpack_from(rest)[0]):
            self._read_to += end
            yield pickle.loads(rest[_LENGTH.size : end])
            rest = rest[end:]

    def clear_reports(self) -> None:
        if self._read_to > _LAYOUT.size:
            self._read_to = self._file.truncate(_LAYOUT.size)

    def close(self) -> None:
        self._file.close()

    def post(self, stage: Stage, owner: str, slow: bool) -> None:
        name = owner.encode(errors="replace")[-255:]
        self._memory[: _LAYOUT.size] = _LAYOUT.pack(next(self._serials), _STAGES.index(stage), slow, name)

    def news(self) -> Activity | None:
        """The latest activity, unless the last call saw it."""
        serial, stage, slow, owner = _LAYOUT.unpack(self._memory[: _LAYOUT.size])
        if serial == self._seen:
            return None
        self._seen = serial
        return Activity(_STAGES[stage], owner.decode(errors="replace"), slow)
