"""Convolutions."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, PADDINGS, Dimensions, Sizes, apply, one_at_a_time, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid, pairwise

MODES = ["int8", "int16x8", "dynamic-range", "float16"]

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


@tensorflow_suite(
    one_at_a_time(
        groups=[2, 4],
        padding=[((0, 0), (1, 2), (3, 0), (0, 0))],
        image=[(1, 1, 1, 4), (0, 4, 4, 4), (None, None, None, 4), (2, 5, 6, 17)],
        kernel=[(1, 1), (7, 8)],
        values=["nan", "infinite"],
        dtype=["float16", "float64", "int32"],
    ),
    grid(kernel=[(1, 1), (2, 2)], stride=[2, 3]),
    grid(constant=[False], groups=[1, 2]),
    grid(image=[(1, 4, 4, 32)], quantize=MODES),
    grid(groups=[2], stride=[2], quantize=["int8"]),
    ops=["Conv2D"],
)
def conv2d_edges(
    case: TensorFlowCase,
    image: Dimensions = (2, 5, 6, 4),
    kernel: Pair = (3, 3),
    stride: int = 1,
    padding: Any = "SAME",
    groups: int = 1,
    constant: bool = True,
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    x = case.input("x", image, dtype, depth.draw(values, share=0.01))
    weights = case.input("weights", (*kernel, x.shape[-1] // groups, 4), dtype, constant=constant)
    return tf.nn.conv2d(x, weights, stride, padding)


@tensorflow_suite(
    pairwise(
        kernel=[(3, 3), (2, 5)], multiplier=[1, 3], stride=[1, 2], padding=PADDINGS, constant=[True, False]
    ),
    grid(dilation=[(2, 2), (1, 3)], multiplier=[2], padding=PADDINGS),
    grid(channels=[1, 17], multiplier=[2]),
    grid(channels=[40], multiplier=[3], quantize=MODES),
    ops=["DepthwiseConv2dNative"],
)
def depthwise_conv(
    case: TensorFlowCase,
    multiplier: int,
    kernel: Pair = (3, 3),
    stride: int = 1,
    dilation: Pair = (1, 1),
    padding: str = "SAME",
    channels: int = 3,
    constant: bool = True,
) -> Any:
    x = case.input("x", (1, 6, 7, channels))
    weights = case.input("weights", (*kernel, channels, multiplier), constant=constant)
    return tf.nn.depthwise_conv2d(x, weights, (1, stride, stride, 1), padding, dilations=dilation)


def _transposed_size(size: int, kernel: int, stride: int, padding: str, largest: bool) -> int:
    """Several sizes convolve down to the same one; this is the smallest or the largest."""
    return (size - 1) * stride + (1 if padding == "SAME" else kernel) + (stride - 1) * largest


@tensorflow_suite(
    pairwise(
        kernel=[(3, 3), (2, 4), (1, 1)], stride=[(2, 2), (1, 1), (3, 2)], padding=PADDINGS, largest=BOTH
    ),
    grid(kernel=[(3, 3)], stride=[(2, 2)]) * one_at_a_time(constant=[False], quantize=["int8", "int16x8"]),
    grid(kernel=[(2, 3, 2)], stride=[(1, 1, 1), (2, 1, 3)], padding=PADDINGS),
    ops=lambda params: ["Conv2DBackpropInput" if len(params["kernel"]) == 2 else "Conv3DBackpropInputV2"],
)
def transposed_conv(
    case: TensorFlowCase,
    kernel: Sizes,
    stride: Sizes,
    padding: str = "SAME",
    largest: bool = True,
    constant: bool = True,
) -> Any:
    image = (3, 4, 2)[: len(kernel)]
    x, weights = case.input("x", (2, *image, 3)), case.input("weights", (*kernel, 2, 3), constant=constant)
    sizes = [_transposed_size(*each, padding, largest) for each in zip(image, kernel, stride, strict=True)]
    return tf.nn.conv_transpose(x, weights, (2, *sizes, 2), stride, padding)


@tensorflow_suite(
    pairwise(
        kernel=[(2, 2, 2), (1, 3, 2)], stride=[(1, 1, 1), (2, 1, 3)], padding=PADDINGS, constant=[True, False]
    ),
    ops=["Conv3D"],
)
def conv3d(case: TensorFlowCase, kernel: Sizes, stride: Sizes, padding: str, constant: bool) -> Any:
    x, weights = case.input("x", (1, 4, 5, 4, 2)), case.input("weights", (*kernel, 2, 3), constant=constant)
    return tf.nn.conv3d(x, weights, (1, *stride, 1), padding)


@tensorflow_suite(grid(padding=PADDINGS), ops=["Dilation2D"])
def morphological_dilation(case: TensorFlowCase, padding: str) -> Any:
    x, weights = case.input("x", (1, 5, 6, 2)), case.input("weights", (2, 3, 2), constant=True)
    return apply("Dilation2D", x, weights, (1, 1, 1, 1), (1, 2, 1, 1), padding)
