"""How the values of an input are drawn."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from opdiff.core.tensors import Array, DType, as_array, is_integer

Draw: TypeAlias = Callable[["np.random.Generator", tuple[int, ...], DType], Array]
InputValues: TypeAlias = Draw | npt.ArrayLike

_WORDS = ("", "a", "Op", "tensor", "two words", "größe", "行列", "0", "-1.5")


def generator(*names: object) -> np.random.Generator:
    """Seeded from the names alone, so that a case has the same inputs on every machine and in any order."""
    digest = hashlib.sha256("\0".join(map(str, names)).encode()).digest()
    return np.random.default_rng(int.from_bytes(digest[:16]))


@dataclass(frozen=True)
class Uniform:
    low: float
    high: float

    def __call__(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
        if dtype.kind == "b":
            return np.asarray(rng.random(shape) < 0.5)
        if dtype.kind == "O":
            return as_array(np.asarray(rng.choice(_WORDS, shape)))
        if is_integer(dtype):
            limits = ml_dtypes.iinfo(dtype)
            low, high = max(math.ceil(self.low), limits.min), min(math.floor(self.high), limits.max)
            if low > high:
                raise ValueError(f"{dtype} has no value from {self.low} to {self.high}")
            wide = np.int64 if limits.min else np.uint64
            return np.asarray(rng.integers(low, high, shape, wide, endpoint=True)).astype(dtype)
        drawn = rng.uniform(self.low, self.high, shape)
        if dtype.kind == "c":
            return np.asarray(drawn + 1j * rng.uniform(self.low, self.high, shape), dtype)
        return np.asarray(drawn).astype(dtype)


def uniform(low: float, high: float) -> Draw:
    """Evenly spread from `low` to `high`, both included, as far as the dtype reaches."""
    if not low <= high:
        raise ValueError(f"uniform({low}, {high}) is an empty range")
    return Uniform(low, high)


@dataclass(frozen=True)
class Ascending:
    start: float
    step: float
    shuffled: bool = False

    def __call__(self, rng: np.random.Generator, shape: tuple[int, ...], dtype: DType) -> Array:
        size = math.prod(shape)
        order = rng.permutation(size) if self.shuffled else np.arange(size)
        values = (self.start + self.step * order).reshape(shape)
        if dtype.kind == "b":
            return np.asarray(values % 2 == 1)
        return as_array(values.astype(str)) if dtype.kind == "O" else values.astype(dtype)


def ascending(start: float = 0, step: float = 1) -> Draw:
    """`start`, `start + step` and so on, in row-major order."""
    return Ascending(start, step)


def permutation(start: float = 0, step: float = 1) -> Draw:
    """The values of `ascending`, shuffled, so that there are no ties."""
    return Ascending(start, step, shuffled=True)


def default_draw(dtype: DType) -> Draw:
    return Uniform(-100, 100) if is_integer(dtype) else Uniform(-2, 2)


def given(values: Any, dtype: DType | None) -> Array:
    """A copy of the values. Plain Python floats become float32, the dtype that every target has."""
    if dtype is None and not isinstance(values, np.ndarray | np.generic):
        dtype = {"f": np.dtype("float32"), "c": np.dtype("complex64")}.get(np.asarray(values).dtype.kind)
    return as_array(np.array(values, dtype))
