"""The primitives of `jax.lax`, mostly through `jax.numpy`, which broadcasts for them."""

from typing import Any

from opdiff.fuzz.draw import NONZERO, POSITIVE, UNIT, Domain, Draw
from opdiff.fuzz.rules import geometry
from opdiff.fuzz.rules.common import EVERY, NUMBERS, Arithmetic, Rules, binary, unary
from opdiff.fuzz.rules.geometry import BOUNDS, SLOPES, resized
from opdiff.fuzz.script import Code, Tensor

rules = Rules(
    unary(
        "asinh atan cbrt ceil cos cosh erf erfc exp exp2 expm1 floor is_finite round sin sinh tanh", api="lax"
    )
    | unary("abs neg sign square", "fi", api="lax")
    | unary("log log1p sqrt rsqrt lgamma digamma", domain=POSITIVE, api="lax")
    | unary("acos asin atanh tan erf_inv", domain=UNIT, api="lax")
    | unary("acosh", domain=Domain(1.05), api="lax")
    | unary("bitwise_not", "iub", api="lax")
    | unary("clz population_count", "iu", api="lax")
    | unary(
        "relu relu6 sigmoid silu selu softplus soft_sign hard_tanh hard_swish hard_sigmoid mish", api="nn"
    )
    | binary("add multiply maximum minimum less less_equal greater greater_equal", NUMBERS)
    | binary("subtract", "fi")
    | binary("equal not_equal", EVERY)
    | binary("divide floor_divide remainder fmod", "fi", second=NONZERO)
    | binary("arctan2", second=NONZERO)
    | binary("logaddexp")
    | binary("bitwise_and bitwise_or bitwise_xor", "iub")
    | binary("left_shift right_shift", "iu", Domain(-7, 7), Domain(0, 4))
)


@rules("power")
def _(g: Draw, op: str) -> None:
    if g.flag():
        g.op.power(x := g.x(domain=POSITIVE), g.like(x, Domain(-3, 3)) if g.flag() else g.pick(0.5, -1, -2))
    else:
        g.op.power(g.x("fi", domain=Domain(-30, 30)), g.pick(2, 3, 1, 0))


@rules("leaky_relu elu")
def _(g: Draw, op: str) -> None:
    g.api("nn")[op](g.x(), g.one_of(SLOPES))


@rules("gelu")
def _(g: Draw, op: str) -> None:
    g.api("nn").gelu(g.x(), approximate=g.pick(None, False))


@rules("softmax log_softmax standardize")
def _(g: Draw, op: str) -> None:
    g.api("nn")[op](x := g.x("f", 1), axis=g.axis(x), epsilon=0.1 if op == "standardize" else None)


@rules("clip")
def _(g: Draw, op: str) -> None:
    g.op.clip(g.x("fi"), *g.one_of(BOUNDS))


@rules("where")
def _(g: Draw, op: str) -> None:
    x = g.x(NUMBERS)
    g.op.where(
        g.like(x, dtype="bool"), *g.shuffled([x, g.pick(0, 1) if g.rarely() else g.like(x, grows=False)])
    )


@rules("astype")
def _(g: Draw, op: str) -> None:
    g.op.astype(x := g.x(EVERY), g.dtype(g.other_dtype(x)))


def reduce(g: Draw, op: str, x: Tensor, axes: list[int], keeps: bool) -> Tensor:
    result: Tensor = g.op[op](x, axis=axes[0] if len(axes) == 1 else tuple(axes), keepdims=keeps or None)
    return result


@rules("sum max min all any mean prod var argmax argmin")
def _(g: Draw, op: str) -> None:
    x = g.x("b" if op in ("all", "any") else "f" if op in ("mean", "prod", "var") else "fi", 1)
    reduce(g, op, x, [g.axis(x)] if op.startswith("arg") else g.axes(x), g.flag())


@rules("cumsum cumprod cummax cummin cumlogsumexp")
def _(g: Draw, op: str) -> None:
    x = g.x("f" if op in ("cumprod", "cumlogsumexp") else "fi", 1)
    g.api("lax")[op](x, g.axis(x) % x.rank, reverse=g.pick(None, True))


@rules("sort argsort")
def _(g: Draw, op: str) -> None:
    g.op[op](x := g.x("fi", 1), axis=g.axis(x), descending=g.pick(None, True))


@rules("top_k")
def _(g: Draw, op: str) -> None:
    g.api("lax").top_k(x := g.x("fi", 1), g.number(1, x.shape[-1]))


@rules("reshape")
def _(g: Draw, op: str) -> None:
    g.op.reshape(x := g.x(EVERY), geometry.with_free_axis(g, geometry.reshaped(g, x)))


@rules("transpose")
def _(g: Draw, op: str) -> None:
    g.op.transpose(x := g.x(EVERY, 2), geometry.permutation(g, x))


@rules("squeeze expand_dims")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1, 4), op != "squeeze")
    g.require(op != "squeeze" or x.shape[axis] == 1)
    g.op[op](x, axis)


@rules("broadcast_to tile")
def _(g: Draw, op: str) -> None:
    g.op[op](x := g.x(EVERY, 1), geometry.repeats(g, x) if op == "tile" else geometry.expanded(g, x))


@rules("concatenate")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    g.op.concatenate(geometry.joined(g, x, axis), axis)


@rules("stack")
def _(g: Draw, op: str) -> None:
    g.op.stack([x := g.x(EVERY, 0, 4), g.peer(x)], g.axis(x, 1))


