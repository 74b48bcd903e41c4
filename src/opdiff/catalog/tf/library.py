"""Functions of TensorFlow's Python library that expand into several operators."""

from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import Graphs, ops_in, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid

NUMERIC: Graphs = {
    "logsumexp": ("Exp Log", lambda x: tf.reduce_logsumexp(x, 1)),
    "log-sigmoid": ("Softplus", lambda x: tf.math.log_sigmoid(x)),
    "gelu": ("Mul", lambda x: tf.nn.gelu(x)),
    "sigmoid-cross-entropy": ("Log1p", lambda x: tf.nn.sigmoid_cross_entropy_with_logits(tf.eye(5, 7), x)),
    "softmax-cross-entropy": (
        "SparseSoftmaxCrossEntropyWithLogits",
        lambda x: tf.nn.sparse_softmax_cross_entropy_with_logits([6, 0, 3, 3, 1], x),
    ),
}
OTHERS: Graphs = {
    "standard-deviation": ("Mean Sqrt", lambda x: tf.math.reduce_std(x, 0)),
    "norm": ("Sum Sqrt", lambda x: tf.norm(x, axis=-1)),
    "clip-by-norm": ("Sum Sqrt", lambda x: tf.clip_by_norm(x, 2.5, [1])),
    "count-nonzero": ("NotEqual Sum", lambda x: tf.math.count_nonzero(tf.nn.relu(x), 1)),
    "boolean-mask": ("Where", lambda x: tf.boolean_mask(x, x > 0)),
    "repeat": ("Tile", lambda x: tf.repeat(x, [1, 0, 3, 2, 1], 0)),
    "linspace": ("Range", lambda x: tf.linspace(x[0], x[1], 4)),
    "tensordot": ("MatMul", lambda x: tf.tensordot(x, x, [[0], [0]])),
    "frames": ("GatherV2", lambda x: tf.signal.frame(x, 3, 2, pad_end=True)),
    "conv1d": ("Conv2D", lambda x: tf.nn.conv1d(x[None], tf.ones((2, 7, 3)), 2, "SAME")),
    "dilated-pool": ("MaxPool", lambda x: tf.nn.pool(x[None], [2], "MAX", padding="VALID", dilations=[2])),
}
FUNCTIONS = {**NUMERIC, **OTHERS}


@tensorflow_suite(grid(graph=FUNCTIONS), grid(graph=NUMERIC, values=["huge"]), ops=ops_in(FUNCTIONS))
def library_function(case: TensorFlowCase, graph: str, values: str = "ordinary") -> Any:
    return FUNCTIONS[graph][1](depth.operand(case, "x", "matrix", values=values))
