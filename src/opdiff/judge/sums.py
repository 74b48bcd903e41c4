"""The rounding error of a sum of products, in any order.

WebNN allows an ulp or two for each term, and TOSA the same share of the sum of the terms' magnitudes, A.
Both are worst cases. Roundings are as good as independent, so the error of the worst order, left to right,
has a standard deviation of 0.35 A units for n terms of mixed signs, and of 0.23 √n |sum| for terms of one
sign. The bound is six such deviations of the difference between two implementations.
"""

import math

import ml_dtypes
import numpy as np

from opdiff.core.semantics import Function
from opdiff.core.tensors import Array
from opdiff.judge.blockwise import blockwise
from opdiff.judge.estimate import count_distinct, magnitude, widen
from opdiff.judge.precision import Arithmetic, rounds
from opdiff.judge.probing import Operation

MIXED_SIGNS = 3.0
ONE_SIGN = 2.0
# Where a few terms are most of A, all the others are added to a large partial sum. A then gives way to this
# times √n times the root of the terms' squares, which is a little less than A for products of normal draws.
UNEVEN = 0.6
# Adding one number over and over rounds the same way each time: up to a quarter of a unit for each term.
REPEATED = 0.5
# In fewer terms than this, their order makes no difference to the bound.
SHORT = 16
# Enough of an operand to tell whether it is sorted.
GLANCE = 64


def least_sum_error(operation: Operation, arithmetic: Arithmetic) -> Array:
    """A lower bound of `sum_error` for a wide type, from one run on the operands' magnitudes."""
    (total,) = operation.probe([{slot: _unsigned(value) for slot, value in _floats(operation).items()}])
    growth = ONE_SIGN * math.sqrt(min(_fewest_terms(operation), arithmetic.longest_sum))
    return _least_error(total[0], operation.outputs[0], growth, arithmetic.unit)


@blockwise
def _least_error(total: Array, result: Array, growth: float, unit: float) -> Array:
    return np.asarray(np.maximum(_bounded(total) * MIXED_SIGNS, magnitude(result) * growth) * unit)


def _fewest_terms(operation: Operation) -> float:
    """From the shapes: one axis of the second factor is the output's, and the others are summed over."""
    result, (first, *others) = operation.outputs[0], _floats(operation).values()
    if not others or not others[0].size:
        return 1
    if operation.function is Function.MATMUL:
        return float(min(first.shape[-1], others[0].shape[-2:][0]))
    kept = [size for size in others[0].shape if size in result.shape]
    return others[0].size / max(kept) if kept and operation.function is not Function.SUM_OF_PRODUCTS else 1


def _floats(operation: Operation) -> dict[int, Array]:
    return {slot: value for slot, value in operation.inputs.items() if rounds(value.dtype)}


def sum_error(operation: Operation, arithmetic: Arithmetic) -> tuple[Array, Array]:
    """The bound for each element of the output, and the sum of the magnitudes of a typical few terms."""
    result, operands = operation.outputs[0], _floats(operation)
    moves = (
        {slot: change(value) for slot, value in operands.items()} for change in (_unsigned, np.ones_like)
    )
    total, terms = (_bounded(each[0]) for each in operation.probe(moves))
    if len(operands) == 1 and terms.max(initial=0) < 2:  # A mean, which divides by its count.
        terms = np.asarray(next(iter(operands.values())).size / max(result.size, 1), total.dtype)
    terms = np.maximum(terms, 1)
    mixed, is_sorted, repeats = total, False, False
    if terms.max(initial=0) > SHORT:
        if len(operands) > 1 and not arithmetic.narrow:
            (squares,) = operation.probe([{slot: _unsigned(value) ** 2 for slot, value in operands.items()}])
            mixed = _uneven(total, squares.pop(0), terms)
        factors = [_corner(value) for value in list(operands.values())[:2]]
        is_sorted, repeats = all(map(_signs_are_sorted, factors)), all(map(_repeats, factors))
    return _error(result, total, mixed, terms, arithmetic, is_sorted, repeats), total / np.sqrt(terms)


@blockwise
def _uneven(total: Array, squares: Array, terms: Array) -> Array:
    return np.asarray(np.maximum(total, np.fmin(UNEVEN * np.sqrt(_bounded(squares)), total) * np.sqrt(terms)))


@blockwise
def _error(
    result: Array,
    total: Array,
    mixed: Array,
    terms: Array,
    arithmetic: Arithmetic,
    is_sorted: bool,
    repeats: bool,
) -> Array:
    run = np.minimum(terms, arithmetic.longest_sum)
    partial = np.maximum(magnitude(result), total / 2) if is_sorted else magnitude(result)
    growth = np.maximum(ONE_SIGN * np.sqrt(run), REPEATED * run if repeats else 0)
    bound = np.hypot(
        arithmetic.unit * MIXED_SIGNS * np.sqrt(run / terms) * mixed, arithmetic.unit * growth * partial
    )
    # Each term may underflow.
    return np.asarray(bound + np.where(total > 0, np.sqrt(terms) * arithmetic.smallest, 0))


def _unsigned(value: Array) -> Array:
    return magnitude(value).astype(value.dtype, copy=False)


@blockwise
def _bounded(result: Array) -> Array:
    largest = float(ml_dtypes.finfo(result.dtype).max)
    return np.asarray(np.fmin(np.abs(widen(result)), largest))


def _corner(value: Array) -> Array:
    """Evenly spaced lines along every axis would cost as much as the sum, so this looks at the first few."""
    most = GLANCE if value.ndim <= 2 else SHORT
    longest = int(np.argmax(value.shape)) if value.ndim else 0
    return np.real(
        widen(value[tuple(slice(None if axis == longest else most) for axis in range(value.ndim))])
    )


def _signs_are_sorted(value: Array) -> bool:
    """Whether partial sums may grow far beyond the whole, as those of an ascending ramp through 0 do."""
    negative = value < 0
    return not negative.any() or any(
        np.diff(negative, axis=axis).mean() < 0.2 for axis in range(value.ndim) if value.shape[axis] >= SHORT
    )


def _repeats(value: Array) -> bool:
    """Whether it has few distinct values for its size."""
    return count_distinct(value.ravel()[: GLANCE * 4]) <= max(1, min(value.size, GLANCE * 4) // GLANCE)
