"""Trying inputs on the reference until it accepts some."""

import itertools
import logging
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from opdiff.core.errors import UsageError
from opdiff.core.graph import Graph, Node, Slots, Watch, needed_for
from opdiff.core.model import Signature
from opdiff.core.tensors import Tensors, as_dtype, is_inexact, is_integer
from opdiff.diagnose.generation.dimensions import Sizes, batches, candidates, shapes_of
from opdiff.diagnose.generation.recipe import STYLES, Declared, Range, Recipe
from opdiff.diagnose.generation.roles import find_roles

_log = logging.getLogger(__name__)

MOST_ELEMENTS = 2**28
# The search for sizes that agree ends after the nodes of so many whole runs, or of a small model's.
MOST_RUNS, LEAST_NODES = 24, 4000
# A strided convolution or a pooling may lie between an input and the tensor whose size is fixed.
STRIDES = (1, 2, 4)


@dataclass(slots=True)
class Attempt:
    """Without `outputs`, the reference rejected the recipe at its node number `progress`, on these `shapes`.

    `taken` holds the branches that its conditionals took.
    """

    recipe: Recipe
    outputs: Tensors | None = None
    progress: int = 0
    shapes: list[tuple[int, ...]] = field(default_factory=list)
    taken: set[tuple[Node, int]] = field(default_factory=set)

    @property
    def is_finite(self) -> bool:
        floats = (value for value in (self.outputs or {}).values() if is_inexact(value.dtype))
        return self.outputs is not None and all(np.isfinite(value).all() for value in floats)


@dataclass
class Reference:
    """Of one entry point. `run` shows each node to its second argument, if it runs them one by one."""

    signature: Signature
    graph: Graph | None
    run: Callable[[Tensors, Watch | None], Tensors]
    declared: Mapping[str, Declared]
    _nodes_left: int = 0

    def recipe(self, sizes: Sizes, asked: Mapping[str, Range]) -> Recipe:
        shapes = shapes_of(self.signature, sizes)
        for name, shape in shapes.items():
            if math.prod(shape) > MOST_ELEMENTS:
                raise UsageError(
                    f"input {name!r} would have shape {list(shape)}, over {MOST_ELEMENTS} elements"
                )
        # Index 0 is valid in every table.
        probe = {
            spec.name: np.zeros(shapes[spec.name], as_dtype(spec.dtype)) for spec in self.signature.inputs
        }
        probe |= {name: np.full(shapes[name], b"", object) for name in probe if probe[name].dtype.kind == "O"}
        return Recipe(self.signature, sizes, find_roles(self.graph, probe), asked, self.declared)

    def attempt(self, recipe: Recipe) -> Attempt:
        attempt = Attempt(recipe)

        def watch(node: Node, operands: Slots) -> None:
            attempt.progress += 1
            attempt.shapes = [each.shape for each in operands if each is not None]
            if node.semantics.branches and self.graph:
                attempt.taken.update(_taken(self.graph, node, operands))

        try:
            attempt.outputs = self.run(recipe.inputs, watch)
        except Exception as error:  # Each framework has its own exceptions.
            _log.info("the reference rejects %s, in the style %s: %s", recipe.shapes, recipe.style, error)
            self._nodes_left -= attempt.progress
        return attempt

    def accepted(self, fixed: Sizes, asked: Mapping[str, Range], wanted: int) -> list[Attempt]:
        """At most so many, of different sizes."""
        self._nodes_left = max(MOST_RUNS * len(self.graph.nodes), LEAST_NODES) if self.graph else 0
        found: list[Attempt] = []
        for sizes in candidates(self.signature, fixed):
            tried = self._fitted(self._in_any_style(self.recipe(sizes, asked)), fixed)
            if tried.outputs is not None and all(tried.recipe.sizes != each.recipe.sizes for each in found):
                found.append(tried)
            if len(found) == wanted:
                break
        return found

    def _in_any_style(self, recipe: Recipe) -> Attempt:
        """The first with finite outputs, or else with any, or else the one that got furthest."""
        attempts = []
        for style in STYLES:
            attempts.append(self.attempt(recipe if style is recipe.style else replace(recipe, style=style)))
            if attempts[-1].is_finite:
                return attempts[-1]
        return max(attempts, key=lambda each: math.inf if each.outputs is not None else each.progress)

    def _fitted(self, stuck: Attempt, fixed: Sizes) -> Attempt:
        """Changes one size at a time, for as long as the reference gets further with it."""
        while stuck.outputs is None:
            for sizes in _changes(stuck, fixed):
                if self._nodes_left <= 0:
                    return stuck
                recipe = replace(self.recipe(sizes, stuck.recipe.asked), style=stuck.recipe.style)
                tried = self.attempt(recipe)
                if tried.outputs is not None or tried.progress > stuck.progress:
                    stuck = tried if tried.is_finite else self._in_any_style(recipe)
                    break
            else:
                break
        return stuck


