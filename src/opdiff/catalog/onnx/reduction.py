"""Reductions and running totals."""

import math
from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.onnx.common import Sizes, data, in_turn, integers, table, typed
from opdiff.catalog.onnx.schemas import FLOATS, INTEGERS
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise

_SUMS = ("ReduceSum", "ReduceMean", "ReduceL1")
_SQUARES = ("ReduceL2", "ReduceSumSquare")
_EXTREMA = ("ReduceMax", "ReduceMin")
_LOGS = ("ReduceLogSum", "ReduceLogSumExp")
_OPS = (*_SUMS, *_SQUARES, *_EXTREMA, "ReduceProd", *_LOGS)
_ARGS = ("ArgMax", "ArgMin")


def reduce(
    case: OnnxCase, op: str, x: str, axes: Sizes | None, constant: bool = True, **attributes: Any
) -> Any:
    """In the form of the case's opset, since `axes` went from an attribute to an operand."""
    if case.opset < (13 if op == "ReduceSum" else 18):
        return case.node(op, x, axes=axes, **attributes)
    if constant and axes is not None:
        return case.node(op, x, case.constant(axes, "int64"), **attributes)
    return case.node(op, x, integers(case, "axes", axes, constant), **attributes)


@onnx_suite(
    grid(op=_OPS) * table("axes keepdims", ((1,), 1), ((-1, 0), 0), (None, 0), ((), 1)),
    grid(op=_OPS, axes=[()], noop=[1]),
    grid(op=_OPS, axes=[(-2,)], keepdims=[0], opset=[11, 13]),
    grid(op=_OPS, axes=[(0, 2)], constant=[False]),
    grid(op=_OPS) * table("shape axes", ((), None), ((3, 1, 4), (1,)), ((0, 3), (1,))),
    # The mean of nothing is open.
    grid(op=[op for op in _OPS if op != "ReduceMean"], shape=[(2, 0, 3)], axes=[(1,)], keepdims=[0]),
    in_turn(op=_OPS, shape=["dynamic", "rank_7", "past_vector"], axes=[(-1,), (0, 3, -1), (0,)]),
)
def reduce_axes(
    case: OnnxCase,
    op: str,
    axes: Sizes | None,
    shape: Sizes | str = (2, 3, 4),
    keepdims: int | None = None,
    noop: int | None = None,
    constant: bool = True,
) -> Any:
    x = data(case, shape, values="positive" if op == "ReduceLogSum" else "ordinary")
    y = reduce(case, op, x, axes, constant, keepdims=keepdims, noop_with_empty_axes=noop)
    return y if constant else case.declare(y, (None,) * len(shape))


@onnx_suite(
    typed(_OPS, FLOATS) * grid(values=["positive"]),
    typed(_EXTREMA, (*INTEGERS, "bool")),
    typed(("ReduceSum", "ReduceL1"), ("int32", "int64")),
    grid(op=_EXTREMA, values=["infinite", "all_inf", "all_neg_inf", "negative", "extremes"]),
    grid(op=_EXTREMA, dtype=["int32", "int64"], values=["extremes", "all_lowest"]),
    grid(op=_EXTREMA, dtype=["float16", "float64"], values=["all_inf", "all_neg_inf"]),
    grid(op=_EXTREMA, dtype=["int32", "uint8", "bool"], shape=[(2, 0)]),
    grid(op=[*_SUMS, *_SQUARES, "ReduceProd", *_LOGS], values=["nan", "infinite", "all_zero"]),
    grid(op=["ReduceLogSumExp"], values=["huge", "offset", "all_neg_inf", "all_inf", "all_lowest"]),
    grid(op=["ReduceLogSumExp"], dtype=["float16"], values=["wide"]),
    grid(op=["ReduceSum", "ReduceMean"], dtype=["float16"], values=["positive"], shape=[(2, 3000)]),
    grid(op=["ReduceMean"], dtype=["float16"], values=["offset"], shape=[(2, 100)]),
    grid(op=["ReduceMean"], dtype=["int32", "int64"], values=["ordinary"]),
)
def reduce_values(
    case: OnnxCase, op: str, dtype: str = "float32", values: str = "ordinary", shape: Sizes = (9, 5)
) -> Any:
    """Some rows hold a special value and some none."""
    x = case.input("x", shape, dtype, depth.draw(values, share=0.15))
    return reduce(case, op, x, (1,), keepdims=0)


@onnx_suite(typed((*_SUMS, *_SQUARES, "ReduceProd"), INTEGERS))
def reduce_integers(case: OnnxCase, op: str, dtype: str, values: str) -> Any:
    """Results that are whole, and as large as fits."""
    large = int(np.sort(np.abs(depth.special(values, dtype)))[-3]) // 3 * 3
    sign = 1 if dtype.startswith("u") else -1
    if op in _SQUARES:
        unit = math.isqrt(large // 25) - 1
        rows = [[3 * unit, sign * 4 * unit, 0], [2, sign * 3, 6]]
    else:
        rows = [[large // 3, 3, 1] if op == "ReduceProd" else [large, 2, 4], [sign * 7, 3, sign * 5]]
    return reduce(case, op, case.input("x", None, dtype, rows), (1,), keepdims=0)


@onnx_suite(
    grid(op=_ARGS) * pairwise(axis=[None, 1, -1], keepdims=[1, 0], last=[0, 1], values=["ordinary", "ties"]),
    typed(_ARGS),
    grid(op=_ARGS, values=["infinite", "all_neg_inf", "all_inf", "zeros"], last=[0, 1]),
    grid(op=_ARGS, dtype=["int32"], values=["all_lowest", "extremes"], last=[1]),
    grid(op=_ARGS, shape=[(3, 1), (0, 3), (2, 300), "dynamic"]) + grid(op=_ARGS, opset=[11]),
)
def arg_extremum(
    case: OnnxCase,
    op: str,
    dtype: str = "float32",
    values: str = "ordinary",
    shape: Sizes | str = (3, 4, 9),
    axis: int | None = -1,
    keepdims: int | None = None,
    last: int | None = None,
) -> Any:
    """ONNX says which of equal elements is chosen."""
    return case.node(
        op, data(case, shape, dtype, values), axis=axis, keepdims=keepdims, select_last_index=last
    )


@onnx_suite(
    grid(op=["CumSum"]) * pairwise(axis=[1, 0, -1], exclusive=[0, 1], reverse=[0, 1], constant=[True, False]),
    grid(op=["CumSum"], exclusive=[1], reverse=[0, 1], values=["infinite", "huge"]),
    typed(["CumSum"], (*FLOATS, "int32", "int64")) + grid(op=["CumSum"], dtype=["uint32", "uint64"]),
    grid(op=["CumSum"], shape=[(2, 0), (3, 1), "dynamic"], exclusive=[1]) + grid(op=["CumSum"], opset=[11]),
    grid(op=["CumProd"], opset=[26], exclusive=[0, 1], reverse=[0, 1], values=["whole"]),
)
def cumulative(
    case: OnnxCase,
    op: str,
    dtype: str = "float32",
    values: str = "ordinary",
    shape: Sizes | str = (2, 3, 5),
    axis: int = -1,
    exclusive: int | None = None,
    reverse: int | None = None,
    constant: bool = True,
) -> Any:
    along = integers(case, "axis", axis, constant, "int32" if reverse else "int64")
    return case.node(op, data(case, shape, dtype, values), along, exclusive=exclusive, reverse=reverse)
