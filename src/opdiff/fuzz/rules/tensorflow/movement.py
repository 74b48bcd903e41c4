"""Operators that move elements, and those that make tensors from shapes."""

import math

from opdiff.fuzz.draw import Draw
from opdiff.fuzz.rules import geometry
from opdiff.fuzz.rules.common import EVERY, NUMBERS, Rules

rules = Rules()


@rules("Reshape")
def _(g: Draw, op: str) -> None:
    g.op.Reshape(x := g.x(EVERY), geometry.with_free_axis(g, geometry.reshaped(g, x)))


@rules("Transpose")
def _(g: Draw, op: str) -> None:
    g.op.Transpose(x := g.x(EVERY, 2), geometry.permutation(g, x))


@rules("Squeeze")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 1)
    axis = g.one_of([at for at, size in enumerate(x.shape) if size == 1])
    g.op.Squeeze(x, axis=g.pick([axis], [axis - x.rank], None))


@rules("ExpandDims")
def _(g: Draw, op: str) -> None:
    g.op.ExpandDims(x := g.x(EVERY, 0, 4), g.axis(x, 1))


@rules("BroadcastTo")
def _(g: Draw, op: str) -> None:
    g.op.BroadcastTo(x := g.x(EVERY, 1), geometry.expanded(g, x))


@rules("Tile")
def _(g: Draw, op: str) -> None:
    g.op.Tile(x := g.x(EVERY, 1), geometry.repeats(g, x))


@rules("ConcatV2")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    g.require(len(operands := geometry.joined(g, x, axis)) > 1)
    g.op.ConcatV2(operands, axis)


@rules("Pack")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 0, 4)
    g.op.Pack(g.shuffled([x, *(g.peer(x) for _ in range(g.mostly(1, 2, 0)))]), axis=g.axis(x, 1))


@rules("Unpack")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    g.require(x.shape[axis] <= 4)
    g.op.Unpack(x, x.shape[axis], axis=axis)


@rules("Split")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    g.require((count := geometry.divisor(g, x.shape[axis])) <= 4)
    g.op.Split(axis, x, count)


@rules("SplitV")
def _(g: Draw, op: str) -> None:
    axis = g.axis(x := g.x(EVERY, 1))
    sizes = geometry.with_free_axis(g, geometry.parts(g, x.shape[axis]))
    g.op.SplitV(x, sizes, axis, len(sizes))


@rules("Slice")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 1)
    starts = [g.number(0, size - 1) if g.flag() else 0 for size in x.shape]
    g.op.Slice(
        x, starts, [g.mostly(n - at, -1, g.number(1, n - at)) for at, n in zip(starts, x.shape, strict=True)]
    )


@rules("StridedSlice")
def _(g: Draw, op: str) -> None:
    x = g.x(EVERY, 1)
    g.write(op, f"{x}[{geometry.subscript(g, x)}]", x)


@rules("Pad PadV2 MirrorPad")
def _(g: Draw, op: str) -> None:
    x = g.x(NUMBERS, 1)
    pairs = [list(each) for each in geometry.padding(g, x.shape, mirrors=op == "MirrorPad")]
    if x.rank == 4 and not g.flag():
        pairs[0] = pairs[3] = [0, 0]
    if op == "MirrorPad":
        g.op.MirrorPad(x, pairs, g.pick("REFLECT", "SYMMETRIC"))
    else:
        g.op[op](x, pairs, *([g.fixed(g.pick(0, 1, 3), x.dtype, varies=0.1)] if op == "PadV2" else []))


@rules("GatherV2")
def _(g: Draw, op: str) -> None:
    axis, shape = g.axis(x := g.x(EVERY, 1)), g.pick([], [1], [3], [2, 2])
    batch = g.number(0, axis % x.rank) if g.rarely() else 0
    places = g.indices([*x.shape[:batch], *shape], x.shape[axis], g.mostly("int32", "int64"))
    g.op.GatherV2(x, places, axis, batch_dims=batch or None)


@rules("GatherNd")
def _(g: Draw, op: str) -> None:
    depth = g.number(1, (x := g.x(EVERY, 1)).rank)
    g.op.GatherNd(x, g.indices([*g.pick([2], [], [2, 1]), depth], min(x.shape[:depth]), "int32"))


@rules("TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin")
def _(g: Draw, op: str) -> None:
    x = g.x("fi", 1)
    if op.endswith("Update"):
        places = g.fixed([[each] for each in geometry.distinct(g, x.shape[0])], "int32", varies=0.3)
    else:
        depth = g.number(1, x.rank)
        places = g.indices([g.number(1, 3), depth], min(x.shape[:depth]), "int32")
    g.op[op](x, places, g.peer(x, [places.shape[0], *x.shape[places.shape[1] :]]))


