"""Stands in for `iree.tf.support.tf_utils`: input generators and helpers for signatures."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

from opdiff.compat.unittests import seed_numpy_and_python
from opdiff.core.tensors import Array, as_dtype

InputGeneratorType: TypeAlias = Callable[[Sequence[int], Any], Array]

# The size that the harness gives to a dynamic dimension.
_DYNAMIC_SIZE = 2
_PYTHON_NUMBERS = {int: np.int32, float: np.float32}


def set_random_seed(seed: int = 0) -> None:
    seed_numpy_and_python(seed)
    tf.random.set_seed(seed)


def uniform(shape: Sequence[int], dtype: Any = np.float32, low: float = -1.0, high: float = 1.0) -> Array:
    """Draws from NumPy's global generator as the harness does, so that a file gets the inputs it had."""
    dtype = as_dtype(dtype)
    if dtype.kind == "b":
        return np.asarray(np.random.randint(2, size=shape), dtype)
    drawn = np.random.uniform(low, high, shape)
    return np.asarray(np.rint(drawn) if dtype.kind in "iu" else drawn).astype(dtype)


def ndarange(shape: Sequence[int], dtype: Any = np.float32) -> Array:
    return np.arange(math.prod(shape)).astype(as_dtype(dtype)).reshape(shape)


def random_permutation(shape: Sequence[int], dtype: Any = np.float32) -> Array:
    """`ndarange`, shuffled along its first axis."""
    return np.random.permutation(ndarange(shape, dtype))


def apply_function(values: Any, function: Callable[[Any], Any]) -> Any:
    """Maps the leaves of nested lists, tuples and dictionaries, in the order in which they are written."""
    if isinstance(values, Mapping):
        return dict(zip(values, apply_function(list(values.values()), function), strict=True))
    if not isinstance(values, list | tuple):
        return function(values)
    mapped = [apply_function(each, function) for each in values]
    if hasattr(values, "_fields"):
        return type(values)(*mapped)
    return mapped if isinstance(values, list) else tuple(mapped)


def generate_inputs(spec: Any, input_generator: InputGeneratorType) -> Any:
    def generate(leaf: Any) -> Array:
        return input_generator([_DYNAMIC_SIZE if size is None else size for size in leaf.shape], leaf.dtype)

    return apply_function(spec, generate)


def convert_to_numpy(values: Any) -> Any:
    """Copies each leaf into an array. Python's numbers get 32 bits."""

    def copied(leaf: Any) -> Array | None:
        if leaf is None:
            return None
        return np.array(leaf.numpy() if tf.is_tensor(leaf) else leaf, _PYTHON_NUMBERS.get(type(leaf)))

    return apply_function(values, copied)


def remove_special_characters(value: str) -> str:
    """Joins the words with "_", and keeps each "__"."""
    return "__".join("_".join(re.findall("[A-Za-z0-9]+", part)) for part in value.split("__"))


def is_complex(tensors: Any) -> bool:
    return any(spec.dtype.is_complex for spec in tf.nest.flatten(tensors))


def rewrite_complex_signature(
    function: Callable[..., Any], signature: Sequence[Any]
) -> tuple[Callable[..., Any], list[Any]]:
    """The function and its signature with each complex tensor, in and out, as two real ones."""
    if not all(spec.dtype.is_complex for spec in signature):
        raise NotImplementedError("a signature must be all complex or all real")

    def on_parts(*parts: Any, **kwargs: Any) -> tuple[Any, Any]:
        operands = [tf.complex(parts[2 * index], parts[2 * index + 1]) for index in range(len(signature))]
        result = function(*operands, **kwargs)
        return tf.math.real(result), tf.math.imag(result)

    return on_parts, [
        tf.TensorSpec(spec.shape, spec.dtype.real_dtype) for spec in signature for _ in range(2)
    ]


def make_dims_dynamic(spec: Any) -> Any:
    return tf.TensorSpec([None] * spec.shape.rank, spec.dtype)
