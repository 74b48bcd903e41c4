"""Every operator that only moves elements, with every kind of element and of shape.

Their attributes are varied in the families `shape`, `slicing`, `joining` and `indexing`.
"""

from collections.abc import Callable
from typing import Any

from opdiff.catalog import depth
from opdiff.catalog.tf.common import ORDINARY, apply, hard_integers, in_turn, one_at_a_time, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid

BORDER = [[0, 0], [1, 2], [2, 0], [0, 1]]

# Each takes a tensor of shape (batch, 4, 6, 4).
MOVES: dict[str, Callable[[Any], Any]] = {
    "Reshape": lambda x: tf.reshape(x, (-1, 8, 3)),
    "Transpose": lambda x: tf.transpose(x, (3, 0, 2, 1)),
    "ExpandDims": lambda x: tf.expand_dims(x, -2),
    "Tile": lambda x: tf.tile(x, (2, 1, 1, 2)),
    "ReverseV2": lambda x: tf.reverse(x, [2]),
    "Roll": lambda x: tf.roll(x, 2, 2),
    "Slice": lambda x: tf.slice(x, (0, 1, 2, 0), (-1, 2, 3, -1)),
    "StridedSlice": lambda x: x[:, ::-1, 1::2, 2],
    "Pad": lambda x: tf.pad(x, BORDER),
    "MirrorPad": lambda x: tf.pad(x, BORDER, "REFLECT"),
    "ConcatV2": lambda x: tf.concat([x, x], 2),
    "Pack": lambda x: tf.stack([x, x], 1),
    "Unpack": lambda x: tf.unstack(x, axis=1),
    "Split": lambda x: tf.split(x, 3, 2),
    "SplitV": lambda x: tf.split(x, [1, 3], 3),
    "GatherV2": lambda x: tf.gather(x, [5, 0, 0, 3], axis=2),
    "BroadcastTo": lambda x: tf.broadcast_to(x, (2, tf.shape(x)[0], 4, 6, 4)),
    "SpaceToDepth": lambda x: tf.nn.space_to_depth(x, 2),
    "DepthToSpace": lambda x: tf.nn.depth_to_space(x, 2),
    "SpaceToBatchND": lambda x: apply("SpaceToBatchND", x, (2, 3), [[1, 1], [0, 0]]),
    "BatchToSpaceND": lambda x: apply("BatchToSpaceND", x, (2, 1), [[1, 0], [0, 2]]),
}
BATCHES = {
    "static": depth.Extent((2, 4, 6, 4)),
    "empty": depth.Extent((0, 4, 6, 4)),
    "dynamic": depth.Extent((None, 4, 6, 4), ((2, 4, 6, 4), (4, 4, 6, 4))),
}
ALL = grid(op=MOVES)


@tensorflow_suite(
    ALL * (ORDINARY + hard_integers("int64")),
    grid(
        op=[
            "Reshape",
            "Tile",
            "Roll",
            "Slice",
            "Pad",
            "Split",
            "BroadcastTo",
            "DepthToSpace",
            "SpaceToBatchND",
        ],
        batch=["dynamic"],
    ),
    ALL.where(lambda params: params["op"] != "MirrorPad") * grid(batch=["empty"]),
    in_turn(ALL, hard_integers("uint8", "int32") + one_at_a_time(dtype=["bool", "int16", "float64"])),
    in_turn(
        ALL, grid(quantize=["int8"]) + grid(constant=[True]) + grid(dtype=["float16"], values=["nonfinite"])
    ),
    grid(op=["Reshape", "Tile", "StridedSlice", "GatherV2", "ConcatV2", "Transpose"], dtype=["string"]),
)
def move(
    case: TensorFlowCase,
    op: str,
    batch: str = "static",
    dtype: str = "float32",
    values: str = "ordinary",
    constant: bool = False,
) -> Any:
    return MOVES[op](depth.operand(case, "x", BATCHES[batch], dtype, values, constant=constant))
