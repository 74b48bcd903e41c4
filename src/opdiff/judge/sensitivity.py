"""How small a fault a budget lets us see, as a share of the output's size."""

import numpy as np

from opdiff.core.expectation import Expectation
from opdiff.core.tensors import Array
from opdiff.judge.estimate import median, root_mean_square

# JSON holds no infinity.
BLIND = 1e9
# A median or a mean of this many elements is near enough to that of all.
SAMPLE = 65537


def sensitivity(expectation: Expectation) -> float:
    """The median budget over the output's root mean square, or over 1 for an output of zeros."""
    allowed, size = _finite_elements(expectation, zeros=False)
    if not allowed.size:
        return 0.0
    return min(median(allowed) / size, BLIND)


def sensitivity_of_large_elements(expectation: Expectation) -> float:
    """With the budget's root mean square. After a softmax or a rectifier, most elements say little."""
    allowed, size = _finite_elements(expectation)
    return root_mean_square(allowed[np.isfinite(allowed)].astype(np.float64)) / size


def _finite_elements(expectation: Expectation, zeros: bool = True) -> tuple[Array, float]:
    """Their budgets, and their root mean square. The exact `zeros` of a rectifier say nothing of faults."""
    if expectation.allowed is None or expectation.value.dtype.kind == "O":
        return np.zeros(0), 1.0
    value, allowed = expectation.value.reshape(-1), expectation.allowed.reshape(-1)
    if value.size > SAMPLE:
        places = np.random.default_rng(0).integers(value.size, size=SAMPLE)
        value, allowed = value[places], allowed[places]
    sizes = np.abs(value if value.dtype.kind == "c" else value.astype(np.float64))
    finite = np.isfinite(sizes)
    counted = finite if zeros or not sizes[finite].any() else finite & (sizes > 0)
    return allowed[counted], root_mean_square(sizes[finite]) or 1.0


def percent(share: float) -> str:
    if share >= 1:
        return "100 % or more"
    digits = np.format_float_positional(share * 100, precision=2, fractional=False, trim="-")
    return f"{digits} %"
