"""Operators that simulate quantization."""

from typing import Any

import numpy as np

from opdiff.catalog.tf.common import BOTH, apply
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid, pairwise


@tensorflow_suite(
    pairwise(bounds=[(-1.0, 1.5), (0.0, 6.0), (0.3, 1.7)], bits=[8, 4], narrow=[False, True]),
    ops=["FakeQuantWithMinMaxArgs"],
)
def fake_quant(case: TensorFlowCase, bounds: tuple[float, float], bits: int, narrow: bool) -> Any:
    return apply("FakeQuantWithMinMaxArgs", case.input("x", (4, 9)), *bounds, bits, narrow)


@tensorflow_suite(
    grid(op=["FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel"], constant=[True, False]),
    grid(op=["FakeQuantWithMinMaxVars"], bits=[2, 16], narrow=BOTH),
)
def fake_quant_vars(
    case: TensorFlowCase, op: str, constant: bool = True, bits: int = 8, narrow: bool = False
) -> Any:
    low, high = ([-1.0, -0.3, 0.0], [1.5, 0.9, 1.1]) if op.endswith("PerChannel") else (-1.0, 1.5)
    bounds = (
        case.input("low", values=low, constant=constant),
        case.input("high", values=high, constant=constant),
    )
    return apply(op, case.input("x", (9, 3)), *bounds, bits, narrow)


@tensorflow_suite(grid(zero_point=[128, 5]), ops=["FakeQuantWithMinMaxArgs"])
def fake_quant_ties(case: TensorFlowCase, zero_point: int) -> Any:
    """With a step of exactly 1, every half is an exact tie."""
    x = case.input("x", values=np.arange(-7, 7, 0.5, dtype=np.float32))
    return apply("FakeQuantWithMinMaxArgs", x, -zero_point, 255 - zero_point)


@tensorflow_suite(
    pairwise(signed=[True, False], narrow=BOTH, bits=[8, 4], range_given=[True, False]),
    ops=["QuantizeAndDequantizeV4"],
)
def quantize_dequantize(
    case: TensorFlowCase, signed: bool, narrow: bool, bits: int, range_given: bool
) -> Any:
    x = case.input("x", (4, 9))
    low = -1.0 if signed else 0.0
    x = x if signed or range_given else abs(x)
    return apply("QuantizeAndDequantizeV4", x, low, 1.5, signed, bits, range_given, narrow_range=narrow)
