"""Results that the specifications leave undefined, where any value is right."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from opdiff.core.semantics import Function, Open
from opdiff.core.tensors import Array, is_float, is_integer
from opdiff.judge.probing import Operation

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


def undefined_elements(operation: Operation) -> Array | None:
    """A mask for the first output, if it has any."""
    conditions = operation.semantics.open
    if not conditions or 0 not in operation.outputs:
        return None
    mask = np.asarray(False)
    for condition, check in _CHECKS:
        if condition in conditions:
            mask = mask | check(operation)
    return np.broadcast_to(mask, operation.outputs[0].shape) if mask.any() else None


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


# Each gives a mask for the first output.
_CHECKS: tuple[tuple[Open, Callable[[Operation], Any]], ...] = (
    (Open.OVERFLOW, _overflow),
    (Open.DIVISION_BY_ZERO, _division_by_zero),
    (Open.SHIFT_PAST_WIDTH, _shift_past_the_width),
    (Open.CAST_OUT_OF_RANGE, _cast_out_of_range),
    (Open.NO_TERMS, lambda operation: operation.inputs[0].size == 0),
)
