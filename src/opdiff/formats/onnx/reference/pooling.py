"""MaxPool, AveragePool and LpPool."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from opdiff.core.tensors import Array, is_float
from opdiff.formats.onnx.reference.operation import Operation, along, in_domain, widened
from opdiff.formats.onnx.reference.windows import Axis, axes_of, taps


def _reduced(x: Array, axes: Sequence[Axis], combine: np.ufunc, fill: float) -> Array:
    """One axis at a time, which takes the sum of the kernel's sides in passes and not their product."""
    for at, axis in enumerate(axes):
        untouched = [Axis(size, 1, 1, 1, 0, 0, size) for size in x.shape[3 + at :]]
        first, *others = taps(x, [axis, *untouched], fill)
        x = first.copy()
        for tap in others:
            combine(x, tap, out=x)
    return x


def max_pool(op: Operation, x: Array) -> Array | tuple[Array, Array]:
    axes = axes_of(op, x, op["kernel_shape"])
    values, lowest = (widened(x), -np.inf) if is_float(x.dtype) else (x, np.iinfo(x.dtype).min)
    largest = _reduced(values, axes, np.maximum, lowest)
    if op.outputs < 2:
        return largest.astype(x.dtype, copy=False)
    area = math.prod(x.shape[2:])
    places = np.arange(area).reshape(x.shape[2:], order="F" if op.get("storage_order") else "C")
    found = np.zeros(largest.shape, np.int64)
    # Backwards, so that the first of equal elements is kept.
    for tap, place in zip(taps(values, axes, lowest)[::-1], taps(places, axes, -1)[::-1], strict=True):
        np.copyto(found, place, where=((tap == largest) | (tap != tap)) & (place >= 0))
    planes = np.arange(x.shape[0] * x.shape[1]).reshape(x.shape[:2] + (1,) * len(axes))
    return largest.astype(x.dtype, copy=False), found + planes * area


def average_pool(op: Operation, x: Array) -> Array:
    axes = axes_of(op, x, op["kernel_shape"])
    total = _reduced(x.astype(np.float64), axes, np.add, 0)
    divisor = np.ones((), np.int64)
    for at, axis in enumerate(axes):
        if op.get("count_include_pad"):
            axis = replace(axis, size=axis.before + axis.size + axis.after, before=0)
        positions = axis.positions()
        divisor = divisor * along(2 + at, ((positions >= 0) & (positions < axis.size)).sum(0), x.ndim)
    return np.asarray(total / divisor, x.dtype)


def lp_pool(op: Operation, x: Array) -> Array:
    p = op.get("p", 2)
    total = _reduced(np.abs(x.astype(np.float64)) ** p, axes_of(op, x, op["kernel_shape"]), np.add, 0)
    return np.asarray(total ** (1 / p), x.dtype)


def global_lp_pool(op: Operation, x: Array) -> Array:
    p = op.get("p", 2)
    total = (np.abs(x.astype(np.float64)) ** p).sum(tuple(range(2, x.ndim)), keepdims=True)
    return np.asarray(total ** (1 / p), x.dtype)


KERNELS = in_domain(
    "", MaxPool=max_pool, AveragePool=average_pool, LpPool=lp_pool, GlobalLpPool=global_lp_pool
)
