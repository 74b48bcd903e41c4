"""Linear quantization, and the operators that ONNX Runtime's quantizers write."""

from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import onnx

from opdiff.core.errors import Unsupported
from opdiff.core.tensors import Array, DType, is_float, is_integer
from opdiff.formats.onnx.reference import activations, normalization, pooling, products
from opdiff.formats.onnx.reference.operation import MICROSOFT, Operation, along, in_domain, require, widened

_PER_TENSOR = Operation({}, 1)


def _dtype(op: Operation, attribute: str, default: Any) -> DType:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(op[attribute]) if op.get(attribute) else default)


def _spread(op: Operation, parameter: Array, x: Array) -> Array:
    """A scale or zero point of the tensor, of each index along an axis, or of each block along it."""
    axis = op.get("axis", 1)
    if parameter.size == 1:
        return parameter.reshape(())
    if block := op.get("block_size"):
        require(parameter.shape[axis] == -(-x.shape[axis] // block), "block_size does not fit the scale")
        return np.asarray(np.take(parameter, np.arange(x.shape[axis]) // block, axis))
    axis = 0 if x.ndim == 1 else axis
    require(parameter.shape == (x.shape[axis],), "the scale does not fit the axis")
    return along(axis, parameter, x.ndim)


def quantize_linear(op: Operation, x: Array, scale: Array, zero_point: Array | None = None) -> Array | None:
    dtype = _dtype(op, "output_dtype", np.uint8) if zero_point is None else zero_point.dtype
    if not is_integer(dtype):
        return None
    usual = is_float(scale.dtype) and scale.dtype.itemsize > 1
    precision = _dtype(op, "precision", scale.dtype if usual else widened(scale).dtype)
    steps = np.rint(widened(np.asarray(x.astype(precision) / _spread(op, scale, x).astype(precision))))
    if zero_point is not None:
        steps = steps + _spread(op, zero_point, x).astype(steps.dtype)
    limits = ml_dtypes.iinfo(dtype)
    return np.asarray(np.clip(steps, limits.min, limits.max)).astype(np.int32).astype(dtype)


def dequantize_linear(op: Operation, x: Array, scale: Array, zero_point: Array | None = None) -> Array:
    working = np.float64 if x.dtype.itemsize >= 4 else np.float32
    steps = x.astype(working)
    if zero_point is not None:
        steps = steps - _spread(op, zero_point, x).astype(working)
    return np.asarray(steps * widened(_spread(op, scale, x))).astype(_dtype(op, "output_dtype", scale.dtype))


def _real(x: Array, scale: Array, zero_point: Array | None) -> Array:
    return dequantize_linear(_PER_TENSOR, x, scale, zero_point)


def _stored(real: Array, scale: Array, zero_point: Array | None, like: Array) -> Array | None:
    return quantize_linear(
        _PER_TENSOR, real, scale, np.zeros((), like.dtype) if zero_point is None else zero_point
    )


def _unary(function: Callable[[Operation, Array], Array]) -> Callable[..., Array | None]:
    def compute(op: Operation, x: Array, *rest: Any) -> Array | None:
        scale, zero_point, y_scale, y_zero_point, *_ = (*rest, None)
        real = _real(x, scale, zero_point)
        if op.get("channels_last"):
            result = np.moveaxis(function(op, np.moveaxis(real, -1, 1)), 1, -1)
        else:
            result = function(op, real)
        return _stored(result, y_scale, y_zero_point, x)

    return compute


def _binary(function: np.ufunc) -> Callable[..., Array | None]:
    def compute(op: Operation, *inputs: Any) -> Array | None:
        scale, zero_point, *_ = (*inputs[6:], None)
        return _stored(function(_real(*inputs[:3]), _real(*inputs[3:6])), scale, zero_point, inputs[0])

    return compute


def q_softmax(op: Operation, x: Array) -> Array:
    return np.asarray(
        normalization.KERNELS["", "Softmax"](Operation({"axis": op.get("axis", -1)}, op["opset"]), x)
    )


def q_linear_concat(op: Operation, scale: Array, zero_point: Array, *triples: Array) -> Array | None:
    parts = [_real(*triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return _stored(np.concatenate(parts, op["axis"]), scale, zero_point, zero_point)


def _integer_product(a: Array, b: Array, a_zero: Array | None, b_zero: Array | None) -> Array:
    """In float64, which holds these sums exactly and has BLAS. Zero points are by row and by column."""
    left, right = a.astype(np.float64), b.astype(np.float64)
    if a_zero is not None:
        left -= a_zero[:, None] if a_zero.ndim == 1 and a.ndim > 1 else a_zero
    if b_zero is not None:
        right -= b_zero
    return np.asarray(left @ right)


def mat_mul_integer(
    op: Operation, a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    return _integer_product(a, b, a_zero, b_zero).astype(np.int64).astype(np.int32)


def mat_mul_integer_to_float(
    op: Operation,
    a: Array,
    b: Array,
    a_scale: Array,
    b_scale: Array,
    a_zero: Array | None = None,
    b_zero: Array | None = None,
    bias: Array | None = None,
) -> Array:
    result = _integer_product(a, b, a_zero, b_zero) * widened(a_scale) * widened(b_scale)
    return np.asarray(result if bias is None else result + widened(bias), a_scale.dtype)


def dynamic_quantize_mat_mul(
    op: Operation, a: Array, b: Array, b_scale: Array, b_zero: Array | None = None, bias: Array | None = None
) -> Array:
    """`a` is quantized as by DynamicQuantizeLinear."""
    low, high = a.min(initial=0), a.max(initial=0)
    scale = np.asarray((high - low) / 255 if high > low else 1, a.dtype)
    zero_point = np.asarray(np.rint(np.clip(-low / scale, 0, 255)), np.uint8)
    stored = np.asarray(_stored(a, scale, zero_point, zero_point))
    return mat_mul_integer_to_float(op, stored, b, scale, b_scale, zero_point, b_zero, bias)


def q_gemm(op: Operation, *inputs: Any) -> Array | None:
    a, a_scale, a_zero, b, b_scale, b_zero, c, y_scale, y_zero, *_ = (*inputs, None, None, None)
    total = _integer_product(a.T if op.get("transA") else a, b.T if op.get("transB") else b, a_zero, b_zero)
    real: Array = ((total if c is None else total + c) * op.get("alpha", 1.0) * a_scale * b_scale).astype(
        np.float32
    )
    return real if y_scale is None else _stored(real, y_scale, y_zero, a)


def _unpacked(packed: Array, rows: int, bits: int) -> Array:
    """The lowest bits of a byte come first."""
    fields = packed.reshape(rows, -1, 1) >> np.arange(0, 8, bits, dtype=np.uint8)
    return np.asarray(fields & (2**bits - 1)).reshape(rows, -1)


def mat_mul_n_bits(
    op: Operation,
    a: Array,
    b: Array,
    scales: Array,
    zero_points: Array | None = None,
    groups: Array | None = None,
    bias: Array | None = None,
) -> Array:
    result = products.product(widened(a), n_bit_weights(op, b, scales, zero_points, groups))
    return np.asarray(result if bias is None else result + widened(bias), a.dtype)


def n_bit_weights(
    op: Operation, b: Array, scales: Array, zero_points: Array | None = None, groups: Array | None = None
) -> Array:
    """The matrix that MatMulNBits multiplies by."""
    op.refuse("weight_prepacked")
    bits, rows, block = op.get("bits", 4), op["N"], op["block_size"]
    if groups is not None or 8 % bits:
        raise Unsupported("no kernel for this g_idx or width")
    steps = widened(scales).reshape(rows, -1, 1)
    weights = _unpacked(b, rows, bits).reshape(rows, -1, block).astype(steps.dtype)
    if zero_points is None:
        weights -= 2 ** (bits - 1)
    else:
        zeros = _unpacked(zero_points, rows, bits) if zero_points.dtype == np.uint8 else widened(zero_points)
        weights -= zeros.reshape(rows, -1, 1)[:, : steps.shape[1]]
    weights *= steps
    return np.asarray(weights.reshape(rows, -1)[:, : op["K"]].T)


_LINEAR = {"QuantizeLinear": quantize_linear, "DequantizeLinear": dequantize_linear}

KERNELS = {
    **in_domain("", **_LINEAR, MatMulInteger=mat_mul_integer),
    **in_domain(
        MICROSOFT,
        **_LINEAR,
        QLinearAdd=_binary(np.add),
        QLinearMul=_binary(np.multiply),
        QLinearSigmoid=_unary(lambda op, x: activations.sigmoid(x)),
        QLinearLeakyRelu=_unary(lambda op, x: np.where(x < 0, op.get("alpha", 0.01) * x, x)),
        QLinearAveragePool=_unary(pooling.average_pool),
        QLinearGlobalAveragePool=_unary(lambda op, x: x.mean(tuple(range(2, x.ndim)), keepdims=True)),
        QLinearSoftmax=_unary(q_softmax),
        QLinearConcat=q_linear_concat,
        QGemm=q_gemm,
        MatMulIntegerToFloat=mat_mul_integer_to_float,
        DynamicQuantizeMatMul=dynamic_quantize_mat_mul,
        MatMulNBits=mat_mul_n_bits,
    ),
}
