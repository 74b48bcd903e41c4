"""How far a correct implementation may be from the reference, for each element of each output."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opdiff.core.expectation import Answer, AnyOrder, Expectation, Expectations
from opdiff.core.graph import Graph, Node, needed_for, read_from_outside
from opdiff.core.semantics import Quantized
from opdiff.core.tensors import Array, DType, Tensors, as_dtype, as_sequence, is_float, is_sequence, same_bits
from opdiff.judge import any_order
from opdiff.judge.blockwise import blockwise
from opdiff.judge.choices import Choices, settled
from opdiff.judge.compare import BUDGET, RANGE, UNSPECIFIED
from opdiff.judge.distance import gap, measuring_dtype
from opdiff.judge.estimate import Estimate, magnitude
from opdiff.judge.fallback import by_precision
from opdiff.judge.operators import draws_at_random
from opdiff.judge.precision import (
    FEW_SAMPLES,
    MANY_SAMPLES,
    Arithmetic,
    Sampling,
    arithmetic_of,
    is_narrow,
    rounds,
)
from opdiff.judge.probing import CannotEvaluate
from opdiff.judge.propagation import Propagation
from opdiff.judge.walk import Reading, Walk

__all__ = ["CannotEvaluate", "Tail", "for_graph", "tail_of"]

# Stored values with fewer decimals than the first are meant as exact, and with more than the second are.
FEWEST_DECIMALS, MOST_DECIMALS = 4, 8
GLANCE = 256
# Each combination of readings costs a walk. Of more nodes than this, those of one kind read alike.
MOST_FORKS = 3
# A lower bound for so few is no cheaper than their budget.
FEW_NODES = 3


@dataclass(frozen=True, slots=True)
class Tail:
    """A graph's last nodes, with the reference's values of the computed tensors that they read."""

    nodes: Sequence[Node]
    inputs: Tensors


def tail_of(graph: Graph, inputs: Tensors, level: int, *, also_cheap: bool = False) -> Tail | None:
    """The shortest at level 0. None if the whole budget costs little more, or holds what no tail can."""
    if any(map(draws_at_random, graph.nodes)):
        return None
    if also_cheap and not level and len(graph.tails) < 2:
        return Tail(graph.nodes, {}) if len(graph.nodes) > FEW_NODES else None
    if level >= len(graph.tails):
        return None
    nodes = graph.tails[level]
    try:
        if also_cheap:
            produced = {name for node in graph.nodes for name in node.outputs}
            known: Tensors | None = graph.compute(
                produced.intersection(read_from_outside(nodes)), graph.by_tensor(inputs)
            )
        else:
            known = graph.before_tails(inputs)
    except Exception as error:  # Each framework has its own exceptions, and no common base.
        raise CannotEvaluate(str(error)) from error
    if known is None:
        return None
    return Tail(nodes, {name: known[name] for name in read_from_outside(nodes) if name in known})


def for_graph(
    graph: Graph,
    inputs: Tensors,
    outputs: Tensors,
    precision: str | None = None,
    quantizing: Mapping[str, str] | None = None,
    tail: Tail | None = None,
) -> Expectations:
    """Around `outputs`, for the inputs of the graph's entry point. Both go by name.

    `quantizing` is as for `Walk`. With a `tail`, all that comes before it counts as exact.
    """
    tensors = {spec.name: spec.tensor for spec in graph.signature.outputs if spec.name in outputs}
    given = {spec.tensor: inputs[spec.name] for spec in graph.signature.inputs if spec.name in inputs}
    walks = _Walks(graph, given, precision, quantizing or {}, tail)
    groups: dict[Sampling, dict[str, str]] = {}
    for name, tensor in tensors.items():
        groups.setdefault(walks.sampling(tensor, outputs[name]), {})[name] = tensor
    if tail and len(tail.nodes) == len(graph.nodes) and MANY_SAMPLES in groups:
        # Narrow types have no cheaper rules.
        walks, tail = replace(walks, tail=None), None
    found: dict[str, Expectation] = {}
    for sampling, group in groups.items():
        found |= walks.around(outputs, group, sampling)

    def by_type(name: str) -> Expectation:
        # The given value contradicts the reference, so nothing is known of its elements.
        reason = f"the reference gives no {name} of this shape and type"
        note = f"budget: from the precision alone, since {reason}"
        return by_precision(outputs[name], precision).noting(note)

    expected = {name: found.get(name) or by_type(name) for name in outputs}
    return {name: replace(each, lower_bound=True) for name, each in expected.items()} if tail else expected


@dataclass(frozen=True, slots=True)
class _Walks:
    graph: Graph
    given: Tensors
    precision: str | None
    quantizing: Mapping[str, str]
    tail: Tail | None

    def sampling(self, tensor: str, value: Array) -> Sampling:
        """By what this output is computed from, whatever else the model holds."""
        nodes = needed_for([tensor], self.graph.nodes)
        sources = (self.given[name] for name in read_from_outside(nodes) if name in self.given)
        narrow = self.precision or any(is_narrow(each.dtype) for each in (value, *sources))
        quantized = any(
            Quantized.OPERANDS in node.semantics.quantized or node.outputs[0] in self.quantizing
            for node in nodes
        )
        return MANY_SAMPLES if narrow or quantized else FEW_SAMPLES

    def around(
        self, outputs: Tensors, tensors: Mapping[str, str], sampling: Sampling
    ) -> dict[str, Expectation]:
        """For the outputs in `tensors` that the reference gives in the same form."""
        nodes = self.tail.nodes if self.tail else self.graph.nodes
        given = {**self.given, **self.tail.inputs} if self.tail else self.given

        def run(reading: Reading) -> tuple[Walk, dict[str, Choices]]:
            propagation = Propagation(sampling, _narrowed(self.precision), self.tail is not None)
            walk = Walk(self.graph, propagation, reading=reading, quantizing=self.quantizing)
            results = walk.run(nodes, given, dict.fromkeys(tensors.values()))
            return walk, {name: list(results[tensor]) for name, tensor in tensors.items()}

        walk, found = run(Reading())
        orders: dict[str, AnyOrder] = {}
        changed: list[str] = []
        if walk.unordered:
            runs = [found, *(run(Reading(shuffle=number))[1] for number in range(any_order.SHUFFLES))]
            orders, changed = any_order.classified({name: [each[name][0] for each in runs] for name in found})
        for forks in _combinations(walk.forks):
            for every_order, names in ((False, found.keys() - changed), (True, set(changed))):
                if names and (forks or every_order):
                    others = run(Reading(forks, every_order=every_order))[1]
                    found |= {name: settled(found[name] + others[name], sampling.count) for name in names}
        return {
            name: _expectation(walk, tensors[name], choices, outputs[name], self.precision, orders.get(name))
            for name, choices in found.items()
            if _same_form(choices[0].value, outputs[name])
        }


def _combinations(forks: Sequence[Node]) -> Iterator[list[Node]]:
    kinds: dict[object, list[Node]] = {}
    for node in forks:
        kinds.setdefault(node if len(forks) <= MOST_FORKS else node.semantics.open, []).append(node)
    for chosen in itertools.product(*(([], nodes) for nodes in kinds.values())):
        yield [node for nodes in chosen for node in nodes]


def _narrowed(precision: str | None) -> DType | None:
    return as_dtype(precision) if precision else None


def _expectation(
    walk: Walk, tensor: str, choices: Choices, value: Array, precision: str | None, order: AnyOrder | None
) -> Expectation:
    if order:  # A stored answer may have another order than the reference's.
        places = any_order.order_like(value, choices[0].value, order.axis)
        choices = [any_order.taken(each, places, order.axis) for each in choices]
    first, others = with_unknown_first(choices), alternatives(choices, value)
    expectation = _around(walk, tensor, first, value, precision)
    if others or order:
        answers = (_around(walk, tensor, each, each.value, precision) for each in others)
        rule = RANGE if tensor in walk.random else BUDGET if walk.rounded or precision else UNSPECIFIED
        expectation = replace(
            expectation,
            rule=expectation.rule if first.noisy else rule,
            alternatives=tuple(Answer(each.value, each.allowed) for each in answers),
            any_order=order,
        )
    return expectation.noting(*walk.notes(tensor))


def with_unknown_first(choices: Choices) -> Estimate:
    """The first, which allows anything wherever one of them does. That is where a verdict looks for it."""
    first = choices[0]
    for each in choices[1:]:
        if each.radius is not None and np.isinf(each.radius).any():
            own = 0 if first.radius is None else first.radius
            first = replace(first, radius=np.where(np.isinf(each.radius), np.inf, own))
    return first


def alternatives(choices: Choices, value: Array) -> Choices:
    """Those besides `value`, which takes the first one's place at every element that has no other."""
    first, *others = choices
    if not others:
        return []
    differing = [gap(first.value, each.value) > 0 for each in others]
    moved = np.any(differing, 0) & (gap(first.value, value) > 0)
    listed = [*zip(others, differing, strict=True), *([(first, moved)] if moved.any() else [])]
    return [Estimate(np.where(mask, each.value, value), each.radius) for each, mask in listed]


