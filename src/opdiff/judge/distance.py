"""How far each element of a tensor is from its expectation."""

import ml_dtypes
import numpy as np

from opdiff.core.expectation import Expectation
from opdiff.core.tensors import Array, DType, is_inexact
from opdiff.judge.blockwise import blockwise


def measuring_dtype(dtype: DType) -> DType:
    """The NumPy type in which values of an inexact type are subtracted."""
    return dtype if dtype.kind == "c" or dtype.itemsize == 8 else np.dtype(np.float32)


@blockwise
def gap(first: Array, second: Array) -> Array:
    """|first - second|: 0 for the same infinity or two NaNs, and infinite for any other non-finite pair."""
    if first.dtype.kind == "O":
        return np.where(first == second, 0.0, np.inf)
    if not is_inexact(first.dtype):
        return _integer_gap(first, second)
    wide = measuring_dtype(first.dtype)
    first, second = first.astype(wide, copy=False), second.astype(wide, copy=False)
    with np.errstate(all="ignore"):
        distance = np.asarray(np.abs(first - second))
    if np.isfinite(distance).all():
        return distance
    if wide.kind == "c":
        return np.asarray(np.hypot(gap(first.real, second.real), gap(first.imag, second.imag)))
    same = (first == second) | (np.isnan(first) & np.isnan(second))
    return np.where(same, 0, np.where(np.isnan(distance), np.inf, distance))


def _integer_gap(first: Array, second: Array) -> Array:
    wide = np.uint64 if first.dtype == np.uint64 else np.int64
    first, second = first.astype(wide), second.astype(wide)
    # Unsigned subtraction is exact over the whole range, where float64 would merge neighbours past 2^53.
    high, low = np.maximum(first, second).astype(np.uint64), np.minimum(first, second).astype(np.uint64)
    return np.asarray(np.subtract(high, low), np.float64)


@blockwise
def budgets_used(expected: Array, actual: Array, allowed: Array | None) -> Array:
    """Each element's error as a multiple of what it is allowed; infinite where nothing is."""
    distance = gap(expected, actual)
    if allowed is None:
        return np.where(distance == 0, 0.0, np.inf)
    with np.errstate(all="ignore"):
        used = np.asarray(distance / allowed)
        if np.isfinite(used).all():
            return used
        excused = (distance == 0) | np.isposinf(allowed)
        if is_inexact(expected.dtype):
            excused |= _overflows_alike(expected, actual, allowed)
        return np.where(excused, 0.0, np.where(np.isnan(used), np.inf, used))


def least_used(expectation: Expectation, actual: Array) -> Array:
    """`budgets_used`, of whichever right answer suits each element best."""
    used = budgets_used(expectation.value, actual, expectation.allowed)
    for each in expectation.alternatives:
        used = np.asarray(np.minimum(used, budgets_used(each.value, actual, each.allowed)))
    return used


def open_elements(expectation: Expectation) -> Array:
    """Those that have more than one right value."""
    return np.asarray(np.any([gap(expectation.value, each.value) > 0 for each in expectation.answers], 0))


def _overflows_alike(expected: Array, actual: Array, allowed: Array) -> Array:
    if expected.dtype.kind == "c":
        # Libraries disagree on which part of a complex result is infinite and which is NaN.
        return np.asarray(~np.isfinite(expected) & ~np.isfinite(actual) & (allowed > 0))
    largest = float(ml_dtypes.finfo(expected.dtype).max)
    want, got = expected.astype(np.float64), actual.astype(np.float64)
    reaches = np.isfinite(want) & (allowed > largest - np.abs(want))
    return np.asarray(reaches & np.isinf(got) & (np.sign(got) == np.sign(want)))
