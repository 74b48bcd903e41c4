"""Products, windows, normalizations, resampling and quantization."""

from typing import Any

from opdiff.fuzz.draw import POSITIVE, UNIT, Domain, Draw
from opdiff.fuzz.rules import geometry
from opdiff.fuzz.rules.common import Rules
from opdiff.fuzz.rules.geometry import EPSILONS, Window
from opdiff.fuzz.script import Tensor

rules = Rules()
_SCALES = (0.0625, 0.02, 0.11, 0.5)
# So that no pair of products saturates 16 bits, which x86 kernels are documented to do.
_SEVEN_BITS = Domain(-63, 63)


@rules("MatMul")
def _(g: Draw, op: str) -> None:
    x = g.x("fi", 1)
    if x.rank > 1 and g.rarely():
        g.op.MatMul(g.peer(x, [*[g.number(1, 3)] * g.flag(), x.shape[-2]]), x)
    else:
        g.op.MatMul(x, geometry.factor(g, x))


@rules("Gemm")
def _(g: Draw, op: str) -> None:
    x, left, right, columns = g.x("f", 2, 2), g.rarely(), g.flag(), g.pick(2, 1, 3, 8)
    rows, inner = x.shape[:: -1 if left else 1]
    weight = g.weight([inner, columns][:: -1 if right else 1], x.dtype)
    shape = g.pick(None, [columns], [rows, columns], [rows, 1], [1, columns], [])
    scales = {name: g.mostly(None, 0.5, -2.0, 0.0) for name in ("alpha", "beta")}
    bias = None if shape is None else g.weight(shape, x.dtype)
    g.op.Gemm(x, weight, bias, transA=int(left) or None, transB=int(right) or None, **scales)


@rules("Einsum")
def _(g: Draw, op: str) -> None:
    equation, operands = geometry.einsum(g, g.x("f", 1, 4))
    g.op.Einsum(*operands, equation=equation)


@rules("Det")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 2)
    g.require(x.shape[-1] == x.shape[-2] <= 4)
    g.op.Det(x)


def _placed(g: Draw, window: Window) -> dict[str, Any]:
    dilated = max(window.dilations) > 1
    found = {
        "strides": window.strides if max(window.strides) > 1 else None,
        "dilations": window.dilations if dilated else None,
    }
    if not dilated and g.rarely():
        return found | {"auto_pad": g.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    return found | {"pads": pads if any(pads := window.before + window.after) else None}


@rules("Conv")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 3, 5)
    window, groups = geometry.window(g, x.shape[2:]), geometry.divisor(g, x.shape[1]) if g.flag() else 1
    count = groups * g.pick(1, 2, 3, 8 if groups == 1 else 1)
    weight = g.weight([count, x.shape[1] // groups, *window.kernel], x.dtype)
    bias = g.weight([count], x.dtype) if g.flag() else None
    g.op.Conv(x, weight, bias, group=groups if groups > 1 else None, **_placed(g, window))


@rules("ConvTranspose")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 3, 5)
    window, groups = geometry.window(g, x.shape[2:]), geometry.divisor(g, x.shape[1]) if g.rarely() else 1
    weight = g.weight([x.shape[1], count := g.number(1, 3), *window.kernel], x.dtype)
    bias = g.weight([count * groups], x.dtype) if g.flag() else None
    placed = _placed(g, window)
    # With SAME padding, a stride beyond the kernel would need padding below 0.
    g.require("auto_pad" not in placed or all(map(int.__ge__, window.kernel, window.strides)))
    more = [g.number(0, stride - 1) for stride in window.strides] if "pads" in placed and g.rarely() else None
    g.op.ConvTranspose(x, weight, bias, group=groups if groups > 1 else None, output_padding=more, **placed)


@rules("MaxPool AveragePool LpPool")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 3, 5)
    window = geometry.window(g, x.shape[2:])
    more = _placed(g, window)
    if "auto_pad" in more:
        g.require(all(map(int.__ge__, window.kernel, window.strides)))
    elif g.theme.opset >= 22 or all(map(int.__ge__, window.kernel, (2 * each for each in window.strides))):
        # Earlier opsets do not say whether a last window may start in the padding.
        more["ceil_mode"] = g.mostly(None, 1)
    if op == "MaxPool":
        more["outputs"] = 2 if g.rarely() else None
    else:
        more |= {"p": g.pick(None, 1, 3)} if op == "LpPool" else {"count_include_pad": g.pick(None, 1)}
    g.op[op](x, kernel_shape=window.kernel, **more)


@rules("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _(g: Draw, op: str) -> None:
    g.op[op](g.x("f", 3))


@rules("BatchNormalization")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 2)
    moments = [g.weight(x.shape[1:2], x.dtype, varies=0.05) for _ in range(3)]
    variance = g.weight(x.shape[1:2], x.dtype, POSITIVE, varies=0.05)
    g.op.BatchNormalization(x, *moments, variance, epsilon=g.pick(None, *EPSILONS))


