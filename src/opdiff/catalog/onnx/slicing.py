"""Cutting tensors apart, joining and padding them."""

import math
from typing import Any

from opdiff.catalog.onnx.common import Sizes, data, integers, table
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise

_END = 2**63 - 1


@onnx_suite(
    table(
        "starts ends axes steps",
        ((1,), (3,), (1,), None),
        ((1, 0), (3, -1), None, None),
        ((-4, 1), (_END, 99), (-1, 0), (2, 3)),
        ((-1,), (-_END - 1,), (2,), (-1,)),
        ((99, 3), (-99, 0), (1, 2), (-2, -2)),
        ((-99,), (2,), (0,), (1,)),
        ((3,), (1,), (1,), (1,)),
        ((1,), (3,), (1,), (-1,)),
        ((0,), (_END,), (2,), (7,)),
    ),
    table("starts ends axes steps", ((1, -2), (_END, 0), (0, -1), (2, -1)))
    * (grid(constant=[False]) + grid(opset=[11])),
    table("starts ends axes steps", ((-1,), (-(2**31),), (1,), (-2,))) * grid(index_dtype=["int32"]),
    table("starts ends axes steps", ((-2,), (_END,), (1,), (1,))) * grid(shape=["dynamic"]),
    ops=["Slice"],
)
def slice_(
    case: OnnxCase,
    shape: Sizes | str = (4, 5, 6),
    constant: bool = True,
    index_dtype: str = "int64",
    **bounds: Any,
) -> Any:
    names = ("starts", "ends", "axes", "steps")
    return case.op.Slice(
        data(case, shape), *(integers(case, name, bounds[name], constant, index_dtype) for name in names)
    )


@onnx_suite(
    pairwise(start=[1, -2, 5, -9, _END], end=[4, 0, -1, -6, _END], step=[1, -1, 3, -2]).where(
        # Going backwards from before the start or up to the largest integer, ONNX and NumPy disagree.
        lambda params: params["step"] > 0 or (params["start"] != -9 and params["end"] != _END)
    ),
    ops=["Slice"],
)
def slice_bounds(case: OnnxCase, start: int, end: int, step: int) -> Any:
    return case.op.Slice(data(case, (2, 5)), [start], [end], [-1], [step])


@onnx_suite(
    table("axis sizes", (1, (2, 5)), (-1, (1, 0, 5)), (0, (4,))),
    table("axis parts", (None, 2), (1, 3), (-1, 3)),
    table("axis sizes opset", (-2, (3, 4), 11)) + table("axis parts opset", (2, 2, 13)),
    table("axis sizes constant", (1, (6, 1), False)),
    ops=["Split"],
)
def split(
    case: OnnxCase, axis: int | None, sizes: Sizes | None = None, parts: int = 0, constant: bool = True
) -> Any:
    x, outputs = data(case, (4, 7, 6)), len(sizes) if sizes else parts
    if case.opset < 13:
        return case.op.Split(x, axis=axis, split=sizes, outputs=outputs)
    count = parts if parts and case.opset >= 18 else None
    pieces = case.op.Split(
        x, integers(case, "sizes", sizes, constant), axis=axis, num_outputs=count, outputs=outputs
    )
    return pieces if constant else [case.declare(each, (None,) * 3) for each in pieces]


@onnx_suite(
    grid(sizes=[(2, 3), (4,), (1, 17, 1, 2), (0, 3), (2, 0, 1), (0, 0)], axis=[1, -1]),
    grid(sizes=[(2, 3), (0, 3)], axis=[0], constant=[True]),
    grid(sizes=[(2, 3)], axis=[-1], shape=[(0, 2, 2), (1,)]),
    ops=["Concat"],
)
def concat(case: OnnxCase, sizes: Sizes, axis: int, shape: Sizes = (2, 3, 2), constant: bool = False) -> Any:
    along = axis % len(shape)
    shapes = [(*shape[:along], size, *shape[along + 1 :]) for size in sizes]
    parts = [data(case, each, name=f"x{at}", constant=constant and at == 0) for at, each in enumerate(shapes)]
    return case.op.Concat(*parts, axis=axis)


_MODES = ("constant", "reflect", "edge", "wrap")


@onnx_suite(
    grid(mode=_MODES, pads=[(0, 1, 2, 0, 2, 1), (1, 0, 0, 1, 0, 0), (0, 0, 0, 0, 0, 0), (0, 2, 3, 0, 2, 3)]),
    grid(mode=_MODES, pads=[(0, -1, 0, 0, 0, -2)]),
    grid(mode=["constant", "edge"], pads=[(0, -1, 2, 0, 1, -1)]),
    grid(mode=["constant", "edge", "wrap"], pads=[(0, 0, 5, 0, 0, 9)]),
    grid(mode=_MODES, pads=[(2, 0, 1, 1)], axes=[(-1, 0)]),
    grid(mode=_MODES, constant=[False])
    + grid(mode=_MODES[:3], opset=[11])
    + grid(axes=[(2, 0, 1)], opset=[18]),
    table(
        "dtype fill",
        ("float32", 2.5),
        ("float32", -math.inf),
        ("uint8", 200),
        ("int32", 2**24 + 1),
        ("bool", True),
    )
    * grid(constant=[True, False]),
    grid(shape=[(2, 0, 4)], fill=[2.5]) + grid(pads=[(0, -1, 0, 0, -2, 0)]),
    ops=["Pad"],
)
def pad(
    case: OnnxCase,
    mode: str = "constant",
    pads: Sizes = (0, 1, 2, 0, 2, 1),
    axes: Sizes | None = None,
    shape: Sizes = (2, 3, 4),
    dtype: str = "float32",
    fill: float | None = None,
    constant: bool = True,
) -> Any:
    value = None if fill is None else case.input("fill", (), dtype, fill, constant=constant)
    amounts = integers(case, "pads", pads, constant or fill is not None)
    return case.op.Pad(data(case, shape, dtype), amounts, value, integers(case, "axes", axes), mode=mode)


@onnx_suite(
    table("to axes", ((2, 2, 3), None), ((7, 7, 6), None), ((2, 8), (1, 2)), ((1, 6), (-1, 0))),
    ops=["CenterCropPad"],
)
def center_crop_pad(case: OnnxCase, to: Sizes, axes: Sizes | None) -> Any:
    return case.op.CenterCropPad(data(case, (4, 5, 3)), integers(case, "shape", to), axes=axes)


@onnx_suite(
    pairwise(k=[None, 1, -1, 9, -9], upper=[1, 0], shape=[(4, 4), (2, 3, 5), (5, 1)], constant=[True, False]),
    grid(k=[1], upper=[0], shape=[(0, 3)], constant=[True]),
    ops=["Trilu"],
)
def trilu(case: OnnxCase, k: int | None, upper: int, shape: Sizes, constant: bool) -> Any:
    return case.op.Trilu(data(case, shape), integers(case, "k", k, constant), upper=upper)


@onnx_suite(
    grid(batch_axis=[1, 0], lengths=[(1, 4, 2, 3), (4, 0, 1, 4)], constant=[False, True]),
    ops=["ReverseSequence"],
)
def reverse_sequence(case: OnnxCase, batch_axis: int, lengths: Sizes, constant: bool) -> Any:
    counts = integers(case, "lengths", lengths, constant)
    return case.op.ReverseSequence(
        data(case, (4, 4, 2)), counts, batch_axis=batch_axis, time_axis=1 - batch_axis
    )
