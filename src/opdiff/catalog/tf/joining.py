"""Joining tensors, and taking them apart."""

from typing import Any

from opdiff.catalog.tf.common import BOTH, Sizes, apply, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform


@tensorflow_suite(grid(sizes=[(2, 3), (0, 3), (2, 0, 1), (2, 0)], axis=[0, -1]), ops=["ConcatV2"])
def concat(case: TensorFlowCase, sizes: Sizes, axis: int) -> Any:
    shapes = [(size, 4) if axis == 0 else (4, size) for size in sizes]
    return tf.concat([case.input(f"x{at}", shape) for at, shape in enumerate(shapes)], axis)


@tensorflow_suite(grid(op=["ConcatV2", "Pack"], quantize=[None, "int8", "int16x8"]))
def join_ranges(case: TensorFlowCase, op: str) -> Any:
    """Operands of unlike ranges, which a quantized kernel has to bring to one scale."""
    return apply(op, [case.input("x", (3, 4)), case.input("y", (3, 4), values=uniform(0, 9))], axis=1)


@tensorflow_suite(
    grid(op=["Pack"], count=[3, 1], axis=[0, -1, -3]), grid(op=["Unpack"], count=[3, 1], axis=[0, -2])
)
def stack(case: TensorFlowCase, op: str, count: int, axis: int) -> Any:
    if op == "Pack":
        return apply(op, [case.input(f"x{at}", (3, 3), constant=at == 1) for at in range(count)], axis)
    return apply(op, case.input("x", (count, count, 3)), count, axis)


@tensorflow_suite(
    grid(sizes=[(1, 5), (2, -1, 1), (0, 6), (3, 0, 3), (6,)], axis=[-1]),
    grid(sizes=[(4, 2), (6, -1)], axis=[0], constant=BOTH),
    ops=["SplitV"],
)
def split(case: TensorFlowCase, sizes: Sizes, axis: int, constant: bool = True) -> Any:
    parts = case.input("sizes", dtype="int32", values=sizes, constant=constant)
    return apply("SplitV", case.input("x", (6, 6)), parts, axis, len(sizes))
