"""2,400 small TensorFlow cases of twenty kinds, a sixth of them int8."""

import tensorflow as tf

import opdiff

SHAPES = [
    (1, side, side + extra, depth)
    for side in (4, 5, 6, 8, 9)
    for extra in range(4)
    for depth in (2, 3, 4, 5, 8, 16)
]

GRAPHS = {
    "relu6": lambda x, y, weights: tf.nn.relu6(x),
    "tanh": lambda x, y, weights: tf.tanh(x),
    "sigmoid": lambda x, y, weights: tf.sigmoid(x),
    "abs": lambda x, y, weights: tf.abs(x),
    "softmax": lambda x, y, weights: tf.nn.softmax(x),
    "add": lambda x, y, weights: x + y(),
    "mul": lambda x, y, weights: x * y(),
    "maximum": lambda x, y, weights: tf.maximum(x, y()),
    "concat": lambda x, y, weights: tf.concat([x, y()], 3),
    "matmul": lambda x, y, weights: tf.matmul(x, y(), transpose_b=True),
    "mean": lambda x, y, weights: tf.reduce_mean(x, [1, 2]),
    "max": lambda x, y, weights: tf.reduce_max(x, 3),
    "transpose": lambda x, y, weights: tf.transpose(x, [0, 3, 1, 2]),
    "pad": lambda x, y, weights: tf.pad(x, [[0, 0], [1, 2], [2, 1], [0, 0]]),
    "slice": lambda x, y, weights: x[:, 1:, ::2],
    "max_pool": lambda x, y, weights: tf.nn.max_pool2d(x, 2, 2, "SAME"),
    "avg_pool": lambda x, y, weights: tf.nn.avg_pool2d(x, 3, 1, "VALID"),
    "conv": lambda x, y, weights: tf.nn.conv2d(x, weights(3, 3, x.shape[3], 4), 1, "SAME"),
    "depthwise": lambda x, y, weights: tf.nn.depthwise_conv2d(
        x, weights(3, 3, x.shape[3], 1), [1] * 4, "SAME"
    ),
    "dense": lambda x, y, weights: tf.matmul(tf.reshape(x, [-1, x.shape[3]]), weights(x.shape[3], 7)),
}

GRID = opdiff.grid(graph=GRAPHS, shape=[each for at, each in enumerate(SHAPES) if at % 6], quantize=[None])
GRID += opdiff.grid(graph=GRAPHS, shape=SHAPES[::6], quantize=["int8"])


@opdiff.tensorflow_suite(GRID)
def mixed(case, graph, shape):
    return GRAPHS[graph](
        case.input("x", shape), lambda: case.input("y", shape), lambda *size: case.constant(case.array(size))
    )
