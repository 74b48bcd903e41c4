"""Operators that read an image at given points or regions."""

import functools
import math

import numpy as np

from opdiff.core.tensors import Array
from opdiff.formats.onnx.reference import interpolation
from opdiff.formats.onnx.reference.interpolation import Tap
from opdiff.formats.onnx.reference.operation import Operation, in_domain, require, widened


def _brought_inside(op: Operation, points: Array, size: int) -> Array:
    padding = op.get("padding_mode", "zeros")
    if padding == "zeros":
        return points
    if padding == "reflection":
        low, span = (0, size - 1) if op.get("align_corners") else (-0.5, size)
        points = low + span - np.abs((points - low) % (2 * span) - span) if span else 0 * points
    else:
        require(padding == "border", f"unknown padding {padding}")
    return np.clip(points, 0, size - 1)


def _grid_taps(op: Operation, normalized: Array, size: int) -> list[Tap]:
    # In the grid's own precision, so that 0.2 lands on the tie that it stands for.
    shifted = normalized + 1
    points = shifted / 2 * (size - 1) if op.get("align_corners") else (shifted * size - 1) / 2
    points, mode = points.astype(np.float64), op.get("mode", "linear").removeprefix("bi")
    if mode == "nearest":
        return [(np.rint(_brought_inside(op, points, size)), np.ones(()))]
    if mode == "linear":
        return interpolation.linear_taps(_brought_inside(op, points, size))
    require(mode == "cubic", f"unknown mode {mode}")
    around = interpolation.neighbours(points, 2)
    return [(_brought_inside(op, at, size), interpolation.cubic(points - at)) for at in around]


def grid_sample(op: Operation, x: Array, grid: Array) -> Array:
    require(len(grid) == len(x) and grid.ndim == x.ndim == grid.shape[-1] + 2, "the grid has the wrong shape")
    # Nearest only moves elements, so wide integers and strings stay as they are.
    images = x if op.get("mode") == "nearest" and x.dtype.kind in "iu" else widened(x)
    result = np.empty((*x.shape[:2], *grid.shape[1:-1]), x.dtype)
    for index, points in enumerate(widened(grid)):
        by_axis = [_grid_taps(op, points[..., -1 - at], size) for at, size in enumerate(x.shape[2:])]
        result[index] = interpolation.interpolated(images[index], by_axis)
    return result


def _bin_taps(op: Operation, low: Array, high: Array, bins: int, size: int) -> list[Tap]:
    """Of shape (bins, samples)."""
    default = "half_pixel" if op.opset >= 16 else "output_half_pixel"
    scale = low.dtype.type(op.get("spatial_scale", 1.0))
    start, length = low * scale, high * scale - low * scale
    if op.get("coordinate_transformation_mode", default) == "half_pixel":
        start = start - 0.5
    else:
        length = np.maximum(length, 1)
    samples = op.get("sampling_ratio", 0) or max(0, math.ceil(length / bins))
    shares = (np.arange(bins)[:, None] + (np.arange(samples) + 0.5) / max(1, samples)) / bins
    points = start + shares * length
    # As in Mask R-CNN, the image reaches one pixel past its edge, and is 0 beyond.
    near = (points >= -1) & (points <= size)
    taps = interpolation.linear_taps(np.clip(points, 0, size - 1))
    return [(np.where(near, np.minimum(index, size - 1), -1), weight) for index, weight in taps]


def roi_align(op: Operation, x: Array, rois: Array, batch_indices: Array) -> Array:
    require(((batch_indices >= 0) & (batch_indices < len(x))).all(), "a batch index is out of range")
    height, width, images = op.get("output_height", 1), op.get("output_width", 1), widened(x)
    result = np.zeros((len(rois), x.shape[1], height, width), x.dtype)
    for at, ((left, top, right, bottom), index) in enumerate(zip(widened(rois), batch_indices, strict=True)):
        rows = _bin_taps(op, top, bottom, height, x.shape[2])
        columns = _bin_taps(op, left, right, width, x.shape[3])
        if not (rows[0][0].size and columns[0][0].size):
            continue
        rows = [(row[:, :, None, None], weight[:, :, None, None]) for row, weight in rows]
        terms = interpolation.weighted_neighbours(images[index], [rows, columns])
        if op.get("mode", "avg") == "max":
            # The text does not say of what. ONNX's node case takes the largest weighted neighbour.
            result[at] = functools.reduce(np.maximum, terms).max((2, 4))
        else:
            result[at] = np.asarray(sum(terms)).mean((2, 4))
    return result


def _bins(low: int, high: int, count: int) -> list[slice]:
    length = max(high - low + 1, 1)
    edges = [(low + at * length // count, low - (-(at + 1) * length // count)) for at in range(count)]
    return [slice(max(start, 0), max(stop, 0)) for start, stop in edges]


def max_roi_pool(op: Operation, x: Array, rois: Array) -> Array:
    """The text leaves the bins to Fast R-CNN: whole pixels, with both corners included."""
    height, width = op["pooled_shape"]
    scaled = widened(rois)[:, 1:] * op.get("spatial_scale", 1.0)
    corners = np.trunc(scaled + np.copysign(0.5, scaled)).astype(np.int64).tolist()
    result = np.zeros((len(rois), x.shape[1], height, width), x.dtype)
    for at, (left, top, right, bottom) in enumerate(corners):
        for row, rows in enumerate(_bins(top, bottom, height)):
            for column, columns in enumerate(_bins(left, right, width)):
                if (pixels := x[int(rois[at, 0]), :, rows, columns]).size:
                    result[at, :, row, column] = pixels.max((1, 2))
    return result


KERNELS = in_domain("", GridSample=grid_sample, RoiAlign=roi_align, MaxRoiPool=max_roi_pool)
