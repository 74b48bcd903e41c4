"""One operator's part in the budget: carrying its inputs' errors through it, and adding its own.

Bounds go through elementwise and moving operators as intervals. Where elements are mixed, intervals would
explode, so noisy samples are carried along as well, and their spread gives the bound there.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from opdiff.core.tensors import Array, DType, as_sequence, is_sequence
from opdiff.judge import rounding
from opdiff.judge.distance import gap
from opdiff.judge.estimate import Estimate, jitter, magnitude, noise, widen
from opdiff.judge.operators import Kind, Rule, plain_name
from opdiff.judge.precision import DEVIATIONS, REACH, Arithmetic, Sampling, arithmetic_of, rounds
from opdiff.judge.probing import Estimates, Operation, Values, at_corners, furthest, together
from opdiff.judge.ranks import rank
from opdiff.judge.sums import sum_error

# The standard deviation, in units, of the difference between two roundings of one number.
ROUNDING_DEVIATION = 0.6
PERIODIC = ("sin", "cos", "tan")
REMAINDERS = ("mod", "floormod", "truncatemod")


@dataclass(frozen=True, slots=True)
class Uses:
    """Whether a node's outputs reach an operator that mixes elements, one that jumps, or any arithmetic."""

    mixed: bool = False
    stepped: bool = False
    computed: bool = False


