"""Arithmetic, activations, casts and reductions."""

from opdiff.fuzz.draw import ANY, NONZERO, POSITIVE, UNIT, Domain, Draw
from opdiff.fuzz.rules.common import EVERY, NUMBERS, Arithmetic, Rules, binary, unary
from opdiff.fuzz.rules.geometry import BOUNDS, SLOPES
from opdiff.fuzz.script import Tensor

rules = Rules(
    unary("asinh atan ceil cos cosh erf erfc exp exp2 expm1 floor frac isfinite isinf isnan nan_to_num")
    | unary("sigmoid sin sinc sinh tanh trunc")
    | unary("hardsigmoid hardswish logsigmoid mish relu6 selu silu softsign tanhshrink", api="F")
    | unary("abs sign", NUMBERS)
    | unary("neg relu square", "fi")
    | unary("log log10 log1p log2 rsqrt sqrt", domain=POSITIVE)
    | unary("acos asin atanh tan", domain=UNIT)
    | unary("logit", domain=Domain(0.02, 0.98))
    | unary("acosh", domain=Domain(1.05))
    | unary("reciprocal", domain=NONZERO)
    | unary("bitwise_not", "iub")
    | unary("clone logical_not zeros_like", EVERY)
    | binary("maximum minimum", NUMBERS)
    | binary("copysign fmax fmin hypot logaddexp")
    | binary("atan2", second=NONZERO)
    | binary("xlogy", second=POSITIVE)
    | binary("logical_and logical_or logical_xor", EVERY)
    | binary("bitwise_and bitwise_or bitwise_xor", "iub")
    | binary("bitwise_left_shift bitwise_right_shift", "iu", Domain(-7, 7), Domain(0, 4))
)


def _second(g: Draw, x: Tensor, domain: Domain = ANY) -> Tensor | float:
    """A tensor, now and then of another dtype, or a Python number."""
    if g.rarely():
        return g.pick(2, 1, -1, 0.5, 3, *[0] * (domain is ANY))
    return g.like(x, domain, dtype=g.mostly(x.dtype, x.dtype, x.dtype, "float32", "int32"))


@rules("add sub rsub")
def _(g: Draw, op: str) -> None:
    g.op[op](x := g.x("fi"), _second(g, x), alpha=g.mostly(None, None, 2, -1))


@rules("mul eq ne lt le gt ge")
def _(g: Draw, op: str) -> None:
    g.op[op](x := g.x(NUMBERS), _second(g, x))


@rules("div floor_divide fmod remainder")
def _(g: Draw, op: str) -> None:
    x = g.x("fi")
    g.op[op](
        x, _second(g, x, NONZERO), rounding_mode=g.mostly(None, "floor", "trunc") if op == "div" else None
    )


@rules("pow")
def _(g: Draw, op: str) -> None:
    if g.flag():
        g.op.pow(
            x := g.x(domain=POSITIVE), g.like(x, Domain(-3, 3)) if g.flag() else g.pick(0.5, -1, -0.5, 1.5)
        )
    else:
        g.op.pow(g.x("fi", domain=Domain(-30, 30)), g.pick(2, 3, 1, 0))


@rules("addcmul addcdiv lerp")
def _(g: Draw, op: str) -> None:
    x = g.x()
    value = None if op == "lerp" else g.pick(None, 0.5)
    g.op[op](x, g.like(x), g.like(x, NONZERO, grows=False), value=value)


@rules("round")
def _(g: Draw, op: str) -> None:
    g.op.round(g.x(), decimals=g.mostly(None, 1))


@rules("leaky_relu elu celu hardshrink softshrink softplus")
def _(g: Draw, op: str) -> None:
    slopes = SLOPES if op in ("leaky_relu", "elu") else SLOPES[:4]
    g.api("F")[op](g.x(), *[g.one_of(slopes)][: g.flag()])


@rules("gelu")
def _(g: Draw, op: str) -> None:
    g.api("F").gelu(g.x(), approximate=g.pick(None, "tanh"))


