"""Operators that simulate quantization."""

from typing import Any

from opdiff import TensorFlowCase, pairwise, tensorflow_suite
from opdiff.catalog.tf.common import apply


@tensorflow_suite(
    pairwise(bounds=[(-1.0, 1.5), (0.0, 6.0), (0.3, 1.7)], bits=[8, 4], narrow=[False, True]),
    ops=["FakeQuantWithMinMaxArgs"],
)
def fake_quant(case: TensorFlowCase, bounds: tuple[float, float], bits: int, narrow: bool) -> Any:
    return apply("FakeQuantWithMinMaxArgs", case.input("x", (4, 9)), *bounds, bits, narrow)