def _around(walk: Walk, tensor: str, estimate: Estimate, value: Array, precision: str | None) -> Expectation:
    if estimate.radius is None:
        if walk.rounded and rounds(value.dtype) and (value == 0).any():
            # The reference may have flushed a subnormal that the target keeps.
            return Expectation(value, allowance(np.zeros(value.shape), value, precision), BUDGET)
        return Expectation(value)
    if tensor in walk.random:
        return Expectation(estimate.value, allowance(estimate.radius, estimate.value), RANGE)
    if precision:
        return Expectation(value, allowance(estimate.radius, value, precision), f"{BUDGET} ({precision})")
    if walk.rounded:
        radius = estimate.radius
        if is_float(value.dtype):
            radius = radius + _lost_in_writing(value, estimate.value)
        return Expectation(value, allowance(radius, value), BUDGET)
    return Expectation(value, estimate.radius, UNSPECIFIED)


def _lost_in_writing(stored: Array, computed: Array) -> Array | float:
    """How far stored values are from the reference's, where writing them with a few decimals explains it."""
    if same_bits(stored, computed):
        return 0.0
    for decimals in range(MOST_DECIMALS + 1):
        if _has_decimals(stored.flat[:GLANCE], decimals) and _has_decimals(stored, decimals):
            distance = gap(stored, computed)
            return np.where(distance <= 10.0 ** -max(decimals, FEWEST_DECIMALS), distance, 0)
    return 0.0