def _taken(graph: Graph, node: Node, operands: Slots) -> Iterator[tuple[Node, int]]:
    """The conditional's branch, and those of the conditionals within that."""
    if operands[0] is None or operands[0].size != 1:
        return
    choice, last = operands[0].item(), node.semantics.branches - 1
    yield (
        node,
        (choice if 0 <= choice < last else last) if is_integer(operands[0].dtype) else int(bool(choice)),
    )
    body = graph.unrolled(node, operands)
    inner = [each for each in body.nodes if each.semantics.branches] if body else []
    if body and inner:
        outer = {name: value for name, value in zip(node.inputs, operands, strict=True) if value is not None}
        nodes = needed_for((name for each in inner for name in each.outputs), body.nodes)
        for each, values in graph.walk_through(nodes, ChainMap(outer, dict(body.constants))):
            if each in inner:
                yield from _taken(graph, each, [values.get(name) for name in each.inputs])


def _changes(stuck: Attempt, fixed: Sizes) -> Iterator[Sizes]:
    sizes, signature = stuck.recipe.sizes, stuck.recipe.signature
    free = [name for name in sizes if name not in fixed]
    inner = [name for name in free if name not in batches(signature)]
    for name, size in dict.fromkeys(_likely_sizes(sizes, free, inner, stuck.shapes)):
        changed = {**sizes, name: size}
        # Sizes of 1 broadcast, and so fit without testing anything.
        tests = size > 1 or (size == 1 and any(each > 1 for each in changed.values()))
        fits = max(map(math.prod, shapes_of(signature, changed).values())) <= MOST_ELEMENTS
        if size != sizes[name] and tests and fits:
            yield changed


def _likely_sizes(
    sizes: Sizes, free: Sequence[str], inner: Sequence[str], shapes: Sequence[tuple[int, ...]]
) -> Iterator[tuple[str, int]]:
    """From the operands of the node that rejects them: an axis must be as long as another one there."""
    aligned = [
        (own, other)
        for first, second in itertools.permutations(shapes, 2)
        for own, other in zip(first[::-1], second[::-1], strict=False)
        if own != other and min(own, other) > 1
    ]
    # The last named is the likeliest to follow from the others, as a mask's length does.
    names, present = (
        [*inner[::-1], *free],
        dict.fromkeys(size for shape in shapes for size in shape if size > 1),
    )
    growing_first = sorted(aligned, key=lambda pair: pair[0] > pair[1])
    yield from ((name, other) for own, other in growing_first for name in names if sizes[name] == own)
    yield from ((name, other) for name in names if sizes[name] in present for other in present)
    for own, other in growing_first:
        yield from (
            (name, sizes[name] + other - own) for name in inner[::-1] if sizes[name] + other > own + 1
        )
        yield from ((name, other * stride) for name in inner[::-1] for stride in STRIDES if other > own)
    yield from ((name, 1) for name in names)
