"""Sorting, and finding elements."""

from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.onnx.common import EACH_KIND, Sizes, data, integers, table, typed
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise
from opdiff.suites.values import permutation, uniform


@onnx_suite(
    table("k axis largest", (3, -1, 1), (2, 0, 0), (9, 1, 0), (1, -2, 1)),
    typed(["TopK"], ("int32", "int64", "uint8")),
    grid(constant=[False]),
    ops=["TopK"],
)
def top_k(
    case: OnnxCase,
    k: int = 3,
    axis: int = -1,
    largest: int = 1,
    dtype: str = "float32",
    values: str = "ordinary",
    constant: bool = True,
) -> Any:
    """No two elements are equal, so the indices have one right order."""
    special = depth.special(values, dtype)
    elements = case.array((4, 9), dtype, permutation(0 if dtype.startswith("u") else -18))
    elements.flat[: 4 * special.size : 4] = special
    x = case.input("x", values=elements)
    return case.op.TopK(x, integers(case, "k", [k], constant), axis=axis, largest=largest, outputs=2)


@onnx_suite(
    typed(["TopK"]),
    typed(["TopK"], ("int32", "int64", "uint8")) * grid(largest=[0]),
    grid(values=["ties", "infinite", "all_neg_inf", "all_inf"], largest=[1, 0]),
    grid(dtype=["int8", "int32"], values=["extremes"], largest=[1, 0]),
    grid(shape=[(0, 9), (2, 300), (5,)]) + grid(opset=[11]),
    ops=["TopK"],
)
def top_k_values(
    case: OnnxCase, dtype: str = "float32", values: str = "ordinary", largest: int = 1, shape: Sizes = (3, 17)
) -> Any:
    """Only the values, so that a wrong order of ties does not hide a wrong value."""
    return case.op.TopK(data(case, shape, dtype, values), [5], largest=largest, outputs=2)[0]


@onnx_suite(grid(k=[5, 17], largest=[1, 0]), grid(k=[5], ordered=[0]), ops=["TopK"])
def top_k_ties(case: OnnxCase, k: int, largest: int = 1, ordered: int = 1) -> Any:
    """Of equal elements, the one with the lower index comes first."""
    x = data(case, (3, 17), "float32", "ties")
    return case.op.TopK(x, [k], largest=largest, sorted=ordered, outputs=2)


@onnx_suite(
    grid(axis=[None, 0, -1], ordered=[1, 0], outputs=[4]),
    typed(["Unique"], EACH_KIND[1:]),
    grid(values=["all_equal", "infinite"]) + grid(shape=[(0,), (1,)]),
    ops=["Unique"],
)
def unique(
    case: OnnxCase,
    dtype: str = "float32",
    values: str = "ties",
    shape: Sizes = (3, 4),
    axis: int | None = None,
    ordered: int = 1,
    outputs: int = 4,
) -> Any:
    elements = case.array(shape, dtype, depth.draw(values))
    if axis is not None:
        elements = elements.take([2, 0, 2, 1, 0], axis)
    return case.op.Unique(case.input("x", values=elements), axis=axis, sorted=ordered, outputs=outputs)


@onnx_suite(
    grid(values=["zeros", "nonfinite", "tiny", "all_zero"]),
    typed(["NonZero"], EACH_KIND[1:-1]) + grid(dtype=["int64"], values=["beyond_32"]),
    grid(shape=["past_vector", "rank_4", "empty", "dynamic"], values=["zeros"]),
    ops=["NonZero"],
)
def non_zero(case: OnnxCase, values: str, dtype: str = "float32", shape: str = "matrix") -> Any:
    return case.op.NonZero(data(case, shape, dtype, values))


@onnx_suite(
    grid(keep=[(1, 0, 1), (0, 1), (0, 0, 0)], axis=[0, -1, None]),
    grid(keep=[(1, 0, 1)], axis=[1], constant=[True]),
    ops=["Compress"],
)
def compress(case: OnnxCase, keep: Sizes, axis: int | None, constant: bool = False) -> Any:
    return case.op.Compress(data(case, (3, 4, 3)), integers(case, "keep", keep, constant, "bool"), axis=axis)


@onnx_suite(
    pairwise(
        most=[3, 20, 0], overlap=[0.4, 0.0, 1.0], least=[None, 0.45], boxes=["corners", "flipped", "centers"]
    ),
    ops=["NonMaxSuppression"],
)
def non_max_suppression(case: OnnxCase, most: int, overlap: float, least: float | None, boxes: str) -> Any:
    low, size = case.array((2, 6, 2), values=uniform(0, 2)), case.array((2, 6, 2), values=uniform(2, 3))
    halves = {"corners": (low, low + size), "flipped": (low + size, low), "centers": (low, size)}[boxes]
    return case.op.NonMaxSuppression(
        case.input("boxes", values=np.concatenate(halves, -1)),
        case.input("scores", (2, 2, 6), values=permutation(0.02, 0.04)),
        [most],
        [overlap],
        None if least is None else [least],
        center_point_box=int(boxes == "centers"),
    )
