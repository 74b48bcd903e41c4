"""Quantization, and operators on quantized integers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from opdiff.catalog.onnx.common import Sizes, data, in_turn, table, weights
from opdiff.catalog.onnx.windows import KERNELS, SPATIAL, window
from opdiff.core.tensors import as_dtype
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform

_BYTES = ("uint8", "int8")
_QUANTIZED = (*_BYTES, "uint16", "int16", "uint4", "int4")
# The shape of the scale and zero point for a tensor shaped (2, 6, 6), and the attributes.
_LAYOUTS: Mapping[str, tuple[Sizes, Mapping[str, int]]] = {
    "tensor": ((), {}),
    "channel": ((6,), {}),
    "last_axis": ((6,), {"axis": -1}),
    "first_axis": ((2,), {"axis": 0}),
    "blocks": ((2, 3, 6), {"axis": 1, "block_size": 2}),
    "ragged_blocks": ((2, 6, 2), {"axis": 2, "block_size": 4}),
}


def _zero_point(case: OnnxCase, dtype: str, zero: int | None, shape: Sizes, constant: bool) -> Any:
    if zero is None:
        return None
    points = zero + np.arange(math.prod(shape)).reshape(shape) % 3
    return case.input("zero", None, dtype, points if zero else points * 0, constant=constant)


def _scale(case: OnnxCase, shape: Sizes, constant: bool, dtype: str = "float32") -> Any:
    """Powers of two, so that dividing is exact and a tie stays a tie."""
    scales = 2.0 ** -(np.arange(math.prod(shape)).reshape(shape) % 4)
    return case.input("scale", None, dtype, scales, constant=constant)


@onnx_suite(
    grid(dtype=_BYTES, zero=[4, 3], values=["wide", "halves"], constant=[True, False]),
    grid(dtype=_BYTES, zero=[3], values=["huge", "infinite"]),
    grid(dtype=_QUANTIZED[2:], zero=[3], values=["wide", "huge"]),
    grid(dtype=["float8_e4m3fn", "float8_e5m2"], zero=[0], values=["wide", "huge"]),
    grid(dtype=["uint8"], zero=[200, None]) + grid(dtype=["int8"], zero=[-120, None]),
    grid(dtype=_BYTES, layout=list(_LAYOUTS)[1:]),
    table("opset layout", (11, "tensor"), (13, "channel"), (19, "channel"), (23, "blocks"))
    + grid(source=["float16"]),
    ops=["QuantizeLinear"],
)
def quantize(
    case: OnnxCase,
    dtype: str = "uint8",
    zero: int | None = 4,
    values: str = "wide",
    layout: str = "tensor",
    constant: bool = True,
    source: str = "float32",
) -> Any:
    shape, attributes = _LAYOUTS[layout]
    return case.op.QuantizeLinear(
        data(case, (2, 6, 6), source, values),
        _scale(case, shape, constant, source),
        _zero_point(case, dtype, zero, shape, constant),
        output_dtype=as_dtype(dtype) if zero is None and dtype != "uint8" else None,
        **attributes,
    )


@onnx_suite(
    grid(dtype=_QUANTIZED, zero=[3, None]),
    table("dtype zero", ("uint8", 200), ("int8", -120), ("uint16", 50_000), ("int32", None))
    * grid(constant=[True, False]),
    grid(dtype=["float8_e4m3fn", "float8_e5m2"], zero=[None], values=["wide"]),
    grid(dtype=_BYTES, layout=list(_LAYOUTS)[1:]),
    grid(dtype=["uint8", "int4"], layout=["channel", "blocks"], folded=[True]),
    table("opset layout", (11, "tensor"), (13, "channel"), (19, "channel"), (23, "blocks"))
    + grid(result=["float16"]),
    ops=["DequantizeLinear"],
)
def dequantize(
    case: OnnxCase,
    dtype: str = "uint8",
    zero: int | None = 4,
    values: str = "extremes",
    layout: str = "tensor",
    constant: bool = True,
    folded: bool = False,
    result: str = "float32",
) -> Any:
    shape, attributes = _LAYOUTS[layout]
    x = data(case, (2, 6, 6), dtype, values, constant=folded)
    scale, point = _scale(case, shape, constant, result), _zero_point(case, dtype, zero, shape, constant)
    return case.op.DequantizeLinear(x, scale, point, **attributes)


@onnx_suite(
    grid(low_high=[(-20, 43.75), (5, 63.75), (-127.5, -3), (-100.5, 154.5)]), ops=["DynamicQuantizeLinear"]
)
def dynamic_quantize(case: OnnxCase, low_high: tuple[float, float]) -> Any:
    """With zero included, each range is 255 times a power of two."""
    x = np.append(case.array((33,), values=uniform(*low_high)), low_high)
    return case.op.DynamicQuantizeLinear(case.input("x", None, "float32", x), outputs=3)


def _quantized(case: OnnxCase, name: str, shape: Sizes, dtype: str, constant: bool = False) -> Any:
    """Over the whole range, since pairs of large products overflow a kernel that adds them in 16 bits."""
    return case.input(name, shape, dtype, uniform(-128, 255), constant=constant)


def _middle(case: OnnxCase, dtype: str, *shape: int) -> Any:
    low = 130 if dtype == "uint8" else -9
    return case.constant(case.array(shape, dtype, uniform(low, low + 6)))


_SIGNS = table("dtype weight_dtype", ("uint8", "uint8"), ("uint8", "int8"), ("int8", "int8"))


@onnx_suite(
    grid(op=["MatMulInteger", "QLinearMatMul"])
    * _SIGNS
    * table("per_column constant", (False, False), (True, True)),
    grid(op=["MatMulInteger"], zero_points=[False]) * _SIGNS,
    grid(
        op=["MatMulInteger", "QLinearMatMul"],
        dtype=["uint8"],
        weight_dtype=["uint8"],
        batch=[(2,)],
        opset=[11],
    ),
)
def quantized_matmul(
    case: OnnxCase,
    op: str,
    dtype: str,
    weight_dtype: str,
    per_column: bool = False,
    constant: bool = False,
    zero_points: bool = True,
    batch: Sizes = (),
) -> Any:
    columns = (5,) if per_column else ()
    a, b = _quantized(case, "a", (*batch, 3, 8), dtype), _quantized(case, "b", (8, 5), weight_dtype, constant)
    a_zero, b_zero = (
        (_middle(case, dtype), _middle(case, weight_dtype, *columns)) if zero_points else (None, None)
    )
    if op == "MatMulInteger":
        return case.op.MatMulInteger(a, b, a_zero, b_zero)
    b_scale = case.array(columns, values=uniform(0.01, 0.03))
    return case.op.QLinearMatMul(a, 0.043, a_zero, b, b_scale, b_zero, 0.21, _middle(case, dtype))


@onnx_suite(
    grid(op=["ConvInteger", "QLinearConv"])
    * (
        _SIGNS * grid(padding=["none", "uneven"])
        + _SIGNS * in_turn(groups=[4], stride=[2], padding=["SAME_UPPER"])
    ),
    grid(op=["ConvInteger", "QLinearConv"], dtype=["uint8"], weight_dtype=["uint8"], padding=["even"])
    * table("per_channel dilation", (True, 1), (False, 2)),
)
def quantized_conv(
    case: OnnxCase,
    op: str,
    dtype: str,
    weight_dtype: str,
    padding: str,
    groups: int = 1,
    stride: int = 1,
    dilation: int = 1,
    per_channel: bool = False,
) -> Any:
    x = _quantized(case, "x", (1, 4, *SPATIAL[:2]), dtype)
    w = _quantized(case, "w", (4, 4 // groups, *KERNELS["mixed"][:2]), weight_dtype, constant=True)
    channels = (4,) if per_channel else ()
    x_zero, w_zero = _middle(case, dtype), _middle(case, weight_dtype, *channels)
    attributes = {**window(2, "mixed", stride, dilation, padding), "group": groups}
    if op == "ConvInteger":
        return case.op.ConvInteger(x, w, x_zero, w_zero, **attributes)
    w_scale, bias = (
        case.array(channels, values=uniform(0.01, 0.03)),
        weights(case, 4, dtype="int32", values="wide"),
    )
    return case.op.QLinearConv(
        x, 0.043, x_zero, w, w_scale, w_zero, 0.37, _middle(case, dtype), bias, **attributes
    )
