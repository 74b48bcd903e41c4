"""Convolutions, pools and matrix products, with the neighbours that optimizers fold into them."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from opdiff.catalog.onnx.common import (
    Sizes,
    data,
    weights,
)
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import Params, grid
from opdiff.suites.values import uniform

# All sizes are equal, so that a constant which is applied along the wrong axis still fits.
_SIZE = 4
_IMAGE = (1, _SIZE, _SIZE, _SIZE)
_OPSET = 17


def _layer(case: OnnxCase, layer: str, x: str | None = None, **attributes: Any) -> Any:
    if layer in ("MatMul", "Gemm"):
        x = x or case.input("x", (_SIZE,) * (2 if layer == "Gemm" else 3))
        bias = weights(case, _SIZE) if layer == "Gemm" else None
        return case.node(layer, x, weights(case, _SIZE, _SIZE), bias, **attributes)
    learned = [weights(case, _SIZE, _SIZE, 3, 3), weights(case, _SIZE)] if "Conv" in layer else []
    attributes = {"kernel_shape": [3, 3], "pads": [1] * 4, **attributes}
    return case.node(layer, x or case.input("x", _IMAGE), *learned, **attributes)


def _ops(*names: str) -> Callable[[Params], list[str]]:
    return lambda params: [params[name] for name in names]


@onnx_suite(
    grid(
        layer=["Conv"],
        then=["Add", "Mul"],
        shape=[(4, 1, 1), (), (4,), (4, 1), (4, 1, 1, 1), (1, 1, 4, 1, 1), _IMAGE],
    ),
    grid(layer=["MatMul"], then=["Add", "Mul"], shape=[(4,), (), (4, 1), (4, 4), (4, 1, 1), (1, 1, 1, 1)]),
    grid(layer=["Gemm"], then=["Add", "Mul", "Sum"], shape=[(4,), (4, 1), (2, 4, 4)]),
    grid(layer=["ConvTranspose"], then=["Add", "Mul"], shape=[(4, 1, 1), (4,)]),
    grid(layer=["Conv", "MatMul"], then=["Sub", "Div"], shape=[()], swapped=[False, True]),
    grid(layer=["Conv", "MatMul"], then=["Add", "Mul"], shape=[(4, 1, 1)], second_user=[True]),
    grid(layer=["Conv", "MatMul"], then=["Add"], shape=[(4, 4, 4), (4,)], constant=[False]),
    ops=_ops("layer", "then"),
    opset=_OPSET,
)
def bias_and_scale(
    case: OnnxCase,
    layer: str,
    then: str,
    shape: Sizes,
    swapped: bool = False,
    constant: bool = True,
    second_user: bool = False,
) -> Any:
    y, other = _layer(case, layer), data(case, shape, values="negative", name="other", constant=constant)
    z = case.node(then, other, y) if swapped else case.node(then, y, other)
    return (z, y) if second_user else z


@onnx_suite(
    grid(layer=["Conv", "AveragePool", "MaxPool"], first=["Mul", "Add"], shape=[(), (4, 1, 1), (4,)]),
    grid(layer=["MatMul"], first=["Mul", "Div"], shape=[(), (4,), (4, 1), (1, 1, 1, 1)]),
    ops=_ops("first", "layer"),
    opset=_OPSET,
)
def scale_before(case: OnnxCase, layer: str, first: str, shape: Sizes) -> Any:
    x = case.input("x", (_SIZE,) * 3 if layer == "MatMul" else _IMAGE)
    return _layer(case, layer, case.node(first, x, weights(case, *shape, values="negative")))


_ACTIVATIONS: Mapping[str, Callable[[Any, str], Any]] = {
    "Relu": lambda op, x: op.Relu(x),
    "LeakyRelu": lambda op, x: op.LeakyRelu(x, alpha=1.5),
    "Clip": lambda op, x: op.Clip(x, -1.0, 6.0),
    "Sigmoid": lambda op, x: op.Sigmoid(x),
    "Tanh": lambda op, x: op.Tanh(x),
    "HardSigmoid": lambda op, x: op.HardSigmoid(x, alpha=0.1, beta=0.3),
    "Elu": lambda op, x: op.Elu(x, alpha=0.5),
    "Selu": lambda op, x: op.Selu(x),
    "Softplus": lambda op, x: op.Softplus(x),
}


@onnx_suite(
    grid(layer=["Conv", "Gemm"], then=_ACTIVATIONS),
    grid(layer=["Conv", "MatMul"], then=["Relu"], residual=["before", "after"]),
    ops=_ops("layer", "then"),
    opset=_OPSET,
)
def fused_activation(case: OnnxCase, layer: str, then: str, residual: str | None = None) -> Any:
    y = _layer(case, layer)
    y = _ACTIVATIONS[then](case.op, case.op.Add(y, "x") if residual == "before" else y)
    return case.op.Add(y, "x") if residual == "after" else y


@onnx_suite(
    grid(layer=["Conv", "ConvTranspose", "MatMul", "Gemm"], epsilon=[1e-5, 0.5]),
    grid(layer=["Conv"], epsilon=[0.5], second_user=[True]),
    ops=lambda params: [params["layer"], "BatchNormalization"],
    opset=_OPSET,
)
def folded_batch_norm(case: OnnxCase, layer: str, epsilon: float, second_user: bool = False) -> Any:
    y = _layer(case, layer)
    statistics = [
        weights(case, _SIZE, values=values) for values in ("ordinary", "ordinary", "ordinary", "positive")
    ]
    z = case.op.BatchNormalization(y, *statistics, epsilon=epsilon)
    return (z, y) if second_user else z


@onnx_suite(
    grid(layer=["Conv", "MaxPool", "AveragePool"])
    * (
        grid(own_padding=[0, 1])
        + grid(fill=[1.5])
        + grid(mode=["reflect"])
        + grid(pads=[(1, 0, 1, 1, 0, 0, 1, 1), (0, 0, -1, 1, 0, 0, 1, 0)])
    ),
    ops=lambda params: ["Pad", params["layer"]],
    opset=_OPSET,
)
def folded_pad(
    case: OnnxCase,
    layer: str,
    pads: Sizes = (0, 0, 1, 2, 0, 0, 2, 1),
    own_padding: int = 0,
    fill: float | None = None,
    mode: str = "constant",
) -> Any:
    """The values are negative, so that zeros from Pad differ from a pool's own padding."""
    padded = case.op.Pad(data(case, _IMAGE, values="negative"), pads, fill, mode=mode)
    return _layer(case, layer, padded, pads=[own_padding] * 4)


