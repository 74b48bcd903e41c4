"""Transposes, reshapes, slices and broadcasts that converters cancel, merge or move past other operators."""

from typing import Any

from opdiff.catalog.tf.common import Graphs, ops_in, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)
ROW = [1.0, -2.0, 3.0]

# Each takes a tensor with its channels first. All sizes are 3, so that a wrong axis changes only values.
BETWEEN: Graphs = {
    "nothing": ("Transpose", lambda x: x),
    "add-row": ("AddV2", lambda x: x + ROW),
    "multiply-channels": ("Mul", lambda x: x * tf.reshape(ROW, (3, 1, 1))),
    "subtract-from": ("Sub", lambda x: tf.reshape(ROW, (3, 1)) - x),
    "maximum-row": ("Maximum", lambda x: tf.maximum(x, ROW)),
    "add-other-transpose": ("AddV2", lambda x: x + tf.transpose(x, TO_FIRST)),
    "softmax": ("Softmax", lambda x: tf.nn.softmax(x)),
    "mean-kept": ("Mean", lambda x: tf.reduce_mean(x, (-1, 1), keepdims=True)),
    "sum-dropped": ("Sum", lambda x: tf.reduce_sum(x, 2)[:, None]),
    "argmax": ("ArgMax", lambda x: tf.argmax(x, -1)[..., None]),
    "pad": ("Pad", lambda x: tf.pad(x, [[0, 0], [1, 0], [0, 2], [3, 1]])),
    "tile": ("Tile", lambda x: tf.tile(x, (1, 2, 1, 3))),
    "slice": ("StridedSlice", lambda x: x[:, 1:, ::2, :1]),
    "concat": ("ConcatV2", lambda x: tf.concat([x, -x], -1)),
    "split": ("SplitV", lambda x: tf.split(x, [1, 2], -2)[1]),
    "squeeze": ("Squeeze", lambda x: tf.expand_dims(tf.squeeze(x[:, :, :1], -2), 1)),
    "cumsum": ("Cumsum", lambda x: tf.cumsum(x, 1)),
}


@tensorflow_suite(grid(graph=BETWEEN), ops=ops_in(BETWEEN))
def between_transposes(case: TensorFlowCase, graph: str) -> Any:
    return tf.transpose(BETWEEN[graph][1](tf.transpose(case.input("x", (3,) * 4), TO_FIRST)), TO_LAST)


def _shuffled(x: Any, split: tuple[int, ...], order: tuple[int, ...], joined: tuple[int, ...]) -> Any:
    return tf.reshape(tf.transpose(tf.reshape(x, split), order), joined)


def _doubled(x: Any, axis: int, repeated: bool) -> Any:
    """With each element repeated along the axis, or with the whole tensor twice."""
    sizes = [size * (2 if at == axis else 1) for at, size in enumerate(x.shape)]
    return tf.reshape(tf.stack([x, x], axis + repeated), sizes)


