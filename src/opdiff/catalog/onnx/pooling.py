"""Pools."""

from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.onnx.common import Sizes, data, table, typed
from opdiff.catalog.onnx.schemas import FLOATS
from opdiff.catalog.onnx.windows import SPATIAL, window
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import Params, grid, pairwise
from opdiff.suites.values import permutation, uniform

_POOLS = ("MaxPool", "AveragePool", "LpPool")
_GLOBAL = ("GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool")


def _is_defined(params: Params) -> bool:
    """Where the stride is longer than the kernel, the formula for SAME gives negative padding."""
    return not (
        params["padding"].startswith("SAME") and (params["kernel"], params["stride"]) == ("even", "mixed")
    )


@onnx_suite(
    grid(op=_POOLS)
    * pairwise(
        rank=[2, 1, 3],
        kernel=["odd", "even", "mixed"],
        stride=[1, 2, "mixed"],
        dilation=[1, 2],
        padding=["none", "even", "uneven", "SAME_UPPER", "SAME_LOWER", "VALID"],
    ).where(_is_defined),
    grid(op=_POOLS[:2], kernel=["even", "odd"], padding=["SAME_UPPER", "SAME_LOWER"], stride=[2]),
    # Opset 22 settles that a window which would start in the padding at the end is dropped.
    grid(op=_POOLS, ceil_mode=[1], opset=[22], kernel=["even", "odd"], padding=["none", "even"]),
    grid(op=_POOLS[:2], ceil_mode=[1], opset=[22], dilation=[2]),
    grid(
        op=["AveragePool"], count_include_pad=[1], padding=["even", "uneven", "SAME_UPPER"], dilation=[1, 2]
    ),
    grid(op=["LpPool"], p=[1, 3]),
    typed(_POOLS),
    grid(op=["MaxPool"], padding=["even"])
    * table("dtype values", ("float32", "negative"), ("int8", "negative"), ("uint8", "top_bit")),
    grid(op=["AveragePool"], values=["nan", "infinite"]),
    grid(op=_POOLS, opset=[11]) + grid(op=_POOLS[:2], batch=[0, None]),
)
def pool(
    case: OnnxCase,
    op: str,
    rank: int = 2,
    kernel: str = "odd",
    stride: int | str = 2,
    dilation: int = 1,
    padding: str = "none",
    dtype: str = "float32",
    values: str = "ordinary",
    batch: int | None = 2,
    **attributes: Any,
) -> Any:
    attributes.pop("opset", None)
    x = case.input("x", (batch, 3, *SPATIAL[:rank]), dtype, depth.draw(values, share=0.05))
    return case.node(op, x, **window(rank, kernel, stride, dilation, padding), **attributes)


@onnx_suite(
    pairwise(rank=[2, 1, 3], storage_order=[0, 1], padding=["none", "uneven"], dilation=[1, 2]),
    ops=["MaxPool"],
)
def max_pool_indices(case: OnnxCase, rank: int, storage_order: int, padding: str, dilation: int) -> Any:
    x = case.input("x", (2, 2, *SPATIAL[:rank]), values=permutation(-50))
    return case.op.MaxPool(
        x, storage_order=storage_order, outputs=2, **window(rank, "mixed", 2, dilation, padding)
    )


@onnx_suite(
    grid(op=_GLOBAL, shape=[(2, 3, 4, 5), (2, 3, 67), (1, 2, 2, 3, 4), (2, 3, 1, 1)]),
    grid(op=_GLOBAL, values=["negative"]) + typed(_GLOBAL, FLOATS[1:]),
    grid(op=["GlobalLpPool"], p=[1, 3]),
)
def global_pool(
    case: OnnxCase,
    op: str,
    shape: Sizes = (2, 3, 4, 5),
    dtype: str = "float32",
    values: str = "ordinary",
    p: int | None = None,
) -> Any:
    return case.node(op, data(case, shape, dtype, values), p=p)


@onnx_suite(grid(rank=[2, 1, 3], output_shape=[False, True]), ops=["MaxUnpool"])
def max_unpool(case: OnnxCase, rank: int, output_shape: bool) -> Any:
    pooled, whole = (2, 2, *(2, 3, 2)[:rank]), (2, 2, *(4, 6, 4)[:rank])
    batch, channel, *places = np.indices(pooled)
    chosen = [2 * place + case.array(pooled, "int64", uniform(0, 1)) for place in places]
    indices = case.input("indices", None, "int64", np.ravel_multi_index((batch, channel, *chosen), whole))
    y = case.op.MaxUnpool(
        case.input("x", pooled), indices, whole if output_shape else None, **window(rank, "even", 2)
    )
    return case.declare(y, whole)
