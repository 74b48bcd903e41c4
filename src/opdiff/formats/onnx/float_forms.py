"""The float function that each quantized operator stands for, and where its scales are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opdiff.core.semantics import Function
from opdiff.core.tensors import Array
from opdiff.formats.onnx.reference import activations, convolution, pooling, products, quantization
from opdiff.formats.onnx.reference.operation import Operation


@dataclass(frozen=True, slots=True)
class FloatForm:
    """Each of the `operands` and the `result` is the position of a scale, which its zero point follows.

    An operand's integers come just before its scale. `axis` is that of the second operand's scales, and
    `bias` the position of integers in units of the product of both operands' scales.
    """

    function: Function
    compute: Callable[..., Any]
    operands: Sequence[int]
    result: int
    axis: int = 0
    bias: int | None = None


def _channels_first(op: Operation, function: Callable[..., Array]) -> Callable[..., Array]:
    if not op.get("channels_last"):
        return lambda *operands: function(op, *operands)
    return lambda x, *rest: np.moveaxis(function(op, np.moveaxis(x, -1, 1), *rest), 1, -1)


def _gemm(op: Operation, a: Array, b: Array, c: Array | None = None) -> Array:
    return products.fused_mat_mul(op, a, b) + (0 if c is None else op.get("alpha", 1.0) * c)


def _global_mean(op: Operation, x: Array) -> Array:
    return np.asarray(x.mean(tuple(range(2, x.ndim)), keepdims=True))


_UNARY: Mapping[str, tuple[Function, Callable[[Operation, Array], Array]]] = {
    "QLinearSigmoid": (Function.SIGMOID, lambda op, x: activations.sigmoid(x)),
    "QLinearLeakyRelu": (Function.AFFINE, lambda op, x: np.where(x < 0, op.get("alpha", 0.01) * x, x)),
    "QLinearSoftmax": (Function.SOFTMAX, quantization.q_softmax),
    "QLinearAveragePool": (Function.AVERAGE_POOL, pooling.average_pool),
    "QLinearGlobalAveragePool": (Function.SUM_OF_PRODUCTS, _global_mean),
}


def float_form(name: str, op: Operation, inputs: int) -> FloatForm | None:
    match name:
        case "QLinearConv":
            return FloatForm(Function.CONVOLUTION, _channels_first(op, convolution.conv), (1, 4), 6, 0, 8)
        case "QLinearMatMul":
            return FloatForm(Function.MATMUL, products.product, (1, 4), 6, -1)
        case "QGemm":
            return FloatForm(
                Function.DENSE, _channels_first(op, _gemm), (1, 4), 7, 1 - op.get("transB", 0), 6
            )
        case "QLinearAdd":
            return FloatForm(Function.ADD, np.add, (1, 4), 6)
        case "QLinearMul":
            return FloatForm(Function.MULTIPLY, np.multiply, (1, 4), 6)
        case "QLinearConcat":
            return FloatForm(
                Function.MOVE, lambda *all: np.concatenate(all, op["axis"]), range(3, inputs, 3), 0
            )
    if name in _UNARY:
        return FloatForm(_UNARY[name][0], _channels_first(op, _UNARY[name][1]), (1,), 3)
    return None
