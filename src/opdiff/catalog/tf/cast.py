"""Conversions between dtypes."""

from typing import Any

import ml_dtypes
import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, apply, hard_integers
from opdiff.core.tensors import Array, as_dtype, is_float, is_integer
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid

INTEGERS = ["int32", "int64", "int16", "int8", "uint8", "uint16", "uint32", "uint64"]
FLOATS = ["float16", "bfloat16", "float64"]


def _in_range(x: Array, to: str) -> Array:
    """With 1 in place of each value that the other dtype cannot hold, since the result is left open."""
    target = as_dtype(to)
    if x.dtype.kind in "bc" or not (is_integer(target) or is_float(target)):
        return x
    limits = ml_dtypes.iinfo(target) if is_integer(target) else ml_dtypes.finfo(target)
    low, high = (int(limits.min), int(limits.max))
    fits = [low <= each <= high or (is_float(target) and not np.isfinite(each)) for each in x.tolist()]
    return np.where(fits, x, np.ones_like(x))


@tensorflow_suite(
    grid(dtype=["float32"], values=["ordinary"], to=["int32", "complex64"]),
    grid(dtype=["float32"], values=["halves"], to=[*INTEGERS, *FLOATS]),
    grid(dtype=["float32"], values=["huge"], to=["int64", "uint32", "uint8", "float16"]),
    grid(dtype=["float32"], values=["nonfinite", "tiny"], to=["bool", "float16", "bfloat16"]),
    hard_integers(*INTEGERS) * grid(to=["float32"]),
    hard_integers("int32", "uint8", "uint32") * grid(to=["int64", "bool"]),
    hard_integers("int64", "uint32") * grid(to=["float64", "uint64"]),
    grid(dtype=["int64"], values=["beyond_32"], to=["bool", "int32"]),
    grid(dtype=FLOATS, values=["halves"], to=["float32", "int32"]),
    grid(dtype=["float64"], values=["tiny", "huge"], to=["bool", "int64"]),
    grid(dtype=["bool"], values=["ordinary"], to=["float32", "int32", "uint8"]),
    grid(dtype=["float32"], values=["halves"], to=["int32", "bool", "float16"], constant=[True]),
    hard_integers("uint8", "int64") * grid(to=["float32", "bool"], constant=[True]),
    ops=["Cast"],
)
def cast(case: TensorFlowCase, dtype: str, values: str, to: str, constant: bool = False) -> Any:
    x = _in_range(case.array((35,), dtype, depth.draw(values)), to)
    return apply("Cast", case.input("x", values=x, constant=constant), to)


@tensorflow_suite(
    grid(dtypes=[("float32", "int32"), ("int32", "uint8"), ("uint8", "uint32"), ("int8", "uint8")]),
    grid(dtypes=[("int64", "int32")], constant=BOTH),
    ops=["Bitcast"],
)
def bitcast(case: TensorFlowCase, dtypes: tuple[str, str], constant: bool = False) -> Any:
    return apply("Bitcast", case.input("x", (3, 4), dtypes[0], constant=constant), dtypes[1])
