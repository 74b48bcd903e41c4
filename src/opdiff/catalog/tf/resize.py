"""Resizing and sampling images, and choosing among boxes."""

from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, PADDINGS, Sizes, apply, hard_integers, one_at_a_time
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid, pairwise
from opdiff.suites.values import permutation, uniform

# Which points of the two images are made to coincide.
ALIGNMENTS = {
    "centers": {"half_pixel_centers": True},
    "corners": {"align_corners": True},
    "origin": {},
}
RESIZES = grid(op=["ResizeBilinear", "ResizeNearestNeighbor"])


@tensorflow_suite(
    RESIZES * grid(size=[(8, 12), (7, 9), (3, 4), (1, 1)], align=ALIGNMENTS),
    grid(op=["ResizeBicubic"], size=[(7, 9)], align=ALIGNMENTS),
    grid(op=["ResizeArea"], size=[(3, 4)], align=["origin"]),
    RESIZES
    * one_at_a_time(size=[(4, 6)], constant=[False], image=[(2, 1, 1, 3)], quantize=["int8", "int16x8"]),
    RESIZES * hard_integers("uint8", "int32"),
)
def resize(
    case: TensorFlowCase,
    op: str,
    size: Sizes = (8, 12),
    align: str = "centers",
    image: Sizes = (1, 4, 6, 2),
    constant: bool = True,
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    x = case.input("x", image, dtype, depth.draw(values))
    return apply(
        op, x, case.input("size", dtype="int32", values=size, constant=constant), **ALIGNMENTS[align]
    )


@tensorflow_suite(
    pairwise(method=["bilinear", "nearest"], size=[(3, 4), (1, 1)], outside=BOTH), ops=["CropAndResize"]
)
def crop_and_resize(case: TensorFlowCase, method: str, size: Sizes, outside: bool) -> Any:
    boxes = [[0.11, 0.23, 0.83, 0.91], [0.87, 0.13, 0.21, 0.67], [-0.27, 0.31, 1.21, 1.33]][: 2 + outside]
    x, images = case.input("x", (2, 5, 6, 2)), [1, 0, 1][: len(boxes)]
    return apply("CropAndResize", x, case.input("boxes", values=boxes), images, size, method, 7.0)


@tensorflow_suite(pairwise(stride=[1, 2], rate=[1, 2], padding=PADDINGS), ops=["ExtractImagePatches"])
def image_patches(case: TensorFlowCase, stride: int, rate: int, padding: str) -> Any:
    x = case.input("x", (1, 5, 6, 2))
    return apply("ExtractImagePatches", x, (1, 2, 3, 1), (1, stride, stride, 1), (1, rate, rate, 1), padding)


@tensorflow_suite(
    grid(op=["NonMaxSuppressionV4", "NonMaxSuppressionV5", "NonMaxSuppressionV3"], limit=[3, 20]),
    grid(op=["NonMaxSuppressionV4"]) * one_at_a_time(flipped=[True], threshold=[2.0]),
    grid(op=["NonMaxSuppressionV5"], sigma=[0.5]),
)
def non_max_suppression(
    case: TensorFlowCase,
    op: str,
    limit: int = 20,
    threshold: float = 0.22,
    flipped: bool = False,
    sigma: float = 0.0,
) -> Any:
    corner = case.array((9, 2), values=uniform(0, 1))
    corners = [corner, corner + case.array((9, 2), values=uniform(1, 2))]
    boxes = case.input("boxes", values=np.hstack(corners[::-1] if flipped else corners))
    operands = (boxes, case.input("scores", (9,), values=permutation(0.1, 0.1)), limit, 0.4, threshold)
    if op == "NonMaxSuppressionV3":
        return apply(op, *operands)
    softness = [sigma] if op == "NonMaxSuppressionV5" else []
    return list(apply(op, *operands, *softness, pad_to_max_output_size=True))
