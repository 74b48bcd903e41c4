"""Operators that move, cast or transform single elements, through which bounds go as intervals."""

from dataclasses import replace

import numpy as np

from opdiff.core.semantics import Function
from opdiff.core.tensors import Array
from opdiff.judge import rounding
from opdiff.judge.distance import gap
from opdiff.judge.estimate import Estimate, magnitude
from opdiff.judge.operators import Rule
from opdiff.judge.precision import DEVIATIONS, arithmetic_of, is_narrow, rounds
from opdiff.judge.probing import Estimates, Operation, at_corners, furthest, together
from opdiff.judge.propagation import (
    ROUNDING_DEVIATION,
    Propagation,
    Uses,
    ends_of,
    larger,
    noisy_only,
    spread_unknown,
    with_samples,
)

PERIODIC = (Function.SIN, Function.COS, Function.TAN)
# Some of these have a pole or the end of their domain at 1 or -1, past which an edge shows nothing.
ENDING_AT_ONE = (Function.INVERSE_TRIGONOMETRIC, Function.LOG1P)
# These compare, which is arithmetic, so they may flush subnormals.
SELECTING = (Function.MIN_MAX, Function.RELU, Function.CLIP)
MERGING = (Function.ADD, Function.SUBTRACT)
# WebNN's 1 ulp, and the reference's own rounding.
NARROW_PRODUCT_ULPS = 1.5


def move(context: Propagation, operation: Operation, inputs: Estimates, uses: Uses) -> Estimates:
    results = {slot: Estimate(value) for slot, value in operation.outputs.items()}
    noisy = noisy_only(inputs)
    if operation.function in SELECTING:
        context.allow_flushing(results)
    if not noisy:
        return results
    probes = operation.probe(together(noisy), invents_nan=True)
    for slot, result in results.items():
        result.radius = larger(result.radius, furthest(result.value, (probe[slot] for probe in probes)))
        result.representable = all(each.representable for each in noisy.values())
        if any(each.ends is not None for each in noisy.values()):
            result.ends = ends_of(result.value, [probe[slot] for probe in probes])
    if not uses.mixed:
        return results
    grows = _size(results) > _size(noisy)
    if grows or any(each.amplitude is None for each in noisy.values()):
        return with_samples(results, context.samples(operation, noisy))
    # Noise is drawn after the move, so that a lookup draws none for the rest of its table.
    spread = {slot: Estimate(each.value, each.amplitude) for slot, each in noisy.items()}
    probes = operation.probe(together(spread))
    for slot, result in results.items():
        if rounds(result.value.dtype):
            result.amplitude = furthest(result.value, (probe[slot] for probe in probes))
    return results


