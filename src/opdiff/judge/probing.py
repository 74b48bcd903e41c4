"""Running one operator on moved inputs, to see how far its outputs follow."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from opdiff.core.graph import Graph, Node, Slots, Unrolled
from opdiff.core.semantics import Axes, Function, Number, Semantics, resolve
from opdiff.core.tensors import Array, as_sequence, is_sequence
from opdiff.judge.distance import gap
from opdiff.judge.estimate import Estimate, magnitude, short_of_overflow
from opdiff.judge.precision import rounds

# By position; omitted inputs and outputs have no entry.
Operands: TypeAlias = dict[int, Array]
Estimates: TypeAlias = dict[int, Estimate]

MOST_CORNERS = 8


class CannotEvaluate(Exception):
    """The reference does not run an operator on its own."""


def evaluate(graph: Graph, node: Node, inputs: Operands) -> Operands:
    try:
        return _present(graph.evaluate(node, _slots(node, inputs)))
    except Exception as error:  # Each framework has its own exceptions, and no common base.
        raise CannotEvaluate(f"{node}: {error}") from error


def unrolled(graph: Graph, node: Node, inputs: Operands) -> Unrolled | None:
    try:
        return graph.unrolled(node, _slots(node, inputs))
    except Exception as error:  # Each framework has its own exceptions, and no common base.
        raise CannotEvaluate(f"{node}: {error}") from error


def _slots(node: Node, inputs: Operands) -> Slots:
    return [inputs.get(slot) for slot in range(len(node.inputs))]


def _present(results: Slots) -> Operands:
    return {slot: result for slot, result in enumerate(results) if result is not None}


@dataclass(frozen=True, slots=True)
class Operation:
    """A node with its right inputs and outputs."""

    graph: Graph
    node: Node
    inputs: Operands
    outputs: Operands

    @property
    def semantics(self) -> Semantics:
        return self.node.semantics

    @property
    def function(self) -> Function:
        return self.node.semantics.function

    def parameter(self, parameter: Number | Axes, default: Any = None) -> Any:
        return resolve(parameter, self.inputs, default)

    def axes(self) -> tuple[int, ...]:
        """Those of the first operand that it works along, counted from 0."""
        every = tuple(range(self.inputs[0].ndim))
        given = self.parameter(self.semantics.axis, ())
        if isinstance(given, slice):
            return every[given]
        return tuple({every[axis] for axis in np.ravel(given)}) or every

    def probe(self, moves: Iterable[Operands], *, invents_nan: bool = False) -> list[Operands]:
        """The outputs for each set of moved inputs. A move that is rejected or changes a shape shows nothing.

        Nor does one past the edge of the domain, such as acos(1 + ε), unless `invents_nan` is set.
        """
        answers = self.graph.evaluate_many(self.node, _slots(self.node, self.inputs), moves)
        return [
            dict(self.outputs) if each is None else self._comparable(_present(each), invents_nan)
            for each in answers
        ]

    def _comparable(self, results: Operands, invents_nan: bool) -> Operands:
        for slot, right in self.outputs.items():
            result = results[slot]
            if result.shape != right.shape or result.dtype != right.dtype:
                results[slot] = right
            elif rounds(right.dtype) and not np.isfinite(result).all():
                result = short_of_overflow(result, right)
                results[slot] = result if invents_nan else np.where(np.isnan(result), right, result)
        return results


def furthest(value: Array, others: Iterable[Array]) -> Array:
    """Each element's largest distance to its counterparts, of which there must be at least one."""
    if is_sequence(value):
        listed = list(others)
        return as_sequence(
            [
                furthest(
                    item, [other[index] if other[index].shape == item.shape else item for other in listed]
                )
                for index, item in enumerate(value)
            ]
        )
    distances = (gap(value, other) for other in others)
    largest = next(distances)
    for distance in distances:
        largest = np.maximum(largest, distance)
    return np.asarray(largest)


def together(inputs: Estimates) -> Iterator[Operands]:
    """For an operator that never falls when an input rises: the inputs of each dtype all down, or all up."""
    groups: dict[object, dict[int, tuple[Array, ...]]] = {}
    for slot, estimate in inputs.items():
        groups.setdefault(estimate.value.dtype, {})[slot] = estimate.edges()
    for sides in itertools.product(range(2), repeat=len(groups)):
        yield {
            slot: edges[side]
            for group, side in zip(groups.values(), sides, strict=True)
            for slot, edges in group.items()
        }


def at_corners(operation: Operation, inputs: Estimates) -> list[list[Operands]]:
    """An elementwise operator's outputs at the corners of its inputs' bounds; the lists' effects add up."""
    edges = {slot: _with_zero(estimate) for slot, estimate in inputs.items()}
    if len(edges) <= 2 and math.prod(map(len, edges.values())) <= MOST_CORNERS + 1:
        corners = itertools.product(*edges.values())
        return [operation.probe(dict(zip(edges, corner, strict=True)) for corner in corners)]
    return [operation.probe({slot: edge} for edge in each) for slot, each in edges.items()]


def _with_zero(estimate: Estimate) -> Sequence[Array]:
    """The edges, and 0 where it lies between them, since poles and equality show at no edge."""
    value, edges = estimate.value, estimate.edges()
    if estimate.radius is None or estimate.ends is not None or not rounds(value.dtype):
        return edges
    size = magnitude(value)
    reaches = (size <= estimate.radius) & (size > 0)
    return (*edges, np.where(reaches, np.zeros_like(value), value)) if reaches.any() else edges
