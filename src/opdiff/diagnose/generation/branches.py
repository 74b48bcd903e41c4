"""Further calls, for the branches that the first ones did not take."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from opdiff.core.graph import Graph, Node, fixed_tensors, needed_for, read_from_outside
from opdiff.core.model import Signature, TensorSpec
from opdiff.core.tensors import as_dtype, is_float, is_integer
from opdiff.diagnose.generation.attempts import Attempt, Reference
from opdiff.diagnose.generation.recipe import Range, Recipe

MOST_FLAGS = 3
FLOAT_RANGES: tuple[Range, ...] = (
    *((0.05, 1), (-1, -0.05), (-10, 10), (-0.01, 0.01)),
    *((1, 10), (-10, -1), (10, 1000), (-1000, -10), (0, 0)),
)
# Tries for a conditional, and for one in a model that is costly to run.
MOST_TRIES, MOST_COSTLY_TRIES = 48, 3


def _is_single(spec: TensorSpec) -> bool:
    return spec.is_static and math.prod(map(int, filter(None, spec.shape or ()))) == 1


def flag_settings(signature: Signature, asked: Mapping[str, Range]) -> list[dict[str, Range]]:
    """`asked` with each combination of the boolean flags or, of many, with none, each one and all set."""
    flags = [spec.name for spec in signature.inputs if spec.dtype == "bool" and _is_single(spec)]
    flags = [name for name in flags if name not in asked]
    if len(flags) <= MOST_FLAGS:
        chosen = [set(itertools.compress(flags, on)) for on in itertools.product((0, 1), repeat=len(flags))]
    else:
        chosen = [set(), *({name} for name in flags), set(flags)]
    return [{**asked, **{name: (name in on, name in on) for name in flags}} for on in chosen]


def for_other_branches(
    reference: Reference, accepted: Sequence[Attempt], chosen_sizes: Sequence[str]
) -> tuple[list[Attempt], list[str]]:
    """The calls, and a note if a branch is still not taken."""
    graph, taken = reference.graph, set().union(*(each.taken for each in accepted))
    if graph is None or not taken:
        return [], []

    def open_nodes() -> list[Node]:
        nodes = sorted({node for node, _ in taken}, key=lambda node: node.name)
        return [
            each for each in nodes if any((each, at) not in taken for at in range(each.semantics.branches))
        ]

    added, done = list[Attempt](), set[Node]()
    costly = graph.before_tails(accepted[0].recipe.inputs) is not None
    tries = MOST_COSTLY_TRIES if costly else MOST_TRIES
    while node := next((each for each in open_nodes() if each not in done), None):
        done.add(node)
        start = next(each for each in (*accepted, *added) if any(node is met for met, _ in each.taken))
        for recipe in itertools.islice(
            _variations(reference, graph, node, start.recipe, chosen_sizes), tries
        ):
            tries -= costly
            if (tried := reference.attempt(recipe)).is_finite and not tried.taken <= taken:
                added.append(tried)
                taken |= tried.taken
            if node not in open_nodes():
                break
    names = ", ".join(each.name for each in open_nodes())
    return added, [
        f"no generated input takes the other branch of {names}; give --inputs for it"
    ] if names else []


def _variations(
    reference: Reference, graph: Graph, node: Node, recipe: Recipe, chosen_sizes: Sequence[str]
) -> Iterator[Recipe]:
    """Of what the condition depends on, with values around the numbers that it is compared with."""
    before = needed_for(node.inputs[:1], graph.nodes) if node in graph.nodes else graph.nodes
    outside = {node.inputs[0], *read_from_outside(before)}
    nearest = (name for each in before[::-1] for name in each.inputs if name in graph.constants)
    scalars = (graph.constants[name] for name in itertools.islice(dict.fromkeys(nearest), 4))
    numbers = [float(each.item()) for each in scalars if each.size == 1 and each.dtype.kind in "fiu"]
    numbers = [each for each in numbers if abs(each) < 2**15]
    whole = list(dict.fromkeys([*(int(n) + step for n in numbers for step in (0, 1, -1)), 1, 0, 2, 3, -1]))
    if node.inputs[0] in fixed_tensors(graph):
        for size, name in itertools.product(whole, recipe.sizes):
            if name not in chosen_sizes and 0 < size <= 4096 and size != recipe.sizes[name]:
                yield replace(
                    reference.recipe({**recipe.sizes, name: size}, recipe.asked), style=recipe.style
                )
        return
    free = [spec for spec in recipe.signature.inputs if spec.name not in recipe.asked]
    free = [spec for spec in free if spec.tensor in outside or node not in graph.nodes]
    floats = [spec.name for spec in free if is_float(as_dtype(spec.dtype))]
    beside = [(n - abs(n) / 2, n) if side else (n, n + abs(n) / 2) for n in numbers for side in (0, 1) if n]
    options: list[list[dict[str, Range]]] = [
        [dict.fromkeys(floats, bounds) for bounds in (*FLOAT_RANGES[:4], *beside, *FLOAT_RANGES[4:])],
        *([{name: bounds} for bounds in FLOAT_RANGES] for name in floats if len(floats) > 1),
        *(
            [{spec.name: (float(n), float(n))} for n in whole]
            for spec in free
            if is_integer(as_dtype(spec.dtype))
        ),
        *([{spec.name: (n, n)} for n in (0.0, 1.0)] for spec in free if spec.dtype == "bool"),
    ]
    for ranges in itertools.chain.from_iterable(itertools.zip_longest(*options)):
        if ranges:
            yield replace(recipe, asked={**recipe.asked, **ranges})
