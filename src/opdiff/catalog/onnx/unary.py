"""Elementwise operators of one operand."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.onnx.common import data, in_turn, table, typed
from opdiff.catalog.onnx.schemas import FLOATS
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import Params, grid
from opdiff.suites.values import uniform

_TRIGONOMETRY = (
    "Sin",
    "Cos",
    "Tan",
    "Asin",
    "Acos",
    "Atan",
    "Sinh",
    "Cosh",
    "Tanh",
    "Asinh",
    "Acosh",
    "Atanh",
)
_ROUNDING = ("Floor", "Ceil", "Round")
_MATH = ("Abs", "Neg", "Sign", "Reciprocal", "Sqrt", "Exp", "Log", "Erf", *_ROUNDING, *_TRIGONOMETRY)
_TESTS = ("IsNaN", "IsInf")
_DOMAINS = {
    "Acosh": uniform(1.1, 9),
    **dict.fromkeys(("Asin", "Acos", "Atanh", "Log1p"), uniform(-0.95, 0.95)),
    **dict.fromkeys(("Sqrt", "Log"), uniform(0.1, 9)),
}


def _is_defined(params: Params) -> bool:
    """The sign of NaN is open, and some functions are real only from -1 to 1."""
    op, values = params["op"], params["values"]
    return (op, values) != ("Sign", "nonfinite") and not (
        values == "huge" and op in ("Asin", "Acos", "Atanh")
    )


@onnx_suite(
    typed((*_MATH, "BitwiseNot", "Not")),
    typed(("Expm1", "Log1p"), ["float32"]) * grid(values=["ordinary", "tiny"]),
    grid(op=_MATH, values=["nonfinite", "huge", "tiny"]).where(_is_defined),
    table("op values", ("Sign", "infinite"), ("Sign", "zeros"), ("Acosh", "extremes"), ("Asinh", "extremes")),
    grid(op=_ROUNDING, dtype=["float32", "float16", "float64"], values=["halves"]),
    grid(op=["Exp", "Tanh", "Sinh", "Asinh", "Reciprocal", "Round"], dtype=["float16"], values=["huge"]),
    grid(op=["Abs", "Neg", "Sign"], dtype=["int64"], values=["beyond_32"]),
    grid(op=["Sign", "BitwiseNot"], dtype=["int8", "int32"], values=["extremes"]),
    in_turn(op=_MATH, shape=["empty", "scalar", "dynamic", "rank_7", "single"]),
    grid(op=_MATH, constant=[True]),
    grid(op=_ROUNDING, values=["halves"], constant=[True]),
)
def unary(
    case: OnnxCase,
    op: str,
    dtype: str = "float32",
    values: str = "ordinary",
    shape: str = "past_vector",
    constant: bool = False,
) -> Any:
    drawn = _DOMAINS.get(op) if values == "ordinary" else values
    return case.node(op, depth.operand(case, "x", shape, dtype, drawn, constant=constant))


@onnx_suite(
    typed(_TESTS, FLOATS) * grid(values=["nonfinite"]),
    grid(op=_TESTS, values=["extremes"]),
    grid(op=_TESTS, values=["nonfinite"], opset=[13]),
    grid(op=["IsInf"], values=["nonfinite"], detect_negative=[0, 1], detect_positive=[0, 1]),
)
def classify(case: OnnxCase, op: str, values: str, dtype: str = "float32", **attributes: Any) -> Any:
    attributes.pop("opset", None)
    return case.node(op, data(case, "past_vector", dtype, values), **attributes)
