"""What all kinds of operator share: backward errors, noisy samples, and adding an error of their own."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from opdiff.core.tensors import Array, DType
from opdiff.judge import rounding
from opdiff.judge.distance import gap
from opdiff.judge.estimate import Estimate, jitter
from opdiff.judge.operators import Rule
from opdiff.judge.precision import LEAST_REACH, REACH, Arithmetic, Sampling, arithmetic_of, rounds
from opdiff.judge.probing import Estimates, Operands, Operation, furthest

# The standard deviation, in units, of the difference between two roundings of one number.
ROUNDING_DEVIATION = 0.6


@dataclass(frozen=True, slots=True)
class Uses:
    """Whether a node's outputs reach an operator that mixes elements, one that jumps, or any arithmetic."""

    mixed: bool = False
    stepped: bool = False
    computed: bool = False


@dataclass(frozen=True, slots=True)
class Propagation:
    """`narrowed` is the type that the target computes wider floats in. A `lower_bound` will do, if set."""

    sampling: Sampling
    narrowed: DType | None = None
    lower_bound: bool = False
    seeds: Iterator[int] = field(default_factory=itertools.count)

    def arithmetic(self, value: Array) -> Arithmetic:
        return arithmetic_of(value.dtype, self.narrowed)

    def stored(self, estimate: Estimate) -> Estimate:
        """With the error of holding it in the narrowed type, which is none for a value that fits."""
        value = estimate.value
        if self.narrowed is None or not rounds(value.dtype) or value.dtype.itemsize <= self.narrowed.itemsize:
            return estimate
        lost = value != np.real(value).astype(self.narrowed).astype(value.dtype)
        return self.widened(
            estimate, np.where(lost, rounding.backward_error(value, self.arithmetic(value)), 0)
        )

    def widened(self, estimate: Estimate, error: Array) -> Estimate:
        """With a bound of at least `error`. Noise that it already carries stands for this error too."""
        if estimate.radius is not None:
            return replace(estimate, radius=np.maximum(estimate.radius, error), ends=None)
        if not error.any():
            return estimate
        amplitude = error * self.backward_scatter(estimate.value)
        return Estimate(estimate.value, error, amplitude=amplitude, seed=next(self.seeds))

    def backward_scatter(self, value: Array) -> float:
        """The amplitude of the noise that stands for a backward error, as a multiple of that error."""
        arithmetic = self.arithmetic(value)
        return self.sampling.amplitude(ROUNDING_DEVIATION * arithmetic.unit) / arithmetic.backward

    def loosened(self, rule: Rule, inputs: Estimates) -> Estimates:
        """The inputs that are uncertain once each float has its backward error."""
        loosened = dict(inputs)
        for slot, estimate in inputs.items():
            value = estimate.value
            # A tensor that moves in jumps keeps to its ends.
            if rule.inexact and rounds(value.dtype) and slot not in rule.exact and estimate.ends is None:
                loosened[slot] = self.widened(
                    estimate, rounding.backward_error(value, self.arithmetic(value))
                )
        return noisy_only(loosened)

    def flushable(self, inputs: Estimates) -> Estimates:
        """The inputs that are uncertain once their subnormals may be read as zeros."""
        return noisy_only(
            {
                slot: each
                if each.ends
                else self.widened(each, rounding.subnormal_part(each.value, self.arithmetic(each.value)))
                for slot, each in inputs.items()
            }
        )

    def samples(self, operation: Operation, inputs: Estimates) -> list[Operands]:
        unknown = any(is_unknown(estimate) for estimate in inputs.values())
        moves = (
            {slot: each.sample(number) for slot, each in inputs.items()}
            for number in range(self.sampling.count)
        )
        return operation.probe(moves, invents_nan=unknown)

    def reach(self, result: Estimate) -> Array:
        """The bound on a tensor's error that its samples give; see `Sampling`."""
        value, samples = result.value, result.samples or ()
        largest = furthest(value, samples)
        if not rounds(value.dtype):
            return np.asarray(REACH * largest)
        # As shares of the largest, whose squares cannot overflow or vanish.
        squares = sum(np.square(gap(value, each) / largest) for each in samples)
        times = np.sqrt(squares / len(samples)) * (self.sampling.quantile / self.sampling.gain)
        return np.asarray(largest * np.fmin(np.maximum(times, LEAST_REACH), REACH))

    def allow_flushing(self, results: Estimates) -> None:
        for result in results.values():
            if rounds(result.value.dtype):
                flushed = rounding.subnormal_part(result.value, self.arithmetic(result.value))
                result.radius = larger(result.radius, flushed)

    def add(self, result: Estimate, bound: Array, deviation: Array, uses: Uses) -> None:
        result.radius = np.asarray(bound if result.radius is None else result.radius + bound)
        if not uses.mixed:
            return
        amplitude = deviation * self.sampling.amplitude(1)
        if result.samples is None:
            result.amplitude = amplitude if result.amplitude is None else result.amplitude + amplitude
        else:
            seed = next(self.seeds)
            result.samples = [
                jitter(each, amplitude, seed, number) for number, each in enumerate(result.samples)
            ]


def noisy_only(estimates: Estimates) -> Estimates:
    return {slot: each for slot, each in estimates.items() if each.noisy}


def larger(first: Array | None, second: Array) -> Array:
    return second if first is None else np.asarray(np.maximum(first, second))


def is_unknown(estimate: Estimate) -> bool:
    radius = estimate.radius
    return radius is not None and radius.dtype.kind != "O" and bool(np.isinf(radius).any())


def ends_of(value: Array, probes: list[Array]) -> tuple[Array, Array]:
    low = high = value
    for probe in probes:
        low, high = np.where(probe < low, probe, low), np.where(probe > high, probe, high)
    return low, high


def with_samples(results: Estimates, samples: list[Operands]) -> Estimates:
    for slot, result in results.items():
        result.samples = [each[slot] for each in samples]
    return results


def spread_unknown(inputs: Estimates, results: Estimates) -> None:
    """An elementwise result of a value that may be anything may be anything."""
    for estimate in filter(is_unknown, inputs.values()):
        for result in results.values():
            if (
                estimate.radius is not None
                and result.radius is not None
                and _fits(estimate.value, result.value)
            ):
                result.radius, result.ends = np.where(np.isinf(estimate.radius), np.inf, result.radius), None


def _fits(operand: Array, result: Array) -> bool:
    sizes = zip(operand.shape[::-1], result.shape[::-1], strict=False)
    return operand.ndim <= result.ndim and all(size in (1, whole) for size, whole in sizes)
