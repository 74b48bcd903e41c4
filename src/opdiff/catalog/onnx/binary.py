"""Elementwise operators of two or more operands: arithmetic, comparison, logic and selection."""

import operator
from collections.abc import Sequence
from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.onnx.common import Sizes, data, in_turn, table, typed
from opdiff.catalog.onnx.schemas import FLOATS, INTEGERS
from opdiff.core.tensors import as_dtype, is_float, is_integer
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import permutation, uniform

_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Mod")
_EXTREMA = ("Max", "Min")
_VARIADIC = (*_EXTREMA, "Sum", "Mean")
_COMPARISONS = ("Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_BITWISE = ("BitwiseAnd", "BitwiseOr", "BitwiseXor")
_LOGIC = ("And", "Or", "Xor")
# On Python's integers, these tell which pairs overflow or divide by zero.
_EXACT = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "Mod": operator.mod,
}


@onnx_suite(
    typed((*_ARITHMETIC, *_VARIADIC, *_COMPARISONS, *_BITWISE, *_LOGIC)),
    grid(op=[*_ARITHMETIC, "Pow", "Sum", "Mean", *_COMPARISONS], values=["nonfinite"]),
    grid(op=["Mul", "Div", "Mod", "Equal", "Less"], values=["huge", "tiny"]),
    grid(op=_EXTREMA, values=["infinite", "extremes"]),
    grid(op=["Div", "Mod", "Pow"], values=["whole"]),
    grid(op=[*_ARITHMETIC, *_EXTREMA, *_COMPARISONS], dtype=["int32", "int64"], values=["extremes"]),
    grid(op=["Div", "Mod"], dtype=["int64"], values=["zeros"]),
    grid(op=["Mod"], fmod=[1]) * (typed(["Mod"], ("int8", "int32", "int64", "uint8"))),
    grid(op=["Mod"], opset=[28], fmod=[0], values=["whole"]),
    grid(op=[*_ARITHMETIC, *_EXTREMA, "Less"], constant=["both"])
    * table("dtype values", ("int64", "beyond_53"), ("uint8", "top_bit"), ("int32", "zeros")),
    grid(op=["Div", "Mod"], constant=["right"])
    * table("dtype values", ("int32", "beyond_24"), ("float32", "whole")),
)
def binary(
    case: OnnxCase,
    op: str,
    values: str,
    dtype: str = "float32",
    constant: str = "none",
    fmod: int | None = None,
) -> Any:
    """Each special value against each other one."""
    resolved = as_dtype(dtype)
    if is_integer(resolved) or is_float(resolved):
        left, right = depth.pairs(values, dtype, _EXACT.get(op) if is_integer(resolved) else None)
    else:
        left, right = case.array((67,), dtype), case.array((67,), dtype)
    a = case.input("a", values=left, constant=constant == "both")
    b = case.input("b", values=right, constant=constant != "none")
    return _apply(case, op, a, b, dtype, fmod)


def _apply(case: OnnxCase, op: str, a: str, b: str, dtype: str, fmod: int | None = None) -> Any:
    if op == "Mod" and fmod is None and dtype in FLOATS:
        fmod = 1
    return case.node(op, a, b, fmod=fmod)


_STATIC = [name for name in depth.BROADCASTS if not name.startswith("dynamic")]
_OTHERS = ("Mul", "Mod", *_VARIADIC, *_COMPARISONS, *_BITWISE, *_LOGIC)


@onnx_suite(
    grid(op=["Add", "Sub", "Div", "Pow"], broadcast=depth.BROADCASTS),
    grid(op=["Sub", "Div"], constant=["left", "right"], broadcast=["scalar_left", "scalar_right", "channel"]),
    grid(op=_OTHERS, broadcast=["both_ways"]),
    in_turn(op=_OTHERS, broadcast=_STATIC, constant=depth.CONSTANTS[:3]),
    in_turn(op=_OTHERS, broadcast=["dynamic_one", "empty", "scalar_left"]),
)
def broadcast(case: OnnxCase, op: str, broadcast: str, constant: str = "none") -> Any:
    dtype = "bool" if op in _LOGIC else "int32" if op in _BITWISE else "float32"
    values = "positive" if op in ("Pow", "Div", "Mod") else "ties" if op in _COMPARISONS else "ordinary"
    return _apply(case, op, *depth.operands(case, broadcast, dtype, values, values, constant=constant), dtype)


