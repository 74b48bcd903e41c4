"""Activation functions."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, ORDINARY, Sizes, apply, hard_integers, in_turn, one_at_a_time, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform

SMOOTH = grid(op=["Sigmoid", "Tanh", "Softplus", "Softsign", "Elu", "Selu"])
# These are a maximum or a minimum, which may do anything with NaN.
CLAMPS = grid(op=["Relu", "Relu6", "LeakyRelu"])
ALL = SMOOTH + CLAMPS
SOFTMAXES = grid(op=["Softmax", "LogSoftmax"])


@tensorflow_suite(
    ALL * (ORDINARY + grid(values=["huge", "infinite"])),
    SMOOTH * grid(values=["nan", "wide", "tiny"]),
    in_turn(SMOOTH, one_at_a_time(shape=["scalar", "empty", "rank_7", "dynamic"])),
    SMOOTH * grid(dtype=["float16"], values=["wide"]),
    in_turn(CLAMPS, one_at_a_time(dtype=["float64", "bfloat16"])),
    grid(op=["Relu", "Relu6"]) * hard_integers("int32", "int64", "uint8"),
    ALL * grid(quantize=["int8"]),
    grid(op=["Sigmoid", "Tanh", "Relu", "LeakyRelu"], quantize=["int16x8"]),
)
def activation(
    case: TensorFlowCase,
    op: str,
    dtype: str = "float32",
    values: str = "ordinary",
    shape: str = "past_vector",
) -> Any:
    return apply(op, depth.operand(case, "x", shape, dtype, values))


@tensorflow_suite(
    grid(shape=[(2, 3), (17,), (2, 3, 5), (1, 4, 4, 3)], limit=[1000], quantize=[None, "int8"]),
    grid(shape=[(2, 17)], limit=[2], quantize=[None, "int8"]),
    ops=["Softsign"],
)
def softsign(case: TensorFlowCase, shape: Sizes, limit: float) -> Any:
    return tf.nn.softsign(case.input("x", shape, values=uniform(-limit, limit)))


@tensorflow_suite(grid(alpha=[0.01, 0.0, 1.0, 2.5, -0.5], quantize=[None, "int8"]), ops=["LeakyRelu"])
def leaky_relu(case: TensorFlowCase, alpha: float) -> Any:
    return apply("LeakyRelu", case.input("x", (67,)), alpha)


@tensorflow_suite(
    SOFTMAXES * (ORDINARY + grid(values=["wide", "offset", "huge", "nan", "all_neg_inf"])),
    SOFTMAXES * one_at_a_time(shape=["ones", "empty", "rank_7", "dynamic"], dtype=["float16"]),
    SOFTMAXES * grid(quantize=["int8", "int16x8"]),
    all_nan=lambda params: params.get("values") == "all_neg_inf",
)
def softmax(
    case: TensorFlowCase, op: str, dtype: str = "float32", values: str = "ordinary", shape: str = "matrix"
) -> Any:
    # One NaN spoils its row, so the other rows must have none.
    return apply(op, depth.operand(case, "x", shape, dtype, depth.draw(values, share=0.05)))


@tensorflow_suite(SOFTMAXES * grid(axis=[-1, 0], masked=BOTH))
def softmax_axis(case: TensorFlowCase, op: str, axis: int, masked: bool) -> Any:
    x = case.array((3, 4, 5))
    if masked:
        x[0, :, 1:3] = -float("inf")
    function = tf.nn.softmax if op == "Softmax" else tf.nn.log_softmax
    return function(case.input("x", values=x), axis)
