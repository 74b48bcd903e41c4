"""A cheaper and tighter budget for wide floats: errors to first order, added by their squares.

The whole budget adds them up in full, or takes more than twice as many of their standard deviations.
"""

import math
from collections.abc import Iterator

import numpy as np

from opdiff.core.semantics import COPYING, Function
from opdiff.core.tensors import Array, is_float
from opdiff.judge import rounding
from opdiff.judge.estimate import Estimate
from opdiff.judge.operators import Kind, Rule
from opdiff.judge.precision import LOWER_DEVIATIONS, arithmetic_of, is_narrow, rounds
from opdiff.judge.probing import Estimates, Operation
from opdiff.judge.propagation import Propagation, Uses
from opdiff.judge.sums import least_sum_error

_BILINEAR = (Function.MATMUL, Function.DENSE, Function.CONVOLUTION)
# An input is moved by so many times its error, which would otherwise round away.
STEP = 8


def needs_samples(function: Function, rule: Rule) -> bool:
    return rule.kind is Kind.FUSED and function is not Function.SOFTMAX


def through(
    context: Propagation, operation: Operation, rule: Rule, inputs: Estimates, uses: Uses
) -> Estimates | None:
    """None for an operator that needs the usual rule."""
    value, function = operation.outputs.get(0), operation.function
    radii = {slot: each.radius for slot, each in inputs.items() if each.radius is not None}
    if (
        context.narrowed
        or operation.semantics.quantized
        or operation.semantics.activation not in (None, Function.RELU)
    ):
        return None
    if value is None or len(operation.outputs) > 1 or not is_float(value.dtype) or is_narrow(value.dtype):
        return None
    if any(inputs[slot].value.dtype != value.dtype or inputs[slot].ends for slot in radii):
        return None
    if rule.kind is Kind.SUM:
        radius = _summed(operation, radii)
    elif function is Function.SOFTMAX:
        radius = _own(operation, rule) + (value * (1 - value) * radii[0] if radii else 0)
    elif not radii:
        return None
    elif function is Function.RELU:
        radius = np.fmin(np.maximum(inputs[0].value + radii[0], 0), radii[0])
    elif function in COPYING:
        floats = (slot for slot, each in inputs.items() if each.value.dtype == value.dtype)
        moved = {
            slot: np.asarray(radii.get(slot, 0) + np.zeros_like(inputs[slot].value), value.dtype)
            for slot in floats
        }
        radius = np.abs(operation.probe([moved])[0][0]) if _copies_only(operation) else None
    elif rule.kind is Kind.ELEMENTWISE:
        radius = _root_of_squares(_own(operation, rule), *_slopes(operation, radii))
    else:
        return None
    if radius is None or not np.isfinite(radius).all():
        return None
    amplitude = radius * context.sampling.amplitude(1 / LOWER_DEVIATIONS) if uses.mixed else None
    return {0: Estimate(value, np.asarray(radius), amplitude=amplitude)}


def _copies_only(operation: Operation) -> bool:
    """Whether it makes up no values, as padding by an attribute does."""
    return operation.outputs[0].size <= sum(
        each.size for each in operation.inputs.values() if rounds(each.dtype)
    )


def _own(operation: Operation, rule: Rule) -> Array:
    return rounding.forward_error(operation, 0, rule, arithmetic_of(operation.outputs[0].dtype))


def _root_of_squares(first: Array, *others: Array) -> Array:
    for each in others:
        first = np.hypot(first, each)
    return first


def _slopes(operation: Operation, radii: dict[int, Array]) -> Iterator[Array]:
    for slot, radius in radii.items():
        value = operation.inputs[slot]
        step = np.maximum(radius, np.abs(value) * arithmetic_of(value.dtype).backward) * STEP
        (moved,) = operation.probe([{slot: np.asarray(value + step, value.dtype)}])
        yield np.abs(moved[0] - operation.outputs[0]) / STEP


def _summed(operation: Operation, radii: dict[int, Array]) -> Array | None:
    value = operation.outputs[0]
    floats = [slot for slot, each in operation.inputs.items() if rounds(each.dtype)]
    factors, terms = floats[:2], floats[2:]
    if (len(floats) > 1 and operation.function not in _BILINEAR) or radii.keys() - set(factors):
        return None
    # In units of the largest, whose square neither overflows nor vanishes.
    units = {slot: float(radius.max(initial=0)) for slot, radius in radii.items()}
    if not all(0 < unit < math.inf for unit in units.values()):
        return None

    def carried(slot: int) -> Array:
        squares = {
            at: np.square(radii[at] / units[at] if at == slot else operation.inputs[at]) for at in factors
        }
        squares |= {at: np.zeros_like(operation.inputs[at]) for at in terms}
        (summed,) = operation.probe([{at: np.asarray(each, value.dtype) for at, each in squares.items()}])
        # A mean divides squares by its count twice. For a plain sum this is too little, as it may be.
        share = 1 if len(floats) > 1 else math.sqrt(value.size / max(radii[slot].size, value.size))
        return np.asarray(np.sqrt(np.abs(summed.pop(0))) * (units[slot] * share))

    return _root_of_squares(2 * least_sum_error(operation, arithmetic_of(value.dtype)), *map(carried, radii))
