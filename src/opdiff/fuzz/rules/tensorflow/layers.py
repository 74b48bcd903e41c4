"""Products, windows, normalizations and resampling."""

from typing import Any

from opdiff.fuzz.draw import POSITIVE, Draw
from opdiff.fuzz.rules import geometry
from opdiff.fuzz.rules.common import Rules
from opdiff.fuzz.rules.geometry import EPSILONS, Window

rules = Rules()


@rules("MatMul")
def _(g: Draw, op: str) -> None:
    x, left, right = g.x("fi", 2, 2), g.rarely(), g.flag()
    shape = [x.shape[0 if left else 1], g.pick(2, 1, 3, 8)][:: -1 if right else 1]
    g.op.MatMul(x, g.weight(shape, x.dtype, varies=0.3), transpose_a=left or None, transpose_b=right or None)


@rules("BatchMatMulV2")
def _(g: Draw, op: str) -> None:
    x, left, right = g.x("fi", 2), g.rarely(), g.rarely()
    batch = g.mostly([], list(x.shape[:-2]), [1] * (x.rank - 2), [2, *x.shape[:-2]])
    shape = [x.shape[-2 if left else -1], g.pick(2, 1, 3, 8)][:: -1 if right else 1]
    other = g.weight([*batch, *shape], x.dtype, varies=0.4)
    if g.rarely():
        g.op.BatchMatMulV2(other, x, adj_x=not right, adj_y=not left)
    else:
        g.op.BatchMatMulV2(x, other, adj_x=left or None, adj_y=right or None)


@rules("Einsum")
def _(g: Draw, op: str) -> None:
    equation, operands = geometry.einsum(g, g.x("f", 1, 4))
    g.op.Einsum(operands, equation)


def _placed(g: Draw, window: Window, *, explicit: bool = False) -> dict[str, Any]:
    """TensorFlow's processor kernels take strides or dilations, but not both."""
    dilated = max(window.dilations) > 1
    found = {
        "strides": [1, *([1] * len(window.strides) if dilated else window.strides), 1],
        "dilations": [1, *window.dilations, 1] if dilated else None,
        "padding": g.pick("VALID", "SAME", *["EXPLICIT"] * (explicit and any(window.before))),
    }
    if found["padding"] == "EXPLICIT":
        pairs = zip(window.before, window.after, strict=True)
        found["explicit_paddings"] = [0, 0, *(each for pair in pairs for each in pair), 0, 0]
    return found


@rules("Conv2D Conv3D")
def _(g: Draw, op: str) -> None:
    rank = int(op[4]) + 2
    x = g.x("f", rank, rank)
    window = geometry.window(g, x.shape[1:-1], dilates=rank == 4)
    groups = geometry.divisor(g, x.shape[-1]) if rank == 4 and g.rarely() else 1
    shape = [*window.kernel, x.shape[-1] // groups, groups * g.pick(1, 2, 3, 8 if groups == 1 else 1)]
    g.op[op](x, g.weight(shape, x.dtype), **_placed(g, window, explicit=rank == 4))


@rules("DepthwiseConv2dNative")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4)
    window = geometry.window(g, x.shape[1:3], dilates=False)
    window.strides[1] = window.strides[0]
    g.op[op](x, g.weight([*window.kernel, x.shape[3], g.mostly(1, 2)], x.dtype), **_placed(g, window))


@rules("dilated")
def _(g: Draw, op: str) -> None:
    """A dilated convolution as the Python interface spells it."""
    x, rate, before = g.x("f", 4, 4), g.pick(2, 3), g.number(0, 2)
    pads = [[before, before + -(size + 2 * before) % rate] for size in x.shape[1:3]]
    spread = g.op.SpaceToBatchND(x, [rate, rate], pads)
    kernel = [g.number(1, min(size, 3)) for size in spread.shape[1:3]]
    way = g.pick("Conv2D", "DepthwiseConv2dNative")
    y = g.op[way](spread, g.weight([*kernel, x.shape[3], g.number(1, 2)], x.dtype), [1, 1, 1, 1], "VALID")
    g.op.BatchToSpaceND(y, [rate, rate], [[0, after - before] for _, after in pads])


