"""Operators that move elements."""

import math

from opdiff.fuzz.draw import Draw
from opdiff.fuzz.rules import geometry
from opdiff.fuzz.rules.common import EVERY, NUMBERS, Rules
from opdiff.fuzz.rules.geometry import resized

rules = Rules()


@rules("reshape")
def _(g: Draw, op: str) -> None:
    g.op.reshape(x := g.x(EVERY), geometry.with_free_axis(g, geometry.reshaped(g, x)))


@rules("permute")
def _(g: Draw, op: str) -> None:
    g.op.permute(x := g.x(EVERY, 2), geometry.permutation(g, x))


@rules("transpose flatten")
def _(g: Draw, op: str) -> None:
    first, second = sorted(g.shuffled(range((x := g.x(EVERY, 2)).rank))[:2])
    g.op[op](x, first, second - x.rank * g.flag())


@rules("diagonal")
def _(g: Draw, op: str) -> None:
    x = g.x(NUMBERS, 2)
    g.op.diagonal(x, g.pick(0, 1, -1), *g.shuffled(range(x.rank))[:2])


@rules("diag_embed tril triu")
def _(g: Draw, op: str) -> None:
    g.op[op](g.x(NUMBERS, 1 if op == "diag_embed" else 2, 4), g.pick(0, 1, -1))


@rules("squeeze unsqueeze unbind")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1, 4), op == "unsqueeze")
    g.require(op == "unsqueeze" or x.shape[axis] <= (4 if op == "unbind" else 1))
    g.op[op](x, axis)


@rules("expand repeat")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 1)
    sizes = geometry.expanded(g, x) if op == "expand" else [*[2] * g.rarely(), *geometry.repeats(g, x)]
    g.write(op, f"{x}.{op}({sizes})", x)


@rules("repeat_interleave")
def _(g: Draw, op: str) -> None:
    g.op[op](x := g.x(EVERY, 1), g.number(2, 3), dim=g.mostly(g.axis(x), None))


@rules("cat")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    g.op.cat(geometry.joined(g, x, axis), axis)


@rules("stack")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 0, 4)
    g.op.stack(g.shuffled([x, *(g.peer(x) for _ in range(g.mostly(1, 2, 0)))]), g.axis(x, 1))


@rules("split chunk tensor_split")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    g.op[op](x, geometry.parts(g, x.shape[axis]) if op == "split" else g.number(2, 3), axis)


@rules("slice")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 1)
    g.write(op, f"{x}[{geometry.subscript(g, x, backwards=False)}]", x)


@rules("narrow select")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    start = g.number(0, x.shape[axis] - 1)
    length = [g.number(1, x.shape[axis] - start)] if op == "narrow" else []
    g.op[op](x, axis, start - x.shape[axis] * g.rarely(), *length)


@rules("slice_scatter select_scatter")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(NUMBERS, 1))
    start, end, step = geometry.stretch(g, x.shape[axis], backwards=False)
    if op == "select_scatter":
        g.op[op](x, g.peer(x, x.value.take(0, axis).shape), axis, start)
    else:
        size = len(range(x.shape[axis])[start:end:step])
        g.op[op](x, g.peer(x, resized(x.shape, axis, size)), axis, start, end, step)


@rules("unfold")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(NUMBERS, 1, 4))
    g.write(op, f"{x}.unfold({axis}, {g.number(1, min(x.shape[axis], 3))}, {g.number(1, 2)})", x)


@rules("flip roll")
def _(g: Draw, op: str) -> None:
    axes = g.axes(x := g.x(EVERY, 1))
    g.op[op](x, *[[g.pick(1, -1, 2, 9) for _ in axes]] * (op == "roll"), axes)


@rules("rot90")
def _(g: Draw, op: str) -> None:
    g.op.rot90(x := g.x(NUMBERS, 2), g.pick(1, 2, -1), g.shuffled(range(x.rank))[:2])


@rules("diff")
def _(g: Draw, op: str) -> None:
    g.op.diff(x := g.x("fi", 1), dim=g.axis(x))


@rules("pad")
def _(g: Draw, op: str) -> None:
    mode = g.mostly(None, "reflect", "replicate", "circular")
    x = g.x(NUMBERS, 1) if mode is None else g.x("f", 3)
    sizes = x.shape[2:] if mode else x.shape[-g.number(1, x.rank) :]
    pairs = geometry.padding(g, sizes, mirrors=mode in ("reflect", "circular"))
    value = None if mode else g.pick(None, 1, 3)
    g.api("F").pad(x, [each for pair in pairs[::-1] for each in pair], mode=mode, value=value)


@rules("index")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 1)
    axes, shape = g.shuffled(range(x.rank))[: g.mostly(1, 2)], g.pick([2], [3], [2, 2])
    places = {axis: g.indices(shape, x.shape[axis], negative=g.rarely()) for axis in axes}
    items = (str(places.get(axis, ":")) for axis in range(max(axes) + 1))
    g.write(op, f"{x}[{', '.join(items)}]", x, *places.values())


@rules("index_select")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    g.op.index_select(x, axis, g.indices([g.number(1, 4)], x.shape[axis], g.mostly("int64", "int32")))


@rules("gather take_along_dim")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    places = g.indices(resized(x.shape, axis, g.number(1, 3)), x.shape[axis])
    g.op.gather(x, axis, places) if op == "gather" else g.op[op](x, places, axis)


@rules("embedding")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 2, 2)
    g.api("F").embedding(g.indices(g.pick([3], [2, 2]), x.shape[0]), x)


@rules("scatter scatter_add scatter_reduce")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x("fi", 1))
    if op == "scatter":
        places = g.fixed(geometry.distinct_along(g, x, axis), "int64", varies=0.3)
    else:
        places = g.indices(resized(x.shape, axis, g.number(1, 3)), x.shape[axis])
    reduces = op == "scatter_reduce"
    more = (
        {"reduce": g.pick("sum", "prod", "amax", "amin"), "include_self": g.pick(None, False)}
        if reduces
        else {}
    )
    g.op[op](x, axis, places, g.peer(x, places.shape), **more)


@rules("index_add index_copy index_fill")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x("fi", 1))
    places = g.fixed(geometry.distinct(g, x.shape[axis]), "int64", varies=0.3)
    g.op[op](x, axis, places, 3 if op == "index_fill" else g.peer(x, resized(x.shape, axis, places.shape[0])))


@rules("index_put")
def _(g: Draw, op: str) -> None:
    x = g.x("fi", 1)
    places = g.fixed(geometry.distinct(g, x.shape[0]), "int64", varies=0.3)
    values = g.peer(x, g.pick([places.shape[0], *x.shape[1:]], x.shape[1:], []))
    g.op.index_put(x, [places], values, accumulate=g.pick(None, True))


@rules("pixel_shuffle pixel_unshuffle channel_shuffle")
def _(g: Draw, op: str) -> None:
    x = g.x("f", 4, 4)
    sizes = {"pixel_shuffle": x.shape[1] / 2, "pixel_unshuffle": math.gcd(*x.shape[2:])}
    g.require(sizes.get(op, x.shape[1]) % 2 == 0)
    g.api("F")[op](x, 2)


@rules("arange full_like")
def _(g: Draw, op: str) -> None:
    x, start, step = g.x("fi", 1), g.pick(0, 1, -3), g.pick(1, 2, -1)
    made = g.op.arange(start, start + step * x.shape[-1], step) if op == "arange" else g.op.full_like(x, step)
    g.op[g.pick("add", "mul")](x, made)