def elementwise(
    context: Propagation, operation: Operation, rule: Rule, inputs: Estimates, uses: Uses
) -> Estimates:
    carried = noisy_only(inputs)
    if uses.computed and not carried and rounding.counts_exactly(operation):
        return {0: Estimate(operation.outputs[0])}
    # Moving a factor only moves the product as far. On top of its own error, 16 bits cannot spare that.
    bare = operation.function is Function.MULTIPLY and is_narrow(operation.outputs[0].dtype)
    rule = replace(rule, ulps=NARROW_PRODUCT_ULPS) if bare else rule
    noisy = context.flushable(inputs) if bare else context.loosened(rule, inputs)
    groups = at_corners(operation, noisy) if noisy else []
    samples = context.samples(operation, noisy) if uses.mixed and carried else None
    representable = (
        uses.stepped
        and context.narrowed is None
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
            result.amplitude = result.radius * context.backward_scatter(value)
        if samples:
            result.samples = [each[slot] for each in samples]
            _tighten_merge(context, operation, carried, result)
        if rule.inexact and rounds(value.dtype):
            own = rounding.forward_error(operation, slot, rule, context.arithmetic(value))
            usual = rounding.usual_error(operation, slot, rule, context.arithmetic(value), own)
            share = ROUNDING_DEVIATION / (2 * rule.ulps) if bare else 1 / DEVIATIONS
            context.add(result, own, usual * share, uses)
    if operation.function in PERIODIC and 0 in noisy:
        _whole_period(operation, noisy[0], results[0])
    if operation.function in ENDING_AT_ONE and 0 in carried:
        _up_to_one(operation, carried[0], results[0])
    context.allow_flushing(results)
    spread_unknown(carried, results)
    return results


def cast(context: Propagation, operation: Operation, source: Estimate, uses: Uses) -> Estimate:
    value = operation.outputs[0]
    result = Estimate(value, representable=source.representable)
    if source.value.dtype.kind == "O":
        return result
    if not rounds(source.value.dtype):
        probes = _at_edges(operation, source) if source.noisy else []
        if probes:
            result.radius, result.ends = furthest(value, probes), ends_of(value, probes)
        # C lets an integer that falls between two floats become either.
        between = np.real(value).astype(np.float64) != source.value.astype(np.float64)
        if between.any():
            ulp = magnitude(value) * 2 * arithmetic_of(value.dtype).unit
            result.radius, result.ends = larger(result.radius, np.where(between, ulp, 0)), None
    elif value.dtype.itemsize > source.value.dtype.itemsize or value.dtype == source.value.dtype:
        result.radius, result.amplitude = source.radius, source.amplitude
    else:
        _narrow(context, result, operation, source, uses)
    if uses.mixed and source.noisy and result.amplitude is None:
        result.samples = [each[0] for each in context.samples(operation, {0: source})]
    context.allow_flushing({0: result})
    return result


def _narrow(
    context: Propagation, result: Estimate, operation: Operation, source: Estimate, uses: Uses
) -> None:
    value = result.value
    if source.noisy and not source.representable:
        result.radius = furthest(value, _at_edges(operation, source))
    if uses.computed and source.value.dtype.kind != "c":
        # What reads the result may read the wider value in its place.
        lost = gap(source.value, np.real(value).astype(source.value.dtype))
        inherited = result.radius if source.radius is None else larger(result.radius, source.radius)
        result.radius = lost if inherited is None else inherited + lost
        result.amplitude = context.sampling.amplitude(1) * lost
        if source.radius is not None:
            result.amplitude = np.where(
                lost > source.radius, result.amplitude, result.radius * context.sampling.gain
            )
    result.representable = False


def _at_edges(operation: Operation, source: Estimate) -> list[Array]:
    return [each[0] for each in operation.probe({0: edge} for edge in source.edges())]


def _size(estimates: Estimates) -> int:
    return sum(each.value.size for each in estimates.values())


def _tighten_merge(context: Propagation, operation: Operation, carried: Estimates, result: Estimate) -> None:
    """Intervals would pile up along a residual stream, so where two branches meet the samples set a limit."""
    radii = [each.radius for each in carried.values() if each.samples is not None and each.radius is not None]
    if len(radii) == 2 and result.radius is not None and operation.function in MERGING:
        sampled = context.reach(result)
        result.radius = np.minimum(result.radius, np.maximum(sampled, np.minimum(*radii)))


def _up_to_one(operation: Operation, source: Estimate, result: Estimate) -> None:
    value = source.value
    if value.dtype.kind != "c" and (reaches := np.abs(magnitude(value) - 1) <= source.radius).any():
        (probe,) = operation.probe([{0: np.where(reaches, np.sign(value), value)}])
        result.radius = larger(result.radius, gap(result.value, probe[0]))


def _whole_period(operation: Operation, source: Estimate, result: Estimate) -> None:
    """Between two edges that are far apart lie a peak, or a pole of the tangent."""
    if source.radius is None or result.radius is None or result.value.dtype.kind == "c":
        return
    if operation.function is Function.TAN:
        centre = source.value.astype(np.float64)
        # The edges are rounded, outwards or inwards.
        ends = (
            *(each.astype(np.float64) for each in source.edges()),
            centre - source.radius,
            centre + source.radius,
        )
        branches = np.array([np.floor(each / np.pi + 0.5) for each in ends])
        spans = (branches != branches[0]).any(0) & np.isfinite(centre)
        result.radius = np.where(spans, np.inf, result.radius)
    elif source.radius.max(initial=0) > 2**-10:
        curved = np.minimum(result.radius + np.square(source.radius) / 2, 2)
        result.radius = np.where(source.radius > 1, 2, np.maximum(curved, result.radius))
