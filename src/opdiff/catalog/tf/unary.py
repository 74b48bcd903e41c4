"""Elementwise operators of one operand."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import apply, hard_integers, in_turn, one_at_a_time
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform

# The ordinary values of those that are not defined everywhere.
DOMAINS = {
    **dict.fromkeys(["Log", "Log1p", "Sqrt", "Rsqrt", "Reciprocal", "Lgamma", "Digamma"], uniform(0.1, 4)),
    **dict.fromkeys(["Asin", "Acos", "Atanh"], uniform(-0.95, 0.95)),
    "Acosh": uniform(1.1, 6),
}
COMMON = grid(op=["Exp", "Expm1", "Log", "Log1p", "Sqrt", "Rsqrt", "Square", "Reciprocal", "Sin", "Cos"])
RARER = grid(op=["Erf", "Erfc", "Tan", "Atan", "Sinh", "Cosh", "Asinh", "Acosh"])
BOUNDED = grid(op=["Asin", "Acos", "Atanh"])
SMOOTH = COMMON + RARER + BOUNDED
ROUNDING = grid(op=["Floor", "Ceil", "Round", "Rint"])
SIGNED = grid(op=["Abs", "Neg", "Sign"])
CLASSIFYING = grid(op=["IsNan", "IsInf", "IsFinite"])
ALL = SMOOTH + ROUNDING + SIGNED
EDGES = one_at_a_time(shape=["scalar", "empty", "rank_7", "dynamic", "single"])


@tensorflow_suite(
    ALL + grid(op=["Lgamma", "Digamma"]),
    (ALL + CLASSIFYING) * grid(values=["nonfinite"]),
    (COMMON + RARER + ROUNDING) * grid(values=["huge"]),
    (SMOOTH + grid(op=["Sign", "Floor", "Ceil"])) * grid(values=["tiny"]),
    ROUNDING * grid(values=["halves"], constant=[False, True]),
    in_turn(COMMON, EDGES),
    in_turn(COMMON + SIGNED, one_at_a_time(dtype=["float16", "float64", "bfloat16"])),
    ROUNDING * grid(dtype=["float64"], values=["halves"]),
    grid(op=["Log", "Rsqrt", "Sign"], values=["nonfinite"], constant=[True]),
    SIGNED * (hard_integers("int8", "int32", "int64") + grid(dtype=["int64"], values=["beyond_32"])),
    grid(op=["Square", "Round"], dtype=["int32", "int64"], values=["wide"]),
    grid(op=["Abs", "Exp", "Log", "Rsqrt", "Sqrt", "Square", "Neg"], quantize=["int8"]),
    grid(op=["Abs", "Exp", "Rsqrt"], quantize=["int16x8"]),
)
def unary(
    case: TensorFlowCase,
    op: str,
    dtype: str = "float32",
    values: str | None = None,
    shape: str = "past_vector",
    constant: bool = False,
) -> Any:
    return apply(op, depth.operand(case, "x", shape, dtype, values or DOMAINS.get(op), constant=constant))
