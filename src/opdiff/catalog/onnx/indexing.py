"""Gathering and scattering."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opdiff.catalog.onnx.common import EACH_KIND, Sizes, data, integers, table, typed
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise
from opdiff.suites.values import permutation, uniform

_DATA = (3, 4, 5)
_REDUCTIONS = ("add", "mul", "max", "min")


def _index_range(size: int, negative: bool) -> Any:
    return uniform(-size if negative else 0, size - 1)


@onnx_suite(
    pairwise(
        axis=[0, 1, -1],
        indices=[(2, 0), 1, -1, (-3, 2, -1, 2), ((0, -2), (1, 1)), (), (0, 1, 2), (2, 1, 0)],
        constant=[False, True],
        index_dtype=["int64", "int32"],
    ),
    grid(axis=[1], indices=[(-1, 0)], shape=[(0, 3), "dynamic"])
    + grid(axis=[0], indices=[-1], shape=[(5,)], opset=[11]),
    ops=["Gather"],
)
def gather(
    case: OnnxCase,
    axis: int,
    indices: Any,
    shape: Sizes | str = _DATA,
    constant: bool = False,
    index_dtype: str = "int64",
) -> Any:
    return case.op.Gather(
        data(case, shape), integers(case, "indices", indices, constant, index_dtype), axis=axis
    )


@onnx_suite(
    pairwise(
        axis=[0, 1, -1],
        indices=[_DATA, (2, 2, 3), (1, 1, 1)],
        negative=[False, True],
        constant=[False, True],
        index_dtype=["int64", "int32"],
    ),
    grid(axis=[1], indices=[(3, 9, 5), (3, 0, 5)], negative=[True], constant=[False], index_dtype=["int64"]),
    ops=["GatherElements"],
)
def gather_elements(
    case: OnnxCase, axis: int, indices: Sizes, negative: bool, constant: bool, index_dtype: str
) -> Any:
    chosen = case.input(
        "indices", indices, index_dtype, _index_range(_DATA[axis], negative), constant=constant
    )
    return case.op.GatherElements(data(case, _DATA), chosen, axis=axis)


@onnx_suite(
    table(
        "batch_dims indices",
        (0, (4, 2)),
        (0, (3,)),
        (0, (2, 2, 1)),
        (1, (3, 1)),
        (1, (3, 2, 2)),
        (2, (3, 4, 2, 1)),
    )
    * table("negative constant", (False, False), (True, False), (True, True)),
    grid(indices=[(0, 2)]) + grid(indices=[(4, 2)], opset=[11, 12]),
    ops=["GatherND"],
)
def gather_nd(
    case: OnnxCase, indices: Sizes, batch_dims: int = 0, negative: bool = False, constant: bool = False
) -> Any:
    chosen = case.input("indices", indices, "int64", _index_range(3, negative), constant=constant)
    return case.op.GatherND(data(case, _DATA), chosen, batch_dims=batch_dims or None)


def _updates(case: OnnxCase, shape: Sizes, dtype: str, values: str, reduction: str | None) -> Any:
    return data(case, shape, dtype, "small" if reduction in ("add", "mul") else values, name="updates")


def _scatter_types(op: str) -> Any:
    return (
        typed([op], EACH_KIND[1:])
        + typed([op], ("float16", "int64", "uint8")) * grid(reduction=["max", "min"])
        + typed([op], ("int32", "int64")) * grid(reduction=["add"])
        + grid(reduction=[None, "max"], values=["infinite"])
        + table("opset reduction", (11, None), (16, "mul"), (18, "min"))
    )


@onnx_suite(
    pairwise(reduction=[None, *_REDUCTIONS], axis=[1, 0, -1], negative=[False, True], constant=[False, True]),
    _scatter_types("ScatterElements"),
    grid(indices=[(3, 0, 5), _DATA]) + grid(index_dtype=["int32"], negative=[True]),
    ops=["ScatterElements"],
)
def scatter_elements(
    case: OnnxCase,
    reduction: str | None = None,
    axis: int = 1,
    indices: Sizes = (2, 3, 4),
    negative: bool = False,
    constant: bool = False,
    dtype: str = "float32",
    values: str = "ordinary",
    index_dtype: str = "int64",
) -> Any:
    """An index repeats only where a reduction says what that means."""
    ranks = case.array(indices, values=permutation()).argsort(axis)
    places = (ranks // 2 if reduction else ranks) - (_DATA[axis] if negative else 0)
    return case.op.ScatterElements(
        data(case, _DATA, dtype, values),
        integers(case, "indices", places, constant, index_dtype),
        _updates(case, indices, dtype, values, reduction),
        axis=axis,
        reduction=reduction,
    )


@onnx_suite(
    pairwise(
        reduction=[None, *_REDUCTIONS],
        indices=[(3, 2), (2, 1), (2, 3, 3)],
        negative=[False, True],
        constant=[False, True],
    ),
    _scatter_types("ScatterND"),
    grid(indices=[(0, 1), (0, 3), (2,), (3,)]),
    ops=["ScatterND"],
)
def scatter_nd(
    case: OnnxCase,
    reduction: str | None = None,
    indices: Sizes = (3, 2),
    negative: bool = False,
    constant: bool = False,
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    *outer, length = indices
    indexed, count = _DATA[:length], math.prod(outer)
    flat = case.array((math.prod(indexed),), "int64", permutation())[:count]
    if reduction:
        flat[-1] = flat[0]
    places = np.stack(np.unravel_index(flat, indexed), -1).reshape(indices) - np.multiply(indexed, negative)
    return case.op.ScatterND(
        data(case, _DATA, dtype, values),
        integers(case, "indices", places, constant),
        _updates(case, (*outer, *_DATA[length:]), dtype, values, reduction),
        reduction=reduction,
    )


@onnx_suite(grid(mode=["linear", "circular"], starts=[None, (1, 2)], opset=[24]), ops=["TensorScatter"])
def tensor_scatter(case: OnnxCase, mode: str, starts: Sizes | None) -> Any:
    update = case.input("update", (2, 2, 3 if mode == "circular" else 2, 3))
    return case.op.TensorScatter(
        case.input("cache", (2, 2, 4, 3)), update, integers(case, "starts", starts, False), mode=mode
    )


@onnx_suite(
    grid(indices=[(0, 3, 1), ((-1, 2), (-4, 0)), (4, -5, 9)], axis=[-1, 0, 1]),
    grid(indices=[()]),
    grid(index_dtype=["int32", "float32"]) + grid(dtype=["int64", "int32", "float16", "uint8"]),
    grid(off_on=[(0, 1), (-math.inf, 0)], constant=[True, False]),
    ops=["OneHot"],
)
def one_hot(
    case: OnnxCase,
    indices: Any = (0, 3, -2),
    axis: int = -1,
    index_dtype: str = "int64",
    dtype: str = "float32",
    off_on: Sequence[float] = (2, 200),
    constant: bool = True,
) -> Any:
    """An index out of range is defined to give a row that is all off."""
    levels = case.input("levels", None, dtype, off_on, constant=constant)
    return case.op.OneHot(integers(case, "indices", indices, False, index_dtype), 4, levels, axis=axis)
