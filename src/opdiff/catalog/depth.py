"""The values, shapes and kinds of operand that every operator is tried with, in either framework.

Each has a name, which goes into a grid and so into the case's id. Subnormal numbers are absent, since a
runtime may flush them to zero.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from opdiff.core.tensors import Array, DType, as_dtype, is_float, is_integer
from opdiff.suites.builder import GraphBuilder
from opdiff.suites.grid import Grid, grid
from opdiff.suites.values import Draw, InputValues, default_draw, uniform

Numbers: TypeAlias = Sequence[float]


def _both_signs(*magnitudes: float) -> list[float]:
    return [sign * magnitude for magnitude in magnitudes for sign in (1, -1)]


def _huge(limits: Any) -> Numbers:
    # exp overflows above 11 in float16, 88 in float32 and 709 in float64, and a square above sqrt(max).
    largest = float(limits.max)
    return _both_signs(12, 30, 60, 87, 100, 750, 1e4, 3e9, 1e15, 4 * math.sqrt(largest), largest / 4)


def _tiny(limits: Any) -> Numbers:
    # 1 + x is 1 below eps, and a square underflows below sqrt(tiny).
    smallest = float(limits.tiny)
    magnitudes = (1e-2, 1e-3, 1e-5, float(limits.eps) / 8, 1e-12, math.sqrt(smallest) / 64, 16 * smallest)
    return _both_signs(*(each for each in magnitudes if each >= smallest))


def _halves(limits: Any) -> Numbers:
    # floor(x + 0.5) is wrong just below a half, and where the floats are 1 apart.
    eps = float(limits.eps)
    return _both_signs(0.5, 1.5, 2.5, 3.5, 6.5, 0.5 - eps / 4, 0.5 + eps / 2, 1 / eps - 0.5, 1 / eps + 1)


def _beyond(bits: int) -> Callable[[Any], Numbers]:
    """Neighbours that a narrower type cannot tell apart, small enough for a few dozen to be summed."""
    magnitudes = (2**bits + 1, 2**bits, 2**bits + 3, 3 * 2 ** (bits - 1) + 7)
    return lambda limits: _both_signs(*magnitudes) if limits.max > 2 ** (bits + 5) else []


def _top_bit(limits: Any) -> Numbers:
    half = (int(limits.max) + 1) // 2
    return [] if limits.min else [half + half // 2 + 8, half, half + 2, 2 * half - 1, half - 1]


# For each name, the values that it stands for, given the dtype's limits. Those out of range are dropped.
_FLOATS: Mapping[str, Callable[[Any], Numbers]] = {
    "zeros": lambda _: [0.0, -0.0, 1.0, -1.0],
    "nan": lambda _: [math.nan],
    "infinite": lambda _: _both_signs(math.inf),
    "nonfinite": lambda _: [math.nan, *_both_signs(math.inf, 0.0, 1.0)],
    "huge": _huge,
    "tiny": _tiny,
    "halves": _halves,
    "whole": lambda _: [0.0, *_both_signs(1, 2, 3, 6)],
    "extremes": lambda limits: _both_signs(float(limits.max), float(limits.tiny)),
}
_INTEGERS: Mapping[str, Callable[[Any], Numbers]] = {
    "zeros": lambda _: [0, 1, -1],
    "top_bit": _top_bit,
    "beyond_24": _beyond(24),
    "beyond_32": _beyond(32),
    "beyond_53": _beyond(53),
    "extremes": lambda limits: [int(limits.max), int(limits.min), int(limits.max) - 1, int(limits.min) + 1],
}
_FLOAT_FILLS: Mapping[str, Callable[[Any], Numbers]] = {
    "all_zero": lambda _: [0.0],
    "all_equal": lambda _: [3.0],
    "all_nan": lambda _: [math.nan],
    "all_inf": lambda _: [math.inf],
    "all_neg_inf": lambda _: [-math.inf],
    "all_lowest": lambda limits: [float(limits.min)],
    "ties": lambda _: [2.0, -1.0, 0.5],
}
_INTEGER_FILLS: Mapping[str, Callable[[Any], Numbers]] = {
    "all_zero": lambda _: [0],
    "all_equal": lambda _: [3],
    "all_lowest": lambda limits: [int(limits.min)],
    "ties": lambda _: [2, -1, 0, 5],
}
# Plain ranges, for floats and for integers.
_RANGES = {
    "negative": (uniform(-4, -0.25), uniform(-100, -1)),
    "positive": (uniform(0.25, 4), uniform(1, 100)),
    "small": (uniform(-1, 1), uniform(-5, 5)),
    "wide": (uniform(-20, 20), uniform(-30_000, 30_000)),
    # The variance is lost in E[x²] - E[x]².
    "offset": (uniform(999, 1001), uniform(100, 110)),
}
_FILLS = frozenset(_FLOAT_FILLS)
VALUES = ("ordinary", *_RANGES, *{**_FLOATS, **_INTEGERS, **_FLOAT_FILLS})


def special(name: str, dtype: Any) -> Array:
    """The particular values that the name stands for in this dtype; none if it has no such values."""
    dtype = as_dtype(dtype)
    if is_float(dtype):
        limits, pool = ml_dtypes.finfo(dtype), _FLOATS.get(name) or _FLOAT_FILLS.get(name)
        kept = [x for x in pool(limits) if not float(limits.max) < abs(x) < math.inf] if pool else []
    elif is_integer(dtype):
        limits, pool = ml_dtypes.iinfo(dtype), _INTEGERS.get(name) or _INTEGER_FILLS.get(name)
        kept = [x for x in pool(limits) if int(limits.min) <= x <= int(limits.max)] if pool else []
    else:
        kept = []
    return np.array(kept, dtype)


def fits(name: str, dtype: Any) -> bool:
    """Whether the dtype has such values."""
    if name not in VALUES:
        raise ValueError(f"there are no values named {name!r}")
    dtype = as_dtype(dtype)
    if name in _RANGES:
        return is_float(dtype) or (is_integer(dtype) and not (name == "negative" and "uint" in dtype.name))
    return name == "ordinary" or special(name, dtype).size > 0


@functools.cache
def hardest(dtype: Any) -> str:
    """The values of an integer dtype that a signed, narrower or floating-point kernel gets wrong."""
    return next((name for name in ("top_bit", "beyond_53", "beyond_24") if fits(name, dtype)), "ordinary")


@dataclass(frozen=True)
class _Named:
    name: str
    share: float

    def __call__(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
        if not fits(self.name, dtype):
            raise ValueError(f"{dtype} has no {self.name} values")
        if self.name in _RANGES:
            return _RANGES[self.name][is_integer(dtype)](rng, shape, dtype)
        pool, size = special(self.name, dtype), math.prod(shape)
        count = size if self.name in _FILLS else min(size, max(pool.size, round(size * self.share)))
        drawn = default_draw(dtype)(rng, (size,), dtype)
        drawn[rng.permutation(size)[:count]] = np.resize(pool, count)
        return drawn.reshape(shape)


def draw(name: str, share: float = 0.5) -> Draw | None:
    """For `case.input(values=...)`: that share of the elements is special, each value at least once.

    The rest are ordinary, except with "ties" and the names that start with "all".
    """
    return None if name == "ordinary" else _Named(name, share)


def values_grid(dtypes: Iterable[str], names: Iterable[str]) -> Grid:
    """Each `dtype` with each of the named `values` that it has."""
    return grid(dtype=dtypes, values=names).where(lambda params: fits(params["values"], params["dtype"]))


def pairs(name: str, dtype: Any, exact: Callable[[Any, Any], Any] | None = None) -> tuple[Array, Array]:
    """Two flat operands, in which the special values and a few ordinary ones each meet all the others.

    `exact` is the operator on Python numbers. Pairs are left out where it raises ArithmeticError, or where
    an integer result does not fit the dtype, since the specifications leave those open.
    """
    dtype = as_dtype(dtype)
    plain = [-7, -2, -1, 0, 1, 3, 10] if is_integer(dtype) else [-2.75, -2, 0.375, 3]
    pool = special(name, dtype).tolist() + [x for x in plain if x >= 0 or "uint" not in dtype.name]

    def is_defined(pair: tuple[Any, Any]) -> bool:
        try:
            result = exact(*pair) if exact else 0
        except ArithmeticError:
            return False
        return not is_integer(dtype) or ml_dtypes.iinfo(dtype).min <= result <= ml_dtypes.iinfo(dtype).max

    left, right = zip(*filter(is_defined, itertools.product(pool, pool)), strict=True)
    return np.array(left, dtype), np.array(right, dtype)


@dataclass(frozen=True)
class Extent:
    """The shape that an input declares and, if that is dynamic, the one that it has in each call."""

    declared: tuple[int | None, ...]
    shapes: tuple[tuple[int, ...], ...] = ()


def _static(*sizes: int) -> Extent:
    return Extent(sizes)


def _dynamic(*shapes: tuple[int, ...]) -> Extent:
    return Extent((None,) * len(shapes[0]), shapes)


SHAPES: Mapping[str, Extent] = {
    "matrix": _static(5, 7),
    "scalar": _static(),
    "single": _static(1),
    "ones": _static(1, 3, 1),
    "empty": _static(2, 0, 3),
    # Vector loops take 4 to 64 elements at a time, and leave the rest to other code.
    "below_vector": _static(15),
    "vector": _static(64),
    "past_vector": _static(67),
    "rank_4": _static(2, 3, 4, 5),
    "rank_7": _static(2, 1, 2, 3, 1, 2, 2),
    "dynamic": _dynamic((3, 5), (1, 17), (4, 1)),
}

BROADCASTS: Mapping[str, tuple[Extent, Extent]] = {
    "same": (_static(3, 17), _static(3, 17)),
    "scalars": (_static(), _static()),
    "scalar_left": (_static(), _static(2, 17)),
    "scalar_right": (_static(2, 17), _static()),
    "row": (_static(3, 5), _static(5)),
    "column": (_static(5, 1), _static(5, 5)),
    "channel": (_static(2, 3, 4, 3), _static(3, 1, 1)),
    "both_ways": (_static(2, 1, 5), _static(3, 1)),
    "rank_grows": (_static(5), _static(1, 1, 1)),
    "rank_7": (_static(2, 1, 2, 1, 3, 1, 2), _static(2, 1, 2, 1, 2, 2)),
    "empty": (_static(2, 0, 3), _static(1, 3)),
    "dynamic": (_dynamic((2, 3), (1, 17)), _dynamic((2, 3), (1, 17))),
    "dynamic_one": (_dynamic((2, 3), (2, 3), (4, 1)), _dynamic((2, 3), (1, 3), (4, 5))),
}

# Which of two operands are folded into the graph.
CONSTANTS = ("none", "left", "right", "both")


def operand(
    case: GraphBuilder,
    name: str,
    shape: str | Extent,
    dtype: Any = "float32",
    values: str | InputValues | None = "ordinary",
    *,
    constant: bool = False,
) -> Any:
    """An input of the named shape and values. One with a dynamic shape is never a constant."""
    extent = SHAPES[shape] if isinstance(shape, str) else shape
    drawn = draw(values) if isinstance(values, str) else values
    folded = constant and not extent.shapes
    return case.input(name, extent.declared, dtype, drawn, shapes=extent.shapes, constant=folded)


def operands(
    case: GraphBuilder,
    broadcast: str,
    dtype: Any = "float32",
    left: str | InputValues | None = "ordinary",
    right: str | InputValues | None = "ordinary",
    *,
    constant: str = "none",
) -> tuple[Any, Any]:
    """The inputs `a` and `b` of the named broadcast; `constant` is one of CONSTANTS."""
    first, second = BROADCASTS[broadcast]
    return (
        operand(case, "a", first, dtype, left, constant=constant in ("left", "both")),
        operand(case, "b", second, dtype, right, constant=constant in ("right", "both")),
    )
