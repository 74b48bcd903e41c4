"""Reductions and running totals."""

from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, ORDINARY, Sizes, apply, hard_integers, in_turn, one_at_a_time
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid, pairwise
from opdiff.suites.values import permutation, uniform

SUMS = grid(op=["Sum", "Mean"])
EXTREMA = grid(op=["Max", "Min"])
NUMERIC = SUMS + EXTREMA + grid(op=["Prod"])
LOGICAL = grid(op=["Any", "All"])


@tensorflow_suite(
    NUMERIC + LOGICAL + grid(op=["EuclideanNorm"]),
    in_turn(NUMERIC + LOGICAL, grid(axes=[(0, 2), (-1, 1), (0, 1, 2, 3)], keepdims=[True])),
    (NUMERIC + LOGICAL) * (grid(axes=[()]) + grid(shape=["empty"])),
    in_turn(NUMERIC + LOGICAL, grid(shape=["rank_7"], axes=[(0, 3, 5)]) + grid(shape=["scalar"], axes=[()])),
    NUMERIC * grid(shape=["dynamic"]),
    in_turn(NUMERIC, grid(shape=["empty"], axes=[(0,)]) + grid(axes_as_input=[True])),
    (SUMS + grid(op=["Prod"])) * grid(values=["nan", "infinite"]),
    EXTREMA * grid(values=["infinite", "all_inf", "all_neg_inf", "negative"]),
    (SUMS + EXTREMA) * hard_integers("int32", "int64"),
    EXTREMA * hard_integers("uint8", "int8", "uint32"),
    grid(op=["Sum", "Mean", "Prod"], dtype=["int32", "int64", "int8"], values=["small"], axes=[(0,)]),
    in_turn(NUMERIC, one_at_a_time(dtype=["float16", "float64"])),
    grid(op=["Sum", "Mean", "Max"], constant=[True]),
    NUMERIC * grid(quantize=["int8"]),
    SUMS * grid(axes=[(1, 2)], keepdims=[True], quantize=[None, "int8", "int16x8"]),
    all_nan=lambda params: params["op"] == "Mean" and params.get("shape") == "empty",
)
def reduce(
    case: TensorFlowCase,
    op: str,
    axes: Sizes = (1,),
    keepdims: bool = False,
    shape: str = "rank_4",
    dtype: str = "float32",
    values: str = "ordinary",
    constant: bool = False,
    axes_as_input: bool = False,
) -> Any:
    if op in ("Any", "All"):
        x = depth.operand(
            case, "x", shape, "bool", lambda rng, sizes, _: (rng.random(sizes) < 0.2) ^ (op == "All")
        )
    else:
        x = depth.operand(case, "x", shape, dtype, depth.draw(values, share=0.2), constant=constant)
    return apply(op, x, case.input("axes", dtype="int32", values=axes, constant=not axes_as_input), keepdims)


@tensorflow_suite(
    grid(op=["Prod"], dtype=["int64"], low=[100_000]),
    grid(op=["Prod"], dtype=["int32"], low=[1000]),
    grid(op=["Sum", "Mean"], dtype=["uint8"], low=[60]),
)
def reduce_large(case: TensorFlowCase, op: str, dtype: str, low: int) -> Any:
    """Results that need most of their dtype's bits."""
    return apply(op, case.input("x", (5, 3), dtype, uniform(low, low * 1.25)), [1])


ARG = grid(op=["ArgMax", "ArgMin"])


@tensorflow_suite(
    ARG * (ORDINARY + one_at_a_time(axis=[0, -1], index=["int32"], shape=[(1, 1), (2, 67), (0, 3)])),
    ARG * grid(dtype=["uint8"], start=[100]),
    ARG * grid(dtype=["int32"], start=[2**30]),
    ARG * grid(dtype=["int64"], start=[2**54]),
    ARG * grid(start=[-100]),
)
def arg_extremum(
    case: TensorFlowCase,
    op: str,
    axis: int = 1,
    index: str = "int64",
    shape: Sizes = (3, 4, 5),
    dtype: str = "float32",
    start: int = -30,
) -> Any:
    return apply(op, case.input("x", shape, dtype, permutation(start)), axis, index)


@tensorflow_suite(ARG * grid(value=[np.inf, -np.inf]))
def arg_infinite(case: TensorFlowCase, op: str, value: float) -> Any:
    """Rows with one infinity, or with nothing else but for one element, so that there is no tie to win."""
    wins = (value > 0) == (op == "ArgMax")
    x = np.where(np.eye(5, dtype=bool) == wins, np.float32(value), case.array((5, 5)))
    return apply(op, case.input("x", values=x), 1)


@tensorflow_suite(
    pairwise(op=["Cumsum", "Cumprod"], exclusive=BOTH, reverse=BOTH, axis=[-1, 0]),
    grid(op=["Cumsum"]) * hard_integers("int32", "int64"),
    grid(op=["Cumsum"], exclusive=BOTH) * one_at_a_time(shape=["ones", "empty"], values=["infinite"]),
    grid(op=["Cumsum"], exclusive=[True], values=["huge"]),
    grid(op=["Cumprod"], exclusive=BOTH, values=["zeros"]),
    grid(op=["Cumsum"], shape=["dynamic"], reverse=[True]),
)
def running_total(
    case: TensorFlowCase,
    op: str,
    exclusive: bool = False,
    reverse: bool = False,
    axis: int = -1,
    shape: str = "matrix",
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    x = depth.operand(case, "x", shape, dtype, depth.draw(values, share=0.2))
    return apply(op, x, axis, exclusive, reverse)
