"""Pooling."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, PADDINGS, Dimensions, Sizes, apply, one_at_a_time
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid, pairwise
from opdiff.suites.values import permutation

POOLS = grid(op=["MaxPool", "AvgPool"])


@tensorflow_suite(
    pairwise(
        op=["MaxPool", "AvgPool"],
        window=[(3, 3), (2, 4), (1, 1), (5, 6)],
        stride=[(1, 1), (2, 2), (3, 1)],
        padding=PADDINGS,
    ),
    POOLS * one_at_a_time(image=[(1, 1, 1, 3), (0, 4, 4, 3), (None, None, None, 3), (1, 3, 3, 17)]),
    POOLS * one_at_a_time(window=[(7, 9)], values=["negative", "infinite"], dtype=["float16"]),
    POOLS * grid(quantize=["int8", "int16x8"]),
    grid(op=["AvgPool"], values=["nan"]),
    grid(op=["MaxPool"], dtype=["uint8"], values=["top_bit"]),
    grid(op=["MaxPool"], dtype=["int32"], values=["beyond_24"]),
)
def pool(
    case: TensorFlowCase,
    op: str,
    window: Sizes = (3, 3),
    stride: Sizes = (2, 2),
    padding: str = "SAME",
    image: Dimensions = (2, 5, 6, 3),
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    x = case.input("x", image, dtype, depth.draw(values, share=0.05))
    return apply(op, x, (1, *window, 1), (1, *stride, 1), padding)


@tensorflow_suite(grid(op=["MaxPool3D", "AvgPool3D"], window=[(2, 2, 2), (3, 1, 2)], padding=PADDINGS))
def pool3d(case: TensorFlowCase, op: str, window: Sizes, padding: str) -> Any:
    return apply(op, case.input("x", (1, 4, 3, 5, 2)), (1, *window, 1), (1, 2, 1, 2, 1), padding)


@tensorflow_suite(grid(padding=PADDINGS, batch_in_index=BOTH), ops=["MaxPoolWithArgmax"])
def pool_with_argmax(case: TensorFlowCase, padding: str, batch_in_index: bool) -> Any:
    x = case.input("x", (2, 5, 4, 3), values=permutation(-60))
    window = (1, 2, 2, 1)
    return list(apply("MaxPoolWithArgmax", x, window, window, padding, include_batch_in_index=batch_in_index))
