"""The harness's generators of inputs.

They draw the harness's very numbers from NumPy's global state. A file's `expected_tf_failures` can depend
on that, for instance on there being no zero among its integer divisors.
"""

import string
from typing import Any

import numpy as np

from opdiff.core.tensors import Array, DType, as_dtype, is_float, is_integer
from opdiff.frameworks import lazy

tf = lazy("tensorflow")

RANDOM_SEED = 342

_NUMERIC_TYPES = (
    "float16", "float32", "float64", "complex64", "complex128", "bool",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32",
)  # fmt: skip
_LETTERS = np.array(list(string.ascii_uppercase), np.bytes_)


def numpy_types() -> dict[Any, type]:
    return {tf.as_dtype(name): np.dtype(name).type for name in _NUMERIC_TYPES} | {tf.string: np.bytes_}


def create_tensor_data(dtype: Any, shape: Any, min_value: Any = -100, max_value: Any = 100) -> Any:
    """Uniform values, with `max_value` among them for integers. A shape of None gives a NumPy scalar."""
    sizes = () if shape is None else shape
    values = _draw(as_dtype(dtype), sizes, min_value, max_value)
    return values[()] if shape is None else values


def create_scalar_data(dtype: Any, min_value: Any = -100, max_value: Any = 100) -> Array:
    """An array of rank 0. A string has one to five letters."""
    if as_dtype(dtype).kind == "O":
        return np.array(b"".join(np.random.choice(_LETTERS, np.random.randint(1, 6))))
    return _draw(as_dtype(dtype), (), min_value, max_value)


def _draw(dtype: DType, shape: Any, low: Any, high: Any) -> Array:
    if dtype.kind == "O":
        return np.asarray(_LETTERS[np.random.randint(len(_LETTERS), size=shape)])
    if dtype.kind == "b":
        values = np.equal(np.random.randint(2, size=shape), 0)
    elif is_integer(dtype):
        # Drawn wide and then wrapped, since files ask for the default range with unsigned types too.
        values = np.random.randint(low, high + 1, shape, np.int64)
    elif is_float(dtype):
        values = np.random.uniform(low, high, shape)
    elif dtype.kind == "c":
        values = np.random.uniform(low, high, shape) + 1j * np.random.uniform(low, high, shape)
    else:
        raise ValueError(f"cannot generate values of type {dtype}")
    return np.asarray(values).astype(dtype)
