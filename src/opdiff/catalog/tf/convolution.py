"""Convolutions."""

from typing import Any

from opdiff import TensorFlowCase, grid, pairwise, tensorflow_suite
from opdiff.catalog.tf.common import tf

PADDINGS = ["SAME", "VALID"]

Pair = tuple[int, int]


@tensorflow_suite(
    pairwise(kernel=[(3, 3), (1, 4), (3, 2)], dilation=[(1, 1), (2, 2), (3, 1)], padding=PADDINGS),
    grid(kernel=[(3, 2)], stride=[(2, 3)], padding=PADDINGS),
    ops=["Conv2D"],
)
def conv2d(
    case: TensorFlowCase, kernel: Pair, padding: str, dilation: Pair = (1, 1), stride: Pair = (1, 1)
) -> Any:
    x, weights = case.input("x", (1, 9, 8, 3)), case.input("weights", (*kernel, 3, 4), constant=True)
    return tf.nn.conv2d(x, weights, stride, padding, dilations=dilation)
