"""Activations spelled out in simpler operators, and graphs that only look like them."""

import math
from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, ORDINARY, Graphs, Sizes, apply, one_at_a_time, ops_in, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform

TANH_SCALE = math.sqrt(2 / math.pi)

# Each is an activation if `y` is `x` and `k` is 1.
SPELLED: Graphs = {
    "gelu-erf": ("Erf", lambda x, y, k: 0.5 * x * (1 + tf.math.erf(y * (k * math.sqrt(0.5))))),
    "gelu-erfc": ("Erfc", lambda x, y, k: 0.5 * x * tf.math.erfc(-y * (k * math.sqrt(0.5)))),
    "gelu-tanh": (
        "Tanh Pow",
        lambda x, y, k: 0.5 * x * (1 + tf.tanh(TANH_SCALE * (y + k * 0.044715 * y**3))),
    ),
    "hard-swish": ("Relu6", lambda x, y, k: x * tf.nn.relu6(y + 3) * (k / 6)),
    "hard-sigmoid": ("Relu6", lambda x, y, k: tf.nn.relu6(y + 3 * k) / 6),
    "swish": ("Sigmoid", lambda x, y, k: x * tf.sigmoid(k * y)),
    "mish": ("Softplus Tanh", lambda x, y, k: x * tf.tanh(tf.nn.softplus(k * y))),
    "sigmoid": ("Exp", lambda x, y, k: 1 / (tf.exp(-y) + k)),
    "softplus": ("Exp Log", lambda x, y, k: tf.math.log(tf.exp(y) + k)),
    "elu": ("Expm1 SelectV2", lambda x, y, k: tf.where(x > k - 1, x, tf.math.expm1(y))),
    "leaky-select": ("SelectV2", lambda x, y, k: tf.where(x >= k - 1, x, y * 0.2)),
    "thresholded": ("Greater Cast", lambda x, y, k: x * tf.cast(y > k, x.dtype)),
    "prelu": ("Relu Neg", lambda x, y, k: tf.nn.relu(x) + tf.nn.relu(-y) * [-0.25 * k, 0.5, -2, -0.1]),
}


@tensorflow_suite(
    grid(graph=SPELLED) * (ORDINARY + one_at_a_time(factor=[1.002], other_input=[True])),
    grid(graph=["gelu-erf", "gelu-tanh", "swish", "mish", "elu"], values=["huge"]),
    grid(graph=["gelu-erf", "hard-swish", "prelu"], quantize=["int8"]),
    ops=ops_in(SPELLED),
)
def spelled_activation(
    case: TensorFlowCase,
    graph: str,
    factor: float = 1.0,
    other_input: bool = False,
    values: str | None = None,
) -> Any:
    x = case.input("x", (9, 4), values=depth.draw(values) if values else uniform(-4, 4))
    return SPELLED[graph][1](x, case.input("y", (9, 4)) if other_input else x, factor)


@tensorflow_suite(
    grid(op=["Maximum", "Minimum"], slope=[0.2, 2.0, -0.5]),
    grid(op=["Maximum"], slope=[-3.0, (0.1, 0.5, 2.0), ((0.2,),) * 3, (((0.2,),),)]),
    grid(op=["Maximum"], slope=[0.2], shared=[True]),
    grid(op=["Maximum"], slope=[0, 2], dtype=["int32"]),
)
def scaled_extremum(
    case: TensorFlowCase, op: str, slope: Any, shared: bool = False, dtype: str = "float32"
) -> Any:
    """The maximum of x and a multiple of it is a leaky ReLU only for a single slope of at most 1."""
    x = case.input("x", (3, 3), dtype)
    scaled = x * case.constant(slope, dtype)
    extremum = tf.maximum if op == "Maximum" else tf.minimum
    return (extremum(x, scaled), scaled) if shared else extremum(x, scaled)


@tensorflow_suite(
    grid(bounds=[(0, 6), (-1, 1), (0, 1), (0, 5.99), (2, -1)], upper_first=BOTH),
    grid(bounds=[(0, 6), (-1, 1)]) * one_at_a_time(dtype=["int32"], bound_shape=[(1, 1, 1), (2, 1, 1)]),
    grid(bounds=[(0, 6), (-1, 1), (0, 1)], after_add=[True]),
    ops=["Maximum", "Minimum"],
)
def clamp(
    case: TensorFlowCase,
    bounds: tuple[float, float],
    upper_first: bool = False,
    dtype: str = "float32",
    bound_shape: Sizes = (),
    after_add: bool = False,
) -> Any:
    x = case.input("x", (4, 9), dtype, uniform(-4, 9))
    if after_add:
        x += case.input("y", (9,))
    low, high = (tf.constant(bound, dtype, bound_shape) for bound in bounds)
    return tf.maximum(tf.minimum(x, high), low) if upper_first else tf.minimum(tf.maximum(x, low), high)


@tensorflow_suite(
    grid(op=["AddV2", "Sub", "Mul", "Div"], dtype=["int32", "int64"]),
    grid(op=["SquaredDifference"], dtype=["int32"]),
)
def activated_arithmetic(case: TensorFlowCase, op: str, dtype: str) -> Any:
    """Arithmetic kernels apply a fused activation themselves, separately for each dtype."""
    x, y = case.input("x", (4, 9), dtype, uniform(-20, 20)), case.input("y", (9,), dtype, uniform(1, 3))
    return tf.nn.relu(apply(op, x, y))
