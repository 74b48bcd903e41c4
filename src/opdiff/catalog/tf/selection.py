"""Choosing elements by a condition."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import ORDINARY, Dimensions, apply, hard_integers, one_at_a_time
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid

# The shapes of the condition and of the two choices. Select lines a vector condition up with the rows.
LAYOUTS: dict[str, tuple[Dimensions, ...]] = {
    "same": ((3, 5), (3, 5), (3, 5)),
    "scalars": ((), (), ()),
    "scalar-condition": ((), (3, 5), (3, 5)),
    "vector-condition": ((4,), (4, 4), (4, 4)),
    "dynamic": ((None, 3), (None, 3), (None, 3)),
}
BROADCASTS: dict[str, tuple[Dimensions, ...]] = {
    "each-its-own-axis": ((4, 1, 1), (3, 1), (5,)),
    "rank-8": ((2, 1, 2, 1, 2, 1, 2, 1), (1, 2, 1, 2, 1, 2, 1, 2), (2, 2, 1, 1, 2, 2, 1, 1)),
}


@tensorflow_suite(grid(op=["Select", "SelectV2"], layout=LAYOUTS), grid(op=["SelectV2"], layout=BROADCASTS))
def where(case: TensorFlowCase, op: str, layout: str) -> Any:
    condition, x, y = (LAYOUTS | BROADCASTS)[layout]
    return apply(op, case.input("condition", condition, "bool"), case.input("x", x), case.input("y", y))


@tensorflow_suite(
    grid(op=["SelectV2", "Select"]) * (grid(values=["nonfinite"]) + hard_integers("int64")),
    grid(op=["SelectV2"]) * one_at_a_time(dtype=["bool", "uint8", "float16", "string"], shape=["empty"]),
    grid(op=["SelectV2"], constant=["condition", "y"], values=["nonfinite"]),
    grid(op=["SelectV2"], quantize=["int8"]),
)
def where_values(
    case: TensorFlowCase,
    op: str,
    dtype: str = "float32",
    values: str = "ordinary",
    shape: str = "matrix",
    constant: str = "none",
) -> Any:
    condition = depth.operand(case, "condition", shape, "bool", constant=constant == "condition")
    x, y = (depth.operand(case, name, shape, dtype, values, constant=constant == name) for name in "xy")
    return apply(op, condition, x, y)


@tensorflow_suite(
    ORDINARY + one_at_a_time(shape=["single", "empty", "rank_4", "dynamic"]),
    grid(dtype=["float32"], values=["nonfinite", "tiny", "all_zero"]),
    grid(dtype=["int32"], values=["zeros"]) + grid(dtype=["int64"], values=["beyond_32"]),
    ops=["Where"],
)
def nonzero(
    case: TensorFlowCase, shape: str = "matrix", dtype: str = "bool", values: str = "ordinary"
) -> Any:
    return apply("Where", depth.operand(case, "x", shape, dtype, values))


@tensorflow_suite(
    ORDINARY + grid(values=["infinite"]) + grid(constant=[False]),
    hard_integers("int32", "int64", "uint8"),
    ops=["ClipByValue"],
)
def clip(
    case: TensorFlowCase, dtype: str = "float32", values: str = "ordinary", constant: bool = True
) -> Any:
    x = case.array((35,), dtype, depth.draw(values))
    ordered = sorted(set(x.tolist()))
    low = case.input("low", (), dtype, ordered[1], constant=constant)
    high = case.input("high", (), dtype, ordered[-2], constant=constant)
    return apply("ClipByValue", case.input("x", values=x), low, high)
