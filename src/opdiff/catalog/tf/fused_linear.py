"""A convolution or a matrix product beside the operators that converters fold into it."""

from collections.abc import Callable
from typing import Any

from opdiff.catalog.tf.common import BOTH, Graphs, Sizes, apply, in_turn, one_at_a_time, ops_in, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform

# Every axis has this size, so that a constant along the wrong one still fits.
N = 3

# For each layer: the ranks of its input and its weights, and the function of the two.
LAYERS: dict[str, tuple[int, int, Callable[[Any, Any], Any]]] = {
    "MatMul": (2, 2, lambda x, w: tf.matmul(x, w)),
    "BatchMatMulV2": (3, 2, lambda x, w: tf.matmul(x, w)),
    "Conv2D": (4, 4, lambda x, w: tf.nn.conv2d(x, w, 1, "SAME")),
    "DepthwiseConv2dNative": (4, 4, lambda x, w: tf.nn.depthwise_conv2d(x, w[..., :1], (1,) * 4, "SAME")),
    "Conv2DBackpropInput": (4, 4, lambda x, w: tf.nn.conv2d_transpose(x, w, (N,) * 4, 1, "SAME")),
}
# The shape of a constant, given the rank of the other operand. Only the first three can always be folded.
ALONG: dict[str, Callable[[int], Sizes]] = {
    "channels": lambda rank: (N,),
    "scalar": lambda rank: (),
    "single": lambda rank: (1,),
    "rows": lambda rank: (N, 1),
    "batch": lambda rank: (N,) + (1,) * (rank - 1),
    "everything": lambda rank: (N,) * rank,
    "higher-rank": lambda rank: (1,) * rank + (N,),
}
STEPS: dict[str, Callable[[Any, Any], Any]] = {
    "add": lambda x, c: x + c,
    "multiply": lambda x, c: x * c,
    "subtract": lambda x, c: x - c,
    "divide": lambda x, c: x / c,
    "subtract-from": lambda x, c: c - x,
    "relu-then-multiply": lambda x, c: tf.nn.relu(x) * -c,
    "relu6-then-add": lambda x, c: tf.nn.relu6(x) + c,
    "add-then-relu": lambda x, c: tf.nn.relu(x + c),
}
EACH = grid(op=LAYERS)


def _layer(case: TensorFlowCase, op: str, x: Any, bias: bool) -> Any:
    _, rank, function = LAYERS[op]
    y = function(x, case.array((N,) * rank))
    return tf.nn.bias_add(y, case.array((N,))) if bias else y


@tensorflow_suite(
    EACH * grid(step=["add", "multiply"], along=["channels", "rows", "higher-rank"]),
    in_turn(
        grid(step=list(STEPS)[2:], op=["MatMul", "Conv2D", "Conv2DBackpropInput"]),
        grid(along=["channels", "scalar"], bias=BOTH),
    ),
    in_turn(EACH * grid(step=["add", "multiply"]), grid(along=["batch", "everything", "scalar"])),
    EACH * grid(step=["multiply"], along=["channels"], shared=[True]),
    EACH * grid(step=["add-then-relu"], along=["channels"], quantize=["int8"]),
)
def after_linear(
    case: TensorFlowCase, op: str, step: str, along: str, bias: bool = True, shared: bool = False
) -> Any:
    rank = LAYERS[op][0]
    y = _layer(case, op, case.input("x", (N,) * rank), bias)
    result = STEPS[step](y, case.constant(case.array(ALONG[along](rank), values=uniform(0.5, 2))))
    return (result, y) if shared else result


@tensorflow_suite(
    grid(
        op=["MatMul", "Conv2D", "DepthwiseConv2dNative"],
        step=["add", "multiply"],
        along=["channels", "scalar", "rows"],
    ),
    grid(op=["MatMul", "Conv2D"], step=["subtract-from", "divide", "add-then-relu"], along=["scalar"]),
    grid(op=["MatMul"], step=["add", "multiply"], along=["single"]),
    grid(op=["BatchMatMulV2"], step=["add", "multiply"], along=["higher-rank"]),
)
def before_linear(case: TensorFlowCase, op: str, step: str, along: str) -> Any:
    """What is added before a convolution does not reach its padding."""
    rank = LAYERS[op][0]
    constant = case.constant(case.array(ALONG[along](rank), values=uniform(0.5, 2)))
    return _layer(case, op, STEPS[step](case.input("x", (N,) * rank), constant), bias=True)


@tensorflow_suite(
    grid(op=["MatMul"], step=["add", "multiply"], outputs=[1], constant=[(N,), (1,)]),
    grid(op=["Conv2D"], step=["add", "multiply"], outputs=[1], constant=[(N,)]),
)
def widened_linear(case: TensorFlowCase, op: str, step: str, outputs: int, constant: Sizes) -> Any:
    """A layer with one output channel, which the constant broadcasts to several."""
    rank, _, function = LAYERS[op]
    y = function(case.input("x", (N,) * rank), case.array((N,) * (rank - 1) + (outputs,)))
    return STEPS[step](y, case.array(constant))


@tensorflow_suite(EACH.where(lambda params: LAYERS[params["op"]][0] == 4) * grid(shared=BOTH))
def linear_batch_norm(case: TensorFlowCase, op: str, shared: bool) -> Any:
    y = _layer(case, op, case.input("x", (N,) * 4), bias=shared)
    statistics = [case.array((N,), values=uniform(0.1, 2)) for _ in range(4)]
    result = tf.nn.relu(apply("FusedBatchNormV3", y, *statistics, epsilon=0.1, is_training=False).y)
    return (result, y) if shared else result


