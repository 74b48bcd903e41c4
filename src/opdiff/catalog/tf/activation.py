"""Activation functions."""

from typing import Any

from opdiff import TensorFlowCase, grid, tensorflow_suite, uniform
from opdiff.catalog.tf.common import tf


@tensorflow_suite(
    grid(shape=[(2, 3), (17,), (2, 3, 5), (1, 4, 4, 3)], limit=[1000], quantize=[None, "int8"]),
    grid(shape=[(2, 17)], limit=[2], quantize=[None, "int8"]),
    ops=["Softsign"],
)
def softsign(case: TensorFlowCase, shape: tuple[int, ...], limit: float) -> Any:
    return tf.nn.softsign(case.input("x", shape, values=uniform(-limit, limit)))
