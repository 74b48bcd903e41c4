"""Arrays as bytes, with every bit kept: little-endian and row-major, each string after its 32-bit length."""

import math
import struct
from collections.abc import Iterator

import numpy as np

from opdiff.core.tensors import Array, as_dtype


def to_bytes(array: Array) -> bytes:
    if array.dtype.kind == "O":
        return b"".join(struct.pack("<I", len(item)) + item for item in array.flat)
    return array.tobytes()


def from_bytes(data: bytes, dtype: str, shape: tuple[int, ...]) -> Array:
    """Raises ValueError if the data is not exactly that array."""
    if dtype == "string":
        flat = np.array(list(_strings(data)), object)
    elif len(data) % as_dtype(dtype).itemsize:
        raise ValueError(f"{len(data)} bytes are no whole number of {dtype} elements")
    else:
        flat = np.frombuffer(data, as_dtype(dtype))
    if flat.size != math.prod(shape):
        raise ValueError(f"it holds {flat.size} elements, where shape {list(shape)} has {math.prod(shape)}")
    return flat.reshape(shape)


def _strings(data: bytes) -> Iterator[bytes]:
    end = 0
    while end < len(data):
        start = end + 4
        end = start + int.from_bytes(data[end:start], "little")
        if end > len(data):
            raise ValueError("a string is cut short")
        yield data[start:end]