@rules("split")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    g.api("lax").split(x, geometry.parts(g, x.shape[axis]), axis % x.rank)


@rules("slice")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 1)
    g.write(op, f"{x}[{geometry.subscript(g, x)}]", x)


@rules("flip roll repeat")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 1)
    g.op[op](x, *[g.pick(2, 1, 3)] * (op != "flip"), axis=g.axis(x))


@rules("tril triu diagonal")
def _(g: Draw, op: str) -> None:
    g.op[op](g.x(NUMBERS, 2), g.pick(0, 1, -1))


@rules("pad")
def _(g: Draw, op: str) -> None:
    x, mode = g.x(NUMBERS, 1), g.mostly("constant", "reflect", "edge", "interior")
    pairs = geometry.padding(g, x.shape, mirrors=mode == "reflect")
    if mode == "interior":
        g.api("lax").pad(x, g.fixed(g.pick(0, 3), x.dtype), [(*each, g.mostly(0, 1)) for each in pairs])
    else:
        g.op.pad(x, pairs, mode=mode)


@rules("take take_along_axis")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(NUMBERS, 1))
    shape = g.pick([2], [], [2, 2]) if op == "take" else resized(x.shape, axis, g.number(1, 3))
    g.op[op](x, g.indices(shape, x.shape[axis], "int32", negative=g.rarely()), axis=axis)


@rules("dynamic_slice_in_dim dynamic_update_slice_in_dim")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(NUMBERS, 1)) % x.rank
    size = g.number(1, x.shape[axis])
    start = g.indices([], x.shape[axis] - size + 1, "int32")
    operands = (g.peer(x, resized(x.shape, axis, size)), start) if "update" in op else (start, size)
    g.api("lax")[op](x, *operands, axis)


@rules("scatter")
def _(g: Draw, op: str) -> None:
    x, way = g.x("fi", 1), g.pick("set", "add", "multiply", "max", "min")
    axis = g.axis(x) % x.rank
    places = g.fixed(geometry.distinct(g, x.shape[axis]), "int32", varies=0.3)
    values = g.peer(x, g.mostly(resized(x.shape, axis, places.shape[0]), []))
    g.write(op, f"{x}.at[{':, ' * axis}{places}].{way}({values})", x, places, values)


@rules("one_hot")
def _(g: Draw, op: str) -> None:
    g.api("nn").one_hot(x := g.x("i", 0, 3), g.number(2, 8), axis=g.axis(x, 1))


@rules("matmul")
def _(g: Draw, op: str) -> None:
    g.op.matmul(x := g.x("fi", 1), geometry.factor(g, x))


@rules("einsum")
def _(g: Draw, op: str) -> None:
    equation, operands = geometry.einsum(g, g.x("f", 1, 4))
    g.op.einsum(equation, *operands)


@rules("tensordot")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 1, 4)
    own = g.shuffled(range(x.rank))[: g.number(1, min(x.rank, 2))]
    order = g.shuffled(range(len(own) + 1))
    sizes = [*(x.shape[axis] for axis in own), g.number(1, 3)]
    other = g.weight([sizes[at] for at in order], x.dtype, varies=0.4)
    g.op.tensordot(x, other, (own, [order.index(at) for at in range(len(own))]))


@rules("conv_general_dilated")
def _(g: Draw, op: str) -> None:
    x, last = g.x("f", 3, 4), not g.flag()
    axes, channels = "HW"[: x.rank - 2], x.shape[-1 if last else 1]
    window = geometry.window(g, x.shape[1:-1] if last else x.shape[2:])
    groups = geometry.divisor(g, channels) if g.rarely() else 1
    shape = [channels // groups, groups * g.number(1, 3)]
    weight = g.weight([*window.kernel, *shape] if last else [*shape[::-1], *window.kernel], x.dtype)
    layout = (f"N{axes}C", f"{axes}IO", f"N{axes}C") if last else None
    padding: Any = g.pick("VALID", "SAME", list(zip(window.before, window.after, strict=True)))
    spread = [2] * len(axes) if isinstance(padding, list) and g.flag() else None
    more = {"lhs_dilation": spread, "rhs_dilation": window.dilations if max(window.dilations) > 1 else None}
    g.api("lax")[op](
        x, weight, window.strides, padding, dimension_numbers=layout, feature_group_count=groups, **more
    )


@rules("reduce_window")
def _(g: Draw, op: str) -> None:
    window = geometry.window(g, (x := g.x("f", 3, 4)).shape[1:-1], dilates=False)
    start, way = g.pick(("-jnp.inf", "max"), ("0.0", "add"), ("jnp.inf", "min"))
    sizes = ((1, *each, 1) for each in (window.kernel, window.strides))
    g.api("lax")[op](x, Code(start), Code(f"lax.{way}"), *sizes, g.pick("VALID", "SAME"))


@rules("resize")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4)
    sizes = [g.mostly(2 * size, g.number(1, 9)) for size in x.shape[1:3]]
    g.api("jax.image").resize(x, (x.shape[0], *sizes, x.shape[3]), g.pick("nearest", "linear"))


rules |= Arithmetic(
    "add subtract multiply divide power lax.sqrt lax.exp lax.tanh lax.erf nn.sigmoid "
    "maximum minimum mean sum matmul",
    reduce,
    lambda g, x, axis: g.api("nn").softmax(x, axis=axis),
    lambda g, x, order: g.op.transpose(x, order),
).rules()
