"""Operators that mix elements. Intervals would explode here, so noisy samples give the bound."""

from dataclasses import replace

import numpy as np

from opdiff.core.semantics import Function
from opdiff.core.tensors import Array, DType, as_sequence, is_sequence
from opdiff.judge import rounding
from opdiff.judge.estimate import Estimate, magnitude, noise, widen
from opdiff.judge.operators import Kind, Rule
from opdiff.judge.precision import DEVIATIONS, LOWER_DEVIATIONS, REACH, arithmetic_of, rounds
from opdiff.judge.probing import Estimates, Operation, furthest
from opdiff.judge.propagation import Propagation, Uses, is_unknown, noisy_only, with_samples
from opdiff.judge.sums import sum_error


def mix(context: Propagation, operation: Operation, rule: Rule, inputs: Estimates, uses: Uses) -> Estimates:
    floats = any(rounds(value.dtype) or is_sequence(value) for value in operation.outputs.values())
    if operation.function is Function.CONTROL_FLOW:
        # Counters and bounds decide which branch runs, and nothing rounds them.
        rule = replace(
            rule,
            exact=tuple(
                slot
                for slot, each in inputs.items()
                if rounds(each.value.dtype) and rounding.are_short(each.value)
            ),
        )
    by_formula = rule.kind is Kind.SUM and context.narrowed is None
    noisy = noisy_only(inputs) if by_formula or not floats else context.loosened(rule, inputs)
    if rule.kind is Kind.FUSED and rule.floor == "rms" and 0 in noisy and not inputs[0].noisy:
        noisy[0] = _drifting(context, noisy[0])
    if (places := operation.semantics.coordinates) and places.position in noisy:
        given = inputs[places.position]
        if not given.noisy or given.representable:
            exact = rounding.exact_coordinates(operation, context.arithmetic(given.value))
            noisy[places.position] = noisy[places.position].filled(exact, given.value)
    results = {slot: Estimate(value) for slot, value in operation.outputs.items()}
    if noisy:
        for result in with_samples(results, context.samples(operation, noisy)).values():
            opaque = result.value.dtype.kind == "O"
            result.radius = (
                _scaled(furthest(result.value, result.samples or ())) if opaque else context.reach(result)
            )
            if context.lower_bound and uses.computed and not opaque:
                # Later nodes read it as so many deviations, and any more would compound at each layer.
                share = min(LOWER_DEVIATIONS / context.sampling.quantile, 1)
                result.radius = np.asarray(result.radius * share)
        _spread_unbounded(operation, noisy, results)
    for slot, result in results.items():
        if rule.inexact and rounds(result.value.dtype):
            context.add(result, *_mixing_error(context, operation, slot, rule), uses)
        elif rule.inexact and is_sequence(result.value):
            result.radius = _sequence_error(result, context.narrowed)
    if rule.inexact:
        context.allow_flushing(results)
    return results


def _spread_unbounded(operation: Operation, inputs: Estimates, results: Estimates) -> None:
    """Samples stay finite beside a pole, but what is computed from an element with no bound has none."""
    marked = {
        slot: each.filled(np.isinf(each.radius), np.nan).value
        for slot, each in inputs.items()
        if each.radius is not None and rounds(each.value.dtype) and is_unknown(each)
    }
    for probe in operation.probe([marked], invents_nan=True) if marked else ():
        for slot, result in results.items():
            if result.radius is not None and rounds(result.value.dtype):
                result.radius = np.where(np.isnan(probe[slot]), np.inf, result.radius)


def _drifting(context: Propagation, estimate: Estimate) -> Estimate:
    """With noise of one sign in all elements too, which a mean does not average away."""
    if estimate.amplitude is None:
        return estimate
    drifts = noise((context.sampling.count,), next(context.seeds), 0)
    samples = [
        np.asarray(widen(estimate.sample(number)) + drift * estimate.amplitude).astype(estimate.value.dtype)
        for number, drift in enumerate(drifts)
    ]
    return replace(estimate, samples=samples)


def _mixing_error(context: Propagation, operation: Operation, slot: int, rule: Rule) -> tuple[Array, Array]:
    """The bound on an operator's own error, and its standard deviation."""
    value = operation.outputs[slot]
    arithmetic = context.arithmetic(value)
    if rule.kind is not Kind.SUM:
        # A target that narrows its tensors still accumulates in float32.
        widens = arithmetic.narrow and not arithmetic_of(value.dtype).narrow
        own = rounding.forward_error(
            operation, slot, replace(rule, terms=None) if widens else rule, arithmetic
        )
        return own, own / DEVIATIONS
    native = arithmetic_of(value.dtype)
    summed, typical = sum_error(operation, native)
    last = magnitude(value) * arithmetic.relative(rule.ulps)
    # Wide types can afford twice the bound, and the backward error of an elementwise operator.
    bound = summed if native.narrow else 2 * summed + native.backward * typical
    del typical
    return bound + last, (summed + last) / DEVIATIONS


def _scaled(reach: Array) -> Array:
    return as_sequence([_scaled(item) for item in reach]) if is_sequence(reach) else np.asarray(reach * REACH)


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
