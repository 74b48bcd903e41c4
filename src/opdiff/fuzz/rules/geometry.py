"""Shapes and windows, which are alike in every framework."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opdiff.fuzz.draw import Draw
from opdiff.fuzz.script import Tensor

# Factors, offsets and bounds, the usual ones first.
SLOPES = (0.2, 0.01, 1.0, 2.0, -0.5, 0.0)
BOUNDS = ((0, 6), (-1, 1), (0, 1), (1, 2), (-2, -1), (-3, 0), (0, 0))
EPSILONS = (1e-3, 1e-5, 0.1, 1.0)
EINSUMS = {
    1: ("i,i->", "i,j->ij", "i,ij->j"),
    2: (
        "ij,jk->ik",
        "ij,kj->ik",
        "ij,ij->i",
        "ij,jk->ki",
        "ij,ji->",
        "ij,j->i",
        "ij,ik->jk",
        "ij->ji",
        "ij->i",
    ),
    3: (
        "bij,bjk->bik",
        "bij,bkj->bik",
        "bij,jk->bik",
        "bij,jik->bk",
        "bij,bi->bj",
        "bij,jkl->bikl",
        "bij->jb",
    ),
    4: ("bhid,bhjd->bhij", "bihd,bjhd->bhij", "bhij,bjhd->bihd", "bihd,hdk->bik", "bhid->bid"),
}


@dataclass(frozen=True)
class Window:
    """For each spatial axis. The padding is less than the kernel, so that no window holds only padding."""

    kernel: list[int]
    strides: list[int]
    dilations: list[int]
    before: list[int]
    after: list[int]


def window(g: Draw, sizes: Sequence[int], *, dilates: bool = True) -> Window:
    kernel = [g.number(1, min(size, 4)) for size in sizes]
    strides = [g.number(1, 3) for _ in sizes] if g.flag() else [1] * len(sizes)
    dilated = dilates and g.rarely()
    dilations = [
        2 if dilated and 2 * k - 1 <= size and g.flag() else 1 for k, size in zip(kernel, sizes, strict=True)
    ]
    before = [g.number(0, k // 2) for k in kernel] if g.flag() else [0] * len(sizes)
    after = [g.number(0, k // 2) for k in kernel] if g.rarely() else before
    return Window(kernel, strides, dilations, before, after)


def divisor(g: Draw, size: int) -> int:
    return g.one_of([each for each in range(1, size + 1) if size % each == 0])


def reshaped(g: Draw, x: Tensor) -> list[int]:
    """Mostly as models do it: neighbouring axes merged, or one split."""
    shape, way = list(x.shape), g.number(0, 3)
    if way == 0 and x.rank > 1:
        at = g.number(0, x.rank - 2)
        shape[at : at + 2] = [shape[at] * shape[at + 1]]
    elif way == 1 and 0 < x.rank < 5:
        at = g.number(0, x.rank - 1)
        shape[at : at + 1] = [part := divisor(g, shape[at]), shape[at] // part]
    elif way == 2 and x.rank:
        shape = g.shuffled(shape)
    else:
        shape = []
        for _ in range(g.number(0, 3)):
            shape.append(divisor(g, x.value.size // math.prod(shape)))
        shape.append(x.value.size // math.prod(shape))
    return shape


def with_free_axis(g: Draw, shape: Sequence[int]) -> list[int]:
    free = g.number(0, len(shape) - 1) if g.flag() else None
    return [-1 if at == free else size for at, size in enumerate(shape)]


def permutation(g: Draw, x: Tensor) -> list[int]:
    """Most often the last two axes swapped, or the channels moved."""
    axes, way = list(range(x.rank)), g.number(0, 4)
    if x.rank < 2 or way > 2:
        return g.shuffled(axes)
    usual = ([*axes[:-2], *axes[:-3:-1]], [0, *axes[2:], 1], [0, axes[-1], *axes[1:-1]])
    return usual[way]


def resized(shape: Sequence[int], axis: int, size: int) -> list[int]:
    changed = list(shape)
    changed[axis] = size
    return changed


def expanded(g: Draw, x: Tensor) -> list[int]:
    return [*[2] * (x.rank < 4 and g.flag()), *(g.number(1, 3) if size == 1 else size for size in x.shape)]


def repeats(g: Draw, x: Tensor) -> list[int]:
    return [g.mostly(1, 2, 3) for _ in x.shape]


def joined(g: Draw, x: Tensor, axis: int) -> list[Tensor]:
    """`x` among others that it can be concatenated with."""
    sizes = [g.pick(x.shape[axis], 1, 3) for _ in range(g.mostly(1, 2, 0))]
    return g.shuffled([x, *(g.peer(x, resized(x.shape, axis, size)) for size in sizes)])


def parts(g: Draw, size: int) -> list[int]:
    """Sizes that add up to it."""
    found: list[int] = []
    while len(found) < 2 and size - sum(found) > 1:
        found.append(g.number(1, size - sum(found) - 1))
        if g.flag():
            break
    return [*found, size - sum(found)]


def stretch(g: Draw, size: int, *, backwards: bool = True) -> tuple[int, int, int]:
    """The start, end and step of a slice that is not empty, in any of their spellings."""
    first = g.number(0, size - 1)
    last = size - 1 - g.number(0, size - 1 - first)
    step = g.mostly(1, 2, 3, *[-1, -2] * backwards)
    start, end = (first, last + 1) if step > 0 else (last, first - 1)
    if end in (size, -1):
        end = g.pick(size, size + 5, 2**31 - 1) if step > 0 else -size - g.pick(1, 5)
    elif g.rarely():
        end -= size
    return start - size * g.rarely(), end, step


def padding(g: Draw, sizes: Sequence[int], *, mirrors: bool) -> list[tuple[int, int]]:
    most = [min(size - 1, 2) if mirrors else 2 for size in sizes]
    return [(g.number(0, each), g.number(0, each)) if g.flag() else (0, 0) for each in most]


def distinct(g: Draw, size: int) -> list[int]:
    """Indices into an axis, none of them twice."""
    return g.shuffled(range(min(size, 8)))[: g.number(1, min(size, 4))]


def distinct_along(g: Draw, x: Tensor, axis: int) -> list[object]:
    """Indices like `x`, no two of which along the axis are equal."""
    along = np.reshape(distinct(g, x.shape[axis]), resized([1] * x.rank, axis, -1))
    return list(np.broadcast_to(along, resized(x.shape, axis, along.size)).tolist())


def factor(g: Draw, x: Tensor) -> Tensor:
    """What `x` can be multiplied by as a matrix, or a batch of them."""
    batch = g.mostly([], [], list(x.shape[:-2]), [1] * (x.rank - 2), [2, *x.shape[:-2]])
    shape = [*batch, x.shape[-1], g.pick(2, 1, 3, x.shape[-1], 8)]
    return g.weight(shape[-2:-1] if not batch and g.rarely() else shape, x.dtype, varies=0.4)


def einsum(g: Draw, x: Tensor) -> tuple[str, list[Tensor]]:
    equation = g.one_of(EINSUMS[x.rank])
    first, *others = equation.partition("->")[0].split(",")
    sizes = dict(zip(first, x.shape, strict=True))
    shapes = ([sizes.get(letter) or g.number(1, 3) for letter in each] for each in others)
    return equation, [x, *(g.peer(x, shape) for shape in shapes)]


def subscript(g: Draw, x: Tensor, *, backwards: bool = True) -> str:
    """What stands between the brackets in NumPy's basic indexing."""
    items = []
    for size in x.shape:
        way = g.mostly("all", "slice", "slice", "index", "new")
        if way == "slice":
            start, end, step = stretch(g, size, backwards=backwards)
            items.append(f"{start}:{end if abs(end) < size + 6 else ''}" + f":{step}" * (step != 1))
        else:
            items += [str(g.number(0, size - 1) - size * g.flag())] if way == "index" else [":"]
            items += ["None"] * (way == "new")
    while items[1:] and items[-1] == ":":
        items.pop()
    return ", ".join(["...", *items[1:]] if items[0] == ":" and len(items) == x.rank and g.flag() else items)
