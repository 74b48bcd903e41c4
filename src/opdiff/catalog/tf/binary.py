"""Elementwise operators of two operands."""

from typing import Any

from opdiff import TensorFlowCase, grid, tensorflow_suite, uniform
from opdiff.catalog.tf.common import apply


@tensorflow_suite(
    grid(left=[(2, 3, 4)], right=[(2, 3, 4), (4,), (3, 1), (), (5, 1, 1, 1)], dtype=["float32"]),
    grid(left=[(3, 1), (None, 1)], right=[(1, 4)], dtype=["float32", "int32"]),
    ops=["AddV2"],
)
def broadcast_add(
    case: TensorFlowCase, left: tuple[int | None, ...], right: tuple[int, ...], dtype: str
) -> Any:
    return case.input("x", left, dtype) + case.input("y", right, dtype)


SIGNS = {"positive": uniform(1, 9), "negative": uniform(-9, -1)}


@tensorflow_suite(
    grid(op=["FloorDiv", "FloorMod"], dtype=["int32"], dividend=SIGNS, divisor=SIGNS),
    grid(
        op=["FloorDiv", "FloorMod"], dtype=["int64", "float32"], dividend=["negative"], divisor=["positive"]
    ),
)
def floor_division(case: TensorFlowCase, op: str, dtype: str, dividend: str, divisor: str) -> Any:
    x, y = case.input("x", (4, 5), dtype, SIGNS[dividend]), case.input("y", (4, 5), dtype, SIGNS[divisor])
    return apply(op, x, y)
