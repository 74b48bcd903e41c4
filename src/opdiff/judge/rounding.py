"""An operator's own error: backward on its inputs, and forward on its outputs."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opdiff.core.semantics import Function, Number
from opdiff.core.tensors import Array
from opdiff.judge.blockwise import blockwise
from opdiff.judge.estimate import magnitude, root_mean_square, widen
from opdiff.judge.operators import GENERIC, RULES, Kind, Rule
from opdiff.judge.precision import Arithmetic, arithmetic_of, rounds
from opdiff.judge.probing import Operation
from opdiff.judge.sums import ONE_SIGN

# WebNN's absolute bound for the functions that it holds to no number of ulps.
LOOSEST = 2**-10
FADES_BELOW = 2**-8
# Even bfloat16 holds every whole number up to this.
LARGEST_COUNT = 256
USUAL_EPSILON = 1e-5
# In steps: 4 roundings in float32 of a quotient of up to 255.
NEAR_A_TIE = 4 * 255 * 2**-24
_BASIC: dict[Function, Callable[..., Any]] = {
    Function.ADD: np.add,
    Function.SUBTRACT: np.subtract,
    Function.MULTIPLY: np.multiply,
    Function.SQUARE: np.square,
}


@blockwise
def backward_error(value: Array, arithmetic: Arithmetic) -> Array:
    size = magnitude(value)
    error = np.asarray(size * arithmetic.backward)
    if (tiny := (size < arithmetic.smallest_normal) & (size > 0)).any():
        # It may be flushed. Converters to float16 also raise what would vanish to 1e-7, which is two steps.
        return np.where(tiny, np.maximum(size, 2 * arithmetic.smallest), error)
    return error


@blockwise
def subnormal_part(value: Array, arithmetic: Arithmetic) -> Array:
    """What flushing to zero would take away, which TOSA allows before and after any arithmetic."""
    size = magnitude(value)
    return np.asarray(np.where(size < arithmetic.smallest_normal, size, 0))


def forward_error(operation: Operation, slot: int, rule: Rule, arithmetic: Arithmetic) -> Array:
    result = operation.outputs[slot]
    size = magnitude(result)
    # A complex product or quotient is several real operations.
    parts = 2 if result.dtype.kind == "c" else 1
    summing = (
        ONE_SIGN * arithmetic.unit * math.sqrt(min(_terms(operation, result, rule), arithmetic.longest_sum))
    )
    error = size * (parts * arithmetic.relative(rule.ulps, rule.half_ulps) + summing)
    if rule.ulps >= RULES[Function.EXP].ulps and not arithmetic.narrow:
        # An exponential is a power of two times a factor near 1, and either may underflow first.
        error = error + np.where(size < 4 * arithmetic.smallest_normal, size, 0)
    if rule.floor_ulps:
        share = arithmetic.relative(min(rule.floor_ulps, 1) if arithmetic.narrow else rule.floor_ulps)
        if rule.floor != "rms":
            share += summing
        error = error + _floor(operation, rule, size, share, arithmetic)
    if slot == 0 and operation.function in (Function.LAYER_NORM, Function.CHANNEL_NORM):
        error = error + _of_single_elements(operation, arithmetic)
    return np.asarray(error, size.dtype)


def _of_single_elements(operation: Operation, arithmetic: Arithmetic) -> Array | float:
    """Each is its own mean, so no noise shows what scaling it before the subtraction rounds away."""
    source, result = operation.inputs[0], operation.outputs[0]
    if source.shape[-1:] != (1,) or source.shape != result.shape:
        return 0
    (moved,) = operation.probe([{0: np.asarray(source * source + 1).astype(source.dtype)}])
    if not np.array_equal(moved[0], result):
        return 0
    factor = magnitude(operation.inputs[1]).max(initial=0) if 1 in operation.inputs else 1
    return np.asarray(
        magnitude(source) * (2 * arithmetic_of(source.dtype).unit * factor / math.sqrt(USUAL_EPSILON))
    )


def near_ties(operation: Operation, slot: int) -> Array | None:
    """By how many steps a quantizer that finds its own range may differ. Samples can miss an exact tie."""
    source = widen(operation.inputs[0])
    scale = next((widen(each) for each in operation.outputs.values() if rounds(each.dtype)), None)
    if scale is None or scale.size != 1:
        return None
    values, lowest = (
        np.abs(each / scale.item() % 1 - 0.5) < NEAR_A_TIE for each in (source, source.min(initial=0))
    )
    is_data = slot == 0 and operation.outputs[0].shape == source.shape
    steps = np.zeros(operation.outputs[slot].shape, np.float32) + lowest + (values if is_data else 0)
    return np.asarray(steps) if steps.any() else None


def usual_error(operation: Operation, slot: int, rule: Rule, arithmetic: Arithmetic, bound: Array) -> Array:
    """The error that noise is drawn from. `half_ulps` bound a kernel's worst element, and not all at once."""
    if not (rule.half_ulps and arithmetic.narrow):
        return bound
    return forward_error(operation, slot, replace(rule, half_ulps=0), arithmetic)


