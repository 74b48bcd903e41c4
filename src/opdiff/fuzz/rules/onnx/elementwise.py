"""Arithmetic, activations, casts and reductions."""

from typing import Any

from opdiff.fuzz.draw import NONZERO, POSITIVE, UNIT, Domain, Draw
from opdiff.fuzz.rules.common import EVERY, NUMBERS, Arithmetic, Rules, binary, unary
from opdiff.fuzz.rules.geometry import BOUNDS, SLOPES
from opdiff.fuzz.script import Tensor

rules = Rules(
    unary("Atan Asinh Ceil Cos Cosh Erf Exp Floor HardSwish IsNaN Mish Round Sigmoid Sin Sinh")
    | unary("Softplus Softsign Tanh")
    | unary("Abs Sign", NUMBERS)
    | unary("Neg Relu", "fi")
    | unary("Log Sqrt", domain=POSITIVE)
    | unary("Acos Asin Atanh Tan", domain=UNIT)
    | unary("Acosh", domain=Domain(1.05))
    | unary("Reciprocal", domain=NONZERO)
    | unary("Not", "b")
    | unary("BitwiseNot", "iu")
    | unary("Identity", EVERY)
    | unary("Dropout")
    | binary("Add Mul Less LessOrEqual Greater GreaterOrEqual", NUMBERS)
    | binary("Sub", "fi")
    | binary("Equal", EVERY)
    | binary("Div", NUMBERS, second=NONZERO)
    | binary("And Or Xor", "b")
    | binary("BitwiseAnd BitwiseOr BitwiseXor", "iu")
)


@rules("Max Min Sum Mean")
def _(g: Draw, op: str) -> None:
    x = g.x(NUMBERS)
    g.op[op](*g.shuffled([x, *(g.like(x, grows=not at) for at in range(g.mostly(1, 2, 0)))]))


@rules("Pow")
def _(g: Draw, op: str) -> None:
    if g.flag():
        g.op.Pow(x := g.x(domain=POSITIVE), g.like(x, Domain(-3, 3)))
    else:
        x = g.x("fi", domain=Domain(-30, 30))
        g.op.Pow(x, g.fixed(g.pick(2, 3, 1, 0), g.mostly(x.dtype, "int64", "float32")))


@rules("Mod")
def _(g: Draw, op: str) -> None:
    x = g.x(NUMBERS)
    g.op.Mod(x, g.like(x, NONZERO), fmod=1 if x.value.dtype.kind == "f" else g.pick(None, 1))


@rules("BitShift")
def _(g: Draw, op: str) -> None:
    x = g.x("u", domain=Domain(0, 15))
    g.op.BitShift(x, g.like(x, Domain(0, 4)), direction=g.pick("RIGHT", "LEFT"))


@rules("LeakyRelu Elu Celu ThresholdedRelu Swish")
def _(g: Draw, op: str) -> None:
    g.op[op](g.x(), alpha=g.pick(None, *filter(None, SLOPES)))


@rules("HardSigmoid Selu Shrink")
def _(g: Draw, op: str) -> None:
    names = {"HardSigmoid": ("alpha", "beta"), "Selu": ("alpha", "gamma"), "Shrink": ("lambd", "bias")}[op]
    g.op[op](g.x(), **{name: g.pick(None, 1 / 6, 0.5, 2.0) for name in names})


@rules("Gelu")
def _(g: Draw, op: str) -> None:
    g.op.Gelu(g.x(), approximate=g.pick(None, "tanh"))


@rules("IsInf")
def _(g: Draw, op: str) -> None:
    g.op.IsInf(g.x(), detect_negative=g.pick(None, 0))


@rules("PRelu")
def _(g: Draw, op: str) -> None:
    g.op.PRelu(x := g.x("fi"), g.like(x, grows=False))


@rules("Clip")
def _(g: Draw, op: str) -> None:
    x = g.x("fi")
    g.op.Clip(x, *(None if g.rarely() else g.fixed(each, x.dtype, varies=0.1) for each in g.one_of(BOUNDS)))


@rules("Where")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY)
    g.op.Where(g.like(x, dtype="bool"), *g.shuffled([x, g.like(x, grows=False)]))


@rules("Cast CastLike")
def _(g: Draw, op: str) -> None:
    dtype = g.other_dtype(x := g.x(EVERY))
    g.op.Cast(x, to=g.dtype(dtype)) if op == "Cast" else g.op.CastLike(x, g.fixed(0, dtype))


@rules("Softmax LogSoftmax Hardmax")
def _(g: Draw, op: str) -> None:
    g.op[op](x := g.x("f", 1), axis=g.pick(None, g.axis(x), g.axis(x)))


def reduce(g: Draw, op: str, x: Tensor, axes: list[int] | None, keeps: bool, **more: Any) -> Tensor:
    as_input = g.theme.opset >= 18 or op == "ReduceSum"
    operands, named = ([axes], {}) if as_input and axes else ([], {"axes": axes})
    result: Tensor = g.op[op](x, *operands, keepdims=None if keeps else 0, **named, **more)
    return result


@rules("ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd ReduceL1 ReduceL2 ReduceSumSquare")
def _(g: Draw, op: str) -> None:
    x = g.x("f" if op in ("ReduceMean", "ReduceL2", "ReduceProd") else NUMBERS, 1)
    if g.rarely():
        reduce(g, op, x, None, g.flag(), noop_with_empty_axes=g.pick(None, 1))
    else:
        reduce(g, op, x, g.axes(x), g.flag())


@rules("ReduceLogSum ReduceLogSumExp")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 1, domain=POSITIVE if op == "ReduceLogSum" else Domain(-10, 10))
    reduce(g, op, x, g.axes(x), g.flag())


@rules("ArgMax ArgMin")
def _(g: Draw, op: str) -> None:
    g.op[op](
        x := g.x(NUMBERS, 1), axis=g.axis(x), keepdims=g.pick(None, 0), select_last_index=g.pick(None, 1)
    )


@rules("CumSum")
def _(g: Draw, op: str) -> None:
    g.op.CumSum(x := g.x(NUMBERS, 1), g.axis(x), exclusive=g.pick(None, 1), reverse=g.pick(None, 1))


@rules("TopK")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(NUMBERS, 1))
    g.op.TopK(x, [g.number(1, x.shape[axis])], axis=axis, largest=g.pick(None, 0), outputs=2)


rules |= Arithmetic(
    "Add Sub Mul Div Pow Sqrt Exp Tanh Erf Sigmoid Max Min ReduceMean ReduceSum MatMul",
    reduce,
    lambda g, x, axis: g.op.Softmax(x, axis=axis),
    lambda g, x, order: g.op.Transpose(x, perm=order),
).rules()
