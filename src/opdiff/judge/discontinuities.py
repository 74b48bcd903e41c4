"""Discontinuities, where an element may go either way only if its input's bound reaches the jump."""

import numpy as np

from opdiff.core.semantics import Function
from opdiff.judge import rounding
from opdiff.judge.choices import Choices
from opdiff.judge.distance import gap
from opdiff.judge.estimate import Estimate
from opdiff.judge.operators import Rule
from opdiff.judge.precision import rounds
from opdiff.judge.probing import Estimates, Operands, Operation, at_corners, furthest
from opdiff.judge.propagation import Propagation, Uses, ends_of, noisy_only, spread_unknown, with_samples
from opdiff.judge.ranks import in_windows, rank

_QUANTIZING = (Function.QUANTIZE, Function.QUANTIZE_TO_RANGE, Function.FAKE_QUANTIZE)


def step(context: Propagation, operation: Operation, rule: Rule, inputs: Estimates, uses: Uses) -> Estimates:
    inputs = {
        slot: _at_a_jump(context, each) if slot not in rule.exact else each for slot, each in inputs.items()
    }
    exact = not rule.inexact or rounding.divides_exactly(operation)
    if not exact and (offset := rounding.quantizer_offset(operation)):
        error = 4 * context.arithmetic(inputs[0].value).unit * offset
        inputs[0] = context.widened(inputs[0], np.full(inputs[0].value.shape, error))
    noisy = noisy_only(inputs) if exact else context.loosened(rule, inputs)
    probes = [probe for group in at_corners(operation, noisy) for probe in group] if noisy else []
    remainder = operation.function is Function.REMAINDER
    if noisy and operation.function in (Function.EQUAL, Function.NOT_EQUAL):
        probes.append(_made_equal(operation, noisy))
    results = {slot: Estimate(value) for slot, value in operation.outputs.items()}
    for slot, result in results.items():
        if probes:
            result.ends = ends_of(result.value, [probe[slot] for probe in probes])
            result.radius = furthest(result.value, result.ends)
        if rounds(result.value.dtype) and rule.floor_ulps and (noisy or not remainder):
            own = rounding.forward_error(operation, slot, rule, context.arithmetic(result.value))
            if remainder:
                # Just short of the edge that lies past a jump, the remainder is further off still.
                own = own + sum(each.radius for each in noisy.values() if each.radius is not None) * 2
            result.radius, result.ends = own + (0 if result.radius is None else result.radius), None
    spread_unknown(noisy, results)
    return _jumped(context, operation, noisy, results, uses)


def ranked(context: Propagation, operation: Operation, inputs: Estimates, uses: Uses) -> dict[int, Choices]:
    results = rank(operation, _at_a_jump(context, inputs[0]))
    bounded = {slot: each[0] for slot, each in results.items() if each[0].noisy}
    _jumped(context, operation, inputs, bounded, uses)
    return results


def pooled_indices(context: Propagation, operation: Operation, source: Estimate) -> dict[int, Choices]:
    """The second output of a pooled maximum, if it has one."""
    if operation.function is not Function.MIN_MAX or 1 not in operation.outputs:
        return {}
    choices = in_windows(operation, _at_a_jump(context, source))
    return {1: choices} if choices else {}


def _at_a_jump(context: Propagation, estimate: Estimate) -> Estimate:
    value = estimate.value
    exact = Estimate(value) if estimate.representable else estimate
    if not rounds(value.dtype) or exact.ends is not None:
        return exact
    return context.widened(context.stored(exact), rounding.subnormal_part(value, context.arithmetic(value)))


def _jumped(
    context: Propagation, operation: Operation, inputs: Estimates, results: Estimates, uses: Uses
) -> Estimates:
    """Adds samples in which every element that may jump does, at least once."""
    noisy = noisy_only(inputs)
    if not (
        uses.mixed
        and noisy
        and any(each.radius is not None and each.radius.any() for each in results.values())
    ):
        return results
    for result in with_samples(results, context.samples(operation, noisy)).values():
        if result.samples is not None:
            # Equal numbers at a jump all go one way. A quantizer's elements are too many and too unlike for
            # that.
            still = furthest(result.value, result.samples) == 0 if operation.function in _QUANTIZING else True
            for number, edge in enumerate(result.edges()[:2]):
                result.samples[number] = np.where(still, edge, result.samples[number])
    return results


def _made_equal(operation: Operation, noisy: Estimates) -> Operands:
    """The result if the operands meet wherever their bounds overlap, which no corner would show."""
    first, second = np.broadcast_arrays(operation.inputs[0], operation.inputs[1])
    reach = sum(each.radius for each in noisy.values() if each.radius is not None)
    meet = gap(first, second) <= reach
    return {0: np.where(meet, operation.function is Function.EQUAL, operation.outputs[0])}