@dataclass(frozen=True, slots=True)
class Propagation:
    """`narrowed` is the type that the target computes wider floats in."""

    sampling: Sampling
    narrowed: DType | None = None
    seeds: Iterator[int] = field(default_factory=itertools.count)

    def through(self, operation: Operation, rule: Rule, inputs: Estimates, uses: Uses) -> Estimates:
        """`inputs` leaves out the pinned ones."""
        opaque = any(value.dtype.kind == "O" for value in operation.outputs.values())
        match rule.kind:
            case Kind.SUM | Kind.FUSED:
                return self._mix(operation, rule, inputs, uses)
            case _ if opaque:
                return self._mix(operation, Rule(Kind.FUSED), inputs, uses)
            case Kind.MOVE:
                return self._move(operation, inputs, uses)
            case Kind.RANK:
                results = rank(operation, self._at_a_jump(inputs[0]))
                return self._jumped(operation, inputs, results, uses)
            case Kind.CAST if rounds(operation.outputs[0].dtype):
                return {0: self._cast(operation, inputs[0], uses)}
            case Kind.STEP | Kind.CAST:
                return self._step(operation, rule, inputs, uses)
            case _:
                return self._elementwise(operation, rule, inputs, uses)

    def arithmetic(self, value: Array) -> Arithmetic:
        return arithmetic_of(value.dtype, self.narrowed)

    def stored(self, estimate: Estimate) -> Estimate:
        """With the error of holding it in the narrowed type, which is none for a value that fits."""
        value = estimate.value
        if self.narrowed is None or not rounds(value.dtype) or value.dtype.itemsize <= self.narrowed.itemsize:
            return estimate
        lost = value != np.real(value).astype(self.narrowed).astype(value.dtype)
        return self._widened(
            estimate, np.where(lost, rounding.backward_error(value, self.arithmetic(value)), 0)
        )

    def _widened(self, estimate: Estimate, error: Array) -> Estimate:
        """With a bound of at least `error`. Noise that it already carries stands for this error too."""
        if estimate.radius is not None:
            return replace(estimate, radius=np.maximum(estimate.radius, error), ends=None)
        if not error.any():
            return estimate
        amplitude = error * self._backward_scatter(estimate.value)
        return Estimate(estimate.value, error, amplitude=amplitude, seed=next(self.seeds))

    def _backward_scatter(self, value: Array) -> float:
        """The amplitude of the noise that stands for a backward error, as a multiple of that error."""
        arithmetic = self.arithmetic(value)
        return self.sampling.amplitude(ROUNDING_DEVIATION * arithmetic.unit) / arithmetic.backward

    def _loosened(self, rule: Rule, inputs: Estimates) -> Estimates:
        """The inputs that are uncertain once each float has its backward error."""
        loosened = dict(inputs)
        for slot, estimate in inputs.items():
            value = estimate.value
            # A tensor that moves in jumps keeps to its ends.
            if rule.inexact and rounds(value.dtype) and slot not in rule.exact and estimate.ends is None:
                loosened[slot] = self._widened(
                    estimate, rounding.backward_error(value, self.arithmetic(value))
                )
        return _noisy(loosened)

    def _at_a_jump(self, estimate: Estimate) -> Estimate:
        value = estimate.value
        exact = Estimate(value) if estimate.representable else estimate
        if not rounds(value.dtype) or exact.ends is not None:
            return exact
        return self._widened(self.stored(exact), rounding.subnormal_part(value, self.arithmetic(value)))

    def _samples(self, operation: Operation, inputs: Estimates) -> list[Values]:
        unknown = any(_is_unknown(estimate) for estimate in inputs.values())
        return [
            operation.probe({slot: each.sample(number) for slot, each in inputs.items()}, invents_nan=unknown)
            for number in range(self.sampling.count)
        ]

    def _move(self, operation: Operation, inputs: Estimates, uses: Uses) -> Estimates:
        results = {slot: Estimate(value) for slot, value in operation.outputs.items()}
        noisy = _noisy(inputs)
        if plain_name(operation.node.op).startswith(("max", "min", "reducem", "relu", "clip")):
            self._allow_flushing(results)
        if not noisy:
            return results
        probes = [operation.probe(moved, invents_nan=True) for moved in together(noisy)]
        for slot, result in results.items():
            result.radius = _larger(result.radius, furthest(result.value, (probe[slot] for probe in probes)))
            result.representable = all(each.representable for each in noisy.values())
            if any(each.ends is not None for each in noisy.values()):
                result.ends = _ends(result.value, [probe[slot] for probe in probes])
        if not uses.mixed:
            return results
        grows = _size(results) > _size(noisy)
        if grows or any(each.amplitude is None for each in noisy.values()):
            return _with_samples(results, self._samples(operation, noisy))
        # Noise is drawn after the move, so that a lookup draws none for the rest of its table.
        spread = {slot: Estimate(each.value, each.amplitude) for slot, each in noisy.items()}
        probes = [operation.probe(moved) for moved in together(spread)]
        for slot, result in results.items():
            if rounds(result.value.dtype):
                result.amplitude = furthest(result.value, (probe[slot] for probe in probes))
        return results

    def _allow_flushing(self, results: Estimates) -> None:
        for result in results.values():
            if rounds(result.value.dtype):
                flushed = rounding.subnormal_part(result.value, self.arithmetic(result.value))
                result.radius = _larger(result.radius, flushed)

    def _cast(self, operation: Operation, source: Estimate, uses: Uses) -> Estimate:
        value = operation.outputs[0]
        result = Estimate(value, representable=source.representable)
        if source.value.dtype.kind == "O":
            return result
        if not rounds(source.value.dtype):
            probes = [operation.probe({0: edge})[0] for edge in source.edges()] if source.noisy else []
            if probes:
                result.radius, result.ends = furthest(value, probes), _ends(value, probes)
            # C lets an integer that falls between two floats become either.
            between = np.real(value).astype(np.float64) != source.value.astype(np.float64)
            if between.any():
                ulp = magnitude(value) * 2 * arithmetic_of(value.dtype).unit
                result.radius, result.ends = _larger(result.radius, np.where(between, ulp, 0)), None
        elif value.dtype.itemsize > source.value.dtype.itemsize or value.dtype == source.value.dtype:
            result.radius, result.amplitude = source.radius, source.amplitude
        else:
            self._narrow(result, operation, source, uses)
        if uses.mixed and source.noisy and result.amplitude is None:
            result.samples = [each[0] for each in self._samples(operation, {0: source})]
        self._allow_flushing({0: result})
        return result

    def _narrow(self, result: Estimate, operation: Operation, source: Estimate, uses: Uses) -> None:
        value = result.value
        if source.noisy and not source.representable:
            result.radius = furthest(value, (operation.probe({0: edge})[0] for edge in source.edges()))
        if uses.computed and source.value.dtype.kind != "c":
            # What reads the result may read the wider value in its place.
            lost = gap(source.value, np.real(value).astype(source.value.dtype))
            result.radius = lost if result.radius is None else result.radius + lost
            result.amplitude = self.sampling.amplitude(1) * lost
            if source.radius is not None:
                result.amplitude = np.where(
                    lost > source.radius, result.amplitude, result.radius * self.sampling.gain
                )
        result.representable = False

    def _step(self, operation: Operation, rule: Rule, inputs: Estimates, uses: Uses) -> Estimates:
        inputs = {
            slot: self._at_a_jump(each) if slot not in rule.exact else each for slot, each in inputs.items()
        }
        exact = not rule.inexact or rounding.divides_exactly(operation)
        noisy = _noisy(inputs) if exact else self._loosened(rule, inputs)
        probes = [probe for group in at_corners(operation, noisy) for probe in group] if noisy else []
        name = plain_name(operation.node.op)
        if noisy and name in ("equal", "notequal"):
            probes.append(_made_equal(operation, noisy))
        results = {slot: Estimate(value) for slot, value in operation.outputs.items()}
        for slot, result in results.items():
            if probes:
                result.ends = _ends(result.value, [probe[slot] for probe in probes])
                result.radius = furthest(result.value, result.ends)
            if rounds(result.value.dtype) and rule.floor_ulps and (noisy or name not in REMAINDERS):
                own = rounding.forward_error(operation, slot, rule, self.arithmetic(result.value))
                if name in REMAINDERS:
                    # Just short of the edge that lies past a jump, the remainder is further off still.
                    own = own + sum(each.radius for each in noisy.values() if each.radius is not None) * 2
                result.radius, result.ends = own + (0 if result.radius is None else result.radius), None
        _spread_unknown(noisy, results)
        return self._jumped(operation, noisy, results, uses)

    def _jumped(self, operation: Operation, inputs: Estimates, results: Estimates, uses: Uses) -> Estimates:
        """Adds samples in which every element that may jump does, at least once."""
        noisy = _noisy(inputs)
        if not (
            uses.mixed
            and noisy
            and any(each.radius is not None and each.radius.any() for each in results.values())
        ):
            return results
        for result in _with_samples(results, self._samples(operation, noisy)).values():
            if result.samples is not None:
                still = furthest(result.value, result.samples) == 0
                for number, edge in enumerate(result.edges()[:2]):
                    result.samples[number] = np.where(still, edge, result.samples[number])
        return results

    def _elementwise(self, operation: Operation, rule: Rule, inputs: Estimates, uses: Uses) -> Estimates:
        carried = _noisy(inputs)
        noisy = self._loosened(rule, inputs)
        groups = at_corners(operation, noisy) if noisy else []
        samples = self._samples(operation, noisy) if uses.mixed and carried else None
        representable = (
            uses.stepped
            and self.narrowed is None
            and all(each.representable for each in carried.values())
            and (not rule.inexact or rounding.is_representable(operation))
        )
        results = {}
        for slot, value in operation.outputs.items():
            result = results[slot] = Estimate(value, representable=representable)
            for probes in groups:
                reach = furthest(value, (probe[slot] for probe in probes))
                result.radius = reach if result.radius is None else result.radius + reach
            if not carried and result.radius is not None and rounds(value.dtype):
                # Only an input's own error can bring a value back into the domain, or past a pole.
                result.radius = np.where(np.isnan(value), 0, result.radius)
                result.amplitude = result.radius * self._backward_scatter(value)
            if samples:
                result.samples = [each[slot] for each in samples]
            if rule.inexact and rounds(value.dtype):
                own = rounding.forward_error(operation, slot, rule, self.arithmetic(value))
                self._add(result, own, own / DEVIATIONS, uses)
        if plain_name(operation.node.op) in PERIODIC and 0 in noisy:
            _whole_period(operation, noisy[0], results[0])
        self._allow_flushing(results)
        _spread_unknown(carried, results)
        return results

    def _mix(self, operation: Operation, rule: Rule, inputs: Estimates, uses: Uses) -> Estimates:
        floats = any(rounds(value.dtype) or is_sequence(value) for value in operation.outputs.values())
        by_formula = rule.kind is Kind.SUM and self.narrowed is None
        noisy = _noisy(inputs) if by_formula or not floats else self._loosened(rule, inputs)
        if rule.kind is Kind.FUSED and rule.floor == "rms" and 0 in noisy and not inputs[0].noisy:
            noisy[0] = self._drifting(noisy[0])
        results = {slot: Estimate(value) for slot, value in operation.outputs.items()}
        if noisy:
            for result in _with_samples(results, self._samples(operation, noisy)).values():
                reach = furthest(result.value, result.samples or ())
                result.radius = reach * REACH if result.value.dtype.kind != "O" else _scaled(reach)
        for slot, result in results.items():
            if rule.inexact and rounds(result.value.dtype):
                self._add(result, *self._mixing_error(operation, slot, rule), uses)
            elif rule.inexact and is_sequence(result.value):
                result.radius = _sequence_error(result, self.narrowed)
        if rule.inexact:
            self._allow_flushing(results)
        return results

    def _drifting(self, estimate: Estimate) -> Estimate:
        """With noise of one sign in all elements too, which a mean does not average away."""
        if estimate.amplitude is None:
            return estimate
        drifts = noise((self.sampling.count,), next(self.seeds), 0)
        samples = [
            np.asarray(widen(estimate.sample(number)) + drift * estimate.amplitude).astype(
                estimate.value.dtype
            )
            for number, drift in enumerate(drifts)
        ]
        return replace(estimate, samples=samples)

    def _mixing_error(self, operation: Operation, slot: int, rule: Rule) -> tuple[Array, Array]:
        """The bound on an operator's own error, and its standard deviation."""
        value = operation.outputs[slot]
        arithmetic = self.arithmetic(value)
        if rule.kind is not Kind.SUM:
            # A target that narrows its tensors still accumulates in float32.
            own = rounding.forward_error(
                operation, slot, replace(rule, terms=None) if self.narrowed else rule, arithmetic
            )
            return own, own / DEVIATIONS
        native = arithmetic_of(value.dtype)
        summed, typical = sum_error(operation, native)
        last = magnitude(value) * arithmetic.relative(rule.ulps)
        # Wide types can afford twice the bound, and the backward error of an elementwise operator.
        bound = summed if native.narrow else 2 * summed + native.backward * typical
        return bound + last, (summed + last) / DEVIATIONS

    def _add(self, result: Estimate, bound: Array, deviation: Array, uses: Uses) -> None:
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


