"""Resizing and sampling images."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opdiff.catalog.onnx.common import EACH_KIND, Sizes, data, integers, table, typed
from opdiff.catalog.onnx.schemas import FLOATS
from opdiff.formats.onnx.builder import OnnxCase, onnx_suite
from opdiff.suites.grid import grid, pairwise
from opdiff.suites.values import uniform

_COORDINATES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")
_NEAREST = ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
_IMAGE = (1, 2, 4, 8)
# Each is exact in binary, and so are the sizes that it gives.
_SCALES = {"up": (2, 4), "down": (0.5, 0.25), "uneven": (1.5, 0.75), "to_one": (0.25, 2)}


@onnx_suite(
    grid(mode=["linear", "cubic"], coordinates=_COORDINATES, scale=["up", "uneven"]),
    grid(mode=["nearest"], coordinates=_COORDINATES[:3], nearest_mode=_NEAREST, scale=["up", "down"]),
    pairwise(
        mode=["linear", "nearest", "cubic"],
        coordinates=_COORDINATES,
        scale=["to_one", "down"],
        by=["sizes", "input"],
    ),
    grid(mode=["cubic"], cubic_coeff_a=[-0.5], exclude_outside=[0, 1], scale=["up", "down"]),
    grid(mode=["linear", "cubic"], antialias=[1], scale=["down", "uneven"], opset=[18]),
    grid(mode=["linear", "nearest"], opset=[11, 13]),
    typed(["Resize"], EACH_KIND[1:-2]) * grid(mode=["nearest"])
    + typed(["Resize"], FLOATS[1:]) * grid(mode=["linear"]),
    ops=["Resize"],
)
def resize(
    case: OnnxCase,
    mode: str,
    coordinates: str | None = None,
    scale: str = "up",
    by: str = "scales",
    dtype: str = "float32",
    values: str = "ordinary",
    op: str = "Resize",
    **attributes: Any,
) -> Any:
    scales = np.array((1, 1, *_SCALES[scale]), "float32")
    sizes = (scales * _IMAGE).astype("int64")
    roi = np.zeros(0, "float32") if attributes.pop("opset", None) == 11 else None
    target = [scales] if by == "scales" else [None, integers(case, "sizes", sizes, constant=by == "sizes")]
    x = data(case, _IMAGE, dtype, values)
    y = case.node(op, x, roi, *target, mode=mode, coordinate_transformation_mode=coordinates, **attributes)
    return case.declare(y, tuple(sizes.tolist()), dtype)


@onnx_suite(
    grid(mode=["linear", "nearest"])
    * table(
        "shape scales",
        ((2, 2, 5), (1, 1, 2)),
        ((1, 1, 2, 3, 4), (1, 1, 2, 2, 0.5)),
        ((1, 3, 4, 2), (1, 2, 2, 1)),
        ((3, 4), (2, 2)),
        ((1, 2, 1, 1), (1, 1, 3, 2)),
        ((1, 1, 5, 7), (1, 1, 1.5, 0.625)),
    ),
    grid(
        mode=["linear"],
        shape=[(1, 1, 5, 7)],
        scales=[(1, 1, 1.5, 0.625)],
        coordinates=["asymmetric", "half_pixel_symmetric"],
    ),
    grid(mode=["linear"], shape=[_IMAGE], axes=[(3, 2), (-2, -1)], scales=[(2, 0.5)]),
    grid(
        mode=["linear"],
        shape=[_IMAGE],
        axes=[(2, 3)],
        sizes=[(2, 16)],
        policy=["stretch", "not_larger", "not_smaller"],
    ),
    ops=["Resize"],
)
def resize_axes(
    case: OnnxCase,
    mode: str,
    shape: Sizes,
    scales: Sequence[float] | None = None,
    sizes: Sizes | None = None,
    axes: Sizes | None = None,
    policy: str | None = None,
    coordinates: str | None = None,
) -> Any:
    return case.op.Resize(
        data(case, shape),
        None,
        None if scales is None else np.array(scales, "float32"),
        sizes,
        mode=mode,
        axes=axes,
        keep_aspect_ratio_policy=policy,
        coordinate_transformation_mode=coordinates,
    )


@onnx_suite(
    grid(mode=["linear", "nearest"], crop=[(0.1, 0.3, 0.7, 0.8), (-0.3, 0.3, 0.9, 1.4)]), ops=["Resize"]
)
def resize_crop(case: OnnxCase, mode: str, crop: Sequence[float]) -> Any:
    return case.op.Resize(
        data(case, _IMAGE),
        [0, 0, *crop[:2], 1, 1, *crop[2:]],
        None,
        [1, 2, 3, 4],
        mode=mode,
        coordinate_transformation_mode="tf_crop_and_resize",
        extrapolation_value=7.5,
    )


@onnx_suite(
    grid(
        mode=["linear", "nearest", "cubic"], padding=["zeros", "border", "reflection"], align_corners=[0, 1]
    ),
    grid(mode=["bilinear", "bicubic"], opset=[16]),
    grid(mode=["linear", "nearest"], rank=[3]),
    grid(mode=["nearest"], align_corners=[1], points=["between"]),
    ops=["GridSample"],
)
def grid_sample(
    case: OnnxCase,
    mode: str,
    padding: str = "zeros",
    align_corners: int = 0,
    rank: int = 2,
    points: str = "anywhere",
) -> Any:
    shape = (2, *(3, 4, 2)[:rank], rank)
    # With five pixels from -1 to 1, odd quarters lie exactly between two.
    places = case.array(shape) if points == "anywhere" else case.array(shape, "int32", uniform(-4, 4)) / 4
    if (mode, padding) == ("cubic", "border"):
        # Whether a point outside is clamped, or each pixel that it reads, is open.
        places *= 0.4
    return case.op.GridSample(
        case.input("x", (2, 2, *(5, 5, 3)[:rank])),
        case.input("grid", None, "float32", places),
        mode=mode,
        padding_mode=padding,
        align_corners=align_corners,
    )


@onnx_suite(grid(size=[(2, 1, 3, 4), (2, 1, 2, 3, 4)], align_corners=[0, 1]), ops=["AffineGrid"])
def affine_grid(case: OnnxCase, size: Sizes, align_corners: int) -> Any:
    rank = len(size) - 2
    return case.op.AffineGrid(case.input("theta", (2, rank, rank + 1)), size, align_corners=align_corners)


_REGIONS = ((0.6, 1.2, 6.2, 5.1), (2.2, 0.1, 3.1, 6.7), (3.2, 3.2, 3.6, 3.7))


@onnx_suite(
    pairwise(samples=[2, 0], scale=[1.0, 0.5], coordinates=["half_pixel", "output_half_pixel"]),
    grid(samples=[2], scale=[1.0], coordinates=[None], opset=[11, 16]),
    ops=["RoiAlign"],
)
def roi_align(case: OnnxCase, samples: int, scale: float, coordinates: str | None) -> Any:
    """Only the average, since ONNX does not say what `mode="max"` takes the maximum of."""
    return case.op.RoiAlign(
        case.input("x", (2, 2, 8, 8)),
        case.input("regions", values=_REGIONS),
        integers(case, "images", [1, 0, 1], constant=False),
        output_height=2,
        output_width=3,
        sampling_ratio=samples,
        spatial_scale=scale,
        coordinate_transformation_mode=coordinates,
    )


@onnx_suite(grid(scale=[1.0, 0.5]), ops=["MaxRoiPool"])
def max_roi_pool(case: OnnxCase, scale: float) -> Any:
    regions = case.constant([(1, 0, 2, 6, 6), (0, 2, 0, 4, 6)], "float32")
    return case.op.MaxRoiPool(
        case.input("x", (2, 2, 8, 8)), regions, pooled_shape=[2, 2], spatial_scale=scale
    )