# Each takes a tensor of shape (1, 4, 4, 4).
MOVES: Graphs = {
    "transpose-twice": ("Transpose", lambda x: tf.transpose(tf.transpose(x, TO_FIRST), (0, 1, 3, 2))),
    "transpose-a-unit-axis": ("Transpose", lambda x: tf.transpose(x, (1, 2, 0, 3))),
    "transpose-past-a-unit-axis": ("Transpose", lambda x: tf.transpose(x, (2, 0, 1, 3))),
    "transpose-squeeze": ("Transpose Squeeze", lambda x: tf.squeeze(tf.transpose(x, (3, 2, 0, 1)), 2)),
    "transpose-reshape-transpose": (
        "Transpose Reshape",
        lambda x: tf.transpose(tf.reshape(tf.transpose(x, TO_FIRST), (4, 16))),
    ),
    "transpose-regroup-transpose": (
        "Transpose Reshape",
        lambda x: tf.transpose(tf.reshape(tf.transpose(x, TO_FIRST), (8, 8))),
    ),
    "depth-to-space": (
        "Transpose",
        lambda x: _shuffled(x, (1, 4, 4, 2, 2, 1), (0, 1, 3, 2, 4, 5), (1, 8, 8, 1)),
    ),
    "nearly-depth-to-space": (
        "Transpose",
        lambda x: _shuffled(x, (1, 4, 4, 2, 2, 1), (0, 1, 4, 2, 3, 5), (1, 8, 8, 1)),
    ),
    "channel-shuffle": ("Transpose", lambda x: _shuffled(x, (1, 4, 4, 2, 2), (0, 1, 2, 4, 3), (1, 4, 4, 4))),
    "upsample": ("Pack", lambda x: _doubled(_doubled(x, 1, True), 2, True)),
    "nearly-upsample": ("Pack", lambda x: _doubled(_doubled(x, 1, True), 2, False)),
    "unstack-concat": ("Unpack ConcatV2", lambda x: tf.concat(tf.unstack(x, axis=1), 1)),
    "unstack-concat-elsewhere": ("Unpack ConcatV2", lambda x: tf.concat(tf.unstack(x, axis=1), 2)),
    "unstack-concat-reversed": ("Unpack ConcatV2", lambda x: tf.concat(tf.unstack(x, axis=1)[::-1], 1)),
    "unstack-stack-elsewhere": ("Unpack Pack", lambda x: tf.stack(tf.unstack(x, axis=1), 3)),
    "split-concat-elsewhere": ("Split ConcatV2", lambda x: tf.concat(tf.split(x, 2, 1), 2)),
    "split-relu-concat": (
        "Split Relu",
        lambda x: tf.concat([tf.nn.relu(y) for y in tf.split(x, 2, 1)][::-1], 1),
    ),
    "index-stack": ("Pack", lambda x: tf.stack([x[:, :, at] for at in (0, 1, 3, 2)], 2)),
    "stack-index": ("Pack", lambda x: tf.stack([x, -x], 1)[:, -1]),
    "slice-twice": ("StridedSlice", lambda x: x[:, 1:, ::-1][:, ::2, 1:]),
    "pad-twice": (
        "Pad MirrorPad",
        lambda x: tf.pad(tf.pad(x[0, 0], [[1, 0], [0, 1]]), [[2, 2]] * 2, "REFLECT"),
    ),
    "gather-all-in-order": ("GatherNd", lambda x: tf.gather_nd(x[0], [[0], [1], [2], [3]])),
    "gather-a-prefix": ("GatherNd", lambda x: tf.gather_nd(x[0], [[0], [1]])),
    "gather-a-window": ("GatherNd", lambda x: tf.gather_nd(x[0], [[[0], [1]], [[1], [2]], [[2], [3]]])),
    "scatter-a-prefix": ("ScatterNd", lambda x: tf.scatter_nd([[0], [1], [2], [3]], x[0], (6, 4, 4))),
    "add-then-slice": ("AddV2", lambda x: (x + tf.range(4.0))[..., 1:3]),
    "add-then-index": ("AddV2", lambda x: (x + tf.range(4.0)[:, None])[:, :, 1]),
    "reshape-then-add": ("Reshape", lambda x: tf.reshape(x, (8, 2, 4)) + tf.reshape(tf.range(8.0), (2, 4))),
    "regroup-then-add": ("Reshape", lambda x: tf.reshape(x, (4, 4, 2, 2)) * [[1.0], [2.0]]),
    "add-two-reshapes": ("Reshape", lambda x: tf.reshape(x[0, 0], (16, 1)) + tf.reshape(x[0, 1], (1, 16))),
    "tile-then-add": ("Tile", lambda x: tf.tile(x[:, :1], (1, 4, 1, 1)) + x),
    "tile-wider-then-add": ("Tile", lambda x: tf.tile(x[:, :1], (2, 4, 1, 1)) + x),
    "tile-pairs-then-add": ("Tile", lambda x: tf.tile(x[:, :2], (1, 2, 1, 1)) + x),
    "broadcast-then-multiply": ("BroadcastTo", lambda x: tf.broadcast_to(x[0, 0], (2, 4, 4, 4)) * x),
    "broadcast-then-sum": ("BroadcastTo Sum", lambda x: tf.reduce_sum(tf.broadcast_to(x, (3, 4, 4, 4)), 0)),
    "select-known-branch": ("SelectV2", lambda x: tf.where(tf.ones((2, 1, 1, 1), "bool"), x[0, 0], x)),
    "top-k-then-slice": ("TopKV2", lambda x: tf.math.top_k(x, 3).values[..., 1:2]),
    "top-k-then-head": ("TopKV2", lambda x: tf.slice(tf.math.top_k(x, 3).values, (0,) * 4, (1, 2, 4, 2))),
}


@tensorflow_suite(grid(graph=MOVES), ops=ops_in(MOVES))
def move_chain(case: TensorFlowCase, graph: str) -> Any:
    return MOVES[graph][1](case.input("x", (1, 4, 4, 4)))


@tensorflow_suite(grid(kept_axis=[0, 1], shape=[(None, 3, 4), (None, None, 4)]), ops=["Shape", "Reshape"])
def flatten(case: TensorFlowCase, kept_axis: int, shape: tuple[int | None, ...]) -> Any:
    x = case.input("x", shape)
    return tf.reshape(x, [tf.shape(x)[kept_axis], -1])