@rules("InstanceNormalization GroupNormalization")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 3)
    groups = geometry.divisor(g, x.shape[1]) if op == "GroupNormalization" else None
    affine = (g.weight(x.shape[1:2], x.dtype) for _ in range(2))
    g.op[op](x, *affine, num_groups=groups, epsilon=g.one_of(EPSILONS))


@rules("LayerNormalization RMSNormalization")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x("f", 1))
    affine = [g.weight(x.shape[axis:], x.dtype) for _ in range(1 + (op[0] == "L" and g.flag()))]
    g.op[op](x, *affine, axis=axis, epsilon=g.one_of(EPSILONS))


@rules("LpNormalization")
def _(g: Draw, op: str) -> None:
    g.op[op](x := g.x("f", 1, domain=Domain(gap=0.01)), axis=g.axis(x), p=g.pick(None, 1))


@rules("MeanVarianceNormalization")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4)
    # The body that defines it has a constant in float32.
    g.require(x.dtype == "float32" and x.value.std(axis=(0, 2, 3)).min() > 0.1)
    g.op[op](x, axes=[0, 2, 3])


@rules("LRN")
def _(g: Draw, op: str) -> None:
    more = {name: g.pick(None, 0.5, 2.0) for name in ("alpha", "beta", "bias")}
    g.op.LRN(g.x("f", 4, 4), size=g.pick(3, 1, 5), **more)


@rules("Resize")
def _(g: Draw, op: str) -> None:
    x, mode = g.x("f", 3, 5), g.pick(None, "linear", "cubic")
    places = g.pick(None, "asymmetric", "align_corners", "pytorch_half_pixel")
    nearest = g.pick(None, "floor", "ceil", "round_prefer_ceil") if mode is None else None
    if g.flag():
        scales = [1.0, 1.0, *(g.pick(2.0, 1.0, 3.0, 0.5 if size % 2 == 0 else 4.0) for size in x.shape[2:])]
        operands: list[Any] = [scales]
    else:
        operands = [None, [*x.shape[:2], *(g.number(2, 9) for _ in x.shape[2:])]]
    g.op.Resize(x, None, *operands, mode=mode, coordinate_transformation_mode=places, nearest_mode=nearest)


@rules("GridSample")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4)
    g.require(min(x.shape[2:]) > 1 and g.theme.opset >= 20)
    grid = g.peer(x, [x.shape[0], g.number(1, 3), g.number(1, 3), 2], Domain(-1.4, 1.4))
    mode, outside = g.pick(None, "nearest", "cubic"), g.pick(None, "border", "reflection")
    g.op.GridSample(x, grid, mode=mode, padding_mode=outside, align_corners=g.pick(None, 1))


@rules("AffineGrid")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 3, 3)
    theta = x if x.shape[1:] == (2, 3) else g.peer(x, [x.shape[0], 2, 3])
    g.op.AffineGrid(theta, [x.shape[0], 1, g.number(2, 4), g.number(2, 4)], align_corners=g.pick(None, 1))


@rules("RoiAlign")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4)
    box = g.fixed([[0.25, 0.5, x.shape[3] * 0.9 + 0.5, x.shape[2] * 0.8 + 0.75]], x.dtype, varies=0.5)
    sizes = {name: g.number(1, 3) for name in ("output_height", "output_width", "sampling_ratio")}
    g.op.RoiAlign(x, box, [x.shape[0] - 1], **sizes)


@rules("Col2Im")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 3, 3)
    block, rows = geometry.divisor(g, x.shape[1]), geometry.divisor(g, x.shape[2])
    g.op.Col2Im(x, [rows + block - 1, x.shape[2] // rows], [block, 1])


@rules("DFT")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 3, 4)
    g.require(x.shape[-1] <= 2 and g.theme.opset >= 20)
    g.op.DFT(x, None, 1, inverse=g.pick(None, 1))


@rules("RNN GRU LSTM")
def _(g: Draw, op: str) -> None:
    x, hidden = g.x("f", 3, 3, Domain(-4, 4)), g.number(1, 3)
    direction = g.mostly(None, "reverse", "bidirectional")
    ways, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[op] * hidden
    g.require(x.shape[0] <= 6)
    weights = [g.weight([ways, gates, size], x.dtype, UNIT, varies=0) for size in (x.shape[2], hidden)]
    bias = g.weight([ways, 2 * gates], x.dtype, UNIT, varies=0) if g.flag() else None
    state = g.peer(x, [ways, x.shape[1], hidden], UNIT) if g.flag() else None
    more = {"linear_before_reset": g.pick(None, 1)} if op == "GRU" else {}
    g.op[op](
        x, *weights, bias, None, state, hidden_size=hidden, direction=direction, outputs=g.pick(1, 2), **more
    )


@rules("Attention")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4, Domain(-4, 4))
    shape = [x.shape[0], geometry.divisor(g, x.shape[1]), g.pick(x.shape[2], 1, 3), x.shape[3]]
    mask = g.peer(x, [x.shape[2], shape[2]]) if g.rarely() else None
    more = {"is_causal": g.pick(None, 1), "scale": g.mostly(None, 0.3), "softcap": g.mostly(None, 2.0)}
    g.op.Attention(x, g.peer(x, shape), g.peer(x, shape), mask, **more)


