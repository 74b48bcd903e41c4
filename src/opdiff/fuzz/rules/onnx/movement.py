"""Operators that move elements, and those that make tensors from shapes."""

import numpy as np

from opdiff.fuzz.draw import Draw
from opdiff.fuzz.rules import geometry
from opdiff.fuzz.rules.common import EVERY, NUMBERS, Rules, unary
from opdiff.fuzz.rules.geometry import resized
from opdiff.fuzz.script import Code

rules = Rules(unary("Size", EVERY))


@rules("Reshape")
def _(g: Draw, op: str) -> None:
    shape = geometry.with_free_axis(g, geometry.reshaped(g, x := g.x(EVERY)))
    copied = g.rarely() and shape[:1] == list(x.shape[:1])
    g.op.Reshape(x, [0, *shape[1:]] if copied else shape)


@rules("Transpose")
def _(g: Draw, op: str) -> None:
    g.op.Transpose(x := g.x(EVERY, 2), perm=None if g.rarely() else geometry.permutation(g, x))


@rules("Flatten")
def _(g: Draw, op: str) -> None:
    g.op.Flatten(x := g.x(EVERY, 1), axis=g.pick(None, g.axis(x), x.rank))


@rules("Squeeze")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 1)
    axis = g.one_of([at for at, size in enumerate(x.shape) if size == 1])
    g.op.Squeeze(x, g.pick([axis], [axis - x.rank], None))


@rules("Unsqueeze")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 0, 4)
    g.op.Unsqueeze(x, g.shuffled(range(x.rank + 2))[:2] if g.rarely() else [g.axis(x, 1)])


@rules("Expand")
def _(g: Draw, op: str) -> None:
    shape = geometry.expanded(g, x := g.x(EVERY, 1))
    g.op.Expand(x, [1 if g.rarely() else size for size in shape][g.rarely() :] or [1])


@rules("Tile")
def _(g: Draw, op: str) -> None:
    g.op.Tile(x := g.x(EVERY, 1), geometry.repeats(g, x))


@rules("Concat")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    g.op.Concat(*geometry.joined(g, x, axis), axis=axis)


@rules("Split")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    g.require(x.shape[axis] > 1)
    if g.rarely():
        g.op.Split(x, axis=axis, num_outputs=2, outputs=2)
    else:
        g.op.Split(x, sizes := geometry.parts(g, x.shape[axis]), axis=axis, outputs=len(sizes))


@rules("Slice")
def _(g: Draw, op: str) -> None:
    axes = g.axes(x := g.x(EVERY, 1))
    starts, ends, steps = map(list, zip(*(geometry.stretch(g, x.shape[axis]) for axis in axes), strict=True))
    g.op.Slice(x, starts, ends, axes, *[steps][: set(steps) != {1} or g.flag()])


@rules("Pad")
def _(g: Draw, op: str) -> None:
    x, mode = g.x(NUMBERS, 1), g.mostly(None, "reflect", "edge", *["wrap"] * (g.theme.opset >= 19))
    kept = 0 if g.flag() else min(2, x.rank - 1)
    pairs = [(0, 0)] * kept + geometry.padding(g, x.shape[kept:], mirrors=mode == "reflect")
    value = g.fixed(g.pick(0, 1, 3), x.dtype, varies=0.1) if mode is None and g.flag() else None
    g.op.Pad(x, [pair[side] for side in (0, 1) for pair in pairs], value, mode=mode)


@rules("Gather")
def _(g: Draw, op: str) -> None:
    axis, shape = g.axis(x := g.x(EVERY, 1)), g.pick([], [1], [3], [2, 2])
    g.op.Gather(x, g.indices(shape, x.shape[axis], g.mostly("int64", "int32"), negative=g.flag()), axis=axis)


@rules("GatherElements")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    places = g.indices(resized(x.shape, axis, g.number(1, 3)), x.shape[axis], negative=g.flag())
    g.op.GatherElements(x, places, axis=axis)


@rules("GatherND")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 1)
    batch = g.number(0, min(x.rank - 1, 1))
    depth = g.number(1, x.rank - batch)
    size = min(x.shape[batch : batch + depth])
    places = g.indices([*x.shape[:batch], g.number(1, 3), depth], size, negative=g.rarely())
    g.op.GatherND(x, places, batch_dims=batch or None)