@rules("Conv2DBackpropInput Conv3DBackpropInputV2")
def _(g: Draw, op: str) -> None:
    rank = int(op[4]) + 2
    x = g.x("f", rank, rank)
    window = geometry.window(g, x.shape[1:-1], dilates=False)
    placed, count = _placed(g, window), g.number(1, 3)
    sizes = [
        (size - 1) * stride + (kernel if placed["padding"] == "VALID" else 1) + g.number(0, stride - 1)
        for size, stride, kernel in zip(x.shape[1:], window.strides, window.kernel, strict=False)
    ]
    g.op[op](
        [x.shape[0], *sizes, count], g.weight([*window.kernel, count, x.shape[-1]], x.dtype), x, **placed
    )


@rules("MaxPool AvgPool MaxPool3D AvgPool3D MaxPoolWithArgmax")
def _(g: Draw, op: str) -> None:
    rank = 5 if op.endswith("3D") else 4
    window = geometry.window(g, (x := g.x("f", rank, rank)).shape[1:-1], dilates=False)
    g.op[op](x, [1, *window.kernel, 1], **_placed(g, window, explicit=op == "MaxPool"))


@rules("Dilation2D ExtractImagePatches")
def _(g: Draw, op: str) -> None:
    window = geometry.window(g, (x := g.x("f", 4, 4)).shape[1:3])
    size = g.weight([*window.kernel, x.shape[3]], x.dtype) if op == "Dilation2D" else [1, *window.kernel, 1]
    g.op[op](x, size, [1, *window.strides, 1], [1, *window.dilations, 1], g.pick("VALID", "SAME"))


@rules("FusedBatchNormV3")
def _(g: Draw, op: str) -> None:
    """Its other outputs are for the gradient."""
    x, layout = g.x("f", 4, 4), g.mostly("NHWC", "NCHW")
    shape = [x.shape[layout.index("C")]]
    weights = [g.weight(shape, "float32", varies=0.05) for _ in range(3)]
    weights.append(g.weight(shape, "float32", POSITIVE, varies=0.05))
    names = zip(("x", "scale", "offset", "mean", "variance"), (x, *weights), strict=True)
    named = ", ".join(f"{name}={each}" for name, each in names)
    options = f"epsilon={g.one_of(EPSILONS)}, data_format={layout!r}, is_training=False"
    g.write(op, f"op.{op}({named}, {options})[0]", x, *weights)


@rules("LRN")
def _(g: Draw, op: str) -> None:
    more = {name: g.pick(None, 0.75, 2.0) for name in ("bias", "alpha", "beta")}
    g.op.LRN(g.x("f", 4, 4), depth_radius=g.pick(1, 2, 5), **more)


@rules("ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4)
    sizes = [g.mostly(2 * size, g.number(1, 9)) for size in x.shape[1:3]]
    way = g.pick(None, "align_corners", *["half_pixel_centers"] * (op != "ResizeArea"))
    g.op[op](x, sizes, **{way: True} if way else {})


@rules("CropAndResize")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4)
    box = g.fixed([g.pick([0.1, 0.15, 0.8, 0.95], [0.9, 0.15, 0.2, 1.3])], "float32", varies=0.5)
    g.op.CropAndResize(
        x, box, [x.shape[0] - 1], [g.number(1, 4), g.number(1, 4)], method=g.pick(None, "nearest")
    )


@rules("SparseSoftmaxCrossEntropyWithLogits")
def _(g: Draw, op: str) -> None:
    g.op[op](x := g.x("f", 2, 2), g.indices(x.shape[:1], x.shape[1], "int32"))
