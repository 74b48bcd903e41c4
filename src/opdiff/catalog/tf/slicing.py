"""Slicing, padding and shifting."""

from typing import Any

from numpy import s_

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, Sizes, apply, hard_integers, one_at_a_time, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid, pairwise

SLICES = {
    "inner": s_[1:3, :2, 2:],
    "negative-bounds": s_[-3:-1, -2:, :-1],
    "past-the-ends": s_[-9:9, 2:99, -99:2],
    "steps": s_[::2, 1::3, ::9],
    "backwards": s_[::-1, 3:0:-2, -2::-3],
    "backwards-past-the-ends": s_[9:-9:-1, :, 2:-99:-1],
    "backwards-from-before-the-start": s_[-9::-1],
    "nothing": s_[2:2],
    "crossed-bounds": s_[:, 3:1],
    "index": s_[1, :, -1],
    "scalar": s_[-1, 0, 2],
    "index-and-backwards": s_[-1, ::-1],
    "ellipsis": s_[..., 1:3],
    "ellipsis-between-indices": s_[1, ..., -2],
    "new-axes": s_[None, :, None, 1:],
    "new-axis-after-ellipsis": s_[..., None, 2],
    "new-axis-and-index": s_[2, None, ::-2, None],
}


@tensorflow_suite(
    grid(index=SLICES),
    grid(index=["past-the-ends", "backwards", "index", "new-axis-after-ellipsis"], dynamic=[True]),
    ops=["StridedSlice"],
)
def strided_slice(case: TensorFlowCase, index: str, dynamic: bool = False) -> Any:
    extent = depth.Extent((None,) * 3, ((4, 4, 4), (3, 5, 6))) if dynamic else depth.Extent((4, 4, 4))
    return depth.operand(case, "x", extent)[SLICES[index]]


@tensorflow_suite(
    grid(
        op=["StridedSlice"], bounds=[((1, 0), (3, 4), (1, 2)), ((-1, 3), (0, -9), (-1, -2))], constant=[False]
    ),
    grid(op=["Slice"], bounds=[((1, 2), (2, -1)), ((0, 0), (4, 5)), ((4, 1), (0, 2))], constant=BOTH),
)
def slice_bounds(case: TensorFlowCase, op: str, bounds: tuple[Sizes, ...], constant: bool) -> Any:
    operands = [
        case.input(f"bound{at}", None, "int32", each, constant=constant) for at, each in enumerate(bounds)
    ]
    return apply(op, case.input("x", (4, 5)), *operands)


BORDERS = {
    "uneven": [[1, 2], [0, 1], [2, 0]],
    "none": [[0, 0], [0, 0], [0, 0]],
    "vector": [[2, 1]],
    "rank_5": [[1, 0], [0, 0], [0, 1], [1, 1], [0, 2]],
}


@tensorflow_suite(
    pairwise(mode=["CONSTANT", "REFLECT", "SYMMETRIC"], border=BORDERS, constant=[True, False]),
    ops=lambda params: ["Pad" if params["mode"] == "CONSTANT" else "MirrorPad"],
)
def pad(case: TensorFlowCase, mode: str, border: str, constant: bool) -> Any:
    sizes = case.input("border", None, "int32", BORDERS[border], constant=constant)
    return tf.pad(case.input("x", (3,) * len(BORDERS[border])), sizes, mode)


@tensorflow_suite(
    grid(constant=[True, False])
    * (one_at_a_time(values=["wide", "all_neg_inf"]) + hard_integers("int64", "uint8")),
    grid(constant=[True], values=["wide"], quantize=["int8"]),
    ops=["PadV2"],
)
def pad_with_value(case: TensorFlowCase, constant: bool, values: str, dtype: str = "float32") -> Any:
    value = depth.operand(case, "value", "scalar", dtype, values, constant=constant)
    return apply("PadV2", case.input("x", (2, 3, 2), dtype), BORDERS["uneven"], value)


@tensorflow_suite(
    grid(shifts=[(-1,), (7,), (0,)], axes=[(-1,)]),
    grid(shifts=[(1, -6)], axes=[(0, 1), (1, 1)]),
    ops=["Roll"],
)
def roll(case: TensorFlowCase, shifts: Sizes, axes: Sizes) -> Any:
    return apply("Roll", case.input("x", (4, 5)), shifts, axes)


@tensorflow_suite(
    grid(axes=[(1, 0), (0, 1), (2, 1)], lengths=[(2, 4, 1, 3), (0, 4, 0, 2)]), ops=["ReverseSequence"]
)
def reverse_sequence(case: TensorFlowCase, axes: Sizes, lengths: Sizes) -> Any:
    return apply(
        "ReverseSequence", case.input("x", (4, 4, 4)), case.input("lengths", None, "int32", lengths), *axes
    )


@tensorflow_suite(grid(start=[(1, 2), (0, 0), (3, -1)]), ops=["XlaDynamicUpdateSlice"])
def update_slice(case: TensorFlowCase, start: Sizes) -> Any:
    """Only XLA has a kernel for it, and a start that is out of range is clamped."""
    from tensorflow.compiler.tf2xla.python import xla

    update = tf.function(xla.dynamic_update_slice, jit_compile=True)
    return update(
        case.input("x", (4, 5)), case.input("update", (2, 2)), case.input("start", None, "int32", start)
    )