def generic_error(value: Array, arithmetic: Arithmetic) -> Array:
    """The forward error of an operator of which nothing is known."""
    size = magnitude(value)
    floor = arithmetic.relative(GENERIC.floor_ulps) * root_mean_square(size)
    return np.asarray(size * arithmetic.relative(GENERIC.ulps) + floor)


def _floor(operation: Operation, rule: Rule, size: Array, share: float, arithmetic: Arithmetic) -> Any:
    first = operation.inputs.get(0, size)
    first = first if rounds(first.dtype) else size
    match rule.floor:
        case "one":
            return share * _height(operation)
        case "capped":
            return np.minimum(share, size * LOOSEST)
        case "fading":
            return share * min(1.0, float(size.max(initial=0)) / FADES_BELOW)
        case "growing":
            return share * (1 + magnitude(first))
        case "input":
            return share * magnitude(first)
        case "log":
            return share * size * magnitude(np.log(size))
        case "rms":
            return share * max(root_mean_square(size), rule.least_floor)
        case "offset":
            scale, offset = operation.semantics.scale, operation.semantics.offset
            return share * np.abs(_given(operation, scale) * _given(operation, offset, 0.0)).max(initial=0)
        case "peak":
            if operation.function is Function.INTERPOLATE and not arithmetic.narrow:
                # A source coordinate is rounded too, and may be as large as the axis is long.
                share += 4 * arithmetic.unit * max(first.shape, default=0)
            # A level is the lowest one plus so many steps, also where that comes to 0.
            ends = quantizer_offset(operation) if operation.function is Function.FAKE_QUANTIZE else 0
            return share * max(float(magnitude(first).max(initial=0)), float(size.max(initial=0)), ends)


def _height(operation: Operation) -> float:
    """How far below 0 an exponential unit levels off, if that is further than 1."""
    return float(max(1.0, np.abs(operation.parameter(operation.semantics.scale, 1.0)).max()))


def _terms(operation: Operation, result: Array, rule: Rule) -> float:
    source = operation.inputs.get(0, result)
    longest = max((*source.shape, *result.shape), default=1)
    match rule.terms:
        case "axis":
            return longest
        case "channel" if source.ndim > 2 and source.size:
            return max(longest, source.size / min(source.shape[1], source.shape[-1]))
        case "channel":
            return longest
        case "reduced":
            return source.size / max(result.size, 1)
    return 0


def is_representable(operation: Operation) -> bool:
    """Whether basic arithmetic gave every element without rounding, as every implementation then does."""
    function, result = operation.function, operation.outputs[0]
    operands = list(operation.inputs.values())
    if result.dtype.kind == "c" or not rounds(result.dtype):
        return False
    if function is Function.DIVIDE:
        return bool(is_power_of_two(operands[1]).all())
    if function is Function.DEQUANTIZE:
        return bool(is_power_of_two(_given(operation, operation.semantics.scale)).all())
    if function not in _BASIC:
        return False
    # Arithmetic on float32 values is exact in float64.
    short = [operand.astype(np.float32).astype(np.float64) for operand in operands]
    exact = _BASIC[function](*short)
    return all(map(np.array_equal, short, operands)) and np.array_equal(exact, widen(result))