@rules("threshold hardtanh")
def _(g: Draw, op: str) -> None:
    g.api("F")[op](g.x(), *map(float, g.one_of(BOUNDS)))


@rules("prelu")
def _(g: Draw, op: str) -> None:
    g.api("F").prelu(x := g.x("f", 2), g.weight([g.pick(x.shape[1], 1)], x.dtype))


@rules("glu")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 1)
    g.api("F").glu(x, g.one_of([at for at, size in enumerate(x.shape) if size % 2 == 0]))


@rules("clamp")
def _(g: Draw, op: str) -> None:
    x, (low, high) = g.x("fi"), g.one_of(BOUNDS)
    if g.rarely():
        g.op.clamp(x, **{g.pick("min", "max"): g.like(x)})
    else:
        g.op.clamp(x, *g.mostly((low, high), (low, None), (None, high)))


@rules("where masked_fill")
def _(g: Draw, op: str) -> None:
    mask = g.like(x := g.x(NUMBERS), dtype="bool", grows=op == "where")
    if op == "where":
        g.op.where(mask, *g.shuffled([x, g.pick(0, 1) if g.rarely() else g.like(x, grows=False)]))
    else:
        g.op.masked_fill(x, mask, g.pick(0, 3))


@rules("to")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY)
    g.write(op, f"{x}.to({g.dtype(g.other_dtype(x))})", x)


@rules("softmax log_softmax cumsum cumprod logcumsumexp")
def _(g: Draw, op: str) -> None:
    g.op[op](x := g.x(EVERY if op == "cumsum" else "f", 1), g.axis(x))


def reduce(g: Draw, op: str, x: Tensor, axes: list[int], keeps: bool, **more: object) -> Tensor:
    result: Tensor = g.op[op](x, dim=axes[0] if len(axes) == 1 else axes, keepdim=keeps or None, **more)
    return result


@rules("sum amax amin all any mean nansum nanmean logsumexp")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY if op in ("sum", "amax", "amin", "all", "any") else "f", 1)
    g.op[op](x) if op != "logsumexp" and g.rarely() else reduce(g, op, x, g.axes(x), g.flag())


@rules("var std")
def _(g: Draw, op: str) -> None:
    reduce(g, op, x := g.x("f", 1), g.axes(x), g.flag(), correction=g.pick(None, 0))


@rules("vector_norm")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 1)
    g.api("torch.linalg").vector_norm(x, g.pick(2, 1, 3), dim=g.axes(x), keepdim=g.pick(None, True))


@rules("prod max min argmax argmin")
def _(g: Draw, op: str) -> None:
    reduce(g, op, x := g.x("f" if op == "prod" else NUMBERS, 1), [g.axis(x)], g.flag())


@rules("count_nonzero")
def _(g: Draw, op: str) -> None:
    g.op.count_nonzero(x := g.x("iub", 1), g.axis(x))


@rules("topk sort median kthvalue cummax cummin")
def _(g: Draw, op: str) -> None:
    """The indices of ties are open, so only the values go on."""
    axis = g.axis(x := g.x(NUMBERS, 1))
    count = f"{g.number(1, x.shape[axis])}, " * (op in ("topk", "kthvalue"))
    flag = {"topk": ", largest=False", "sort": ", descending=True"}.get(op, "") * g.flag()
    g.write(op, f"torch.{op}({x}, {count}dim={axis}{flag}).values", x)


@rules("bucketize")
def _(g: Draw, op: str) -> None:
    g.op.bucketize(x := g.x("fi", 1), g.fixed([-1, 0, 0, 2], x.dtype), right=g.pick(None, True))


rules |= Arithmetic(
    "add sub mul div pow sqrt exp tanh erf sigmoid maximum minimum mean sum matmul",
    reduce,
    lambda g, x, axis: g.op.softmax(x, axis),
    lambda g, x, order: g.op.permute(x, order),
).rules()
