"""Arrays as the bytes that runtimes hold, for the dtypes that their Python APIs cannot express."""

import math
import re
from collections.abc import Sequence
from functools import cache

import numpy as np

from opdiff.core.model import Signature
from opdiff.core.tensors import Array, DType, as_dtype


def name_of(array: Array) -> str:
    """The dtype's name. Where ml_dtypes is missing, its types are records with one field of that name."""
    return array.dtype.names[0] if array.dtype.names else _spelled(array.dtype)


@cache
def _spelled(dtype: DType) -> str:
    """NumPy spells a name anew each time, in Python."""
    return dtype.name


def to_bytes(array: Array) -> bytes:
    """Elements narrower than a byte are packed, the first in the lowest bits."""
    data, width = array.tobytes(), _packed_width(name_of(array))
    if width is None:
        return data
    bits = np.unpackbits(np.frombuffer(data, np.uint8)[:, None], axis=1, count=width, bitorder="little")
    return np.packbits(bits, bitorder="little").tobytes()


def from_bytes(data: bytes, dtype: str, shape: Sequence[int]) -> Array:
    count, width = math.prod(shape), _packed_width(dtype)
    if width is not None:
        bits = np.unpackbits(np.frombuffer(data, np.uint8), count=count * width, bitorder="little")
        data = np.packbits(bits.reshape(count, width), axis=1, bitorder="little").tobytes()
    return np.frombuffer(data, as_dtype(dtype), count).reshape(shape).copy()


def _packed_width(dtype: str) -> int | None:
    found = re.match(r"(?:u?int|float)([1-7])(?!\d)", dtype)
    return int(found[1]) if found else None


def byte_count(dtype: str, shape: Sequence[int]) -> int:
    return (math.prod(shape) * (_packed_width(dtype) or 8 * as_dtype(dtype).itemsize) + 7) // 8


def has_packed(signature: Signature) -> bool:
    """Whether an input or output has elements narrower than a byte."""
    return any(_packed_width(spec.dtype) for spec in (*signature.inputs, *signature.outputs))
