"""Normalization operators."""

from typing import Any

from opdiff import TensorFlowCase, grid, tensorflow_suite, uniform
from opdiff.catalog.tf.common import apply


@tensorflow_suite(
    grid(constant=[True, False], epsilon=[1e-3, 0.5]),
    grid(constant=[True], epsilon=[1e-3], training=[True]),
    ops=["FusedBatchNormV3"],
)
def batch_norm(case: TensorFlowCase, constant: bool, epsilon: float, training: bool = False) -> Any:
    x = case.input("x", (2, 3, 4, 5))
    scale, offset = (case.input(name, (5,), constant=constant) for name in ("scale", "offset"))
    mean = case.input("mean", (5,), constant=constant)
    variance = case.input("variance", (5,), values=uniform(0.1, 2), constant=constant)
    return apply("FusedBatchNormV3", x, scale, offset, mean, variance, epsilon, is_training=training).y
