"""A fixed rule in place of the budget."""

import numpy as np

from opdiff.core.expectation import Expectation, Expectations, Tolerance
from opdiff.core.tensors import Array, Tensors, as_sequence, is_inexact, is_sequence
from opdiff.judge.distance import measuring_dtype


def fixed(outputs: Tensors, tolerance: Tolerance, rule: str) -> Expectations:
    """Finite floats get the tolerance; everything else stays exact."""
    return {
        name: Expectation(value, _allowed(value, tolerance), rule)
        if is_inexact(value.dtype) or is_sequence(value)
        else Expectation(value)
        for name, value in outputs.items()
    }


def _allowed(value: Array, tolerance: Tolerance) -> Array:
    if is_sequence(value):
        return as_sequence([_allowed(item, tolerance) for item in value])
    if not is_inexact(value.dtype):
        return np.zeros(value.shape)
    size = np.abs(value.astype(measuring_dtype(value.dtype), copy=False)).astype(np.float64)
    with np.errstate(over="ignore"):
        allowed = tolerance.atol + tolerance.rtol * np.where(np.isfinite(size), size, 0)
    # An infinite allowance would let NaN through.
    return np.asarray(np.minimum(allowed, np.finfo(np.float64).max))