@rules("ScatterNd")
def _(g: Draw, op: str) -> None:
    x, size = g.x("fi", 1), g.number(1, 5)
    g.op.ScatterNd(g.indices([x.shape[0], 1], size, "int32"), x, [size, *x.shape[1:]])


@rules("ReverseV2")
def _(g: Draw, op: str) -> None:
    g.op.ReverseV2(x := g.x(EVERY, 1), g.axes(x))


@rules("Roll")
def _(g: Draw, op: str) -> None:
    axes = g.axes(x := g.x(NUMBERS, 1))
    g.op.Roll(x, [g.pick(1, -1, 2, 9) for _ in axes], axes)


@rules("ReverseSequence")
def _(g: Draw, op: str) -> None:
    batch, time = g.shuffled(range((x := g.x(NUMBERS, 2)).rank))[:2]
    lengths = g.fixed([g.number(1, x.shape[time]) for _ in range(x.shape[batch])], "int32", varies=0.3)
    g.op.ReverseSequence(x, lengths, time, batch)


@rules("DepthToSpace SpaceToDepth")
def _(g: Draw, op: str) -> None:
    x = g.x(NUMBERS, 4, 4)
    g.require(x.shape[3] % 4 == 0 if op == "DepthToSpace" else math.gcd(*x.shape[1:3]) % 2 == 0)
    g.op[op](x, 2)


@rules("SpaceToBatchND")
def _(g: Draw, op: str) -> None:
    x = g.x(NUMBERS, 3, 4)
    blocks, before = ([g.number(low, low + 1) for _ in x.shape[2:]] for low in (1, 0))
    pairs = [[at, -(size + at) % block] for size, at, block in zip(x.shape[1:], before, blocks, strict=False)]
    g.op.SpaceToBatchND(x, blocks, pairs)


@rules("BatchToSpaceND")
def _(g: Draw, op: str) -> None:
    x = g.x(NUMBERS, 3, 4)
    blocks = [first := geometry.divisor(g, x.shape[0]), geometry.divisor(g, x.shape[0] // first)][
        : x.rank - 2
    ]
    g.op.BatchToSpaceND(x, blocks, [[g.number(0, each - 1), 0][:: g.pick(1, -1)] for each in blocks])


@rules("MatrixBandPart")
def _(g: Draw, op: str) -> None:
    g.op.MatrixBandPart(g.x(NUMBERS, 2), g.pick(-1, 0, 1), g.pick(0, -1, 1))


@rules("MatrixDiag MatrixDiagPart")
def _(g: Draw, op: str) -> None:
    g.op[op](g.x(NUMBERS, 1 if op == "MatrixDiag" else 2, 4))


@rules("MatrixSetDiag")
def _(g: Draw, op: str) -> None:
    g.op[op](x := g.x(NUMBERS, 2), g.peer(x, [*x.shape[:-2], min(x.shape[-2:])]))


@rules("MatrixDiagPartV3")
def _(g: Draw, op: str) -> None:
    x = g.x(NUMBERS, 2)
    g.op[op](x, g.pick(0, 1, -1, [-1, 1]), g.fixed(0, x.dtype), align=g.pick(None, "LEFT_RIGHT"))


@rules("OneHot")
def _(g: Draw, op: str) -> None:
    x, (on, off) = g.x("i", 0, 3), g.pick((1, 0), (2, -1))
    axis = g.one_of([None, *range(x.rank)])
    g.op.OneHot(x, g.number(2, 8), g.fixed(on, "float32"), g.fixed(off, "float32"), axis=axis)


@rules("Fill")
def _(g: Draw, op: str) -> None:
    x = g.x("fi", 1)
    g.op[g.pick("AddV2", "Mul")](x, g.op.Fill(g.op.Shape(x), g.weight([], x.dtype, varies=0.5)))


@rules("Range")
def _(g: Draw, op: str) -> None:
    x, start, step = g.x("fi", 1), g.pick(0, 1, -3), g.pick(1, 2, -1)
    g.require(x.value.itemsize > 2)
    g.op.AddV2(x, g.op.Range(*(g.fixed(each, x.dtype) for each in (start, start + step * x.shape[-1], step))))


@rules("Where")
def _(g: Draw, op: str) -> None:
    g.final(g.op.Where(g.x("bi", 1)))


@rules("Unique UniqueWithCounts")
def _(g: Draw, op: str) -> None:
    g.final(g.op[op](g.x("iu", 1, 1)))


@rules("LowerBound UpperBound")
def _(g: Draw, op: str) -> None:
    x = g.x("fi", 2, 2)
    g.op[op](g.fixed([[-2, 0, 0, 1, 3]] * x.shape[0], x.dtype, varies=0.3), x)
