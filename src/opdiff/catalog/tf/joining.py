"""Joining tensors, and taking them apart."""

from typing import Any

from opdiff import TensorFlowCase, grid, tensorflow_suite
from opdiff.catalog.tf.common import tf


@tensorflow_suite(grid(sizes=[(2, 3), (0, 3), (2, 0, 1), (2, 0)], axis=[0, -1]), ops=["ConcatV2"])
def concat(case: TensorFlowCase, sizes: tuple[int, ...], axis: int) -> Any:
    shapes = [(size, 4) if axis == 0 else (4, size) for size in sizes]
    return tf.concat([case.input(f"x{at}", shape) for at, shape in enumerate(shapes)], axis)
