"""Operators that change a tensor's shape, or report it."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opdiff.catalog.onnx.common import EACH_KIND, Sizes, data, in_turn, integers, table, typed
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid


@onnx_suite(
    table(
        "shape to",
        *(((2, 3, 4), to) for to in [(4, 6), (-1,), (0, -1), (2, 0, 2, -1), (1, 2, 1, 3, 1, 2, 2)]),
        ((1, 1), ()),
        ((), (1, -1)),
        ((0, 3), (0, 3, 1)),
        ((2, 0, 3), (-1, 6)),
        ((2, 0, 3), (3, 0)),
    )
    * grid(constant=[True, False]),
    table("shape to", ((0, 4), (2, 0)), ((2, 3, 0), (0, 5, 1)), ((2, 3), (3, -1))) * grid(allowzero=[1]),
    grid(shape=["dynamic"], to=[(-1,), (0, 1, -1)]),
    grid(shape=[(2, 3, 4)], to=[(0, -1)], opset=[11]),
    ops=["Reshape"],
)
def reshape(
    case: OnnxCase, shape: Sizes | str, to: Sizes, constant: bool = True, allowzero: int | None = None
) -> Any:
    return case.op.Reshape(data(case, shape), integers(case, "shape", to, constant), allowzero=allowzero)


@onnx_suite(
    grid(axis=[None, 0, 2, 3, -1, -3]),
    table("shape axis", ((), 0), ((5,), 1), ((2, 0, 3), 1), ((2, 0, 3), 2), ("dynamic", 0)),
    ops=["Flatten"],
)
def flatten(case: OnnxCase, axis: int | None, shape: Sizes | str = (2, 3, 4)) -> Any:
    return case.op.Flatten(data(case, shape), axis=axis)


def _with_axes(case: OnnxCase, op: str, x: str, axes: Sizes | None) -> Any:
    return case.node(op, x, axes=axes) if case.opset < 13 else case.node(op, x, integers(case, "axes", axes))


@onnx_suite(
    grid(axes=[(0,), None, (-1,), (4, -3)]),
    table("shape axes", ((1, 1), None), ((2, 3), None), ((1, 0, 1), (2,))),
    grid(axes=[(-1, 0)], opset=[11]),
    ops=["Squeeze"],
)
def squeeze(case: OnnxCase, axes: Sizes | None, shape: Sizes = (1, 3, 1, 4, 1)) -> Any:
    return _with_axes(case, "Squeeze", data(case, shape), axes)


@onnx_suite(
    grid(axes=[(0,), (-1,), (3, 1), (-1, -3), (4, 0, -3)]),
    table("shape axes", ((), (0,)), ((), (-1, 0)), ((0, 2), (1,)), ("dynamic", (-2,))),
    grid(axes=[(-1, 0)], opset=[11]),
    ops=["Unsqueeze"],
)
def unsqueeze(case: OnnxCase, axes: Sizes, shape: Sizes | str = (3, 4)) -> Any:
    return _with_axes(case, "Unsqueeze", data(case, shape), axes)


@onnx_suite(
    table(
        "shape perm",
        ((3, 17), (1, 0)),
        ((2, 3, 4), None),
        ((2, 3, 4, 5), (0, 2, 3, 1)),
        ((3, 1, 3, 3), (3, 1, 0, 2)),
        ((2, 1, 2, 3, 1, 2, 2), (6, 2, 0, 4, 3, 1, 5)),
        ((2, 0, 3), (2, 0, 1)),
        ((), None),
    ),
    ops=["Transpose"],
)
def transpose(case: OnnxCase, shape: Sizes, perm: Sizes | None) -> Any:
    return case.op.Transpose(data(case, shape), perm=perm)


@onnx_suite(
    table(
        "shape to",
        ((3, 1), (2, 3, 4)),
        ((3, 4), (1, 1)),
        ((2, 3, 1), (4,)),
        ((1, 4), (3, 1)),
        ((), (2, 3)),
        ((3,), ()),
        ((1, 3), (0, 3)),
        ((0, 1), (1, 4)),
    )
    * grid(constant=[True, False]),
    grid(shape=["dynamic"], to=[(2, 1, 1)]),
    ops=["Expand"],
)
def expand(case: OnnxCase, shape: Sizes | str, to: Sizes, constant: bool = True) -> Any:
    return case.op.Expand(data(case, shape), integers(case, "shape", to, constant))


@onnx_suite(
    table(
        "shape repeats",
        ((2, 3), (2, 3)),
        ((2, 1, 3), (1, 4, 1)),
        ((2, 1, 2, 1, 2), (2, 2, 1, 1, 3)),
        ((2, 3), (0, 2)),
        ((0, 3), (2, 2)),
        ("dynamic", (2, 1)),
    ),
    grid(shape=[(2, 3)], repeats=[(3, 2)], constant=[False]),
    ops=["Tile"],
)
def tile(case: OnnxCase, shape: Sizes | str, repeats: Sizes, constant: bool = True) -> Any:
    return case.op.Tile(data(case, shape), integers(case, "repeats", repeats, constant))


@onnx_suite(
    table("shape block", ((1, 2, 4, 6), 2), ((2, 2, 6, 3), 3), ((1, 3, 2, 2), 1), ((0, 2, 4, 4), 2)),
    grid(shape=[(1, 2, 4, 6)], block=[2], mode=["CRD"], opset=[28]),
    ops=["SpaceToDepth"],
)
def space_to_depth(case: OnnxCase, shape: Sizes, block: int, mode: str | None = None) -> Any:
    return case.op.SpaceToDepth(data(case, shape), blocksize=block, mode=mode)


@onnx_suite(grid(mode=["DCR", "CRD"], block=[2, 3, 1], channels=[1, 2]), ops=["DepthToSpace"])
def depth_to_space(case: OnnxCase, mode: str, block: int, channels: int) -> Any:
    return case.op.DepthToSpace(data(case, (2, channels * block**2, 2, 3)), blocksize=block, mode=mode)


@onnx_suite(
    grid(op=["Shape", "Size", "Identity"], shape=["rank_4", "scalar", "empty", "dynamic"]),
    grid(op=["Shape"]) * table("start end", (1, None), (None, -1), (-3, 3), (-9, 9), (2, 2), (3, 1)),
    grid(op=["Shape"], opset=[11]),
)
def shape_of(
    case: OnnxCase, op: str, shape: str = "rank_4", start: int | None = None, end: int | None = None
) -> Any:
    return case.node(op, data(case, shape), start=start, end=end)


# Each of these only moves the elements of a tensor shaped (1, 4, 2, 4), so no bit may change.
_MOVES: Mapping[str, Callable[[Any, str], Any]] = {
    "Identity": lambda op, x: op.Identity(x),
    "Reshape": lambda op, x: op.Reshape(x, [8, 4]),
    "Transpose": lambda op, x: op.Transpose(x, perm=[0, 3, 1, 2]),
    "Expand": lambda op, x: op.Expand(x, [2, 1, 1, 1]),
    "Tile": lambda op, x: op.Tile(x, [1, 1, 2, 2]),
    "Concat": lambda op, x: op.Concat(x, x, axis=-1),
    "Split": lambda op, x: op.Split(x, [1, 3], axis=1, outputs=2),
    "Slice": lambda op, x: op.Slice(x, [-1], [0], [3], [-1]),
    "Pad": lambda op, x: op.Pad(x, [0, 0, 1, 0, 0, 0, 0, 2]),
    "Gather": lambda op, x: op.Gather(x, [3, 0, 2], axis=1),
    "GatherElements": lambda op, x: op.GatherElements(x, np.arange(32).reshape(1, 4, 2, 4) % 3, axis=3),
    "GatherND": lambda op, x: op.GatherND(x, [[0, 3], [0, 1]]),
    "DepthToSpace": lambda op, x: op.DepthToSpace(x, blocksize=2),
    "SpaceToDepth": lambda op, x: op.SpaceToDepth(x, blocksize=2),
    "Trilu": lambda op, x: op.Trilu(x),
    "Compress": lambda op, x: op.Compress(x, [True, False, True, True], axis=1),
    "ReverseSequence": lambda op, x: op.ReverseSequence(x, [3], batch_axis=0, time_axis=1),
}


@onnx_suite(
    typed(list(_MOVES), EACH_KIND).where(
        lambda params: (params["op"], params["dtype"]) != ("Trilu", "string")
    ),
    grid(op=_MOVES, dtype=["float32"], values=["nonfinite"]),
    in_turn(
        op=list(_MOVES),
        dtype=["uint32", "int8", "bfloat16", "uint64", "int16", "uint16"],
        values=["extremes"],
    ),
)
def move_types(case: OnnxCase, op: str, dtype: str, values: str) -> Any:
    return _MOVES[op](case.op, data(case, (1, 4, 2, 4), dtype, values))