def _noisy(estimates: Estimates) -> Estimates:
    return {slot: each for slot, each in estimates.items() if each.noisy}


def _size(estimates: Estimates) -> int:
    return sum(each.value.size for each in estimates.values())


def _is_unknown(estimate: Estimate) -> bool:
    radius = estimate.radius
    return radius is not None and radius.dtype.kind != "O" and bool(np.isinf(radius).any())


def _larger(first: Array | None, second: Array) -> Array:
    return second if first is None else np.asarray(np.maximum(first, second))


def _scaled(reach: Array) -> Array:
    return as_sequence([_scaled(item) for item in reach]) if is_sequence(reach) else np.asarray(reach * REACH)


def _ends(value: Array, probes: list[Array]) -> tuple[Array, Array]:
    low = high = value
    for probe in probes:
        low, high = np.where(probe < low, probe, low), np.where(probe > high, probe, high)
    return low, high


def _with_samples(results: Estimates, samples: list[Values]) -> Estimates:
    for slot, result in results.items():
        result.samples = [each[slot] for each in samples]
    return results


def _made_equal(operation: Operation, noisy: Estimates) -> Values:
    """The result if the operands meet wherever their bounds overlap, which no corner would show."""
    first, second = np.broadcast_arrays(operation.inputs[0], operation.inputs[1])
    reach = sum(each.radius for each in noisy.values() if each.radius is not None)
    meet = gap(first, second) <= reach
    return {0: np.where(meet, plain_name(operation.node.op) == "equal", operation.outputs[0])}


def _whole_period(operation: Operation, source: Estimate, result: Estimate) -> None:
    """Between two edges that are far apart lie a peak, or a pole of the tangent."""
    if source.radius is None or result.radius is None or result.value.dtype.kind == "c":
        return
    if plain_name(operation.node.op) == "tan":
        result.radius = np.where(
            source.radius * np.maximum(magnitude(result.value), 1) > 0.7, np.inf, result.radius
        )
    elif source.radius.max(initial=0) > 2**-10:
        curved = np.minimum(result.radius + np.square(source.radius) / 2, 2)
        result.radius = np.where(source.radius > 1, 2, np.maximum(curved, result.radius))


def _spread_unknown(inputs: Estimates, results: Estimates) -> None:
    """An elementwise result of a value that may be anything may be anything."""
    for estimate in filter(_is_unknown, inputs.values()):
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


def _sequence_error(result: Estimate, narrowed: DType | None) -> Array:
    items = []
    for index, item in enumerate(result.value):
        carried = np.zeros(item.shape) if result.radius is None else result.radius[index]
        items.append(
            carried + rounding.generic_error(item, arithmetic_of(item.dtype, narrowed))
            if rounds(item.dtype)
            else carried
        )
    return as_sequence(items)
