"""Elementwise functions. Those in `NAMED` are what recurrent and fused operators ask for by name."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from opdiff.core.tensors import Array, is_float
from opdiff.formats.onnx.reference.operation import MICROSOFT, Operation, in_domain, widened

# NumPy has no erf, so it is a Taylor series around the nearest multiple of this step. The remainder after
# degree n is about (step / 2)^n of the value: 2^-27 for 3, and 2^-54 for 6.
_ERF_STEP = 1 / 256
# Beyond this, erf rounds to 1 in float64.
_ERF_END = 6


@functools.cache
def _erf_series() -> list[Array]:
    """The derivatives of erf are Hermite polynomials times a Gaussian."""
    at = np.arange(_ERF_END / _ERF_STEP + 1) * _ERF_STEP
    series = [np.array([math.erf(each) for each in at])]
    previous, derivative = 0 * at, 2 / math.sqrt(math.pi) * np.exp(-at * at)
    for order in range(1, 7):
        series.append(derivative / math.factorial(order))
        previous, derivative = derivative, -2 * (at * derivative + (order - 1) * previous)
    return series


def erf(x: Array) -> Array:
    size = np.minimum(np.abs(x), _ERF_END)
    nearest = np.rint(np.fmin(size, _ERF_END) / _ERF_STEP)
    index, rest = nearest.astype(np.intp), size - nearest * _ERF_STEP
    *lower, highest = (each.astype(x.dtype) for each in _erf_series()[: 7 if x.dtype == np.float64 else 4])
    total = highest.take(index)
    for coefficients in reversed(lower):
        total = total * rest + coefficients.take(index)
    return np.asarray(np.copysign(total, x))


def sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    return np.asarray(np.where(x < 0, small, 1) / (1 + small))


def _gelu(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + erf(x / math.sqrt(2))))


def _tanh_gelu(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))))


# By lowercase name: the function, and the defaults of its alpha and beta, as far as it has them.
NAMED: Mapping[str, tuple[Callable[..., Array], tuple[float, ...]]] = {
    "relu": (lambda x: np.maximum(x, 0), ()),
    "tanh": (np.tanh, ()),
    "sigmoid": (sigmoid, ()),
    "affine": (lambda x, alpha, beta: alpha * x + beta, (1.0, 0.0)),
    "leakyrelu": (lambda x, alpha: np.where(x >= 0, x, alpha * x), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: np.where(x >= alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: alpha * np.tanh(beta * x), (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: np.clip(alpha * x + beta, 0, 1), (0.2, 0.5)),
    "elu": (lambda x, alpha: np.where(x >= 0, x, alpha * np.expm1(x)), (1.0,)),
    "softsign": (lambda x: x / (1 + np.abs(x)), ()),
    "softplus": (lambda x: np.logaddexp(x, 0), ()),
}


def _elementwise(function: Callable[[Array], Array]) -> Callable[..., Array | None]:
    def compute(op: Operation, x: Array, bias: Array | None = None) -> Array | None:
        if not is_float(x.dtype):
            return None
        return np.asarray(function(widened(x) if bias is None else widened(x) + widened(bias)), x.dtype)

    return compute


def gelu(op: Operation, x: Array) -> Array:
    function = {"none": _gelu, "tanh": _tanh_gelu}[op.get("approximate", "none")]
    return np.asarray(function(widened(x)), x.dtype)


def quick_gelu(op: Operation, x: Array) -> Array:
    return np.asarray(widened(x) * sigmoid(op.get("alpha", 1.702) * widened(x)), x.dtype)


KERNELS = {
    **in_domain("", Relu=_elementwise(lambda x: np.maximum(x, 0))),
    **in_domain("", Erf=_elementwise(erf), Gelu=gelu, Softsign=_elementwise(NAMED["softsign"][0])),
    **in_domain(
        MICROSOFT,
        Gelu=gelu,
        BiasGelu=_elementwise(_gelu),
        FastGelu=_elementwise(_tanh_gelu),
        QuickGelu=quick_gelu,
    ),
}