@onnx_suite(
    grid(
        layer=["MatMul"],
        side=["left", "right", "both", "result"],
        perm=[(0, 2, 1), (1, 0, 2), (1, 2, 0), None],
    ),
    grid(layer=["Gemm"], side=["left", "right", "result"], perm=[(1, 0), (0, 1)]),
    grid(layer=["MatMul"], side=["left", "right"], perm=[(0, 2, 1)], other=[(4,)]),
    grid(layer=["MatMul"], side=["left"], perm=[(1, 0)], dtype=["int32"]),
    ops=lambda params: ["Transpose", params["layer"]],
    opset=_OPSET,
)
def folded_transpose(
    case: OnnxCase,
    layer: str,
    side: str,
    perm: Sizes | None,
    other: Sizes | None = None,
    dtype: str = "float32",
) -> Any:
    shape = (_SIZE,) * len(perm or "xyz")

    def operand(name: str) -> Any:
        if side in (name, "both"):
            return case.op.Transpose(case.input(name, shape, dtype), perm=perm)
        return case.input(name, other or shape, dtype)

    y = case.node(layer, operand("left"), operand("right"), weights(case, _SIZE) if layer == "Gemm" else None)
    return case.op.Transpose(y, perm=perm) if side == "result" else y


@onnx_suite(
    grid(layer=["Conv", "MatMul", "Gemm", "MaxPool", "AveragePool"], dtype=["uint8", "int8"], zero=[0, 21]),
    ops=lambda params: ["DequantizeLinear", params["layer"], "QuantizeLinear"],
)
def quantized_layer(case: OnnxCase, layer: str, dtype: str, zero: int) -> Any:
    """All scales are powers of two, so that a float and an integer kernel are both exact."""
    op, point = case.op, np.array(zero, dtype)
    shape = (_SIZE, _SIZE) if layer in ("MatMul", "Gemm") else _IMAGE
    x = op.DequantizeLinear(case.input("x", shape, dtype), 0.125, point)
    if "Pool" in layer:
        y = case.node(layer, x, kernel_shape=[2, 2])
    else:
        stored = case.array((*shape[-2:], *((3, 3) if layer == "Conv" else ())), "int8", uniform(-9, 9))
        y = case.node(layer, x, op.DequantizeLinear(stored, 0.0625, np.array(0, "int8")))
    return op.QuantizeLinear(y, 0.25, point)
