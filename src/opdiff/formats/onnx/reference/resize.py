"""Resize and Upsample, one axis at a time."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from opdiff.core.tensors import Array, is_integer
from opdiff.formats.onnx.reference import interpolation
from opdiff.formats.onnx.reference.operation import Operation, along, in_domain, require, widened

_ROUNDING: Mapping[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda points: np.ceil(points - 0.5),
    "round_prefer_ceil": lambda points: np.floor(points + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True, slots=True)
class _Axis:
    """`scale` is a fraction if it comes from sizes, so that a coordinate that is a tie comes out as one."""

    index: int
    size: int
    resized: int
    scale: Fraction | float
    start: float
    end: float

    def unscaled(self, points: Array, nearest: bool) -> Array:
        if isinstance(self.scale, Fraction):
            return np.asarray(points * self.scale.denominator / self.scale.numerator)
        # A scale is only a float32, and 3 / 0.6 is to be pixel 5, not the one before it.
        return (points / self.scale).astype(np.float32 if nearest else np.float64).astype(np.float64)


def _axes(
    op: Operation, x: Array, roi: Array | None, scales: Array | None, sizes: Array | None
) -> list[_Axis]:
    indices = [range(x.ndim)[each] for each in op.get("axes") or range(x.ndim)]
    lengths = [x.shape[each] for each in indices]
    factors: list[Fraction] | list[float]
    if sizes is not None and sizes.size:
        require(scales is None or not scales.size, "both scales and sizes are given")
        resized = sizes.tolist()
        factors = [Fraction(new, old or 1) for new, old in zip(resized, lengths, strict=True)]
        if (policy := op.get("keep_aspect_ratio_policy", "stretch")) != "stretch":
            common = {"not_larger": min, "not_smaller": max}[policy](factors)
            factors = [common] * len(lengths)
            resized = [math.floor(common * old + Fraction(1, 2)) for old in lengths]
    else:
        factors = [] if scales is None else [float(each) for each in scales]
        require(factors and min(factors) > 0, "neither sizes nor positive scales are given")
        # In float32 too. The text also multiplies by the extent of `roi`, but shape inference does not.
        resized = [int(np.float32(old * factor)) for old, factor in zip(lengths, factors, strict=True)]
    bounds = [[0.0] * len(indices), [1.0] * len(indices)]
    if op.get("coordinate_transformation_mode") == "tf_crop_and_resize" and roi is not None and roi.size:
        bounds = roi.astype(np.float64).reshape(2, -1).tolist()
    return [_Axis(*each) for each in zip(indices, lengths, resized, factors, *bounds, strict=True)]


def _coordinates(mode: str, axis: _Axis, nearest: bool) -> Array:
    """Where each output element lies in the input."""
    at, last = np.arange(axis.resized, dtype=np.float64), axis.size - 1
    if mode == "align_corners":
        return at * last / max(1, axis.resized - 1)
    if mode == "tf_crop_and_resize":
        share = at / (axis.resized - 1) if axis.resized > 1 else at + 0.5
        # As precise as `roi`, so that an end of 1 is the last element and not outside.
        return ((axis.start + share * (axis.end - axis.start)) * last).astype(np.float32).astype(np.float64)
    if mode == "asymmetric":
        return axis.unscaled(at, nearest)
    centres = axis.unscaled(at + 0.5, nearest)
    if mode == "tf_half_pixel_for_nn":
        return centres
    if mode == "half_pixel_symmetric":
        return centres - 0.5 + float(axis.size - axis.resized / axis.scale) / 2
    require(mode in ("half_pixel", "pytorch_half_pixel"), f"unknown transformation {mode}")
    return at if mode == "pytorch_half_pixel" and axis.resized == 1 else centres - 0.5


def _filtered(op: Operation, x: Array, axis: _Axis, points: Array) -> Array:
    is_cubic = op["mode"] == "cubic"
    require(is_cubic or op["mode"] in ("linear", "bilinear"), f"unknown mode {op['mode']}")
    stretch = max(1.0, float(1 / axis.scale)) if op.get("antialias") else 1.0
    indices = np.array(interpolation.neighbours(points, math.ceil((1 + is_cubic) * stretch)))
    distances = (indices - points) / stretch
    if is_cubic:
        weights = interpolation.cubic(distances, op.get("cubic_coeff_a", interpolation.CUBIC_COEFFICIENT))
    else:
        weights = interpolation.triangle(distances)
    if op.get("exclude_outside"):
        weights = np.where((indices >= 0) & (indices < axis.size), weights, 0)
    weights = (weights / weights.sum(0)).astype(x.dtype)
    terms = (
        np.take(x, index, axis.index, mode="clip") * along(axis.index, weight, x.ndim)
        for index, weight in zip(indices.astype(np.int64), weights, strict=True)
    )
    return np.asarray(sum(terms))


def _resized(op: Operation, x: Array, axes: list[_Axis]) -> Array:
    transformation = op.get("coordinate_transformation_mode", "half_pixel")
    nearest = op.get("mode", "nearest") == "nearest"
    result, outside = x if nearest else widened(x), np.zeros((), bool)
    # What shrinks goes first, which leaves less for the rest.
    for axis in sorted(axes, key=lambda each: each.scale):
        points = _coordinates(transformation, axis, nearest)
        if transformation == "tf_crop_and_resize":
            outside = outside | along(axis.index, (points < 0) | (points > axis.size - 1), x.ndim)
        if np.array_equal(points, np.arange(axis.size)):
            continue
        if nearest or not axis.resized:
            # Opset 10 names no rounding. Its node cases round down when enlarging, and up when shrinking.
            default = "round_prefer_floor" if op.opset > 10 else "ceil" if axis.scale < 1 else "floor"
            indices = _ROUNDING[op.get("nearest_mode", default)](points)
            result = np.take(result, indices.astype(np.int64), axis.index, mode="clip")
        else:
            result = _filtered(op, result, axis, points)
    if outside.any():
        result = np.where(outside, op.get("extrapolation_value", 0.0), result)
    if is_integer(x.dtype) and not nearest:
        result = np.clip(np.rint(result), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return result.astype(x.dtype, copy=False)


def upsample(op: Operation, x: Array, scales: Array | None = None) -> Array:
    if scales is None:
        scales = np.array(op.get("scales") or [1, 1, op["height_scale"], op["width_scale"]])
    op = replace(op, attributes={**op.attributes, "coordinate_transformation_mode": "asymmetric"}, opset=10)
    return _resized(op, x, _axes(op, x, None, scales, None))


def resize(
    op: Operation, x: Array, roi: Array | None = None, scales: Array | None = None, sizes: Array | None = None
) -> Array:
    # In opset 10 the second input is the scales.
    return upsample(op, x, roi) if op.opset < 11 else _resized(op, x, _axes(op, x, roi, scales, sizes))


KERNELS = in_domain("", Resize=resize, Upsample=upsample)
