"""Drawing the values of one call."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from opdiff.core.model import Signature, TensorSpec
from opdiff.core.tensors import Array, Tensors, as_dtype, is_float, is_inexact, is_integer
from opdiff.diagnose.generation.dimensions import Shapes, Sizes, shapes_of
from opdiff.diagnose.generation.roles import Roles

Range = tuple[float, float]

# (floats, integers), tried in turn until the reference accepts them and its outputs are finite.
STYLES: tuple[tuple[Range, Range], ...] = (((-1, 1), (1, 9)), ((0.05, 1), (0, 1)), ((0.05, 1), (1, 1)))
WORDS = np.array([b"", b"a", b"two words", b"Capital", b"42", "größe".encode()], object)
# A few floats of such a name are settings, which are positive and near 1.
_FACTORS, FACTOR_RANGE, MOST_FACTORS = re.compile(r"scale|speed|temperature", re.IGNORECASE), (0.5, 1.0), 4


@dataclass(frozen=True, slots=True)
class Declared:
    """What a file can hold of an input. With `whole`, it holds only whole numbers."""

    bounds: Range
    whole: bool = False


@dataclass(frozen=True)
class Recipe:
    """`asked` ranges always hold, and `declared` ones are preferred."""

    signature: Signature
    sizes: Sizes
    roles: Roles
    asked: Mapping[str, Range]
    declared: Mapping[str, Declared] = field(default_factory=dict)
    style: tuple[Range, Range] = STYLES[0]

    @cached_property
    def shapes(self) -> Shapes:
        return shapes_of(self.signature, self.sizes)

    @cached_property
    def inputs(self) -> Tensors:
        return self.draw(0)

    def draw(self, number: int) -> Tensors:
        return {spec.name: self._values(spec, number) for spec in self.signature.inputs}

    def float_ranges(self) -> dict[str, Range]:
        special = {*self.roles.masks, *self.roles.tables, *self.roles.lengths, *self.roles.categories}
        floats = (spec.name for spec in self.signature.inputs if is_float(as_dtype(spec.dtype)))
        return {name: self._float_range(name) for name in floats if name not in special}

    def _float_range(self, name: str) -> Range:
        if name in self.asked:
            return self.asked[name]
        if name in self.declared:
            low, high = self.declared[name].bounds
            return (low if self.style is STYLES[0] else max(low, min(high, high * self.style[0][0]))), high
        is_factor = _FACTORS.search(name) and math.prod(self.shapes[name]) <= MOST_FACTORS
        return FACTOR_RANGE if is_factor else self.style[0]

    def _values(self, spec: TensorSpec, number: int) -> Array:
        random = np.random.default_rng([zlib.crc32(spec.name.encode()), number, *self.shapes[spec.name]])
        values = self._by_type(spec, random)
        known = {} if spec.name in self.asked else self.roles.categories.get(spec.name, {})
        for column, keys in known.items():
            places = values[..., column] if values.ndim else values
            if keys:
                # Each in turn, so that a long batch has them all.
                unknown = [_unknown(keys)] if self.style is STYLES[0] else []
                drawn = np.resize(random.permutation(np.array([*keys, *unknown], object)), places.shape)
                places[...] = drawn.astype(values.dtype)
        return values

    def _by_type(self, spec: TensorSpec, random: np.random.Generator) -> Array:
        name, dtype, shape = spec.name, as_dtype(spec.dtype), self.shapes[spec.name]
        if dtype.kind == "O":
            return np.array(random.choice(WORDS, shape), object)
        if name not in self.asked and name in self.roles.masks:
            return _mask(shape, random).astype(dtype)
        if name not in self.asked and name in self.roles.lengths and self.style is not STYLES[-1]:
            return _lengths(shape, self.roles.lengths[name], random).astype(dtype)
        if is_inexact(dtype) and name not in self.roles.tables:
            drawn = random.uniform(*self._float_range(name), shape)
            if dtype.kind == "c":
                drawn = drawn + 1j * random.uniform(*self._float_range(name), shape)
            whole = name in self.declared and self.declared[name].whole
            return np.asarray(np.rint(drawn) if whole else drawn).astype(dtype)
        low, high = self.asked.get(name) or self._whole_range(spec)
        wide = np.uint64 if spec.dtype == "uint64" else np.int64
        return np.asarray(
            random.integers(math.ceil(low), math.floor(high), shape, wide, endpoint=True)
        ).astype(dtype)

    def _whole_range(self, spec: TensorSpec) -> Range:
        dtype = as_dtype(spec.dtype)
        if dtype.kind == "b":
            return 0, 1
        if self.style is not STYLES[0] and spec.name not in self.roles.tables:
            return self.style[1]
        # Floats hold every whole number up to 2 to the power of their precision.
        most = ml_dtypes.iinfo(dtype).max if is_integer(dtype) else 2 ** ml_dtypes.finfo(dtype).nmant
        if spec.name in self.roles.tables:
            return (
                self.style[1]
                if self.style is STYLES[-1]
                else (0, min(most, max(self.roles.tables[spec.name] - 1, 0)))
            )
        # Bytes are pixels or quantized values, and wider integers are mostly counts.
        whole = dtype.itemsize == 1 or spec.name in self.declared
        return (ml_dtypes.iinfo(dtype).min, most) if whole else self.style[1]


def _unknown(keys: Sequence[Any]) -> object:
    return b"unknown " + max(keys) if isinstance(keys[0], bytes) else max(keys) + 1


def _lengths(shape: tuple[int, ...], steps: int, random: np.random.Generator) -> Array:
    """The first is the whole, and the others are shorter."""
    lengths = np.array(random.integers((steps + 1) // 2, max(steps - 1, min(steps, 1)), shape, endpoint=True))
    lengths.flat[:1] = steps
    return lengths


def _mask(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Each row is ones and then padding. Of several rows, the first has no padding."""
    if not shape or not math.prod(shape):
        return np.ones(shape, bool)
    rows = math.prod(shape[:-1])
    lengths = _lengths((max(rows, 2),), shape[-1], random)[-rows:]
    return np.arange(shape[-1]) < lengths.reshape(*shape[:-1], 1)