@rules("ScatterElements")
def _(g: Draw, op: str) -> None:
    axis, way = g.axis(x := g.x(NUMBERS, 1)), g.pick(None, "add", "mul", "max", "min")
    g.require(way is None or g.theme.opset >= 18)
    if way:
        places = g.indices(resized(x.shape, axis, g.number(1, 3)), x.shape[axis], negative=g.rarely())
    else:
        places = g.fixed(geometry.distinct_along(g, x, axis), "int64", varies=0.3)
    g.op.ScatterElements(x, places, g.peer(x, places.shape), axis=axis, reduction=way)


@rules("ScatterND")
def _(g: Draw, op: str) -> None:
    x, way = g.x(NUMBERS, 1), g.pick(None, "add", "mul", "max", "min")
    g.require(way is None or g.theme.opset >= 18)
    if way:
        depth = g.number(1, x.rank)
        places = g.indices([g.number(1, 3), depth], min(x.shape[:depth]), negative=g.rarely())
    else:
        places = g.fixed([[each] for each in geometry.distinct(g, x.shape[0])], "int64", varies=0.3)
    g.op.ScatterND(x, places, g.peer(x, [places.shape[0], *x.shape[places.shape[1] :]]), reduction=way)


@rules("DepthToSpace")
def _(g: Draw, op: str) -> None:
    x = g.x(NUMBERS, 4, 4)
    g.op.DepthToSpace(x, blocksize=1 if x.shape[1] % 4 else 2, mode=g.pick(None, "CRD"))


@rules("SpaceToDepth")
def _(g: Draw, op: str) -> None:
    x = g.x(NUMBERS, 4, 4)
    g.op.SpaceToDepth(x, blocksize=max(each for each in (1, 2, 3) if not np.any(np.mod(x.shape[2:], each))))


@rules("Trilu")
def _(g: Draw, op: str) -> None:
    g.op.Trilu(g.x(EVERY, 2), g.pick(None, 1, -1, 9), upper=g.pick(None, 0))


@rules("ReverseSequence")
def _(g: Draw, op: str) -> None:
    x, batch = g.x(NUMBERS, 2), g.pick(1, 0)
    lengths = g.fixed([g.number(1, x.shape[1 - batch]) for _ in range(x.shape[batch])], "int64", varies=0.3)
    g.op.ReverseSequence(x, lengths, batch_axis=batch, time_axis=1 - batch)


@rules("CenterCropPad")
def _(g: Draw, op: str) -> None:
    axes = g.axes(x := g.x(NUMBERS, 1))
    g.op.CenterCropPad(x, [g.number(1, 6) for _ in axes], axes=axes)


@rules("OneHot")
def _(g: Draw, op: str) -> None:
    x = g.x("i", 1, 3)
    g.op.OneHot(x, g.number(2, 8), g.fixed(g.pick([0, 1], [-1, 2]), "float32"), axis=g.axis(x, 1))


@rules("Shape")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 1)
    shape = g.op.Shape(x, start=g.mostly(None, g.axis(x)))
    way = g.pick(None, "ConstantOfShape", "Reshape", "Expand")
    if way == "ConstantOfShape":
        g.op.Add(x, g.op.ConstantOfShape(shape, value=Code(f'np.array([{g.pick(1, 0)}], "{x.dtype}")')))
    elif way:
        g.op[way](g.peer(x, [shape.value.prod().item()] if way == "Reshape" else [1]), shape)


@rules("Range")
def _(g: Draw, op: str) -> None:
    x = g.x("fi", 1)
    start, step = g.pick(0, 1, -3), g.pick(1, 2, -1)
    bounds = (start, start + step * x.shape[-1], step)
    g.op.Add(x, g.op.Range(*(g.fixed(each, x.dtype) for each in bounds)))


@rules("EyeLike")
def _(g: Draw, op: str) -> None:
    g.op.EyeLike(g.x(NUMBERS, 2, 2), k=g.pick(None, 1, -1))


@rules("NonZero")
def _(g: Draw, op: str) -> None:
    g.final(g.op.NonZero(g.x("iub", 1)))


@rules("Unique")
def _(g: Draw, op: str) -> None:
    g.final(g.op.Unique(g.x("iu", 1), outputs=g.pick(1, 4)))


@rules("Compress")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    g.final(g.op.Compress(x, g.weight([x.shape[axis]], "bool"), axis=axis))
