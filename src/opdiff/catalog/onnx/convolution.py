"""Convolutions."""

import math
from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.onnx.common import Sizes, data, typed, weights
from opdiff.catalog.onnx.schemas import FLOATS
from opdiff.catalog.onnx.windows import KERNELS, SPATIAL, window
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise
from opdiff.suites.values import uniform

_PADDINGS = ("none", "even", "uneven", "SAME_UPPER", "SAME_LOWER", "VALID")
# Input channels, output channels and groups.
_CHANNELS = {
    "dense": (3, 4, 1),
    "grouped": (4, 6, 2),
    "depthwise": (3, 3, 3),
    "multiplied": (2, 6, 2),
    "wide": (16, 17, 1),
}


@onnx_suite(
    pairwise(
        rank=[2, 1, 3],
        kernel=["odd", "even", "mixed", "one"],
        stride=[1, 2, "mixed"],
        dilation=[1, 2],
        padding=_PADDINGS,
        channels=_CHANNELS,
        bias=[True, False],
        constant=[True, False],
    ),
    grid(stride=[2], padding=_PADDINGS[2:5], kernel=["odd", "even"]),
    grid(kernel=["one"], padding=["uneven"], channels=["dense", "depthwise", "wide"]),
    typed(["Conv"], FLOATS[1:]),
    grid(values=["nan", "infinite"]) + grid(batch=[0, None]) + grid(opset=[11, 22]),
    ops=["Conv"],
)
def conv(
    case: OnnxCase,
    rank: int = 2,
    kernel: str = "odd",
    stride: int | str = 1,
    dilation: int = 1,
    padding: str = "none",
    channels: str = "dense",
    bias: bool = True,
    constant: bool = True,
    dtype: str = "float32",
    values: str = "ordinary",
    batch: int | None = 2,
) -> Any:
    inputs, outputs, groups = _CHANNELS[channels]
    x = case.input("x", (batch, inputs, *SPATIAL[:rank]), dtype, depth.draw(values, share=0.005))
    w = data(case, (outputs, inputs // groups, *KERNELS[kernel][:rank]), dtype, name="w", constant=constant)
    b = data(case, (outputs,), dtype, name="b", constant=constant) if bias else None
    attributes = window(rank, kernel, stride, dilation, padding)
    return case.op.Conv(x, w, b, group=groups, **attributes if bias else {**attributes, "kernel_shape": None})


@onnx_suite(
    pairwise(
        rank=[2, 1, 3],
        kernel=["odd", "even", "mixed"],
        stride=[2, 1, "mixed"],
        dilation=[1, 2],
        padding=_PADDINGS,
        channels=list(_CHANNELS)[:4],
        bias=[True, False],
        constant=[True, False],
    ).where(lambda params: not (params["padding"].startswith("SAME") and params["stride"] == "mixed")),
    grid(padding=["none", "even", "uneven"], output_padding=[(1, 0), (1, 1)]),
    grid(output_shape=[(9, 7), (8, 6), (7, 5)], padding=["none", "SAME_UPPER"]),
    grid(kernel=["one"], stride=[2]) + typed(["ConvTranspose"], FLOATS[1:]) + grid(opset=[11]),
    ops=["ConvTranspose"],
)
def conv_transpose(
    case: OnnxCase,
    rank: int = 2,
    kernel: str = "odd",
    stride: int | str = 2,
    dilation: int = 1,
    padding: str = "none",
    channels: str = "dense",
    bias: bool = True,
    constant: bool = True,
    dtype: str = "float32",
    values: str = "ordinary",
    output_padding: Sizes | None = None,
    output_shape: Sizes | None = None,
) -> Any:
    inputs, outputs, groups = _CHANNELS[channels]
    x = data(case, (2, inputs, *(4, 3, 3)[:rank]), dtype, values)
    w = data(case, (inputs, outputs // groups, *KERNELS[kernel][:rank]), dtype, name="w", constant=constant)
    b = data(case, (outputs,), dtype, name="b", constant=constant) if bias else None
    attributes = window(rank, kernel, stride, dilation, padding)
    return case.op.ConvTranspose(
        x, w, b, group=groups, output_padding=output_padding, output_shape=output_shape, **attributes
    )


@onnx_suite(
    pairwise(stride=[1, 2], pad=[0, 1], groups=[1, 2], offset_groups=[1, 2], mask=[False, True]),
    ops=["DeformConv"],
)
def deform_conv(case: OnnxCase, stride: int, pad: int, groups: int, offset_groups: int, mask: bool) -> Any:
    size = (4 + 2 * pad - 2) // stride + 1
    return case.op.DeformConv(
        case.input("x", (1, 4, 4, 4)),
        weights(case, 2, 4 // groups, 2, 2),
        case.input("offset", (1, offset_groups * 8, size, size)),
        weights(case, 2),
        case.input("mask", (1, offset_groups * 4, size, size), values=uniform(0, 1)) if mask else None,
        kernel_shape=[2, 2],
        strides=[stride] * 2,
        pads=[pad] * 4,
        group=groups,
        offset_group=offset_groups,
    )


@onnx_suite(
    pairwise(rank=[2, 1, 3], stride=[1, 2], dilation=[1, 2], padding=["none", "uneven"]), ops=["Col2Im"]
)
def col2im(case: OnnxCase, rank: int, stride: int, dilation: int, padding: str) -> Any:
    attributes = window(rank, "mixed", stride, dilation, padding)
    block, pads = attributes.pop("kernel_shape"), attributes.get("pads", [0] * 2 * rank)
    blocks = math.prod(
        (SPATIAL[at] + pads[at] + pads[rank + at] - dilation * (block[at] - 1) - 1) // stride + 1
        for at in range(rank)
    )
    return case.op.Col2Im(
        case.input("x", (2, 2 * math.prod(block), blocks)), SPATIAL[:rank], block, **attributes
    )
