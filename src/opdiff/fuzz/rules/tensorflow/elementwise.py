"""Arithmetic, activations, casts and reductions."""

from opdiff.fuzz.draw import NONZERO, POSITIVE, UNIT, Domain, Draw
from opdiff.fuzz.rules.common import EVERY, NUMBERS, Arithmetic, Rules, binary, unary
from opdiff.fuzz.rules.geometry import BOUNDS, SLOPES
from opdiff.fuzz.script import Tensor

rules = Rules(
    unary("Asinh Atan Ceil Cos Cosh Elu Erf Erfc Exp Expm1 Floor IsFinite IsInf IsNan Relu6 Rint Round Selu")
    | unary("Sigmoid Sin Sinh Softplus Softsign Tanh")
    | unary("Abs Neg Relu Sign Square", "fi")
    | unary("Log Log1p Sqrt Rsqrt Lgamma Digamma", domain=POSITIVE)
    | unary("Acos Asin Atanh Tan", domain=UNIT)
    | unary("Acosh", domain=Domain(1.05))
    | unary("Reciprocal", domain=NONZERO)
    | unary("LogicalNot", "b")
    | unary("Invert", "iu")
    | unary("Identity OnesLike ZerosLike Shape Size Rank", EVERY)
    | binary("AddV2 Mul Maximum Minimum Less LessEqual Greater GreaterEqual", NUMBERS)
    | binary("Sub SquaredDifference", "fi")
    | binary("Equal NotEqual", EVERY)
    | binary("MulNoNan")
    | binary("RealDiv DivNoNan Xdivy Atan2", second=NONZERO)
    | binary("Div FloorDiv FloorMod Mod TruncateDiv TruncateMod", "fi", second=NONZERO)
    | binary("Xlogy", second=POSITIVE)
    | binary("LogicalAnd LogicalOr", "b")
    | binary("BitwiseAnd BitwiseOr BitwiseXor", "iu")
    | binary("LeftShift RightShift", "iu", Domain(-7, 7), Domain(0, 4))
)


@rules("AddN")
def _(g: Draw, op: str) -> None:
    x = g.x("fi")
    g.op.AddN([x, *(g.peer(x) for _ in range(g.number(1, 2)))])


@rules("BiasAdd")
def _(g: Draw, op: str) -> None:
    x = g.x("fi", 2)
    first = x.rank > 2 and g.rarely()
    g.op.BiasAdd(x, g.weight([x.shape[1 if first else -1]], x.dtype), data_format="NCHW" if first else None)


@rules("Pow")
def _(g: Draw, op: str) -> None:
    if g.flag():
        g.op.Pow(x := g.x(domain=POSITIVE), g.like(x, Domain(-3, 3)))
    else:
        g.op.Pow(x := g.x("fi", domain=Domain(-30, 30)), g.fixed(g.pick(2, 3, 1, 0), x.dtype))


@rules("LeakyRelu")
def _(g: Draw, op: str) -> None:
    g.op.LeakyRelu(g.x(), alpha=g.one_of(SLOPES))


@rules("ClipByValue")
def _(g: Draw, op: str) -> None:
    x = g.x("fi")
    g.op.ClipByValue(x, *(g.fixed(each, x.dtype, varies=0.1) for each in g.one_of(BOUNDS)))


@rules("SelectV2")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY)
    g.op.SelectV2(g.like(x, dtype="bool"), *g.shuffled([x, g.like(x, grows=False)]))


@rules("Select")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY)
    g.op.Select(g.weight(g.pick(x.shape, x.shape[:1], ()), "bool", varies=0.7), *g.shuffled([x, g.peer(x)]))


@rules("Cast")
def _(g: Draw, op: str) -> None:
    g.op.Cast(x := g.x(EVERY), g.dtype(g.other_dtype(x)))


@rules("Softmax LogSoftmax")
def _(g: Draw, op: str) -> None:
    g.op[op](g.x("f", 1))


@rules("Bucketize")
def _(g: Draw, op: str) -> None:
    g.op.Bucketize(g.x("fi"), g.pick([0.0], [-1.0, 0.5, 2.0], [1.0, 1.0, 3.0]))


@rules("FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars QuantizeAndDequantizeV4")
def _(g: Draw, op: str) -> None:
    x, bounds = g.x(), g.pick((-2.1, 2.3), (0.0, 6.0), (-0.7, 0.3), (0.4, 3.0))
    limits = bounds if op.endswith("Args") else [g.fixed(each, "float32") for each in bounds]
    more = {"range_given": True} if op.startswith("Quantize") else {}
    g.op[op](x, *limits, num_bits=g.mostly(None, 4), narrow_range=g.pick(None, True), **more)


def reduce(g: Draw, op: str, x: Tensor, axes: list[int], keeps: bool) -> Tensor:
    result: Tensor = g.op[op](x, axes[0] if len(axes) == 1 and g.rarely() else axes, keep_dims=keeps or None)
    return result


@rules("Sum Mean Max Min Prod EuclideanNorm All Any")
def _(g: Draw, op: str) -> None:
    x = g.x("b" if op in ("All", "Any") else "f" if op in ("Prod", "EuclideanNorm") else "fi", 1)
    reduce(g, op, x, g.axes(x), g.flag())


@rules("ArgMax ArgMin")
def _(g: Draw, op: str) -> None:
    g.op[op](x := g.x(NUMBERS, 1), g.axis(x), output_type=g.pick(None, g.dtype("int32")))


@rules("Cumsum Cumprod")
def _(g: Draw, op: str) -> None:
    x = g.x("fi" if op == "Cumsum" else "f", 1)
    g.op[op](x, g.axis(x), exclusive=g.pick(None, True), reverse=g.pick(None, True))


@rules("TopKV2")
def _(g: Draw, op: str) -> None:
    g.op.TopKV2(x := g.x(NUMBERS, 1), g.number(1, x.shape[-1]))


@rules("SegmentSum SegmentMean SegmentMax SegmentMin SegmentProd")
def _(g: Draw, op: str) -> None:
    x, width = g.x("f", 1), g.number(1, 3)
    g.op[op](x, g.fixed([at // width for at in range(x.shape[0])], "int32"))


@rules("UnsortedSegmentSum UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 1)
    count = g.number(1, min(x.shape[0], 3))
    g.op[op](x, g.fixed([-at % count for at in range(x.shape[0])], "int32", varies=0.3), count)


def _softmax(g: Draw, x: Tensor, axis: int) -> Tensor:
    result: Tensor = g.op.Softmax(x) if axis == -1 else g.api("tf.nn").softmax(x, axis=axis)
    return result


rules |= Arithmetic(
    "AddV2 Sub Mul RealDiv Pow Sqrt Exp Tanh Erf Sigmoid Maximum Minimum Mean Sum BatchMatMulV2",
    reduce,
    _softmax,
    lambda g, x, order: g.op.Transpose(x, order),
).rules()
