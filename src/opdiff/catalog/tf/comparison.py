"""Comparisons, and logical and bitwise operators."""

from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.tf.common import ORDINARY, apply, hard_integers, in_turn
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform

EQUALITIES = grid(op=["Equal", "NotEqual"])
COMPARISONS = EQUALITIES + grid(op=["Less", "LessEqual", "Greater", "GreaterEqual"])


@tensorflow_suite(
    COMPARISONS * (ORDINARY + grid(values=["nonfinite"]) + hard_integers("int32", "int64", "uint8")),
    in_turn(COMPARISONS, hard_integers("uint32", "uint64", "uint16")),
    in_turn(COMPARISONS, grid(dtype=["float64", "float16"], values=["halves"])),
    EQUALITIES * grid(values=["tiny"]),
    grid(op=["Equal", "LessEqual"], values=["nonfinite"], constant=[True]),
)
def compare(
    case: TensorFlowCase, op: str, dtype: str = "float32", values: str = "ordinary", constant: bool = False
) -> Any:
    a, b = depth.pairs(values, dtype)
    return apply(
        op, case.input("a", values=a, constant=constant), case.input("b", values=b, constant=constant)
    )


@tensorflow_suite(
    in_turn(COMPARISONS, grid(broadcast=["both_ways", "scalar_left", "channel"], dtype=["int32"])),
    in_turn(COMPARISONS, grid(broadcast=["dynamic_one", "empty", "rank_grows"], dtype=["int32"])),
    EQUALITIES * grid(broadcast=["row"], dtype=["bool", "string"]),
)
def compare_broadcast(case: TensorFlowCase, op: str, broadcast: str, dtype: str) -> Any:
    return apply(op, *depth.operands(case, broadcast, dtype, uniform(-1, 1), uniform(-1, 1)))


@tensorflow_suite(
    grid(op=["LogicalAnd", "LogicalOr"], broadcast=["same", "both_ways", "empty", "dynamic_one"]),
    grid(op=["LogicalNot"], broadcast=["same", "scalars", "empty"]),
)
def logical(case: TensorFlowCase, op: str, broadcast: str) -> Any:
    if op == "LogicalNot":
        return apply(op, depth.operand(case, "a", depth.BROADCASTS[broadcast][0], "bool"))
    return apply(op, *depth.operands(case, broadcast, "bool"))


WIDTHS = hard_integers("int32", "int8", "uint8", "uint32", "int64")


@tensorflow_suite(
    grid(op=["BitwiseXor"]) * WIDTHS,
    grid(op=["BitwiseAnd", "BitwiseOr", "Invert"]) * hard_integers("int32", "uint8", "int64"),
)
def bitwise(case: TensorFlowCase, op: str, dtype: str, values: str) -> Any:
    if op == "Invert":
        return apply(op, depth.operand(case, "a", "matrix", dtype, values))
    return apply(op, *depth.operands(case, "row", dtype, values, values))


@tensorflow_suite(grid(op=["RightShift", "LeftShift"]) * WIDTHS)
def shift(case: TensorFlowCase, op: str, dtype: str, values: str) -> Any:
    bits = np.dtype(dtype).itemsize * 8
    x, places = case.array((32,), dtype, depth.draw(values)), case.array((32,), dtype, uniform(0, bits - 1))
    if op == "LeftShift":
        # Shifting back what was shifted out cannot overflow.
        x >>= places
    return apply(op, case.input("x", values=x), case.input("places", values=places))
