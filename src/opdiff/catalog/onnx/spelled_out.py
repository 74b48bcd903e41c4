"""Functions spelled out in smaller operators, which optimizers fuse, and their near misses."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opdiff.catalog.onnx.common import (
    Sizes,
    data,
    weights,
)
from opdiff.catalog.onnx.reduction import reduce
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid
from opdiff.suites.values import uniform

# All sizes are equal, so that a statistic which is broadcast along the wrong axis still fits.
_CUBE = (4, 4, 4)
# Optimizers know their patterns best as PyTorch exported them before opset 18.
_OPSET = 17

_AXES = (
    grid(axes=[(-1,), (1,), (0,), (1, 2), (0, 2), (2, 1), None])
    + grid(keepdims=[0], axes=[(-1,), (1,)])
    + grid(second_user=[True])
    + grid(opset=[21])
)


@onnx_suite(
    grid(centered=[True, False])
    * (
        _AXES
        + grid(power=[3.0, None], values=["positive"])
        + grid(epsilon=[0.5, (0.1, 0.5, 1.0, 2.0)])
        + grid(epsilon=[0.5], inside=[False])
        + grid(scale=[(), (4, 1), (4, 4), (2, 1, 1, 4)])
        + grid(residual=[_CUBE, (4,), (4, 1, 4)])
    ),
    grid(centered=[True], values=["offset"]) + grid(centered=[True], variance_axes=[(1,)]),
    ops=["ReduceMean", "Sqrt", "Div"],
    opset=_OPSET,
)
def spelled_layer_norm(
    case: OnnxCase,
    centered: bool,
    axes: Sizes | None = (-1,),
    variance_axes: Sizes | None = None,
    keepdims: int = 1,
    power: float | None = 2.0,
    epsilon: Any = 1e-5,
    inside: bool = True,
    scale: Sizes = (4,),
    residual: Sizes | None = None,
    values: str = "ordinary",
    second_user: bool = False,
) -> Any:
    """Without centering, it is RMS normalization."""
    op, x = case.op, data(case, _CUBE, values=values)
    if residual:
        x = op.Add(x, case.input("residual", residual))
    if centered:
        x = op.Sub(x, reduce(case, "ReduceMean", x, axes, keepdims=keepdims))
    squares = op.Mul(x, x) if power is None else op.Pow(x, power)
    variance = reduce(case, "ReduceMean", squares, variance_axes or axes, keepdims=keepdims)
    deviation = op.Sqrt(op.Add(variance, epsilon)) if inside else op.Add(op.Sqrt(variance), epsilon)
    y = op.Mul(op.Div(x, deviation), weights(case, *scale))
    y = op.Add(y, weights(case, *scale)) if centered else y
    return (y, deviation) if second_user else y


@onnx_suite(
    _AXES * grid(guard=["Max"]),
    grid(guard=["Add", "Max"], epsilon=[1e-12, 4.0], inside=[True, False]) + grid(power=[4.0]),
    ops=["Pow", "ReduceSum", "Sqrt", "Div"],
    opset=_OPSET,
)
def spelled_l2_norm(
    case: OnnxCase,
    axes: Sizes | None = (-1,),
    keepdims: int = 1,
    guard: str = "Add",
    epsilon: float = 1e-12,
    inside: bool = True,
    power: float = 2.0,
    second_user: bool = False,
) -> Any:
    op, x = case.op, data(case, _CUBE)
    total = reduce(case, "ReduceSum", op.Pow(x, power), axes, keepdims=keepdims)
    norm = op.Sqrt(case.node(guard, total, epsilon)) if inside else case.node(guard, op.Sqrt(total), epsilon)
    return (op.Div(x, norm), total) if second_user else op.Div(x, norm)


@onnx_suite(
    _AXES * grid(shifted=[True, False]),
    grid(max_axes=[(1,)]) + grid(logarithm=[True], values=["ordinary", "wide"]),
    ops=["Exp", "ReduceSum", "Div"],
    opset=_OPSET,
)
def spelled_softmax(
    case: OnnxCase,
    axes: Sizes | None = (-1,),
    max_axes: Sizes | None = None,
    keepdims: int = 1,
    shifted: bool = True,
    logarithm: bool = False,
    values: str = "ordinary",
    second_user: bool = False,
) -> Any:
    op, x = case.op, data(case, _CUBE, values=values)
    powers = op.Exp(
        op.Sub(x, reduce(case, "ReduceMax", x, max_axes or axes, keepdims=keepdims)) if shifted else x
    )
    y = op.Div(powers, reduce(case, "ReduceSum", powers, axes, keepdims=keepdims))
    y = op.Log(y) if logarithm else y
    return (y, powers) if second_user else y


# Each takes the operators, x, and `k`, which marks the constant that a near miss changes.
_ACTIVATIONS: Mapping[str, tuple[str, Callable[[Any, str, Callable[[float], Any]], Any]]] = {
    "gelu": ("Erf", lambda op, x, k: op.Mul(op.Mul(x, op.Add(op.Erf(op.Div(x, k(2**0.5))), 1.0)), 0.5)),
    "gelu_half_first": (
        "Erf",
        lambda op, x, k: op.Mul(op.Mul(x, k(0.5)), op.Add(op.Erf(op.Div(x, 2**0.5)), 1.0)),
    ),
    "gelu_tanh": (
        "Tanh",
        lambda op, x, k: op.Mul(
            op.Mul(x, 0.5),
            op.Add(op.Tanh(op.Mul(op.Add(x, op.Mul(op.Pow(x, 3.0), k(0.044715))), 0.7978846)), 1.0),
        ),
    ),
    "swish": ("Sigmoid", lambda op, x, k: op.Mul(x, op.Sigmoid(op.Mul(x, k(1.702))))),
    "swish_by_exp": ("Exp", lambda op, x, k: op.Div(x, op.Add(op.Exp(op.Neg(x)), k(1.0)))),
    "softplus": ("Log", lambda op, x, k: op.Log(op.Add(op.Exp(x), k(1.0)))),
    "mish": ("Tanh", lambda op, x, k: op.Mul(x, op.Tanh(op.Log(op.Add(op.Exp(x), k(1.0)))))),
    "hard_swish": ("Clip", lambda op, x, k: op.Div(op.Mul(x, op.Clip(op.Add(x, k(3.0)), 0.0, 6.0)), 6.0)),
    "hard_sigmoid": ("Min", lambda op, x, k: op.Div(op.Min(op.Relu(op.Add(x, 3.0)), k(6.0)), 6.0)),
    "leaky_relu": ("Max", lambda op, x, k: op.Max(x, op.Mul(x, k(0.25)))),
    "prelu": ("Relu", lambda op, x, k: op.Sub(op.Relu(x), op.Mul(op.Relu(op.Neg(x)), k(0.25)))),
    "clamp": ("Min", lambda op, x, k: op.Min(op.Max(x, k(0.5)), 2.0)),
}
_FACTORS: Mapping[str, Any] = {
    "none": 1,
    "slightly": 1.004,
    "much": 8,
    "negative": -1,
    "by_row": [[1], [0.5], [2], [8]],
    "higher_rank": [[[[1]]]],
}


@onnx_suite(
    grid(function=_ACTIVATIONS, changed=_FACTORS).where(
        lambda params: (
            params["changed"] != "negative" or params["function"] not in ("softplus", "mish", "swish_by_exp")
        )
    ),
    grid(function=["gelu", "gelu_tanh"], changed=["none"], bias=[(4,), (4, 1), (1,)]),
    ops=lambda params: [_ACTIVATIONS[params["function"]][0]],
    opset=_OPSET,
)
def spelled_activation(case: OnnxCase, function: str, changed: str, bias: Sizes | None = None) -> Any:
    x = case.input("x", _CUBE, values=uniform(-4, 4))
    x = case.op.Add(x, weights(case, *bias)) if bias else x
    return _ACTIVATIONS[function][1](
        case.op, x, lambda value: np.array(np.multiply(value, _FACTORS[changed]), "float32")
    )


@onnx_suite(
    grid(axis=[-1, 2]),
    grid(mask=[(2, 1, 1, 4), (2, 4, 4, 4), (4, 1)]),
    grid(divisor=[(1.0, 2.0, 3.0, 4.0), -2.0]),
    grid(key_order=[(0, 1, 2, 3), (0, 3, 1, 2)]),
    grid(second_user=[True]),
    ops=["MatMul", "Softmax"],
    opset=_OPSET,
)
def spelled_attention(
    case: OnnxCase,
    axis: int = -1,
    mask: Sizes | None = None,
    divisor: Any = 2.0,
    key_order: Sizes = (0, 1, 3, 2),
    second_user: bool = False,
) -> Any:
    op = case.op
    q, k, v = (case.input(name, (2, *_CUBE)) for name in "qkv")
    scores = op.Div(op.MatMul(q, op.Transpose(k, perm=key_order)), divisor)
    shares = op.Softmax(op.Add(scores, case.input("mask", mask)) if mask else scores, axis=axis)
    return (op.MatMul(shares, v), shares) if second_user else op.MatMul(shares, v)
