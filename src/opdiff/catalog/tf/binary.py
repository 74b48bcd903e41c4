"""Elementwise arithmetic of two operands."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.tf.common import ORDINARY, Dimensions, Sizes, apply, hard_integers, in_turn, one_at_a_time
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform

COMMON = grid(op=["AddV2", "Sub", "Mul", "RealDiv", "Maximum", "Minimum", "SquaredDifference"])
RARER = grid(op=["Pow", "FloorDiv", "FloorMod", "Atan2"])
RAREST = grid(op=["Mod", "TruncateDiv", "DivNoNan", "MulNoNan", "Xlogy", "Xdivy"])
ALL = COMMON + RARER + RAREST
EXTREMA = ("Maximum", "Minimum")

# The ordinary values of each side, where they are not defined everywhere.
LEFT = {"Pow": "positive"}
RIGHT = dict.fromkeys(["RealDiv", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "Xlogy", "Xdivy"], "positive")


@tensorflow_suite(
    ALL,
    (COMMON + RARER) * grid(broadcast=["dynamic_one"]),
    in_turn(COMMON + RARER, grid(broadcast=["empty", "both_ways"])),
    in_turn(COMMON + RARER, grid(broadcast=["scalar_left", "row", "rank_grows"], constant=["left"])),
    in_turn(
        COMMON + RARER, grid(broadcast=["scalar_right", "column", "channel", "scalars"], constant=["right"])
    ),
    in_turn(COMMON + RARER, one_at_a_time(dtype=["float16", "float64", "bfloat16"])),
    COMMON * grid(broadcast=["both_ways"], quantize=["int8"]),
    grid(op=["AddV2", "Sub", "Mul", "Maximum"], quantize=["int16x8"]),
)
def binary(
    case: TensorFlowCase, op: str, broadcast: str = "same", dtype: str = "float32", constant: str = "none"
) -> Any:
    return apply(op, *depth.operands(case, broadcast, dtype, LEFT.get(op), RIGHT.get(op), constant=constant))


def _normal_quotient(a: float, b: float) -> None:
    if b and 0 < abs(a / b) < float(np.finfo(np.float32).tiny):
        raise ArithmeticError("the quotient may be flushed to zero before it is floored")


def _meeting(case: TensorFlowCase, op: str, operands: tuple[Any, Any], constant: str) -> Any:
    a = case.input("a", values=operands[0], constant=constant == "both")
    return apply(op, a, case.input("b", values=operands[1], constant=constant != "none"))


@tensorflow_suite(
    ALL.where(lambda params: params["op"] not in EXTREMA) * grid(values=["nonfinite"]),
    grid(op=EXTREMA, values=["infinite"]),
    (RARER + grid(op=["RealDiv", "Mod"])) * grid(values=["whole", "huge", "tiny"]),
    RARER * grid(values=["whole"], constant=["both"]),
    grid(op=["RealDiv"], values=["extremes"], constant=["right"]),
)
def binary_special(case: TensorFlowCase, op: str, values: str, constant: str = "none") -> Any:
    exact = _normal_quotient if op == "FloorDiv" else None
    return _meeting(case, op, depth.pairs(values, "float32", exact), constant)


def _power(base: int, exponent: int) -> int:
    if not 0 <= exponent < 64:
        raise ArithmeticError("the power is no integer, or is too large")
    return int(base**exponent)


def _truncated(a: int, b: int) -> int:
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


EXACT: dict[str, Callable[[int, int], int]] = {
    "AddV2": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Maximum": max,
    "Minimum": min,
    "FloorDiv": operator.floordiv,
    "FloorMod": operator.mod,
    "Div": _truncated,
    "TruncateDiv": _truncated,
    # These two divide first, so the quotient must fit as well.
    "Mod": _truncated,
    "TruncateMod": _truncated,
    "Pow": _power,
    "SquaredDifference": lambda a, b: (a - b) ** 2,
}
EVERY_WIDTH = grid(op=["AddV2", "Sub", "Mul", "Maximum", "Minimum", "FloorDiv", "FloorMod", "Div"])


@tensorflow_suite(
    grid(op=EXACT) * (ORDINARY + grid(dtype=["int32"], values=["extremes"]) + hard_integers("int64")),
    EVERY_WIDTH * hard_integers("uint8", "uint32"),
    in_turn(EVERY_WIDTH, grid(dtype=["int8", "int16"], values=["extremes"])),
    grid(op=["Mul", "FloorDiv", "FloorMod", "Pow"], dtype=["int64"], values=["beyond_24", "extremes"]),
    grid(op=["FloorDiv", "FloorMod", "Div", "Pow"], constant=["right", "both"]),
    grid(op=["AddV2", "Mul", "Maximum"], constant=["both"]) * hard_integers("int64"),
)
def binary_integer(
    case: TensorFlowCase, op: str, dtype: str = "int32", values: str = "ordinary", constant: str = "none"
) -> Any:
    return _meeting(case, op, depth.pairs(values, dtype, EXACT[op]), constant)


@tensorflow_suite(
    grid(left=[(2, 3, 4)], right=[(2, 3, 4), (4,), (3, 1), (), (5, 1, 1, 1)], dtype=["float32"]),
    grid(left=[(3, 1), (None, 1)], right=[(1, 4)], dtype=["float32", "int32"]),
    ops=["AddV2"],
)
def broadcast_add(case: TensorFlowCase, left: Dimensions, right: Dimensions, dtype: str) -> Any:
    return case.input("x", left, dtype) + case.input("y", right, dtype)


SIGNS = {"positive": uniform(1, 9), "negative": uniform(-9, -1)}
FLOORED = grid(op=["FloorDiv", "FloorMod"])


@tensorflow_suite(
    FLOORED * grid(dtype=["int32"], dividend=SIGNS, divisor=SIGNS),
    FLOORED * grid(dtype=["int64", "float32"], dividend=["negative"], divisor=["positive"]),
)
def floor_division(case: TensorFlowCase, op: str, dtype: str, dividend: str, divisor: str) -> Any:
    x, y = case.input("x", (4, 5), dtype, SIGNS[dividend]), case.input("y", (4, 5), dtype, SIGNS[divisor])
    return apply(op, x, y)


@tensorflow_suite(
    ORDINARY + one_at_a_time(count=[1, 9], shape=["scalar", "empty"]) + hard_integers("int32", "int64"),
    ops=["AddN"],
)
def add_n(
    case: TensorFlowCase,
    count: int = 3,
    shape: str = "matrix",
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    return apply("AddN", [depth.operand(case, f"x{at}", shape, dtype, values) for at in range(count)])


@tensorflow_suite(
    grid(layout=["NHWC", "NCHW"], shape=[(2, 3, 3, 3), (3, 3, 3)], constant=[True]),
    grid(layout=["NHWC", "NCHW"], shape=[(2, 3, 3, 3)], constant=[False]),
    ops=["BiasAdd"],
)
def bias_add(case: TensorFlowCase, layout: str, shape: Dimensions, constant: bool) -> Any:
    return apply("BiasAdd", case.input("x", shape), case.input("bias", (3,), constant=constant), layout)


# TensorFlow itself broadcasts over at most five runs of axes.
@tensorflow_suite(
    (COMMON + RARER + grid(op=["Less", "Equal"])) * grid(shapes=[((2, 2, 1, 3, 1, 2), (2, 1, 2, 2))])
)
def high_rank_broadcast(case: TensorFlowCase, op: str, shapes: tuple[Sizes, Sizes]) -> Any:
    positive = depth.draw("positive")
    return apply(op, case.input("a", shapes[0], values=positive), case.input("b", shapes[1], values=positive))
