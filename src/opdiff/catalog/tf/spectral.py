"""Complex numbers and Fourier transforms."""

from typing import Any

from opdiff import TensorFlowCase, grid, tensorflow_suite, uniform
from opdiff.catalog.tf.common import tf


@tensorflow_suite(grid(limit=[2, 1e-4]), ops=["Expm1"])
def complex_expm1(case: TensorFlowCase, limit: float) -> Any:
    return tf.math.expm1(case.input("x", (2, 5), "complex64", uniform(-limit, limit)))
