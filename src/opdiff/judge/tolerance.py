"""A fixed rule in place of the budget."""

import numpy as np

from opdiff.core.expectation import DriverTolerance, Expectation, Expectations, Tolerance
from opdiff.core.tensors import Array, Tensors, as_sequence, is_inexact, is_sequence
from opdiff.judge.distance import measuring_dtype


def fixed(outputs: Tensors, tolerance: Tolerance, rule: str) -> Expectations:
    """Finite floats get the tolerance, and integers its steps; everything else stays exact."""
    return {
        name: Expectation(value, allowed_by(tolerance, value), rule)
        if is_inexact(value.dtype) or is_sequence(value) or _steps(tolerance, value)
        else Expectation(value)
        for name, value in outputs.items()
    }


def _steps(tolerance: Tolerance, value: Array) -> int:
    return dict(tolerance.steps).get(value.dtype.name, 0) if isinstance(tolerance, DriverTolerance) else 0


def allowed_by(tolerance: Tolerance, value: Array) -> Array:
    if is_sequence(value):
        return as_sequence([allowed_by(tolerance, item) for item in value])
    if not is_inexact(value.dtype):
        return np.full(value.shape, float(_steps(tolerance, value)))
    if isinstance(tolerance, DriverTolerance) and value.dtype.kind == "c":
        # The driver holds each part to its own threshold.
        return np.asarray(np.hypot(allowed_by(tolerance, value.real), allowed_by(tolerance, value.imag)))
    size = np.abs(value.astype(measuring_dtype(value.dtype), copy=False)).astype(np.float64)
    size = np.where(np.isfinite(size), size, 0)
    with np.errstate(over="ignore"):
        relative = tolerance.rtol * size
        if isinstance(tolerance, DriverTolerance):
            allowed = np.where(size < tolerance.rtol, tolerance.atol, relative)
        else:
            allowed = tolerance.atol + relative
    # An infinite allowance would let NaN through.
    return np.asarray(np.minimum(allowed, np.finfo(np.float64).max))
