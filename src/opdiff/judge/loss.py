"""How much of a float model's answer a narrowed copy loses, and when that is all of it."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from opdiff.core.result import QuantizationCost
from opdiff.core.tensors import Array, Tensors, is_float

# JSON holds no infinity. Rounding to float32 alone costs more than this.
MOST_DB = 200.0
# An answer of all zeros has 0 dB, and each bit that is kept adds 6. At this line the noise has half the
# signal's power: the copy is nearer to no answer than to one bit of the right one.
LOST_BELOW = 10 * math.log10(2)
# One element's error may exceed the element by chance, if that is near 0.
FEWEST_ELEMENTS = 8
# Probabilities below two steps of 8 bits are rounded away by any quantization.
FAINT = 2 / 256
# Masks are made of numbers beyond this, which stand for minus infinity.
MASKED = -1e30


def decibels(signal: float, noise: float) -> float:
    if not noise or not signal:
        return -MOST_DB if noise else MOST_DB
    return float(np.clip(10 * (math.log10(signal) - math.log10(noise)), -MOST_DB, MOST_DB))


def is_faint(value: Array) -> bool:
    return bool(value.size and value.min() >= 0 and value.max() < FAINT)


@dataclass
class Tally:
    """Sums over samples, from which the cost follows."""

    signal: float = 0.0
    noise: float = 0.0
    energy: float = 0.0
    product: float = 0.0
    rows: int = 0
    agreeing: int = 0
    broken: int = 0  # elements that are finite only in the float model

    def add(self, exact: Array, quantized: Array) -> None:
        if exact.shape != quantized.shape or not is_float(exact.dtype) or not is_float(quantized.dtype):
            return
        counted = np.isfinite(exact) & ~(exact.astype(np.float64) < MASKED)
        want = np.where(counted, exact, 0).astype(np.float64)
        got = np.where(counted, quantized, 0).astype(np.float64)
        if not (finite := np.isfinite(got)).all():
            self.broken += int((~finite).sum())
            got = np.where(finite, got, 0)
        self.signal += float(np.vdot(want, want))
        self.noise += float(np.square(got - want).sum())
        self.energy += float(np.vdot(got, got))
        self.product += float(np.vdot(want, got))
        if want.size and want.ndim and want.shape[-1] > 1:
            agree = want.argmax(-1) == got.argmax(-1)
            self.rows, self.agreeing = self.rows + agree.size, self.agreeing + int(agree.sum())

    @property
    def sqnr(self) -> float:
        return -MOST_DB if self.broken else decibels(self.signal, self.noise)

    def cost(self, name: str) -> QuantizationCost | None:
        if not self.signal:
            return None
        cosine = self.product / np.sqrt(self.signal) / np.sqrt(self.energy) if self.energy else 0.0
        top1 = self.agreeing / self.rows if self.rows else None
        return QuantizationCost(name, self.sqnr, float(cosine), top1)


def tallies(exact: Sequence[Tensors], narrowed: Sequence[Tensors]) -> Mapping[str, Tally]:
    found: dict[str, Tally] = defaultdict(Tally)
    for wanted, got in zip(exact, narrowed, strict=True):
        for name in (each for each in wanted if each in got):
            found[name].add(wanted[name], got[name])
    return found


def variation(values: Iterable[Array]) -> float:
    """The energy that the best constant answer would miss. Samples lie along the first axis."""
    groups: dict[tuple[int, ...], list[Array]] = defaultdict(list)
    for value in values:
        rows = np.atleast_2d(np.nan_to_num(value.astype(np.float64), posinf=0, neginf=0))
        groups[rows.shape[1:]].append(rows)
    stacks = (np.concatenate(each) for each in groups.values())
    return sum(
        float(np.var(each, 0 if len(each) > 1 else None).mean()) * each.size for each in stacks if each.size
    )