def counts_exactly(operation: Operation) -> bool:
    """Whether it is basic arithmetic on small whole numbers, such as 1 - mask, which no rewriting rounds."""
    if operation.function not in _BASIC:
        return False
    values = (*operation.outputs.values(), *operation.inputs.values())
    # A first look at a few elements settles it for nearly every tensor.
    return all(_is_count(value.flat[:4]) for value in values) and all(map(_is_count, values))


def _is_count(value: Array) -> bool:
    if value.dtype.kind == "c":
        return False
    wide = widen(value)
    return bool(((wide == np.rint(wide)) & (np.abs(wide) <= LARGEST_COUNT)).all())


def is_power_of_two(value: Array) -> Array:
    return np.asarray(np.abs(np.frexp(value.astype(np.float64))[0]) == 0.5)


def divides_exactly(operation: Operation) -> bool:
    """Whether an operator that divides and then jumps meets its ties exactly, however it divides."""
    match operation.function:
        case Function.SOFT_THRESHOLD:
            return True
        case Function.QUANTIZE:
            return bool(is_power_of_two(_given(operation, operation.semantics.scale)).all())
        case Function.FAKE_QUANTIZE:
            return are_short(operation.inputs[0], operation.outputs[0])
        case Function.WHOLE_QUOTIENT | Function.REMAINDER:
            return are_short(*operation.inputs.values()) or bool(is_power_of_two(operation.inputs[1]).all())
    return False


def are_short(*values: Array) -> bool:
    """Whether they have so few bits that a quotient of two is either on a jump or far from one."""
    scaled = [magnitude(value) * 16 for value in values]
    return all(((each == np.rint(each)) & (each < 2**20)).all() for each in scaled)


def exact_coordinates(operation: Operation, arithmetic: Arithmetic) -> Array:
    """Those with so few bits that scaling them to the first operand's size rounds nothing, in any order."""
    places = operation.semantics.coordinates
    assert places
    value = operation.inputs[places.position]
    intervals = np.maximum(_given(operation, places.points, 2) - 1, 1)
    # Interpolating rounds the places between these, and only wide types have a budget for that.
    if not is_power_of_two(intervals).all() or (
        arithmetic.narrow and operation.function is Function.INTERPOLATE
    ):
        return np.zeros(value.shape, bool)
    largest = 2 * (magnitude(value) + 1) * max(operation.inputs[0].shape) * intervals.max()
    steps = widen(value) / (2.0 ** np.ceil(np.log2(largest)) * arithmetic.unit)
    return np.asarray(np.isfinite(steps) & (steps == np.rint(steps)))


def underflowed(operation: Operation, slot: int) -> Array:
    """The zeros of a result that may stand for a number too small for its type."""
    zeros, kind = np.asarray(operation.outputs[slot] == 0), RULES[operation.function].kind
    # A difference is exact down there, and the bound of a longer sum has room for terms that underflow.
    if kind in (Kind.STEP, Kind.SUM) or operation.function in (Function.ADD, Function.SUBTRACT):
        return np.zeros(zeros.shape, bool)
    if kind is Kind.ELEMENTWISE:
        for position in (0, 1) if operation.function is Function.MULTIPLY else (0,):
            zeros = zeros & (operation.inputs[position] != 0)
    return zeros


def quantizer_offset(operation: Operation) -> float:
    """What a quantizer may add to its input before it rounds, which costs the input its low bits."""
    if not rounds(operation.inputs[0].dtype):
        return 0.0

    def largest(parameter: Number, default: float) -> float:
        return float(np.abs(_given(operation, parameter, default)).max(initial=0))

    semantics = operation.semantics
    if operation.function is Function.QUANTIZE:
        return largest(semantics.scale, 1.0) * largest(semantics.offset, 1.0)
    return max(largest(semantics.low, 0.0), largest(semantics.high, 0.0))


def _given(operation: Operation, parameter: Number, default: float = 1.0) -> Array:
    return np.asarray(operation.parameter(parameter, default)).astype(np.float64)