@rules("RotaryEmbedding")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4)
    g.require(x.shape[3] % 2 == 0)
    tables = [g.weight([x.shape[0], x.shape[2], x.shape[3] // 2], x.dtype, UNIT) for _ in range(2)]
    g.op.RotaryEmbedding(x, *tables, interleaved=g.pick(None, 1))


@rules("SoftmaxCrossEntropyLoss NegativeLogLikelihoodLoss")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 2)
    labels = g.indices([x.shape[0], *x.shape[2:]], x.shape[1])
    weights = g.weight(x.shape[1:2], x.dtype, POSITIVE) if g.flag() else None
    g.op[op](x, labels, weights, reduction=g.pick(None, "none", "sum"))


def _scaling(g: Draw, dtype: str, count: int = 0) -> list[Tensor]:
    """A scale and a zero point, for each of `count` channels if there are any."""
    scale, zero = g.one_of(_SCALES), g.pick(0, 3, -20) + 128 * (dtype == "uint8")
    scales = [scale * (1 + at % 3) for at in range(count)] or scale
    return [g.fixed(scales, "float32"), g.fixed([zero] * count or zero, dtype)]


def _rounded(g: Draw, x: Tensor, dtype: str, *, per_channel: bool = False) -> Tensor:
    g.require(x.dtype == "float32")
    axis = g.axis(x) if per_channel else None
    scaling = _scaling(g, dtype, 0 if axis is None else x.shape[axis])
    result: Tensor = g.op.DequantizeLinear(g.op.QuantizeLinear(x, *scaling, axis=axis), *scaling, axis=axis)
    return result


@rules("QuantizeLinear")
def _(g: Draw, op: str) -> None:
    x = g.x()
    _rounded(g, x, g.pick("int8", "uint8"), per_channel=x.rank > 0 and g.rarely())


@rules("DequantizeLinear")
def _(g: Draw, op: str) -> None:
    x = g.x("iu")
    g.require(x.value.itemsize == 1)
    g.op.DequantizeLinear(x, *_scaling(g, x.dtype))


@rules("quantized")
def _(g: Draw, op: str) -> None:
    """An operator between pairs of quantizations, as a quantizer leaves it."""
    dtype = g.pick("int8", "uint8")
    way = g.pick(
        "Relu", "Add", "Mul", "Sigmoid", "LeakyRelu", "Transpose", "Concat", "GlobalAveragePool", "MatMul"
    )
    x = _rounded(g, g.x("f", 3 if way == "GlobalAveragePool" else 1), dtype)
    if way == "MatMul":
        stored = g.weight([x.shape[-1], g.number(1, 4)], "int8", _SEVEN_BITS, varies=0)
        others = [g.op.DequantizeLinear(stored, g.fixed(0.1, "float32"), g.fixed(0, "int8"))]
    else:
        others = [_rounded(g, g.peer(x), dtype)] if way in ("Add", "Mul", "Concat") else []
    _rounded(g, g.op[way](x, *others, axis=g.axis(x) if way == "Concat" else None), dtype)


@rules("DynamicQuantizeLinear")
def _(g: Draw, op: str) -> None:
    x = g.x()
    g.require(x.span[0] < x.span[1])
    g.final(g.op.DynamicQuantizeLinear(x, outputs=3))


@rules("MatMulInteger QLinearMatMul ConvInteger QLinearConv")
def _(g: Draw, op: str) -> None:
    convolves = "Conv" in op
    x = g.x("ui", 3 if convolves else 2, 4)
    g.require(x.value.itemsize == 1)
    window = geometry.window(g, x.shape[2:]) if convolves else None
    shape = [g.number(1, 3), x.shape[1], *window.kernel] if window else [x.shape[-1], g.number(1, 4)]
    weight, more = g.weight(shape, x.dtype, _SEVEN_BITS), _placed(g, window) if window else {}
    if op.startswith("QLinear"):
        g.op[op](x, *_scaling(g, x.dtype), weight, *_scaling(g, x.dtype), *_scaling(g, x.dtype), **more)
    else:
        g.op[op](x, weight, *(g.fixed(g.pick(1, 0, 5), x.dtype) for _ in range(g.number(0, 2))), **more)
