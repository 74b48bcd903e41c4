"""What JAX's primitives mean. A `Use` has their parameters, and `dtypes` for operands and results.

StableHLO's specification, to which they lower, leaves integer overflow, division by zero and casts out of
range to the implementation. It has NaN win in a minimum or a maximum, and defines shifts past the width.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from opdiff.core.semantics import UNKNOWN, Lookup, Open, Operand, Semantics
from opdiff.core.semantics import Function as F
from opdiff.core.tensors import DType, is_inexact
from opdiff.formats.operator_table import OperatorTable, Use

# For the primitives that only a function of theirs shows.
BY_FUNCTION = {
    "add_any": "lax.add({0}, {1})",
    "stop_gradient": "lax.stop_gradient({0})",
    "one_minus_square": "(1 + {0}) * (1 - {0})",
}


def _divide(use: Use) -> Semantics:
    if is_inexact(use.get("dtypes")[0]):
        return Semantics(F.DIVIDE)
    return Semantics(F.WHOLE_QUOTIENT, Open.OVERFLOW | Open.DIVISION_BY_ZERO)


def _gather(use: Use) -> Semantics:
    axes = use.get("dimension_numbers").start_index_map
    return Semantics(F.MOVE, lookup=Lookup(axis=axes[0]) if len(axes) == 1 else None)


def _product(function: F) -> Any:
    def row(use: Use) -> Semantics:
        first, *_, result = use.get("dtypes")
        return UNKNOWN if is_inexact(result) and not is_inexact(first) else Semantics(function)

    return row


def _sort(use: Use) -> Semantics:
    # With its indices as a second operand, it is an argsort, and equal keys may swap unless it is stable.
    if (
        use.outputs == 2
        and use.get("num_keys") == 1
        and use.get("dtypes")[1].kind == "i"
        and use.get("of_iota")
    ):
        return Semantics(
            F.TOP_K,
            Open.NEVER if use.get("is_stable") else Open.TIES,
            axis=use.get("dimension"),
            smallest=True,
        )
    return Semantics(F.MIN_MAX if use.outputs == 1 else F.EXACT)


OPERATORS = OperatorTable(
    {
        "copy stop_gradient optimization_barrier": F.IDENTITY,
        "reshape": lambda use: Semantics(F.MOVE if use.get("dimensions") else F.RESHAPE),
        "squeeze expand_dims": F.RESHAPE,
        """broadcast_in_dim transpose concatenate stack unstack split slice dynamic_slice dynamic_update_slice
        pad rev tile select_n scatter iota empty""": F.MOVE,
        "gather": _gather,
        "max reduce_max cummax scatter-max": F.MIN_MAX,
        "min reduce_min cummin scatter-min": Semantics(F.MIN_MAX, smallest=True),
        "reduce_window_max": F.MIN_MAX,
        "reduce_window_min": Semantics(F.MIN_MAX, smallest=True),
        "clamp": Semantics(F.CLIP, low=Operand(0), high=Operand(2)),
        """and or xor not shift_left shift_right_logical shift_right_arithmetic population_count clz
        reduce_and reduce_or reduce_xor bitcast_convert_type nextafter""": F.EXACT,
        "cond": lambda use: Semantics(F.CONTROL_FLOW, branches=len(use.get("branches"))),
        "while scan": F.CONTROL_FLOW,
        "abs": lambda use: (
            Semantics(F.ALGEBRAIC) if use.get("dtypes")[0].kind == "c" else Semantics(F.ABS, Open.OVERFLOW)
        ),
        "neg": Semantics(F.NEGATE, Open.OVERFLOW),
        "add add_any": Semantics(F.ADD, Open.OVERFLOW),
        "sub": Semantics(F.SUBTRACT, Open.OVERFLOW),
        "mul": Semantics(F.MULTIPLY, Open.OVERFLOW),
        "square": Semantics(F.SQUARE, Open.OVERFLOW),
        "div": _divide,
        "rem": Semantics(F.REMAINDER, Open.DIVISION_BY_ZERO),
        "pow integer_pow": F.POWER,
        "real imag complex conj": F.COMPLEX_PART,
        "sqrt": F.SQRT,
        "rsqrt one_minus_square": F.ALGEBRAIC,
        "cbrt": F.POWER,
        "exp exp2": F.EXP,
        "expm1": F.EXPM1,
        "log": F.LOG,
        "log1p": F.LOG1P,
        "sin": F.SIN,
        "cos": F.COS,
        "tan": F.TAN,
        "sinh": F.SINH,
        "cosh": F.COSH,
        "tanh": F.TANH,
        "atan atan2": F.ARCTANGENT,
        "asin acos asinh acosh atanh": F.INVERSE_TRIGONOMETRIC,
        "erf erfc": F.ERF,
        """erf_inv lgamma digamma polygamma igamma igammac zeta bessel_i0e bessel_i1e
        regularized_incomplete_beta""": F.SPECIAL,
        "logistic": F.SIGMOID,
        "floor ceil round sign is_finite lt le gt ge lt_to le_to reduce_precision": F.STEP,
        "eq eq_to": F.EQUAL,
        "ne": F.NOT_EQUAL,
        "convert_element_type": Semantics(F.CAST, Open.CAST_OUT_OF_RANGE),
        "argmax": lambda use: Semantics(F.ARG_EXTREMUM, Open.NAN, axis=use.get("axes")),
        "argmin": lambda use: Semantics(F.ARG_EXTREMUM, Open.NAN, axis=use.get("axes"), smallest=True),
        "top_k": lambda use: Semantics(F.TOP_K, Open.NAN, axis=use.get("axis", -1)),
        "sort": _sort,
        "reduce_sum": lambda use: Semantics(F.SUM, Open.OVERFLOW, axis=use.get("axes")),
        "dot_general cumsum reduce_window_sum scatter-add": _product(F.SUM_OF_PRODUCTS),
        "conv_general_dilated": _product(F.CONVOLUTION),
        "reduce_prod": lambda use: Semantics(F.PRODUCT, Open.OVERFLOW, axis=use.get("axes")),
        "cumprod scatter-mul": F.RUNNING_PRODUCT,
        "cumlogsumexp": F.LOG_SUM,
    }
)


def of(name: str, params: Mapping[str, Any], dtypes: Sequence[DType], outputs: int) -> Semantics:
    return OPERATORS.semantics(name, Use({**params, "dtypes": dtypes}, outputs=outputs))
