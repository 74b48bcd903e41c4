"""Products, windows, normalizations, resampling and losses."""

from typing import Any

from opdiff.fuzz.draw import POSITIVE, Domain, Draw
from opdiff.fuzz.rules import geometry
from opdiff.fuzz.rules.common import Rules
from opdiff.fuzz.rules.geometry import EPSILONS, Window

rules = Rules()


@rules("matmul")
def _(g: Draw, op: str) -> None:
    g.op.matmul(x := g.x("f", 1), geometry.factor(g, x))


@rules("linear")
def _(g: Draw, op: str) -> None:
    x, count = g.x("f", 1), g.pick(2, 1, 3, 8)
    g.api("F").linear(
        x, g.weight([count, x.shape[-1]], x.dtype), g.weight([count], x.dtype) if g.flag() else None
    )


@rules("mm bmm addmm baddbmm")
def _(g: Draw, op: str) -> None:
    rank = 3 if "bmm" in op else 2
    x, count = g.x("f", rank, rank), g.pick(2, 1, 3, 8)
    other = g.weight([*x.shape[:-2], x.shape[-1], count], x.dtype, varies=0.4)
    if "add" in op:
        bias = g.weight(g.pick([count], [*x.shape[:-1], count], [x.shape[-2], 1], []), x.dtype)
        g.op[op](bias, x, other, beta=g.mostly(None, 0.5, 0), alpha=g.mostly(None, 2))
    else:
        g.op[op](x, other)


@rules("einsum")
def _(g: Draw, op: str) -> None:
    equation, operands = geometry.einsum(g, g.x("f", 1, 4))
    g.op.einsum(equation, *operands)


@rules("cosine_similarity normalize")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 1, domain=Domain(gap=0.01))
    g.api("F")[op](x, g.pick(2, 1) if op == "normalize" else g.peer(x), dim=g.axis(x))


def _placed(window: Window) -> dict[str, Any]:
    return {
        "stride": window.strides if max(window.strides) > 1 else None,
        "padding": window.before if any(window.before) else None,
        "dilation": window.dilations if max(window.dilations) > 1 else None,
    }


