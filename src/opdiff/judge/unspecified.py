"""Results that the specifications leave open, where any value is right."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from opdiff.core.semantics import Function, Open
from opdiff.core.tensors import Array, is_float, is_integer
from opdiff.judge.distance import gap
from opdiff.judge.probing import Operands, Operation

_ELEMENTWISE: dict[Function, Callable[..., Any]] = {
    Function.ADD: np.add,
    Function.SUBTRACT: np.subtract,
    Function.MULTIPLY: np.multiply,
    Function.NEGATE: np.negative,
    Function.ABS: np.abs,
    Function.SQUARE: np.square,
    Function.POWER: np.power,
    Function.SQUARED_DIFFERENCE: lambda first, second: np.square(first - second),
    **dict.fromkeys(
        (Function.DIVIDE, Function.WHOLE_QUOTIENT), lambda first, second: np.where(second, first / second, 0)
    ),
}
_REDUCING: dict[Function, Callable[..., Any]] = {Function.SUM: np.sum, Function.PRODUCT: np.prod}


def open_elements(operation: Operation) -> Operands:
    """A mask for each output that has such elements."""
    conditions = operation.semantics.open
    if not conditions:
        return {}
    masks = _nan_in_an_ordering(operation) if Open.NAN in conditions else {}
    for condition, check in _CHECKS:
        if condition in conditions and 0 in operation.outputs:
            masks[0] = masks.get(0, np.asarray(False)) | check(operation)
    return {
        slot: np.broadcast_to(mask, operation.outputs[slot].shape)
        for slot, mask in masks.items()
        if mask.any()
    }


def _nan_in_an_ordering(operation: Operation) -> Operands:
    holding = {
        slot: value
        for slot, value in operation.inputs.items()
        if is_float(value.dtype) and np.isnan(value).any()
    }
    if not holding:
        return {}
    low, high = operation.probe(
        {slot: np.where(np.isnan(value), value.dtype.type(end), value) for slot, value in holding.items()}
        for end in (-np.inf, np.inf)
    )
    return {
        slot: (gap(low[slot], high[slot]) > 0) | (gap(low[slot], value) > 0)
        for slot, value in operation.outputs.items()
    }


def _outside(exact: Array, result: Array) -> Array:
    limits = ml_dtypes.iinfo(result.dtype)
    # float64 cannot tell the last 64-bit integers from those past them, so the very edge counts as inside.
    return np.asarray((exact < float(limits.min)) | (exact > float(limits.max)) | np.isnan(exact))


def _overflow(operation: Operation) -> Any:
    source, result = operation.inputs[0], operation.outputs[0]
    if not is_integer(result.dtype):
        return False
    if operation.function in _ELEMENTWISE:
        operands = (value.astype(np.float64) for value in operation.inputs.values())
        return _outside(_ELEMENTWISE[operation.function](*operands), result)
    if source.size <= result.size:
        return False
    exact = np.asarray(_REDUCING[operation.function](source.astype(np.float64), operation.axes()))
    return exact.size == result.size and _outside(exact.reshape(result.shape), result)


def _division_by_zero(operation: Operation) -> Any:
    return is_integer(operation.outputs[0].dtype) and operation.inputs[1].astype(np.float64) == 0


def _shift_past_the_width(operation: Operation) -> Any:
    amount = operation.inputs[1]
    return (amount < 0) | (amount >= 8 * amount.dtype.itemsize)


def _cast_out_of_range(operation: Operation) -> Any:
    source, result = operation.inputs[0], operation.outputs[0]
    if not (is_float(source.dtype) and is_integer(result.dtype)):
        return False
    whole = np.trunc(source.astype(np.float64))
    return _outside(whole, result) | (whole >= float(ml_dtypes.iinfo(result.dtype).max + 1))


def _clip_without_a_bound(operation: Operation) -> Any:
    source, semantics = operation.inputs[0], operation.semantics
    if not is_float(source.dtype):
        return False
    has_low, has_high = (operation.parameter(each) is not None for each in (semantics.low, semantics.high))
    return (np.isinf(source) & (source < 0) & (not has_low)) | (
        np.isinf(source) & (source > 0) & (not has_high)
    )


def _pool_of_minus_infinity(operation: Operation) -> Any:
    source, result = operation.inputs[0], operation.outputs[0]
    if not is_float(source.dtype) or not np.isinf(source).any():
        return False
    return result <= ml_dtypes.finfo(result.dtype).min


def _window_past_the_padding(operation: Operation) -> Any:
    window, source, result = operation.semantics.window, operation.inputs[0], operation.outputs[0]
    assert window
    mask = np.zeros(result.shape, bool)
    for axis in range(-len(window.extents), 0):
        end = (result.shape[axis] - 1) * window.strides[axis] + window.extents[axis]
        if end > source.shape[axis] + window.padding[axis]:
            np.moveaxis(mask, axis, 0)[-1:] = True
    return mask


def _resize_to_the_same_size(operation: Operation) -> Any:
    source, result = operation.inputs[0], operation.outputs[0]
    scales = operation.parameter(operation.semantics.scale)
    return scales is not None and source.shape == result.shape and bool(np.any(scales != 1))


# Each gives a mask for the first output.
_CHECKS: tuple[tuple[Open, Callable[[Operation], Any]], ...] = (
    (Open.OVERFLOW, _overflow),
    (Open.DIVISION_BY_ZERO, _division_by_zero),
    (Open.SHIFT_PAST_WIDTH, _shift_past_the_width),
    (Open.CAST_OUT_OF_RANGE, _cast_out_of_range),
    (Open.UNBOUNDED_INFINITY, _clip_without_a_bound),
    (Open.ONLY_MINUS_INFINITY, _pool_of_minus_infinity),
    (Open.WINDOW_PAST_PADDING, _window_past_the_padding),
    (Open.SAME_SIZE, _resize_to_the_same_size),
)
