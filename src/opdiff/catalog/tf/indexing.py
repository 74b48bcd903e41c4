"""Gathering, scattering and segments."""

import math
from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, ORDINARY, Sizes, apply, hard_integers, one_at_a_time, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid, pairwise
from opdiff.suites.values import permutation, uniform

SIZE = 4


@tensorflow_suite(
    pairwise(indices=[(5,), (), (2, 3), (0,)], axis=[0, 1, -1], constant=BOTH, index=["int32", "int64"]),
    grid(indices=[(SIZE, 2), (SIZE,)], axis=[1, 2], batch_dims=[1]),
    grid(indices=[(SIZE, SIZE, 3)], axis=[2], batch_dims=[2, -1]),
    ops=["GatherV2"],
)
def gather(
    case: TensorFlowCase,
    indices: Sizes,
    axis: int,
    batch_dims: int = 0,
    constant: bool = False,
    index: str = "int32",
) -> Any:
    chosen = case.input("indices", indices, index, uniform(0, SIZE - 1), constant=constant)
    return apply("GatherV2", case.input("x", (SIZE,) * 3), chosen, axis, batch_dims)


@tensorflow_suite(
    grid(indices=[(5, 2), (3,), (2, 2, 1), (0, 2), (2, 0)], constant=BOTH),
    hard_integers("int64", "uint8") + one_at_a_time(dtype=["bool", "string"], quantize=["int8"]),
    ops=["GatherNd"],
)
def gather_nd(
    case: TensorFlowCase,
    indices: Sizes = (5, 2),
    constant: bool = False,
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    chosen = case.input("indices", indices, "int32", uniform(0, SIZE - 1), constant=constant)
    return apply("GatherNd", case.input("x", (SIZE,) * 3, dtype, depth.draw(values)), chosen)


PLACES: dict[str, Any] = {
    "rows": [[2], [0]],
    "elements": [[0, 1], [3, 2], [1, 1]],
    "batched": [[[3], [0]], [[2], [1]]],
    "every-row": [[0], [1], [2], [3]],
    "none": np.zeros((0, 1)),
    "repeated": [[1], [3], [1]],
}
COMBINING = grid(
    op=["ScatterNd", "TensorScatterAdd", "TensorScatterSub", "TensorScatterMax", "TensorScatterMin"]
)
SCATTERS = grid(op=["ScatterNd", "TensorScatterUpdate", "TensorScatterAdd"])


@tensorflow_suite(
    SCATTERS * grid(places=["rows", "elements", "batched", "none"]),
    # Which of two updates of one place wins is left open, so only those that combine them get repeats.
    COMBINING * grid(places=["repeated"]),
    SCATTERS * (grid(values=["nonfinite", "huge"]) + hard_integers("int64")),
    SCATTERS * grid(places=["every-row", "elements"], constant=[True]),
)
def scatter(
    case: TensorFlowCase,
    op: str,
    places: str = "rows",
    constant: bool = False,
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    indices = case.input("indices", None, "int32", PLACES[places], constant=constant)
    shape = (*indices.shape[:-1], *(SIZE, 3)[indices.shape[-1] :])
    updates = case.input("updates", shape, dtype, depth.draw(values))
    if op == "ScatterNd":
        return apply(op, indices, updates, (SIZE, 3))
    return apply(op, case.input("x", (SIZE, 3), dtype, depth.draw(values)), indices, updates)


SEGMENTS = {
    "full": [0, 0, 1, 2, 2, 2],
    "gap": [0, 0, 0, 2, 2, 2],
    "shuffled": [2, 0, 1, 0, 2, 1],
    "dropped": [2, -1, 1, 0, -1, 1],
}
UNSORTED = grid(op=[f"UnsortedSegment{kind}" for kind in ("Sum", "Prod", "Max", "Min")])
SORTED = grid(op=[f"Segment{kind}" for kind in ("Sum", "Mean", "Prod", "Max", "Min")])


@tensorflow_suite(
    UNSORTED * grid(ids=["shuffled", "gap", "dropped"]),
    SORTED * grid(ids=["full", "gap"]),
    grid(op=["SegmentSum", "UnsortedSegmentSum", "UnsortedSegmentMax"], ids=["full"])
    * (hard_integers("int32", "int64") + grid(values=["infinite"]) + grid(constant=[True])),
)
def segment(
    case: TensorFlowCase,
    op: str,
    ids: str,
    constant: bool = False,
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    x = case.input("x", (6, 3), dtype, depth.draw(values, share=0.1))
    count = [3] if op.startswith("Unsorted") else []
    return apply(op, x, case.input("ids", None, "int32", SEGMENTS[ids], constant=constant), *count)


@tensorflow_suite(
    ORDINARY + one_at_a_time(axis=[0, 1], shape=[(), (0,)], index=["int64", "uint8"], classes=[1]),
    one_at_a_time(lowest=[-3], levels=[(2.5, -1.0), (0.0, -math.inf), (7, -2), (True, False)]),
    ops=["OneHot"],
)
def one_hot(
    case: TensorFlowCase,
    shape: Sizes = (3, 4),
    axis: int = -1,
    index: str = "int32",
    classes: int = 4,
    lowest: int = 0,
    levels: tuple[Any, Any] = (1.0, 0.0),
) -> Any:
    """An index outside the classes, on either side, sets nothing."""
    indices = case.input("indices", shape, index, uniform(lowest, classes))
    return apply("OneHot", indices, classes, *levels, axis)


@tensorflow_suite(grid(count=[3, 0], scalar_value=BOTH), ops=["SparseToDense"])
def sparse_to_dense(case: TensorFlowCase, count: int, scalar_value: bool) -> Any:
    indices = case.input("indices", (count, 2), "int32", [[0, 1], [2, 0], [2, 3]][:count])
    values = case.input("values", () if scalar_value else (count,))
    return apply("SparseToDense", indices, (3, 4), values, -1.5)


@tensorflow_suite(grid(parts=[2, 5]), ops=["DynamicPartition", "DynamicStitch"])
def partition_and_stitch(case: TensorFlowCase, parts: int) -> Any:
    x, part = case.input("x", (6, 2)), case.input("part", (6,), "int32", uniform(0, 1))
    places = tf.dynamic_partition(case.input("places", (6,), "int32", permutation()), part, parts)
    return tf.dynamic_stitch(places, tf.dynamic_partition(x, part, parts))
