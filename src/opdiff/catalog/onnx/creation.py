"""Operators that make a tensor from little or nothing, random ones included."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opdiff.catalog import depth
from opdiff.catalog.onnx.common import EACH_KIND, Sizes, data, integers, table, typed
from opdiff.core.tensors import as_dtype
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise


@onnx_suite(
    table("start limit delta", (1, 9, 3), (7, -4, -2), (0, 6, 2), (3, 3, 1), (5, 1, 1), (0, 1, 5))
    * table("dtype constant", ("int64", False), ("int32", True), ("float32", False)),
    table("start limit delta", (0.5, 2.125, 0.25), (1.5, -1, -0.75))
    * grid(dtype=["float32", "float64"], constant=[True]),
    table("dtype start", ("int16", 30_000), ("int32", 2**24 + 1), ("int64", 2**32 + 1), ("int64", 2**53 + 1))
    * grid(limit=[None], delta=[3], constant=[False, True]),
    grid(start=[1], limit=[9], delta=[3], dtype=["float16"], constant=[False], opset=[27]),
    ops=["Range"],
)
def range_(
    case: OnnxCase, start: float, limit: float | None, delta: float, dtype: str, constant: bool
) -> Any:
    bounds = {"start": start, "limit": start + 10 if limit is None else limit, "delta": delta}
    return case.op.Range(
        *(case.input(name, (), dtype, value, constant=constant) for name, value in bounds.items())
    )


@onnx_suite(
    typed(["ConstantOfShape"], EACH_KIND) * grid(shape=[(2, 3)]),
    grid(op=["ConstantOfShape"], shape=[(2, 3), (), (2, 0)], constant=[True, False], dtype=[None]),
    grid(op=["ConstantOfShape"], shape=[(3,)], dtype=["float32"], values=["all_neg_inf", "all_nan"]),
    all_nan=lambda params: params.get("values") == "all_nan",
)
def constant_of_shape(
    case: OnnxCase, shape: Sizes, dtype: str | None, values: str = "ordinary", constant: bool = False
) -> Any:
    value = None if dtype is None else case.array((1,), dtype, depth.draw(values))
    return case.op.ConstantOfShape(integers(case, "shape", shape, constant), value=value)


@onnx_suite(
    typed(["Constant"], EACH_KIND),
    grid(op=["Constant"], opset=[12])
    * table(
        "attribute value",
        ("value_float", 0.3),
        ("value_floats", (1.5, -2.0)),
        ("value_int", -7),
        ("value_ints", (3, -1)),
    ),
    grid(op=["Constant"], opset=[11]),
)
def constant(
    case: OnnxCase,
    attribute: str = "value",
    value: Any = None,
    dtype: str = "float32",
    values: str = "ordinary",
) -> Any:
    value = case.array((2, 5), dtype, depth.draw(values)) if value is None else value
    return case.op.Constant(**{attribute: value})


@onnx_suite(pairwise(shape=[(3, 3), (2, 5), (4, 2)], k=[0, 1, -1, 7], dtype=[None, "int32"]), ops=["EyeLike"])
def eye_like(case: OnnxCase, shape: Sizes, k: int, dtype: str | None) -> Any:
    return case.op.EyeLike(data(case, shape), k=k, dtype=dtype and as_dtype(dtype))


@onnx_suite(
    grid(opset=[21, 11], outputs=[1]),
    grid(opset=[12, 22], outputs=[2], ratio=[0.5]),
    grid(opset=[21], outputs=[2], ratio=[0.0], training=[True]),
    ops=["Dropout"],
)
def dropout(case: OnnxCase, outputs: int, ratio: float | None = None, training: bool | None = None) -> Any:
    """Only where nothing is dropped, so that the result is not random."""
    return case.op.Dropout(data(case), ratio, training, outputs=outputs)


@onnx_suite(
    grid(
        op=["RandomUniform", "RandomUniformLike"], attributes=[{}, {"low": -7.0, "high": -5.0, "seed": 3.0}]
    ),
    grid(op=["RandomNormal", "RandomNormalLike"], attributes=[{}, {"mean": 50.0, "scale": 0.5, "seed": 3.0}]),
)
def random(case: OnnxCase, op: str, attributes: Mapping[str, Any]) -> Any:
    if op.endswith("Like"):
        return case.node(op, data(case, (5, 7)), **attributes)
    return case.node(op, shape=[5, 7], **attributes)


@onnx_suite(grid(op=["Bernoulli", "Multinomial"]))
def certain_draw(case: OnnxCase, op: str) -> Any:
    """Probabilities of 0 and 1 leave only one right answer."""
    chances = np.eye(4, dtype="float32")[[2, 0, 3]]
    if op == "Bernoulli":
        return case.op.Bernoulli(case.input("x", values=chances))
    return case.op.Multinomial(case.input("x", values=chances * 200 - 200), sample_size=5)