@onnx_suite(
    grid(op=["Div", "Abs"])
    * table("dtype values", *((dtype, "top_bit") for dtype in INTEGERS[4:]), ("int64", "beyond_32"))
)
def wide_integers(case: OnnxCase, op: str, dtype: str, values: str) -> Any:
    """Values that change if they are read with a sign, or in 32 bits."""
    x = data(case, (12,), dtype, values)
    return case.op.Abs(x) if op == "Abs" else case.op.Div(x, case.input("by", (12,), dtype, uniform(2, 9)))


@onnx_suite(
    grid(op=_VARIADIC, shapes=[((2, 3),), ((3,), (2, 1), (4, 1, 1)), ((), (2, 3), (2, 3), (1, 3), (3,))]),
    grid(op=_EXTREMA, shapes=[((5,), (5,))], opset=[11]),
)
def variadic(case: OnnxCase, op: str, shapes: Sequence[Sizes]) -> Any:
    return case.node(op, *(data(case, shape, name=f"x{at}") for at, shape in enumerate(shapes)))


@onnx_suite(
    grid(exponent=[2, 3, 1, 0, -1, -2], values=["whole", "nonfinite"]),
    # At -inf and -0, C's pow and a square root disagree, and ONNX does not choose.
    grid(exponent=[0.5, -0.5, 1.5], values=["whole", "huge"]),
    grid(exponent=[2.5], values=["positive"], dtype=FLOATS[1:]) + grid(exponent=[2.5], opset=[11]),
    grid(exponent=[3, -2], exponent_dtype=["int32", "int64"], constant=[True, False], values=["whole"]),
    grid(exponent=[3], exponent_dtype=["uint8", "float16", "float64"], constant=[False], opset=[12]),
    grid(exponent=[2**24 + 1], exponent_dtype=["int64"], constant=[False], values=["zeros"]),
    grid(exponent=[3], dtype=["int32", "int64"], exponent_dtype=["float32", "int32"], values=["small"]),
    ops=["Pow"],
)
def power(
    case: OnnxCase,
    exponent: float,
    dtype: str = "float32",
    exponent_dtype: str | None = None,
    values: str = "ordinary",
    constant: bool = True,
) -> Any:
    """Runtimes replace small constant exponents by products, roots and reciprocals."""
    raised_to = case.input("exponent", (), exponent_dtype or dtype, exponent, constant=constant)
    return case.op.Pow(data(case, "matrix", dtype, values), raised_to)


@onnx_suite(
    table("dtype bits", ("int32", 10), ("int32", 31), ("int64", 31), ("int64", 52), ("int64", 63)),
    ops=["Pow"],
)
def integer_power(case: OnnxCase, dtype: str, bits: int) -> Any:
    """The highest power of each base that has so many bits."""
    bases = [2, -2, 3, -3, 5, 7, -11, 10]
    exponents = [max(n for n in range(64) if abs(base) ** n < 2**bits) for base in bases]
    a = case.input("a", None, dtype, [*bases, 0, 0, 1, -1, -1, 9])
    return case.op.Pow(a, case.input("b", None, dtype, [*exponents, 0, 3, 40, 40, 41, 0]))


@onnx_suite(
    typed(["BitShift"]) * grid(direction=["LEFT", "RIGHT"]),
    grid(op=["BitShift"], opset=[28], dtype=["int32"], values=["beyond_24"], direction=["LEFT", "RIGHT"]),
)
def bit_shift(case: OnnxCase, dtype: str, values: str, direction: str) -> Any:
    bits = as_dtype(dtype).itemsize * 8
    amounts = case.input("amounts", None, dtype, [[0], [1], [3], [bits // 2], [bits - 1]])
    return case.op.BitShift(data(case, (12,), dtype, values), amounts, direction=direction)


@onnx_suite(
    typed(["Where"]),
    grid(values=["nonfinite", "huge"]),
    in_turn(
        broadcast=list(depth.BROADCASTS)[1:], condition=[(), (1,), (2, 1, 1, 1)], constant=depth.CONSTANTS
    ),
    ops=["Where"],
)
def where(
    case: OnnxCase,
    dtype: str = "float32",
    values: str = "ordinary",
    broadcast: str = "same",
    condition: Sizes = (3, 17),
    constant: str = "none",
) -> Any:
    mask = case.input("condition", condition, "bool", permutation())
    return case.op.Where(mask, *depth.operands(case, broadcast, dtype, values, values, constant=constant))