def _has_decimals(value: Array, decimals: int) -> bool:
    return np.array_equal(
        np.round(value.astype(np.float64), decimals).astype(value.dtype), value, equal_nan=True
    )


def _same_form(first: Array, second: Array) -> bool:
    if (
        first.shape != second.shape
        or first.dtype != second.dtype
        or is_sequence(first) != is_sequence(second)
    ):
        return False
    return not is_sequence(first) or all(map(_same_form, first, second))


def allowance(radius: Array, value: Array, precision: str | None = None) -> Array:
    """The radius as it is stored, with room for a result that underflows."""
    if is_sequence(value):
        return as_sequence(
            [allowance(each, item, precision) for each, item in zip(radius, value, strict=True)]
        )
    if not rounds(value.dtype):
        return np.asarray(radius, np.float64)
    return _with_underflow(value, radius, arithmetic_of(value.dtype, _narrowed(precision)))


@blockwise
def _with_underflow(value: Array, radius: Array, arithmetic: Arithmetic) -> Array:
    # float16's smallest normal number is 6e-5, which is too much to give to every element.
    least = arithmetic.smallest_normal if arithmetic.smallest_normal < 1e-30 else 2 * arithmetic.smallest
    tiny = magnitude(value) < arithmetic.smallest_normal
    with np.errstate(all="ignore"):
        allowed = np.where(np.isnan(radius), np.inf, radius)
        allowed = np.where(tiny | (allowed > 0), np.maximum(allowed, least), 0)
        return allowed.astype(np.abs(np.zeros((), measuring_dtype(value.dtype))).dtype)
