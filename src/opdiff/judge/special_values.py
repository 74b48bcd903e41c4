"""Values that ordinary data does not hold."""

import math
from collections.abc import Callable, Collection, Mapping

import ml_dtypes
import numpy as np

from opdiff.core.tensors import Array, is_float, is_integer

NAN, INFINITE, HUGE, TINY, NEGATIVE_ZERO = "NaN", "infinite", "huge", "tiny", "negative zero"
TOP_BIT = "top bit"
EMPTY = "empty"
# Half of all bytes have their top bit set, so that one is special only to a target that takes it for a sign.
EDGES = (NAN, INFINITE, HUGE, TINY, NEGATIVE_ZERO)

# From here on float32 skips integers, and below its reciprocal 1 + x keeps a bit or two of x.
_HUGE, _TINY = 2.0**24, 2.0**-22


def _limits(array: Array) -> tuple[float, float]:
    """A narrow float is at its own edge much sooner."""
    if not is_float(array.dtype):
        return _TINY, _HUGE
    limits = ml_dtypes.finfo(array.dtype)
    return max(_TINY, float(limits.tiny) * (array.itemsize > 1)), min(_HUGE, float(limits.max) / 4)


def _sizes(array: Array) -> Array:
    return np.asarray(
        np.abs(array if array.dtype.kind in "fc" and array.itemsize > 2 else array.astype(np.float32))
    )


def _top_bit(array: Array) -> Array:
    return np.asarray(array > np.iinfo(array.dtype).max // 2 if array.dtype.kind == "u" else False)


_MASKS: Mapping[str, Callable[[Array], Array]] = {
    NAN: lambda array: np.isnan(_sizes(array)),
    INFINITE: lambda array: np.isinf(_sizes(array)),
    HUGE: lambda array: ((sizes := _sizes(array)) >= _limits(array)[1]) & (sizes < np.inf),
    TINY: lambda array: ((sizes := _sizes(array)) < _limits(array)[0]) & (sizes > 0),
    NEGATIVE_ZERO: lambda array: (_sizes(array) == 0) & np.signbit(array.real.astype(np.float32)),
    TOP_BIT: _top_bit,
}


def is_number(array: Array) -> bool:
    return is_float(array.dtype) or is_integer(array.dtype) or array.dtype.kind == "c"


def where_special(array: Array, kinds: Collection[str] = EDGES) -> Array:
    found = np.zeros(array.shape, bool)
    with np.errstate(all="ignore"):
        for kind in kinds if is_number(array) else ():
            found |= _MASKS[kind](array)
    return found


def kinds_in(array: Array) -> tuple[str, ...]:
    if not array.size:
        return (EMPTY,)
    return tuple(kind for kind in _MASKS if where_special(array, [kind]).any())


def without(array: Array, kinds: Collection[str]) -> Array:
    """A copy with small numbers, which most operators take, in the place of those values. Signs stay."""
    if not (special := where_special(array, kinds)).any():
        return array
    if HUGE in kinds and is_float(array.dtype) and HUGE in kinds_in(array):
        # Data that reaches so far passes on its way the point where exp overflows.
        special |= _sizes(array) > 0.9 * math.log(ml_dtypes.finfo(array.dtype).max)
    steps = np.arange(special.sum()) * 3 % 7
    with np.errstate(all="ignore"):
        signs = np.where(array[special].real < 0, -1, 1)
    copy = array.copy()
    copy[special] = (signs * (steps + 1 if is_integer(array.dtype) else 0.3 + steps / 11)).astype(array.dtype)
    return copy
