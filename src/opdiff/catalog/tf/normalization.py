"""Normalization operators."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, apply
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid, pairwise
from opdiff.suites.values import uniform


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


@tensorflow_suite(
    grid(layout=["NHWC", "NCHW"], training=BOTH),
    grid(layout=["NDHWC"], training=[False]),
    grid(layout=["NHWC"], training=[True], values=["offset", "all_equal"]),
    ops=["FusedBatchNormV3"],
)
def batch_norm_layouts(case: TensorFlowCase, layout: str, training: bool, values: str = "ordinary") -> Any:
    x = case.input("x", (3,) * len(layout), values=depth.draw(values))
    statistics = [case.constant(case.array((3,), values=uniform(0.1, 2))) for _ in range(4)]
    result = apply("FusedBatchNormV3", x, *statistics, data_format=layout, is_training=training)
    return result[:3] if training else result.y


@tensorflow_suite(
    pairwise(radius=[2, 0, 7], bias=[1.0, 0.3], alpha=[1.0, 0.1], beta=[0.5, 0.75, 1.0]), ops=["LRN"]
)
def local_response_norm(case: TensorFlowCase, radius: int, bias: float, alpha: float, beta: float) -> Any:
    return apply("LRN", case.input("x", (1, 2, 3, 6)), radius, bias, alpha, beta)
