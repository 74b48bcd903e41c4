"""Ranking, searching and counting."""

from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.tf.common import BOTH, ORDINARY, Sizes, apply, hard_integers, one_at_a_time, tf
from opdiff.formats.tensorflow.builder import TensorFlowCase, tensorflow_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import permutation, uniform


@tensorflow_suite(
    ORDINARY
    + one_at_a_time(k=[1, 0, 9], shape=[(67,), (2, 1, 2, 9), (0, 9)], constant=[False], infinite=[True]),
    grid(dtype=["uint8"], start=[115]) + grid(dtype=["int8", "int16"], start=[-20]),
    grid(dtype=["int32"], start=[2**30]) + grid(dtype=["int64"], start=[2**54]),
    ops=["TopKV2"],
)
def top_k(
    case: TensorFlowCase,
    k: int = 4,
    shape: Sizes = (3, 9),
    constant: bool = True,
    infinite: bool = False,
    dtype: str = "float32",
    start: int = -20,
) -> Any:
    x = case.array(shape, dtype, permutation(start))
    if infinite:
        x[:, 2], x[:, 5] = np.inf, -np.inf
    return list(
        apply("TopKV2", case.input("x", values=x), case.input("k", (), "int32", k, constant=constant))
    )


@tensorflow_suite(
    grid(direction=["ASCENDING", "DESCENDING"], dtype=["float32", "int32"], axis=[-1, 0]), ops=["TopKV2"]
)
def sort(case: TensorFlowCase, direction: str, dtype: str, axis: int) -> Any:
    x = case.input("x", (4, 5), dtype, permutation(-9))
    return tf.sort(x, axis, direction), tf.argsort(x, axis, direction)


@tensorflow_suite(
    grid(op=["Unique", "UniqueWithCounts"], dtype=["float32", "int32"], values=["ties"]),
    grid(op=["Unique"]) * (hard_integers("int64", "uint8") + grid(values=["zeros", "infinite", "all_equal"])),
    grid(op=["Unique"], values=["ties"]) * one_at_a_time(size=[0, 1], index=["int64"]),
)
def unique(
    case: TensorFlowCase, op: str, values: str, dtype: str = "float32", size: int = 20, index: str = "int32"
) -> Any:
    return list(apply(op, case.input("x", (size,), dtype, depth.draw(values)), index))


EDGES = [-2, 0, 0, 1, 3]


@tensorflow_suite(
    grid(op=["Bucketize", "LowerBound", "UpperBound"])
    * (grid(values=["ordinary", "whole", "infinite"]) + grid(dtype=["int32"], values=["small"]))
)
def search(case: TensorFlowCase, op: str, values: str, dtype: str = "float32") -> Any:
    x = case.input("x", (1, 20), dtype, depth.draw(values))
    return (
        apply(op, x, EDGES) if op == "Bucketize" else apply(op, case.input("edges", None, dtype, [EDGES]), x)
    )


@tensorflow_suite(grid(weighted=BOTH, bins=[8, 3]), ops=["DenseBincount"])
def bincount(case: TensorFlowCase, weighted: bool, bins: int) -> Any:
    weights = case.input("weights", (12,)) if weighted else tf.zeros((0,))
    return apply("DenseBincount", case.input("x", (12,), "int32", uniform(0, 5)), bins, weights)


@tensorflow_suite(grid(k=[1, 3]), ops=["InTopKV2"])
def in_top_k(case: TensorFlowCase, k: int) -> Any:
    scores = case.input("scores", (9, 4), values=permutation(-9))
    return apply("InTopKV2", scores, case.input("targets", (9,), "int32", uniform(0, 3)), k)
