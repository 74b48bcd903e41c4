"""Chains of arithmetic and of casts that invite an algebraic shortcut."""

from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, Graphs, Sizes, apply, ops_in, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import permutation, uniform

# Identities of the real numbers, which integers and special values need not keep.
ARITHMETIC: Graphs = {
    "divide-then-multiply": ("Div Mul", lambda x, y: apply("Div", x, 3) * 3),
    "multiply-then-divide": ("Div Mul", lambda x, y: apply("Div", x * 6, 4)),
    "divide-twice": ("Div", lambda x, y: apply("Div", apply("Div", x, 2), -3)),
    "divide-one-by": ("Div Mul", lambda x, y: y * apply("Div", tf.ones_like(x), x * x + 1)),
    "common-divisor": ("Div AddV2", lambda x, y: apply("Div", x, 4) + apply("Div", y, 4)),
    "subtract-twice": ("Sub", lambda x, y: 5 - (x - 2)),
    "negate-and-subtract": ("Neg Sub", lambda x, y: -x - (-y)),
    "add-relu-add": ("Relu AddV2", lambda x, y: tf.nn.relu(x + 1) + -2),
    "square-of-difference": ("Square Sub", lambda x, y: tf.square(x - y)),
}
CANCELLING: Graphs = {
    "times-zero": ("Mul", lambda x, y: x * 0 + y),
    "minus-itself": ("Sub", lambda x, y: y + (x - x)),
    "over-itself": ("RealDiv", lambda x, y: x / x),
    "equals-itself": ("Equal", lambda x, y: tf.equal(x, x)),
    "not-less": ("Less LogicalNot", lambda x, y: ~(x < y)),
    "log-of-exp": ("Log Exp", lambda x, y: tf.math.log(tf.exp(x))),
    "exp-of-log": ("Log Exp", lambda x, y: tf.exp(tf.math.log(x))),
    "square-of-root": ("Square Sqrt", lambda x, y: tf.square(tf.sqrt(x))),
    "root-of-square": ("Square Sqrt", lambda x, y: tf.sqrt(tf.square(x))),
    "over-root": ("RealDiv Sqrt", lambda x, y: y / tf.sqrt(x)),
    "masked-by-select": ("SelectV2", lambda x, y: tf.where(tf.math.is_finite(x), x, 0.0)),
    "masked-by-product": ("Cast Mul", lambda x, y: x * tf.cast(y > 0, x.dtype)),
}
CHAINS = {**ARITHMETIC, **CANCELLING}


@tensorflow_suite(
    grid(graph=ARITHMETIC, dtype=["float32", "int32"]),
    grid(graph=CANCELLING, values=["nonfinite"]),
    ops=ops_in(CHAINS),
)
def chain(case: TensorFlowCase, graph: str, dtype: str = "float32", values: str = "ordinary") -> Any:
    return CHAINS[graph][1](
        case.input("x", (5, 7), dtype, depth.draw(values)), case.input("y", (5, 7), dtype)
    )


NEUTRAL = {"AddV2": 0, "Sub": 0, "Mul": 1, "RealDiv": 1, "Pow": 1, "LogicalAnd": True, "LogicalOr": False}


@tensorflow_suite(
    grid(op=NEUTRAL, shape=[(2, 1, 3)]),
    grid(op=["Sub", "RealDiv", "Mul"], shape=[(1, 1, 1)], first=[True]),
    grid(op=["FloorDiv"], shape=[()]),
)
def neutral_operand(case: TensorFlowCase, op: str, shape: Sizes, first: bool = False) -> Any:
    """A constant that changes no value may still change the shape, or matter on the other side."""
    dtype = "bool" if op.startswith("Logical") else "float32"
    operands = case.input("x", (4, 3), dtype), case.constant(np.full(shape, NEUTRAL.get(op, 1)), dtype)
    return apply(op, *(operands[::-1] if first else operands))


@tensorflow_suite(
    grid(exponent=[2, 3, 0.5, -0.5, -1, 0, 2.5], values=["nonfinite"]),
    grid(exponent=[((2,),) * 2, ((0.5,),) * 2, ((2,), (3,)), ((0,),) * 2], values=["positive"]),
    ops=["Pow"],
)
def constant_power(case: TensorFlowCase, exponent: Any, values: str) -> Any:
    return tf.pow(case.input("x", (17,), values=depth.draw(values)), case.constant(exponent, "float32"))


ROUND_TRIPS = [
    ("float32", "halves", "int32", "float32"),
    ("float32", "ordinary", "float16", "float32"),
    ("float32", "ordinary", "bfloat16", "float32"),
    ("float32", "zeros", "bool", "float32"),
    ("float32", "ordinary", "int32", "bool"),
    ("float64", "ordinary", "float32", "float64"),
    ("int32", "beyond_24", "float32", "int32"),
    ("int64", "beyond_53", "float64", "int64"),
    ("int32", "zeros", "bool", "int32"),
    ("uint8", "top_bit", "int32", "float32"),
    ("int8", "ordinary", "int64", "int8"),
]


@tensorflow_suite(grid(casts=ROUND_TRIPS), ops=["Cast"])
def cast_chain(case: TensorFlowCase, casts: tuple[str, str, str, str]) -> Any:
    """What is lost in the middle dtype must stay lost."""
    dtype, values, middle, last = casts
    return tf.cast(tf.cast(case.input("x", (35,), dtype, depth.draw(values)), middle), last)


@tensorflow_suite(grid(op=["Equal", "Less", "GreaterEqual"], source=["bool", "float32"]))
def compared_cast(case: TensorFlowCase, op: str, source: str) -> Any:
    return apply(op, tf.cast(case.input("x", (35,), source), "int32"), 0)


@tensorflow_suite(grid(classes=[(0, 1, 2, 3), (1, 2, 3, 4)], shape=[(5, 1), (5, 4)]), ops=["Equal"])
def spelled_one_hot(case: TensorFlowCase, classes: Sizes, shape: Sizes) -> Any:
    return tf.cast(tf.equal(case.input("ids", shape, "int32", uniform(-1, 4)), classes), "float32")


@tensorflow_suite(
    grid(inner=["Neg", "Sigmoid", "Abs", "Reciprocal"], op=["Max", "ArgMax", "MaxPool"]),
    ops=lambda params: [params["inner"], params["op"]],
)
def extremum_of_function(case: TensorFlowCase, inner: str, op: str) -> Any:
    """Only an increasing function can be moved past a maximum."""
    y = apply(inner, case.input("x", (1, 4, 4, 3), values=permutation(-2.33, 0.1)))
    return tf.nn.max_pool2d(y, 2, 2, "VALID") if op == "MaxPool" else apply(op, y, 1)


@tensorflow_suite(
    grid(op=["Sum", "Mean", "Max"], dtype=["float32"], reshaped=BOTH), grid(op=["Mean"], dtype=["int32"])
)
def reduction_chain(case: TensorFlowCase, op: str, dtype: str, reshaped: bool = False) -> Any:
    """A reduction followed by another, or by a reshape that puts the axis back in another place."""
    y = apply(op, case.input("x", (3, 3, 3), dtype), [1])
    return tf.reshape(y, (3, 3, 1)) if reshaped else apply(op, y, [1])
