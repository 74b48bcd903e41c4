"""How values are held: always as NumPy arrays.

Strings are object arrays of `bytes`. An ONNX sequence is a one-dimensional object array of arrays, and
an empty ONNX optional is a scalar object array that holds None.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Tensors: TypeAlias = Mapping[str, Array]
DType: TypeAlias = np.dtype[Any]


def as_dtype(dtype: Any) -> DType:
    """The NumPy dtype for a name such as "bfloat16" or "string", a NumPy type or a TensorFlow dtype."""
    dtype = getattr(dtype, "as_numpy_dtype", dtype)
    if isinstance(dtype, str):
        dtype = object if dtype == "string" else getattr(ml_dtypes, dtype, dtype)
    resolved: DType = np.dtype(dtype)
    return np.dtype(object) if resolved.kind in "SUT" else resolved


def dtype_name(dtype: Any) -> str:
    return _name_of(as_dtype(dtype))


@cache
def _name_of(dtype: DType) -> str:
    """NumPy spells a name anew each time, in Python."""
    return "string" if dtype.kind == "O" else dtype.name


@cache
def is_float(dtype: DType) -> bool:
    """Whether it is a real floating-point type, bfloat16 and the 8-bit ones included."""
    return dtype.name.startswith(("float", "bfloat"))


def is_inexact(dtype: DType) -> bool:
    return is_float(dtype) or dtype.kind == "c"


@cache
def is_integer(dtype: DType) -> bool:
    """Whether it is an integer type, the 2-bit and 4-bit ones included."""
    return dtype.name.startswith(("int", "uint"))


def as_array(value: Any) -> Array:
    """The value as an array, with strings of any kind as `bytes`."""
    array = np.asarray(value)
    if array.dtype.kind not in "SUTO":
        return array
    held = np.empty(array.size, object)
    # NumPy's own string types drop trailing NULs.
    for index, item in enumerate(np.asarray(value, object).flat):
        held[index] = item.encode() if isinstance(item, str) else item
    return held.reshape(array.shape)


def add_tensors(digest: Any, tensors: Tensors) -> None:
    """Feeds their names, forms and values to a hash."""
    for name, array in tensors.items():
        digest.update(repr((name, array.dtype.name, array.shape)).encode())
        if is_sequence(array):
            add_tensors(digest, {str(at): item for at, item in enumerate(array.flat)})
        else:
            digest.update(repr(array.tolist()).encode() if array.dtype.kind == "O" else array.tobytes())


def as_sequence(items: Sequence[Any]) -> Array:
    held = np.empty(len(items), object)
    for index, item in enumerate(items):
        held[index] = as_array(item)
    return held


def is_sequence(array: Array) -> bool:
    """Whether it holds arrays. An empty sequence cannot be told from an empty tensor of strings."""
    return array.dtype.kind == "O" and array.size > 0 and isinstance(array.flat[0], np.ndarray)


def is_nothing(array: Array) -> bool:
    return array.dtype.kind == "O" and array.ndim == 0 and array.item() is None


def same_bits(first: Array, second: Array) -> bool:
    """Never for strings or sequences, whose bytes are only addresses."""
    if (first.dtype, first.shape) != (second.dtype, second.shape) or first.dtype.kind == "O":
        return False
    if first.size <= 1 << 16:
        return first.tobytes() == second.tobytes()
    unsigned = f"u{min(first.itemsize, 8)}"
    one, other = (np.ascontiguousarray(each).reshape(-1).view(unsigned) for each in (first, second))
    return np.array_equal(one, other)
