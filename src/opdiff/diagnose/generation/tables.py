"""Further calls for a model of tabular data: rows for the leaves of its trees, and for each category."""

import logging
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opdiff.core.graph import Graph, LeafRows, Node
from opdiff.core.semantics import Function
from opdiff.core.tensors import Array, Tensors, is_float, is_integer
from opdiff.diagnose.generation.attempts import Reference
from opdiff.diagnose.generation.dimensions import batches
from opdiff.diagnose.generation.recipe import Recipe

_log = logging.getLogger(__name__)

MOST_CATEGORIES = 8192
# For a model whose batch is fixed.
MOST_CALLS = 128
# A scaler in float32 gives its slope to a few digits, so the features are approached in steps.
STEPS = 3


@dataclass(frozen=True)
class _Table:
    """Rows with a column for each number that a sample holds, on their way into calls."""

    reference: Reference
    recipe: Recipe
    open_batches: frozenset[str]

    @property
    def batch(self) -> int:
        return min((shape[0] if len(shape) > 1 else 1 for shape in self.recipe.shapes.values()), default=1)

    @property
    def widths(self) -> dict[str, int]:
        """Of the inputs that are free to take any number."""
        taken = {*self.recipe.asked, *self.recipe.roles.tables}
        numbers = {n: v for n, v in self.recipe.inputs.items() if is_float(v.dtype) or is_integer(v.dtype)}
        return {name: value.size // self.batch for name, value in numbers.items() if name not in taken}

    def drawn(self, rows: int) -> list[Tensors]:
        if not self.open_batches:
            return [self.recipe.draw(1 + at) for at in range(math.ceil(rows / self.batch))]
        sizes = {**self.recipe.sizes, **dict.fromkeys(self.open_batches, rows)}
        return [replace(self.reference.recipe(sizes, self.recipe.asked), style=self.recipe.style).draw(1)]

    def calls(self, rows: Array) -> list[Tensors]:
        """A NaN leaves the value that was drawn, and so does a column of categories."""
        calls, start = self.drawn(len(rows)), 0
        for name, width in self.widths.items():
            drawn = np.concatenate([call[name].reshape(-1, width) for call in calls])
            own = np.resize(rows[:, start : start + width], drawn.shape)
            own[:, list(self.recipe.roles.categories.get(name, ()))] = np.nan
            own = np.where(np.isnan(own), drawn, own if is_float(drawn.dtype) else np.rint(own))
            parts = np.split(own.astype(drawn.dtype), len(calls))
            calls = [{**c, name: part.reshape(c[name].shape)} for c, part in zip(calls, parts, strict=True)]
            start += width
        return calls

    def features(self, graph: Graph, node: Node, rows: Array) -> Array:
        found = (graph.compute(node.inputs[:1], graph.by_tensor(call)) for call in self.calls(rows))
        return np.concatenate([np.atleast_2d(each[node.inputs[0]]) for each in found])[: len(rows)].astype(
            float
        )


def table_calls(
    reference: Reference, graphs: Sequence[Graph], recipe: Recipe, chosen_sizes: Sequence[str]
) -> tuple[list[Tensors], list[str]]:
    """With the thresholds of each of these graphs, and a note for trees that are not covered."""
    table = _Table(reference, recipe, frozenset(batches(recipe.signature).difference(chosen_sizes)))
    keys = (len(each) + 1 for columns in recipe.roles.categories.values() for each in columns.values())
    count = min(max(keys, default=0), MOST_CATEGORIES)
    calls, notes = table.drawn(count)[:MOST_CALLS] if count else [], []
    for graph, node in _trees(graphs):
        try:
            rows, aims = _leading_rows(table, graph, node)
        except Exception as error:  # Each framework has its own exceptions.
            _log.info("no rows are made for %s", node.name, exc_info=True)
            notes.append(f"no generated input aims at the leaves of {node.name}: {error}; give --inputs")
            continue
        made = table.calls(rows)
        calls += made[:MOST_CALLS]
        if len(made) > MOST_CALLS:
            notes.append(f"with its fixed batch, {MOST_CALLS} calls do not reach every leaf of {node.name}")
        elif aims.reached < aims.leaves:
            notes.append(f"generated inputs aim at {aims.reached} of the {aims.leaves} leaves of {node.name}")
    return calls, list(dict.fromkeys(notes))


def _trees(graphs: Sequence[Graph]) -> Iterator[tuple[Graph, Node]]:
    return (
        (each, node) for each in graphs for node in each.nodes if node.semantics.function is Function.TREES
    )


def _leading_rows(table: _Table, graph: Graph, node: Node) -> tuple[Array, LeafRows]:
    """Finds the column that each feature follows, and by how much, and then solves for the columns."""
    columns = sum(table.widths.values())
    steps = np.eye(columns + 1, columns, -1)
    moved = table.features(graph, node, steps)
    slopes = moved[1:] - moved[0]
    # What moves with most columns is drawn at random, as the encoding of a category is.
    features = np.flatnonzero((slopes != 0).sum(0) == 1)
    sources = np.abs(slopes[:, features]).argmax(0) if columns else features
    aims = graph.leaf_rows(node, moved.shape[1])
    assert aims is not None
    # On a threshold, any rounding on the way would choose the branch.
    is_exact = not moved[0, features].any() and (slopes[sources, features] == 1).all()
    wanted = np.concatenate([aims.inside, aims.on_thresholds] if is_exact else [aims.inside])
    rows = np.full((len(wanted), columns), np.nan)
    rows[:, sources] = wanted[:, features] if is_exact else 0
    for _ in range(0 if is_exact else STEPS):
        missing = wanted - table.features(graph, node, rows)
        rows[:, sources] += np.nan_to_num(
            missing[:, features] / slopes[sources, features], posinf=0, neginf=0
        )
    return rows, aims
