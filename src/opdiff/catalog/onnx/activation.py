"""Activation functions."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.onnx.common import Sizes, data, in_turn, table, typed
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid

_OFF_DEFAULT: Mapping[str, Sequence[Mapping[str, Any]]] = {
    "Relu": [],
    "LeakyRelu": [{"alpha": 2.5}, {"alpha": -0.5}, {"alpha": 0.0}],
    "ThresholdedRelu": [{"alpha": 2.0}, {"alpha": -1.0}],
    "Elu": [{"alpha": 2.5}, {"alpha": -0.5}],
    "Selu": [{"alpha": 2.0, "gamma": 0.5}, {"alpha": -0.5, "gamma": -2.0}],
    "Celu": [{"alpha": 2.5}, {"alpha": -2.0}],
    "Gelu": [{"approximate": "tanh"}],
    "Sigmoid": [],
    "HardSigmoid": [{"alpha": 0.5, "beta": 0.25}, {"alpha": -0.3, "beta": 0.75}],
    "HardSwish": [],
    "Mish": [],
    "Softplus": [],
    "Softsign": [],
    "Shrink": [{"lambd": 2.0, "bias": 1.0}, {"lambd": 1.0, "bias": -3.0}],
}
_OPS = tuple(_OFF_DEFAULT)
# These are defined by min, max or a comparison, which leave NaN open.
_WITHOUT_NAN = ("Relu", "ThresholdedRelu", "Celu", "HardSigmoid", "Shrink")
# At an infinity, these formulas give NaN, although the functions have a limit.
_WITHOUT_INFINITY = ("Gelu", "HardSwish", "Mish", "Softsign")


@onnx_suite(
    typed((*_OPS, "Swish")),
    grid(op=_OPS, values=["huge", "tiny", "wide"]),
    grid(op=[op for op in _OPS if op not in _WITHOUT_NAN], values=["nan"]),
    grid(op=[op for op in _OPS if op not in _WITHOUT_INFINITY], values=["infinite"]),
    table("op attributes", *((op, each) for op, all_ in _OFF_DEFAULT.items() for each in all_))
    * grid(values=["whole"]),
    grid(op=["Gelu"], attributes=_OFF_DEFAULT["Gelu"], values=["huge"]),
    grid(op=["Swish"], opset=[24], attributes=[{"alpha": 1.7}], values=["ordinary", "huge"]),
    grid(op=["Softplus", "Mish", "Sigmoid", "Gelu", "Elu"], dtype=["float16"], values=["huge"]),
    in_turn(op=_OPS, shape=["scalar", "empty", "dynamic"]),
    grid(op=_OPS, values=["huge"], constant=[True]),
)
def activation(
    case: OnnxCase,
    op: str,
    dtype: str = "float32",
    values: str = "ordinary",
    shape: str = "past_vector",
    constant: bool = False,
    attributes: Mapping[str, Any] | None = None,
) -> Any:
    return case.node(op, data(case, shape, dtype, values, constant=constant), **attributes or {})


@onnx_suite(
    grid(slope=[(3, 1, 1), (), (1,), (3,), (3, 1), (2, 3, 3, 3), (2, 1, 1, 1)], constant=[True, False]),
    typed(["PRelu"]) * grid(slope=[(3,)]),
    grid(values=["nonfinite"], slope=[(3, 1, 1)]),
    ops=["PRelu"],
)
def prelu(
    case: OnnxCase, slope: Sizes, dtype: str = "float32", values: str = "ordinary", constant: bool = False
) -> Any:
    # All sizes are equal, so that a slope along the wrong axis still fits.
    x = data(case, (2, 3, 3, 3), dtype, values)
    return case.op.PRelu(x, data(case, slope, dtype, "small", name="slope", constant=constant))


@onnx_suite(
    grid(
        bounds=[(-1, 1.5), (0, 6), (None, 0.5), (-0.5, None), (None, None), (1, 1), (1, -1)],
        constant=[True, False],
    ),
    grid(bounds=[(-1, 1.5)], opset=[11, 12]),
    grid(bounds=[(-1, 1.5), (-math.inf, math.inf)], values=["infinite"]),
    grid(bounds=[(0, None), (None, 0)], dtype=["float32", "float64"], values=["huge"]),
    grid(bounds=[(-20, None), (None, 20), (20, -20)], dtype=["int32", "int64"], values=["extremes"]),
    grid(bounds=[(20, None), (None, 20)], dtype=["uint8"], values=["top_bit"]),
    grid(bounds=[(-1, 1.5)], shape=["scalar", "empty", "dynamic"]),
    ops=["Clip"],
)
def clip(
    case: OnnxCase,
    bounds: tuple[float | None, float | None],
    dtype: str = "float32",
    values: str = "ordinary",
    shape: str = "matrix",
    constant: bool = True,
) -> Any:
    limits = [
        None if bound is None else case.input(name, (), dtype, bound, constant=constant)
        for name, bound in zip(("low", "high"), bounds, strict=True)
    ]
    return case.op.Clip(data(case, shape, dtype, values), *limits)


@onnx_suite(typed(["Clip"]))
def clip_types(case: OnnxCase, dtype: str, values: str) -> Any:
    special = depth.special(values, dtype)
    high = np.sort(special)[-2] if special.size else 1
    return case.op.Clip(
        data(case, "matrix", dtype, values), case.constant(0, dtype), case.constant(high, dtype)
    )


@onnx_suite(table("op opset", ("SwiGLU", 28), ("GeGLU", 29)))
def gated(case: OnnxCase, op: str) -> Any:
    return case.node(op, *depth.operands(case, "same"))


_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


@onnx_suite(
    grid(axis=[None, 0, 1, -2]),
    grid(axis=[None, -1], opset=[11]),
    grid(values=["huge", "offset"]),
    ops=["Softmax"],
)
def softmax(case: OnnxCase, axis: int | None = None, values: str = "ordinary") -> Any:
    return case.op.Softmax(data(case, (2, 3, 17), values=values), axis=axis)


@onnx_suite(
    typed(_SOFTMAXES),
    grid(op=_SOFTMAXES[1:], axis=[0, -2]) + grid(op=_SOFTMAXES[1:], axis=[None, 0], opset=[11]),
    grid(op=_SOFTMAXES, values=["all_equal", "ties", "wide", "extremes"]),
    grid(op=_SOFTMAXES[1:], values=["huge", "offset"]) + grid(op=["Hardmax"], values=["all_lowest"]),
    grid(op=_SOFTMAXES[:2], dtype=["float16"], values=["wide"]),
    grid(op=_SOFTMAXES, shape=[(4, 1), (0, 3), (2, 0), (67,), "dynamic"]),
)
def softmax_kinds(
    case: OnnxCase,
    op: str,
    dtype: str = "float32",
    values: str = "ordinary",
    shape: Sizes | str = (2, 3, 17),
    axis: int | None = None,
) -> Any:
    return case.node(op, data(case, shape, dtype, values), axis=axis)


@onnx_suite(grid(op=_SOFTMAXES[:2], mask=[-math.inf, -1e9, math.nan], axis=[-1, 0]))
def softmax_masked(case: OnnxCase, op: str, mask: float, axis: int) -> Any:
    scores = case.array((4, 9))
    scores[1, 2:] = scores[2, 0] = mask
    scores[3] -= 200
    return case.node(op, case.input("x", values=scores), axis=axis)
