"""Conversions between dtypes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdiff.catalog.onnx.common import data, table, typed
from opdiff.catalog.onnx.schemas import EVERY_DTYPE, FLOATS, INTEGERS
from opdiff.core.tensors import as_dtype
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid

_FLOAT8 = ("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz")
_NARROW = (*_FLOAT8, "int4", "uint4")
_NUMBERS = (*FLOATS, *INTEGERS, "bool")


@onnx_suite(grid(to=[*EVERY_DTYPE, *_NARROW]), ops=["Cast"])
def cast(case: OnnxCase, to: str) -> Any:
    values = [0, 1, 2, 5, 7]
    # How a number is spelled, and how it is rounded to four bits, is open.
    if to == "string":
        return case.op.Cast(case.input("x", None, "int32", [*values, -12]), to=as_dtype(to))
    fractions = [] if to.endswith("int4") else [0.3, 0.5, 1.5, 2.5, 3.99, 100.7]
    negatives = [] if to.startswith("uint") else [-value for value in (*values, *fractions)]
    return case.op.Cast(case.input("x", None, "float32", [*values, *fractions, *negatives]), to=as_dtype(to))


@onnx_suite(
    typed(["Cast"], _NUMBERS[1:]) * grid(to=["float32", "int64", "int8", "bool"]),
    typed(["Cast"], ("int32", "int64", "uint8", "uint32"))
    * grid(to=["float64", "float16", "int32", "uint8", "uint64"]),
    grid(values=["nonfinite", "huge", "tiny"], to=["bool", "float16", "bfloat16", "float64"]),
    grid(dtype=["float64"], values=["huge", "tiny"], to=["float32", "bool"]),
    grid(dtype=["int64"], values=["beyond_32"], to=["bool", "float32", "uint32"], constant=[False, True]),
    grid(values=["halves"], to=["int32", "int64", "bool", "bfloat16"], constant=[False, True]),
    grid(values=["nonfinite", "huge"], to=_FLOAT8[::2], saturate=[0, 1], opset=[19]),
    grid(dtype=_NARROW, values=["small"], to=["float32"]),
    grid(shape=["scalar", "empty", "dynamic"], to=["int32"]) + grid(opset=[11, 24], to=["int32"]),
    ops=["Cast"],
)
def cast_values(
    case: OnnxCase,
    to: str,
    dtype: str = "float32",
    values: str = "ordinary",
    shape: str = "matrix",
    constant: bool = False,
    saturate: int | None = None,
) -> Any:
    """Unlike a float's, an integer's cast out of range is defined: it keeps the low bits."""
    return case.op.Cast(
        data(case, shape, dtype, values, constant=constant), to=as_dtype(to), saturate=saturate
    )


@onnx_suite(
    grid(dtype=["float32", "float64"], to=["int32", "uint32", "int64", "uint64", "uint8", "uint16"]),
    ops=["Cast"],
)
def cast_large(case: OnnxCase, dtype: str, to: str) -> Any:
    """Floats near the ends of an integer type's range."""
    limits = np.iinfo(to)
    values = [share * end for share in (0.3, 0.51, 0.99) for end in (limits.max, limits.min)]
    return case.op.Cast(case.input("x", None, dtype, values), to=as_dtype(to))


@onnx_suite(
    table(
        "to text",
        ("float32", ("3.25", "-1e-5", "1E8", "+INF", "-inf", "NaN")),
        ("int64", ("0", "-12", "9007199254740993")),
    ),
    ops=["Cast"],
)
def cast_text(case: OnnxCase, to: str, text: Sequence[str]) -> Any:
    return case.op.Cast(case.input("x", None, "string", text), to=as_dtype(to))


@onnx_suite(
    typed(["CastLike"], ("float32", "int64", "uint8", "bool")) * grid(like=["float32", "int32"]),
    grid(op=["CastLike"], dtype=["float32"], values=["halves"], like=["int64"], opset=[15, 19, 24]),
    table(
        "op opset dtype values like",
        ("BitCast", 26, "float32", "huge", "int32"),
        ("BitCast", 26, "uint8", "top_bit", "int8"),
    ),
)
def cast_like(case: OnnxCase, op: str, dtype: str, values: str, like: str) -> Any:
    x = data(case, "matrix", dtype, values)
    if op == "BitCast":
        return case.op.BitCast(x, to=as_dtype(like))
    return case.op.CastLike(x, data(case, (1,), like, name="like"))
