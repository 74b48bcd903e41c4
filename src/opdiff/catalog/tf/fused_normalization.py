"""Normalizations and attention spelled out in simpler operators, and graphs that only look like them."""

from collections.abc import Callable
from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import ORDINARY, Sizes, apply, one_at_a_time, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid

# Equal sizes, so that a reduction over any axis broadcasts back, with keepdims or without.
CUBE = (4, 4, 4)
# What makes a graph a near miss of any pattern that reduces over the last axis.
NEAR_MISSES = one_at_a_time(axes=[(0,), (1, 2), None], keepdims=[False], shared=[True], other_input=[True])

L2_FORMS: dict[str, Callable[[Any, Any, float], Any]] = {
    "rsqrt": lambda x, total, epsilon: x * tf.math.rsqrt(total),
    "maximum": lambda x, total, epsilon: x * tf.math.rsqrt(tf.maximum(total, epsilon)),
    "added": lambda x, total, epsilon: x / tf.sqrt(total + epsilon),
}


@tensorflow_suite(
    grid(form=L2_FORMS) * (ORDINARY + NEAR_MISSES + grid(values=["all_zero"], epsilon=[1e-12])),
    grid(form=["maximum", "added"], epsilon=[1e-12, 5e-4, 3.0], scale=[1e-2]),
    grid(form=["maximum"]) * one_at_a_time(scale=[1e-7], quantize=["int8"]),
    ops=["Square", "Sum"],
    all_nan=lambda params: params["form"] == "rsqrt" and params.get("values") == "all_zero",
)
def l2_norm(
    case: TensorFlowCase,
    form: str,
    axes: Sizes | None = (-1,),
    keepdims: bool = True,
    shared: bool = False,
    other_input: bool = False,
    epsilon: float = 1e-12,
    scale: float = 1,
    values: str = "ordinary",
) -> Any:
    x = case.input("x", values=case.array(CUBE, values=depth.draw(values)) * scale)
    total = tf.reduce_sum(tf.square(x), axes, keepdims)
    result = L2_FORMS[form](case.input("y", CUBE) if other_input else x, total, epsilon)
    return (result, total) if shared else result


@tensorflow_suite(
    grid(form=["textbook", "moments"]) * (ORDINARY + NEAR_MISSES),
    grid(form=["textbook", "moments"])
    * one_at_a_time(values=["offset", "all_equal"], epsilon=[0.5], gain=[(4, 1), ()]),
    ops=["Mean"],
)
def layer_norm(
    case: TensorFlowCase,
    form: str,
    axes: Sizes | None = (-1,),
    keepdims: bool = True,
    shared: bool = False,
    other_input: bool = False,
    epsilon: float = 1e-3,
    gain: Sizes = (4,),
    values: str = "ordinary",
) -> Any:
    x = case.input("x", CUBE, values=depth.draw(values))
    normalized = case.input("y", CUBE) if other_input else x
    scale, offset = case.constant(case.array(gain)), case.constant(case.array(gain))
    if form == "moments":
        mean, variance = tf.nn.moments(x, axes or (0, 1, 2), keepdims=keepdims)
        result = tf.nn.batch_normalization(normalized, mean, variance, offset, scale, epsilon)
    else:
        mean = tf.reduce_mean(x, axes, keepdims)
        variance = tf.reduce_mean(tf.square(x - mean), axes, keepdims)
        result = (normalized - mean) / tf.sqrt(variance + epsilon) * scale + offset
    return (result, variance) if shared else result


@tensorflow_suite(
    grid(form=["plain", "shifted", "log"]) * (ORDINARY + NEAR_MISSES),
    grid(form=["shifted", "log"], shift_axis=[0]),
    grid(form=["shifted", "log"], values=["offset"]),
    ops=["Exp", "Sum"],
)
def spelled_softmax(
    case: TensorFlowCase,
    form: str,
    axes: Sizes | None = (-1,),
    keepdims: bool = True,
    shared: bool = False,
    other_input: bool = False,
    shift_axis: int = -1,
    values: str = "ordinary",
) -> Any:
    x = case.input("x", CUBE, values=depth.draw(values))
    if form != "plain":
        x -= tf.reduce_max(x, shift_axis, keepdims=True)
    powers = tf.exp(x)
    total = tf.reduce_sum(tf.exp(case.input("y", CUBE)) if other_input else powers, axes, keepdims)
    result = x - tf.math.log(total) if form == "log" else powers / total
    return (result, powers) if shared else result


@tensorflow_suite(grid(axis=[-1, 0], keepdims=[True, False]), ops=["Max", "Softmax"])
def shifted_softmax(case: TensorFlowCase, axis: int, keepdims: bool) -> Any:
    """Softmax is blind to a shift only if that is the same along its axis."""
    x = case.input("x", CUBE)
    return tf.nn.softmax(x - tf.reduce_max(x, axis, keepdims))


@tensorflow_suite(grid(op=["Softmax", "LogSoftmax"], axis=[-1, 0]))
def argmax_of_softmax(case: TensorFlowCase, op: str, axis: int) -> Any:
    """Softmax keeps the order only along its own axis."""
    return tf.argmax(apply(op, case.input("x", (9, 9))), axis)


@tensorflow_suite(
    ORDINARY
    + one_at_a_time(
        mask=["causal", "added", "per-head"], scale=[(4, 1)], axis=[-2], shared=[True], quantize=["int8"]
    ),
    ops=["BatchMatMulV2", "Softmax"],
)
def attention(
    case: TensorFlowCase, mask: str = "none", scale: Sizes = (), axis: int = -1, shared: bool = False
) -> Any:
    query, key, value = (tf.transpose(case.input(name, (1, 4, 2, 4)), (0, 2, 1, 3)) for name in "qkv")
    scores = tf.matmul(query, key, transpose_b=True) * case.array(scale, values=depth.draw("small"))
    if mask == "causal":
        scores = tf.where(tf.sequence_mask([1, 2, 3, 4]), scores, -float("inf"))
    elif mask != "none":
        scores += case.input("mask", (2, 1, 4) if mask == "per-head" else (4, 4))
    weights = tf.nn.softmax(scores, axis)
    return (weights @ value, weights) if shared else weights @ value
