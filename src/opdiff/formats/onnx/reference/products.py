"""Matrix products in types that have BLAS, and those that ONNX Runtime fuses with an activation."""

import math
from collections.abc import Sequence

import numpy as np

from opdiff.core.tensors import Array, is_float
from opdiff.formats.onnx.reference.activations import NAMED
from opdiff.formats.onnx.reference.convolution import conv
from opdiff.formats.onnx.reference.operation import MICROSOFT, Operation, in_domain, require, widened


def product(a: Array, b: Array) -> Array:
    if a.ndim > 2 and b.ndim == 2:
        # One large product is faster than NumPy's loop over the batch.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.asarray(rows @ b).reshape(*a.shape[:-1], b.shape[1])
    return np.asarray(a @ b)


def mat_mul(op: Operation, a: Array, b: Array) -> Array | None:
    if not is_float(a.dtype) or a.dtype != b.dtype:
        return None
    return product(widened(a), widened(b)).astype(a.dtype, copy=False)


def fused_mat_mul(op: Operation, a: Array, b: Array) -> Array:
    def operand(value: Array, side: str) -> Array:
        if op.get(f"transBatch{side}"):
            value = np.moveaxis(value, 0, -2)
        return widened(value.swapaxes(-1, -2) if op.get(f"trans{side}") and value.ndim > 1 else value)

    return np.asarray(op.get("alpha", 1.0) * product(operand(a, "A"), operand(b, "B")), a.dtype)


def _activated(name: str, x: Array, parameters: Sequence[float | None]) -> Array:
    if name == "Clip":
        return np.asarray(np.clip(x, parameters[0], parameters[1]))
    function, defaults = NAMED[name.lower()]
    given = zip([*parameters, None, None], defaults, strict=False)
    return function(x, *(default if value is None else value for value, default in given))


def fused_gemm(op: Operation, a: Array, b: Array, c: Array | None = None) -> Array:
    require(a.ndim == b.ndim == 2, "the operands are not matrices")
    result = fused_mat_mul(op, widened(a), b) + (0 if c is None else op.get("beta", 1.0) * widened(c))
    parameters = op.get("activation_alpha"), op.get("activation_beta")
    return np.asarray(_activated(op["activation"], result, parameters), a.dtype)


def fused_conv(op: Operation, x: Array, w: Array, bias: Array | None = None, z: Array | None = None) -> Array:
    result = conv(op, widened(x), w, bias) + (0 if z is None else widened(z))
    if name := op.get("activation"):
        result = _activated(name, result, op.get("activation_params", ()))
    return np.asarray(result, x.dtype)


KERNELS = {
    **in_domain("", MatMul=mat_mul),
    **in_domain(MICROSOFT, FusedMatMul=fused_mat_mul, FusedGemm=fused_gemm, FusedConv=fused_conv),
}
