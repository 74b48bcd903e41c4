"""The form of an error in words, where one holds for every wrong element."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from opdiff.core.tensors import Array, is_float, is_integer
from opdiff.judge.estimate import count_distinct, median

FINITE = "finite for infinity"
IN_32_BITS = "truncated to 32 bits"
IN_FLOAT32 = "rounded to float32"
IN_FLOAT64 = "rounded to float64"

# Fewer elements fit some factor, offset or order by chance.
_FEWEST = 3
_HIGHEST_RANK = 5
_ALIKE = 1e-3


def form_of_shape(want: tuple[int, ...], got: tuple[int, ...]) -> str:
    if len(want) == len(got):
        return "transposed" if sorted(want) == sorted(got) else ""
    axes = abs(len(got) - len(want))
    return f"{'an axis' if axes == 1 else f'{axes} axes'} {'too many' if len(got) > len(want) else 'missing'}"


def form_of_values(want: Array, got: Array, wrong: Array) -> str:
    if want.dtype.kind == "b":
        if wrong.all() and want.any() and not want.all():
            return "inverted"
        return f"all {str(got.flat[0]).lower()}" if got.size >= _FEWEST and got.min() == got.max() else ""
    if not (is_float(want.dtype) or is_integer(want.dtype)):
        return ""
    with np.errstate(all="ignore"):
        right, given = want.astype(np.float64), got.astype(np.float64)
        forms = itertools.chain(
            _of_the_whole(right, given),
            _not_finite(right[wrong], given[wrong]),
            _narrowed(want[wrong], got[wrong], got),
            _of_elements(right[wrong], given[wrong], given),
        )
        return next(forms, "")


def _alike(first: Array, second: Array) -> bool:
    return bool(np.allclose(first, second, _ALIKE, 0, equal_nan=True))


def _of_the_whole(want: Array, got: Array) -> Iterator[str]:
    if got.size > 1 and not got.any():
        yield "all zeros"
    if got.size > 1 and np.isnan(got).all():
        yield "all NaN"
    if _alike(got, want) or not _alike(np.sort(got, None), np.sort(want, None)):
        return
    squeezed = want.squeeze()
    orders = itertools.permutations(range(squeezed.ndim)) if squeezed.ndim <= _HIGHEST_RANK else ()
    if any(_alike(got.ravel(), squeezed.transpose(order).ravel()) for order in orders):
        yield "transposed"
    if any(_alike(got, np.flip(want, axis)) for axis in range(want.ndim)):
        yield "reversed"
    yield "in another order"


def _not_finite(want: Array, got: Array) -> Iterator[str]:
    if np.isnan(got).all():
        yield "NaN for infinity" if np.isinf(want).all() else "NaN for a number"
    if np.isnan(want).all():
        yield "NaN lost"
    if np.isinf(want).all() and np.isfinite(got).all():
        yield FINITE
    if np.isinf(got).all() and np.isfinite(want).all():
        yield "infinite for a finite number"


def _narrowed(want: Array, got: Array, whole: Array) -> Iterator[str]:
    if want.dtype == np.float64 and _alike(got, want):
        # The whole output must fit float32, since a few round numbers would do so by chance.
        if (whole.astype(np.float32) == whole)[np.isfinite(whole)].all():
            yield IN_FLOAT32
    elif want.dtype.kind in "iu" and want.itemsize >= 4:
        if want.itemsize == 8 and any((want.astype(each).astype(want.dtype) == got).all() for each in "iI"):
            yield IN_32_BITS
        right, given = want.astype(np.float64), got.astype(np.float64)
        for form, dtype, bits in ((IN_FLOAT32, np.float32, 24), (IN_FLOAT64, np.float64, 53)):
            near = np.abs(right - given) <= np.abs(right) * 2.0 ** (3 - bits)
            if (near & (got.astype(dtype).astype(got.dtype) == got)).all():
                yield form


def _of_elements(want: Array, got: Array, whole: Array) -> Iterator[str]:
    if not (np.isfinite(want).all() and np.isfinite(got).all()):
        return
    if _alike(got, -want):
        yield "sign flipped"
    # A 0 for a 1 is seldom a matter of counting.
    if (np.abs(got - want) == 1).all() and (want % 1 == 0).all() and not np.isin([want, got], (0, 1)).all():
        yield "off by one"
    if not got.any():
        yield "zero for a number"
    ends = np.nanmin(whole), np.nanmax(whole)
    clipped = ((got == ends[0]) & (want < got)) | ((got == ends[1]) & (want > got))
    varied = count_distinct(want)
    if clipped.all() and varied > count_distinct(got):
        yield "saturated"
    if varied < _FEWEST:
        return
    factor, offset = median(got / want), median(got - want)
    # The rest must be small beside the error itself, which may lie in the fourth digit.
    noise = np.abs(got - want) / 50
    if (
        _ALIKE < abs(factor) < math.inf
        and abs(factor - 1) > 1e-9
        and (np.abs(got - factor * want) <= noise).all()
    ):
        yield f"scaled by {1 + float(f'{factor - 1:.3g}'):.10g}"
    if offset and (np.abs(got - want - offset) <= noise).all():
        yield f"offset by {offset:.3g}"
