"""The recipes that are one change simpler than a given one. Nothing here runs a framework."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from opdiff.core.tensors import Array
from opdiff.fuzz.script import Tensor
from opdiff.fuzz.sketch import Recipe, Sketch, Step


def _with_leaves(recipe: Recipe, changed: Mapping[str, Array]) -> Recipe:
    leaves = {name: replace(recipe.leaves[name], value=np.array(value)) for name, value in changed.items()}
    return replace(recipe, leaves={**recipe.leaves, **leaves})


def _with_step(recipe: Recipe, step: Step) -> Recipe:
    return replace(recipe, steps=tuple(step if each.number == step.number else each for each in recipe.steps))


def _free(recipe: Recipe) -> dict[str, Tensor]:
    return {name: each for name, each in recipe.leaves.items() if not each.final}


def in_structure(sketch: Sketch) -> Iterator[Recipe]:
    """What tells one cause from another: the modes, the dtype, and the operators that are only neighbours."""
    recipe = sketch.whole
    if recipe.theme.quantize:
        yield replace(recipe, theme=replace(recipe.theme, quantize=""))
    if recipe.dynamic:
        yield replace(recipe, dynamic=0)
    read = {name for line in sketch.kept for name in line.reads}
    yield from (replace(recipe, exposed=recipe.exposed - {name}) for name in sorted(recipe.exposed & read))
    for line in sketch.kept:
        if sketch.kept[1:]:
            yield sketch.keeping([each for each in sketch.kept if each is not line])
        if line.reads and read.intersection(line.writes):
            yield _bypassed(sketch, line.writes[0], line.reads[0])
    free = _free(recipe)
    for dtype in dict.fromkeys(each.dtype for each in free.values()):
        for plain in ("float32", "int32")[: ("float32", "int32", dtype).index(dtype)]:
            yield _with_leaves(
                recipe, {n: t.value.astype(plain) for n, t in free.items() if t.dtype == dtype}
            )
    for step in recipe.steps:
        lines = [line for line in sketch.kept if line.step == step.number]
        if (
            step.rule != sketch.dialect.plain in sketch.dialect.rules
            and len(lines) == 1
            and lines[0].writes == (f"t{step.number}",)
        ):
            plain_step = replace(step, rule=sketch.dialect.plain, choices=(), operands=step.operands[:1])
            yield _with_step(recipe, plain_step)
            # Its result may have digits that its operand lacks, and that the target cannot hold.
            result = replace(
                sketch.tensors[lines[0].writes[0]], name=f"x{step.number}_", path=(), final=False
            )
            leaves = {**recipe.leaves, result.name: result}
            yield _with_step(replace(recipe, leaves=leaves), replace(plain_step, operands=(result.name,)))


def _bypassed(sketch: Sketch, written: str, read: str) -> Recipe:
    recipe = sketch.keeping([line for line in sketch.kept if written not in line.writes])
    steps = (
        replace(s, operands=tuple(read if n == written else n for n in s.operands)) for s in recipe.steps
    )
    computed = {name for line in sketch.kept for name in line.writes}
    leaves = recipe.leaves if read in computed else {**recipe.leaves, read: sketch.tensors[read]}
    return replace(recipe, steps=tuple(steps), leaves=leaves)


def in_rank(sketch: Sketch) -> Iterator[Recipe]:
    recipe = sketch.whole
    for name, each in _free(recipe).items():
        yield from (_with_leaves(recipe, {name: each.value.take(0, axis)}) for axis in range(each.rank))


def in_size(sketch: Sketch) -> Iterator[Recipe]:
    """All axes of one size first, since they may have to agree."""
    recipe = sketch.whole
    free = _free(recipe)
    for size in sorted({size for each in free.values() for size in each.shape if size > 2}, reverse=True):
        cuts = {name: tuple(slice(2 if n == size else n) for n in t.shape) for name, t in free.items()}
        smaller = _with_leaves(recipe, {name: free[name].value[cut] for name, cut in cuts.items()})
        yield replace(smaller, dynamic=2 if recipe.dynamic == size else recipe.dynamic)
    for name, each in free.items():
        for axis, size in enumerate(each.shape):
            parts = [range(1), range(size - 1, size), range(2), range(size // 2), range(size - 1)]
            for part in dict.fromkeys(part for part in parts if 0 < len(part) < size):
                yield _with_leaves(recipe, {name: each.value.take(part, axis)})


def in_attributes(sketch: Sketch) -> Iterator[Recipe]:
    recipe = sketch.whole
    for step in recipe.steps:
        if sum(map(bool, step.choices)) > 1:
            yield _with_step(recipe, replace(step, choices=()))
        for at, choice in enumerate(step.choices):
            for lower in range(min(choice, 2)):
                yield _with_step(
                    recipe, replace(step, choices=(*step.choices[:at], lower, *step.choices[at + 1 :]))
                )
    if (usual := next(iter(sketch.dialect.opsets), 0)) != recipe.theme.opset:
        yield replace(recipe, theme=replace(recipe.theme, opset=usual))


def in_values(sketch: Sketch) -> Iterator[Recipe]:
    """Evenly spaced values are the shortest to write, and whole ones the easiest to follow."""
    recipe = sketch.whole
    for name, each in _free(recipe).items():
        value, kind = each.value, each.value.dtype.kind
        if kind == "b":
            continue
        step = min(1, 2.0 ** -math.ceil(math.log2(value.size / 8))) if kind == "f" else 1
        counted = np.arange(value.size).reshape(value.shape)
        spaced = [(counted + 1) * step, (counted - value.size // 2) * step]
        forms = [each.astype(value.dtype) for each in (*spaced, np.round(value), np.round(value, 1))]
        for form in forms:
            if np.array_equal(form, value):
                break
            yield _with_leaves(recipe, {name: form + np.zeros((), value.dtype)})
