"""How much wrong values matter."""

from collections.abc import Iterable

import numpy as np

from opdiff.core.result import Severity
from opdiff.core.tensors import Array, is_inexact
from opdiff.judge.distance import gap
from opdiff.judge.estimate import median
from opdiff.judge.special_values import INFINITE, NAN, is_number, where_special

# Between half a unit in the third digit of 9.99 and of 1.00.
THREE_DIGITS = 3e-3
# A model's answers may well be millions or millionths, so they are extreme much later than its inputs are.
EXTREME_ANSWER = 1e15


def severity_of(want: Array, got: Array, operands: Iterable[Array], typical: float) -> Severity:
    """All arrays hold just the wrong elements. `typical` is the magnitude of the whole output."""
    if not is_number(want):
        at_an_edge = np.zeros(want.shape, bool)
        close = at_an_edge.copy()
    else:
        with np.errstate(all="ignore"):
            size = gap(want, np.zeros_like(want))
            close = gap(want, got) <= THREE_DIGITS * np.maximum(size, typical)
        close &= np.isfinite(size) & is_inexact(want.dtype)
        largest = EXTREME_ANSWER if is_inexact(want.dtype) else 2**31 - 1
        extreme = (size >= largest) | ((size > 0) & (size < 1 / EXTREME_ANSWER))
        at_an_edge = extreme | where_special(want, (NAN, INFINITE))
    if close.all():
        return Severity.PRECISION
    for operand in operands:
        at_an_edge |= where_special(operand)
    return Severity.EDGE if (close | at_an_edge).all() else Severity.WRONG


def typical_magnitude(value: Array) -> float:
    """The median, since a few huge elements must not excuse the rest."""
    if not is_inexact(value.dtype):
        return 0.0
    sizes = gap(value, np.zeros_like(value))
    sizes = sizes[np.isfinite(sizes)]
    return median(sizes) if sizes.size else 0.0