BORDERS = {
    "as-same": [[0, 0], [1, 1], [1, 1], [0, 0]],
    "before": [[0, 0], [1, 0], [1, 0], [0, 0]],
    "after": [[0, 0], [0, 1], [0, 1], [0, 0]],
    "wide": [[0, 0], [3, 2], [0, 4], [0, 0]],
    "batch": [[1, 0], [1, 1], [1, 1], [0, 0]],
}
WINDOWED = grid(op=["Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"])


@tensorflow_suite(
    WINDOWED * (grid(border=["as-same"], stride=[1, 2]) + grid(border=["before"], stride=[2])),
    grid(op=["Conv2D"]) * one_at_a_time(border=["after", "wide", "batch"], padding=["SAME"]),
    grid(op=["Conv2D", "MaxPool"]) * one_at_a_time(mode=["REFLECT"], value=[1.5]),
)
def padded_window(
    case: TensorFlowCase,
    op: str,
    border: str = "as-same",
    stride: int = 2,
    padding: str = "VALID",
    mode: str = "CONSTANT",
    value: float = 0,
) -> Any:
    """Most values are negative, so that a zero in the border wins a maximum."""
    x = tf.pad(case.input("x", (1, 6, 6, 2), values=uniform(-2, 0.3)), BORDERS[border], mode, value)
    window = (1, 3, 3, 1) if op.endswith("Pool") else case.array((3, 3, 2, 2))
    return apply(op, x, window, strides=(1, stride, stride, 1), padding=padding)


@tensorflow_suite(
    grid(op=["Conv2D", "DepthwiseConv2dNative"])
    * (
        grid(border=[(0, 0), (2, 2), (4, 0)])
        + one_at_a_time(crop=[(2, 0)], padding=["SAME"], stride=[2], block=[(2, 1)], bias=[True])
    )
)
def space_to_batch_conv(
    case: TensorFlowCase,
    op: str,
    border: Sizes = (2, 2),
    crop: Sizes = (0, 0),
    block: Sizes = (2, 2),
    padding: str = "VALID",
    stride: int = 1,
    bias: bool = False,
) -> Any:
    """TensorFlow's own spelling of a dilated convolution."""
    x = apply("SpaceToBatchND", case.input("x", (1, 8, 8, 2)), block, [border, border])
    y = apply(op, x, case.array((3, 3, 2, 2)), strides=(1, stride, stride, 1), padding=padding)
    y = apply("BatchToSpaceND", y, block, [crop, crop])
    return tf.nn.bias_add(y, case.array(y.shape[-1:])) if bias else y


def _turned(x: Any, *order: int) -> Any:
    return tf.transpose(x, order)


# Each takes two tensors of shape (N, N, N).
PRODUCTS: Graphs = {
    "left-transposed": ("Transpose BatchMatMulV2", lambda x, y: _turned(x, 0, 2, 1) @ y),
    "left-batch-swapped": ("Transpose BatchMatMulV2", lambda x, y: _turned(x, 1, 0, 2) @ y),
    "right-rotated": ("Transpose BatchMatMulV2", lambda x, y: x @ _turned(y, 1, 2, 0)),
    "transposed-twice": ("BatchMatMulV2", lambda x, y: tf.matmul(x, _turned(y, 0, 2, 1), adjoint_b=True)),
    "result-transposed": ("Transpose BatchMatMulV2", lambda x, y: _turned(x @ y, 0, 2, 1)),
    "result-reversed": ("Transpose BatchMatMulV2", lambda x, y: _turned(x @ y, 2, 1, 0)),
    "flattened": ("Reshape MatMul", lambda x, y: tf.reshape(tf.reshape(x, (-1, N)) @ y[0], (N, N, N))),
    "flattened-unevenly": ("Reshape MatMul", lambda x, y: tf.reshape(tf.reshape(x, (-1, N)) @ y[0], (N, -1))),
    "inner-flattened": ("Reshape MatMul", lambda x, y: tf.reshape(x, (N, -1)) @ tf.reshape(y, (-1, N))),
    "by-ones": ("BatchMatMulV2", lambda x, y: x @ tf.ones((N, 1)) + tf.ones((1, N)) @ y),
    "scaled-sum": ("MatMul Mul", lambda x, y: 0.5 * (x[0] @ y[0]) + 3.0 * x[1]),
    "scaled-by-rows": ("MatMul Mul", lambda x, y: (x[0] @ y[0]) * [[1.0], [2.0], [3.0]] + x[1]),
    "plus-a-higher-rank": ("MatMul AddV2", lambda x, y: x[0] @ y[0] + x),
}


@tensorflow_suite(grid(graph=PRODUCTS, constant=BOTH), ops=ops_in(PRODUCTS))
def around_matmul(case: TensorFlowCase, graph: str, constant: bool) -> Any:
    return PRODUCTS[graph][1](case.input("x", (N,) * 3), case.input("y", (N,) * 3, constant=constant))


@tensorflow_suite(grid(shape=[(5,), (2, 3)]), one_at_a_time(off=[0.5], axis=[0], lowest=[-1]), ops=["OneHot"])
def one_hot_lookup(
    case: TensorFlowCase, shape: Sizes = (4,), off: float = 0.0, axis: int = -1, lowest: int = 0
) -> Any:
    """A product with one-hot rows is a lookup, as long as each row has its one."""
    ids = case.array(shape, "int32", uniform(0, 3))
    ids.flat[0] = lowest
    return tf.one_hot(case.input("ids", values=ids), 4, 1.0, off, axis) @ case.array((4, 3))