@rules("conv1d conv2d conv3d")
def _(g: Draw, op: str) -> None:
    x = g.x("f", int(op[-2]) + 2, int(op[-2]) + 2)
    window, groups = geometry.window(g, x.shape[2:]), geometry.divisor(g, x.shape[1]) if g.flag() else 1
    count, placed = groups * g.pick(1, 2, 3, 8 if groups == 1 else 1), _placed(window)
    placed |= {"padding": "same"} if not placed["stride"] and g.rarely() else {}
    weight = g.weight([count, x.shape[1] // groups, *window.kernel], x.dtype)
    bias = g.weight([count], x.dtype) if g.flag() else None
    g.api("F")[op](x, weight, bias, groups=groups if groups > 1 else None, **placed)


@rules("conv_transpose1d conv_transpose2d conv_transpose3d")
def _(g: Draw, op: str) -> None:
    x = g.x("f", int(op[-2]) + 2, int(op[-2]) + 2)
    window, groups = geometry.window(g, x.shape[2:]), geometry.divisor(g, x.shape[1]) if g.rarely() else 1
    weight = g.weight([x.shape[1], count := g.number(1, 3), *window.kernel], x.dtype)
    bias = g.weight([count * groups], x.dtype) if g.flag() else None
    more = [g.number(0, stride - 1) for stride in window.strides] if g.rarely() else None
    g.api("F")[op](
        x, weight, bias, groups=groups if groups > 1 else None, output_padding=more, **_placed(window)
    )


@rules("max_pool1d max_pool2d max_pool3d avg_pool1d avg_pool2d avg_pool3d")
def _(g: Draw, op: str) -> None:
    x = g.x("f", int(op[-2]) + 2, int(op[-2]) + 2)
    window = geometry.window(g, x.shape[2:], dilates=op.startswith("max"))
    more = _placed(window) | {"stride": g.mostly(window.strides, None), "ceil_mode": g.mostly(None, True)}
    more |= {"count_include_pad": g.pick(None, False)} if op.startswith("avg") else {}
    g.api("F")[op](x, window.kernel, **more)


@rules("adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool2d")
def _(g: Draw, op: str) -> None:
    x = g.x("f", int(op[-2]) + 2, int(op[-2]) + 2)
    g.api("F")[op](x, [g.number(1, 4) if g.flag() else 1 for _ in x.shape[2:]])


@rules("im2col")
def _(g: Draw, op: str) -> None:
    window = geometry.window(g, (x := g.x("f", 4, 4)).shape[2:])
    g.api("F").unfold(x, window.kernel, **_placed(window))


@rules("batch_norm")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 2)
    moments = g.weight(x.shape[1:2], x.dtype, varies=0), g.weight(x.shape[1:2], x.dtype, POSITIVE, varies=0)
    affine = [g.weight(x.shape[1:2], x.dtype, varies=0.05) for _ in range(g.mostly(2, 0, 1))]
    g.api("F").batch_norm(x, *moments, *affine, eps=g.one_of(EPSILONS))


@rules("layer_norm rms_norm")
def _(g: Draw, op: str) -> None:
    shape = (x := g.x("f", 1)).shape[-g.mostly(1, min(2, x.rank), x.rank) :]
    affine = [g.weight(shape, x.dtype) for _ in range(g.number(0, 1 + (op == "layer_norm")))]
    g.api("F")[op](x, list(shape), *affine, eps=g.one_of(EPSILONS))


@rules("group_norm instance_norm")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 3)
    groups = [geometry.divisor(g, x.shape[1])] if op == "group_norm" else []
    affine = {name: g.weight(x.shape[1:2], x.dtype) for name in ("weight", "bias")[: g.mostly(2, 0)]}
    g.api("F")[op](x, *groups, **affine, eps=g.one_of(EPSILONS))


@rules("interpolate")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 3, 5)
    smooth = [("linear", "bilinear", "trilinear")[x.rank - 3], *["bicubic"] * (x.rank == 4)]
    mode = g.pick(None, *smooth, "nearest-exact")
    size = (
        {"size": [g.number(1, 9) for _ in x.shape[2:]]}
        if g.flag()
        else {"scale_factor": g.pick(2.0, 3.0, 0.5)}
    )
    g.api("F").interpolate(x, mode=mode, align_corners=g.pick(None, True) if mode in smooth else None, **size)


@rules("grid_sample")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4)
    grid = g.peer(x, [x.shape[0], g.number(1, 3), g.number(1, 3), 2], Domain(-1.4, 1.4))
    mode, outside = g.pick(None, "nearest", "bicubic"), g.pick(None, "border", "reflection")
    g.api("F").grid_sample(x, grid, mode=mode, padding_mode=outside, align_corners=g.flag())


@rules("scaled_dot_product_attention")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4, Domain(-4, 4))
    shape = [*x.shape[:2], g.pick(x.shape[2], 1, 3), x.shape[3]]
    way = g.pick(None, "is_causal", "attn_mask")
    more = {way: way == "is_causal" or g.peer(x, [x.shape[2], shape[2]])} if way else {}
    g.api("F")[op](x, g.peer(x, shape), g.peer(x, shape), scale=g.mostly(None, 0.3), **more)


@rules("cross_entropy nll_loss")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 2)
    labels = g.indices([x.shape[0], *x.shape[2:]], x.shape[1])
    weights = g.weight(x.shape[1:2], x.dtype, POSITIVE) if g.flag() else None
    g.api("F")[op](x, labels, weights, reduction=g.pick(None, "none", "sum"))


@rules("mse_loss l1_loss huber_loss smooth_l1_loss")
def _(g: Draw, op: str) -> None:
    g.api("F")[op](x := g.x(), g.peer(x), reduction=g.pick(None, "none", "sum"))
