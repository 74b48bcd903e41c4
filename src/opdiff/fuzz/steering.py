"""What a run has tried, and what of that failed."""

import functools
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from opdiff.core.tensors import Array
from opdiff.fuzz.script import Line
from opdiff.fuzz.sketch import Sketch

# Features share counters by their hash, so that a table costs the same to send however long the run is.
_COUNTERS = 1 << 17
# A failure counts for so many passes, and nothing is ruled out, since other uses of it may work.
_WEIGHT, _LEAST_CHANCE = 3, 0.005


@functools.lru_cache(maxsize=1 << 16)
def feature(*parts: object) -> int:
    return zlib.crc32(" ".join(map(str, parts)).encode()) % _COUNTERS


def counters() -> Array:
    return np.zeros(_COUNTERS, np.float32)


@dataclass
class Steering:
    """How often each feature was `tried`, and how often it `passed` and `failed` on one target."""

    tried: Array = field(default_factory=counters)
    passed: Array = field(default_factory=counters)
    failed: Array = field(default_factory=counters)

    def chance(self, features: Sequence[int]) -> float:
        """With which a step of these features is kept."""
        least = 1.0
        for each in features:
            if failed := self.failed[each]:
                least = min(least, (self.passed[each] + 1) / (self.passed[each] + 1 + _WEIGHT * failed))
        return max(float(least) ** 2, _LEAST_CHANCE)


def own_features(sketch: Sketch, lines: Sequence[Line]) -> Iterator[int]:
    """Each line's operator with its dtype and with each of its attributes."""
    steps = {step.number: step for step in sketch.steps}
    for line in lines:
        dtype = sketch.theme.quantize or sketch.tensors[(line.reads or line.writes)[0]].dtype
        yield feature(line.op, dtype)
        # A failure in the usual dtype is the operator's, and in another it may be the dtype's.
        yield feature(line.op if dtype == "float32" else dtype)
        yield from (feature(line.op, at, each) for at, each in enumerate(steps[line.step].choices) if each)


def joint_features(sketch: Sketch, lines: Iterable[Line], within: Iterable[Line]) -> Iterator[int]:
    """Each line's operator with those of the lines `within` that it reads from.

    The dtype between them counts too, so that a pair that fails in a rare one is still tried in the usual.
    """
    producers = {name: line.op for line in within for name in line.writes}
    for line in lines:
        for name in filter(producers.__contains__, line.reads):
            yield feature(producers[name], ">", line.op, sketch.tensors[name].dtype)
