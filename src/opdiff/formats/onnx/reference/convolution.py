"""Convolutions as matrix products."""

import itertools
import math

import numpy as np

from opdiff.core.tensors import Array
from opdiff.formats.onnx.reference.interpolation import interpolated, linear_taps
from opdiff.formats.onnx.reference.operation import Operation, chunks, in_domain, require, widened, with_bias
from opdiff.formats.onnx.reference.windows import Axis, axes_of, steps, tap_indices, taps

# So many elements of the unfolded input are multiplied at once, which the processor's cache holds.
COLUMNS = 1 << 20


def _kernel_shape(op: Operation, x: Array, w: Array) -> tuple[int, ...]:
    require(x.ndim == w.ndim > 2, "the input and the weights differ in rank")
    require(tuple(op.get("kernel_shape") or w.shape[2:]) == w.shape[2:], "kernel_shape is not the weights'")
    return w.shape[2:]


def _product(op: Operation, w: Array, columns: Array) -> Array:
    """`w` is (maps, channels of a group, taps), and `columns` is (batch, channels, taps, *positions)."""
    group, (maps, channels, count) = op.get("group", 1), w.shape
    require(columns.shape[1] == channels * group, "the input's channels are not the weights' times group")
    batch, positions = len(columns), columns.shape[3:]
    rows = columns.reshape(batch, group, channels * count, math.prod(positions))
    return np.asarray(w.reshape(group, maps // group, channels * count) @ rows).reshape(
        batch, maps, *positions
    )


def conv(op: Operation, x: Array, w: Array, bias: Array | None = None) -> Array:
    views = taps(widened(x), axes_of(op, x, _kernel_shape(op, x, w)), 0)
    weights, shape = widened(w).reshape(*w.shape[:2], len(views)), views[0].shape
    if len(views) == 1:
        return with_bias(_product(op, weights, views[0][:, :, None]), bias, x.dtype)
    result = np.empty((len(x), len(w), *shape[2:]), np.result_type(views[0], weights))
    row = len(views) * math.prod((*shape[:2], *shape[3:]))
    for some in chunks(range(shape[2]), row, max(COLUMNS, weights.size)):
        rows = slice(some.start, some.stop)
        result[:, :, rows] = _product(op, weights, np.stack([view[:, :, rows] for view in views], 2))
    return with_bias(result, bias, x.dtype)


def _transposed_axes(op: Operation, x: Array, w: Array) -> list[Axis]:
    """The windows of the convolution that this is the transpose of, so `size` is the output's."""
    kernel_shape, rank, auto_pad = _kernel_shape(op, x, w), x.ndim - 2, op.get("auto_pad", "NOTSET")
    strides, dilations, pads = steps(op, rank)
    extra, wanted = op.get("output_padding") or [0] * rank, op.get("output_shape", ())[-rank:]
    axes = []
    for at, count in enumerate(x.shape[2:]):
        full = strides[at] * (count - 1) + extra[at] + (kernel_shape[at] - 1) * dilations[at] + 1
        before, size = pads[at], full - pads[at] - pads[rank + at]
        if wanted or auto_pad.startswith("SAME"):
            size = wanted[at] if wanted else count * strides[at]
            # A larger output grows at its end, as with output_padding. The formula for the sides is that of
            # opset 11: the earlier one has them swapped, against its own description of auto_pad.
            total = max(0, full - size)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
        require(size >= 0, "the pads are larger than the output")
        after = max(0, full - before - size)
        axes.append(Axis(size, kernel_shape[at], strides[at], dilations[at], before, after, count))
    return axes


def conv_transpose(op: Operation, x: Array, w: Array, bias: Array | None = None) -> Array:
    axes, group = _transposed_axes(op, x, w), op.get("group", 1)
    (batch, channels), maps = x.shape[:2], w.shape[1]
    require(channels == len(w), "the input's channels are not the weights'")
    rows = widened(x).reshape(batch, group, channels // group, math.prod(x.shape[2:]))
    weights = widened(w).reshape(group, channels // group, maps, math.prod(w.shape[2:]))
    padded = np.zeros((batch, group * maps, *(a.before + a.size + a.after for a in axes)), rows.dtype)
    places = iter(tap_indices(axes))
    for some in chunks(range(weights.shape[-1]), batch * group * maps * rows.shape[-1]):
        matrix = weights[..., some.start : some.stop].reshape(group, channels // group, maps * len(some))
        columns = (matrix.swapaxes(1, 2) @ rows).reshape(batch, group * maps, len(some), *x.shape[2:])
        for index in range(len(some)):
            padded[next(places)] += columns[:, :, index]
    kept = (slice(None), slice(None), *(slice(a.before, a.before + a.size) for a in axes))
    return with_bias(padded[kept], bias, x.dtype)


def deform_conv(
    op: Operation, x: Array, w: Array, offset: Array, bias: Array | None = None, mask: Array | None = None
) -> Array:
    axes, groups = axes_of(op, x, _kernel_shape(op, x, w)), op.get("offset_group", 1)
    batch, count, shape = len(x), math.prod(w.shape[2:]), tuple(each.count for each in axes)
    require(offset.shape == (batch, groups * count * len(axes), *shape), "offset has the wrong shape")
    offsets = offset.astype(np.float64).reshape(batch, groups, count, len(axes), *shape)
    positions = itertools.product(*(each.positions() for each in axes))
    regular = np.array([np.meshgrid(*tap, indexing="ij") for tap in positions])
    images = widened(x).reshape(batch, groups, x.shape[1] // groups, *x.shape[2:])
    columns = np.empty((*images.shape[:3], count, *shape), images.dtype)
    for at in np.ndindex(batch, groups):
        points = (regular + offsets[at]).swapaxes(0, 1)
        columns[at] = interpolated(images[at], [linear_taps(each) for each in points])
    if mask is not None:
        columns *= widened(mask).reshape(batch, groups, 1, count, *shape)
    weights = widened(w).reshape(*w.shape[:2], count)
    return with_bias(_product(op, weights, columns.reshape(*x.shape[:2], count, *shape)), bias, x.dtype)


KERNELS = in_domain("", Conv=conv, ConvTranspose=conv_transpose, DeformConv=deform_conv)
