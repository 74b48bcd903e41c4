"""A tensor's right value, with what is known of where a correct implementation may put it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from opdiff.core.tensors import Array
from opdiff.judge.blockwise import blockwise
from opdiff.judge.distance import measuring_dtype
from opdiff.judge.precision import arithmetic_of, rounds

# A prime, so that the noise does not repeat along an axis.
POOL = 65537


@dataclass(slots=True)
class Estimate:
    """`radius` bounds each element's error; it is None if there is none, and infinite if anything goes.

    `samples` are values that noisy runs gave. Without them, samples are drawn on demand: within
    `amplitude` of the value, or from `ends`, the lowest and highest values of a tensor that moves in jumps.
    `representable` says that no operator so far had to round, so that a tie is a real one.
    """

    value: Array
    radius: Array | None = None
    samples: list[Array] | None = None
    amplitude: Array | None = None
    ends: tuple[Array, Array] | None = None
    representable: bool = False
    seed: int = 0

    @property
    def noisy(self) -> bool:
        return self.radius is not None

    def edges(self) -> tuple[Array, ...]:
        """The value moved as far as it may go: down and up, and sideways too if it is complex."""
        if self.radius is None:
            return (self.value,)
        if self.ends is not None:
            return self.ends
        if not rounds(self.value.dtype):
            return _integer_edges(self.value, self.radius)
        return _float_edges(self.value, self.radius)

    def sample(self, number: int) -> Array:
        if self.samples is not None:
            return self.samples[number]
        if self.radius is None:
            return self.value
        if self.amplitude is not None:
            return jitter(self.value, self.amplitude, self.seed, number)
        low, high = self.edges()[:2]
        if number < 2:
            return high if number else low
        return np.where(noise(self.value.shape, self.seed, number) > 0, high, low)

    def mapped(
        self, change: Callable[[Array], Array], errors: Callable[[Array], Array] | None = None
    ) -> "Estimate":
        """With a change to all its values, and the same one to their errors unless those have their own."""
        errors = errors or change
        return replace(
            self,
            value=change(self.value),
            radius=None if self.radius is None else errors(self.radius),
            samples=None if self.samples is None else [change(each) for each in self.samples],
            amplitude=None if self.amplitude is None else errors(self.amplitude),
            ends=None if self.ends is None else (change(self.ends[0]), change(self.ends[1])),
        )

    def filled(self, mask: Array, exact: Array | float) -> "Estimate":
        """With these values, and no error, where the mask is set."""
        if not mask.any():
            return self
        filler = np.asarray(exact).astype(self.value.dtype)
        return self.mapped(lambda each: np.where(mask, filler, each), lambda each: np.where(mask, 0, each))


def widen(value: Array) -> Array:
    return value.astype(measuring_dtype(value.dtype), copy=False)


@blockwise
def magnitude(value: Array) -> Array:
    """|value|, and 0 where it is not finite: an infinity or a NaN is not rounded."""
    size = np.abs(widen(value))
    finite = np.isfinite(size)
    return np.asarray(size) if finite.all() else np.where(finite, size, 0)


def median(values: Array) -> float:
    """Of real numbers, none of them NaN. NumPy's takes several times as long on a few, and imports much."""
    middle = ((values.size - 1) // 2, values.size // 2)
    parted = np.partition(values, middle, axis=None)
    return float(parted[middle[0]]) / 2 + float(parted[middle[1]]) / 2


def root_mean_square(size: Array) -> float:
    largest = float(size.max(initial=0))
    return largest * float(np.sqrt(np.mean(np.square(size / largest)))) if largest else 0.0


@cache
def _pool() -> Array:
    drawn = np.random.default_rng(0).uniform(-1, 1, POOL).astype(np.float32)
    return np.concatenate([drawn, drawn])


def noise(shape: tuple[int, ...], seed: int, number: int) -> Array:
    """Uniform in ±1, and the same on every machine. Cutting it from a pool is far cheaper than drawing it."""
    start = (seed * 1009 + number + 1) ** 3 * 7919 % POOL
    size = 1
    for length in shape:
        size *= length
    if size <= POOL:
        return _pool()[start : start + size].reshape(shape)
    return np.resize(_pool()[start : start + POOL], shape)


def jitter(value: Array, amplitude: Any, seed: int, number: int) -> Array:
    drawn = noise(value.shape, seed, number)
    if value.dtype.kind == "c":
        drawn = drawn + 1j * noise(value.shape, ~seed, number)
    return np.asarray(widen(value) + drawn * amplitude).astype(value.dtype, copy=False)


def _float_edges(value: Array, radius: Array) -> tuple[Array, ...]:
    wide = widen(value)
    # A step of under half an ulp would round away.
    arithmetic = arithmetic_of(value.dtype)
    least = 1.01 * arithmetic.unit * magnitude(value)
    if arithmetic.narrow:
        least = np.maximum(least, arithmetic.smallest)
    step = np.where(radius > 0, np.maximum(radius, least), 0)
    unknown = np.isinf(step)
    if unknown.any():
        wide = np.where(unknown, 0, wide)
    moved = [wide - step, wide + step]
    if value.dtype.kind == "c":
        moved += [wide - 1j * step, wide + 1j * step]
    edges = (np.asarray(each).astype(value.dtype, copy=False) for each in moved)
    return tuple(
        each if np.isfinite(each).all() else np.where(unknown, each, short_of_overflow(each, value))
        for each in edges
    )


def short_of_overflow(moved: Array, value: Array) -> Array:
    """Holds the largest floats, which masks are made of, in range when a move tips them over."""
    if value.dtype.kind == "c":
        return moved
    largest = ml_dtypes.finfo(value.dtype).max
    tipped = np.isinf(moved) & (magnitude(value) > float(largest) / 2)
    return np.where(tipped, np.copysign(largest, moved), moved)


def _integer_edges(value: Array, radius: Array) -> tuple[Array, Array]:
    if value.dtype.kind == "b":
        return np.asarray(value & (radius < 1)), np.asarray(value | (radius >= 1))
    limits = ml_dtypes.iinfo(value.dtype)
    # The limits of 64-bit types round outwards in float64.
    lowest, highest = max(limits.min, -(2**62)), min(limits.max, 2**62)
    low, high = (
        np.where(
            radius >= 1, np.clip(value.astype(np.float64) + step, lowest, highest).astype(value.dtype), value
        )
        for step in (-np.floor(radius), np.floor(radius))
    )
    return low, high


def count_distinct(values: Array) -> int:
    """Without the counts, NumPy would import its masked arrays, which takes as long as many small cases."""
    return int(np.unique(values, return_counts=True)[1].size)
