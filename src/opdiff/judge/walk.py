"""Carrying values and their errors through a graph, node by node."""

import logging
import typing
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import astuple, dataclass, replace

import numpy as np

from opdiff.core.graph import Graph, Node
from opdiff.core.semantics import Function, Open, Quantized
from opdiff.core.tensors import Array, Tensors, as_dtype, is_sequence
from opdiff.judge import any_order, lower_bounds, random_values
from opdiff.judge.alternatives import Results, around_activation, around_infinity, around_nan, other_reading
from opdiff.judge.choices import Choices, settled, ways
from opdiff.judge.discontinuities import pooled_indices, ranked, step
from opdiff.judge.estimate import Estimate, jitter, magnitude
from opdiff.judge.intervals import cast, elementwise, move
from opdiff.judge.mixing import mix
from opdiff.judge.operators import GENERIC, Kind, Rule, rule_for
from opdiff.judge.precision import arithmetic_of, is_narrow, rounds
from opdiff.judge.probing import CannotEvaluate, Estimates, Operation, evaluate, unrolled
from opdiff.judge.propagation import Propagation, Uses
from opdiff.judge.rounding import near_ties, underflowed
from opdiff.judge.unspecified import undefined_elements

_log = logging.getLogger(__name__)

_Plan: typing.TypeAlias = list[tuple[Node, Rule, Uses]]


@dataclass(frozen=True, slots=True)
class Reading:
    """What one walk takes for the choices that hold for a tensor as a whole.

    The nodes in `forks` follow their other reading. Results that may come in any order come in the
    reference's, in the `shuffle` of that number, or with `every_order`, each at any place.
    """

    forks: Collection[Node] = ()
    shuffle: int | None = None
    every_order: bool = False


class Walk:
    """`store` adds the error of holding a tensor, given its name; a quantized model has one.

    `quantizing` has, by their results, the products whose first operand the target rounds to 8 bits, each
    with a note that says why.
    """

    def __init__(
        self,
        graph: Graph,
        propagation: Propagation,
        store: Callable[[str, Estimate], Estimate] = lambda name, estimate: estimate,
        *,
        reading: Reading | None = None,
        quantizing: Mapping[str, str] | None = None,
    ) -> None:
        self._graph = graph
        self._propagation = propagation
        self._store = store
        self._reading = reading or Reading()
        self._quantizing = quantizing or {}
        self.rounded = False
        self.random: set[str] = set()
        # The nodes that have a second reading, and whether any gave results in an order of its own choice.
        self.forks: list[Node] = []
        self.unordered = False
        # By tensor, the nodes on the way to it that got the generic rule, or a note.
        self._generic: dict[str, frozenset[str]] = {}
        self._remarks: dict[str, frozenset[str]] = {}

    def notes(self, tensor: str) -> tuple[str, ...]:
        operators = ", ".join(sorted(self._generic.get(tensor, ())))
        generic = [f"budget: the generic rule was used for {operators}"] if operators else []
        return (*generic, *sorted(self._remarks.get(tensor, ())))

    def run(
        self, nodes: Sequence[Node], given: Mapping[str, Array], wanted: Collection[str]
    ) -> dict[str, Choices]:
        """Tensors that are neither given nor computed are the graph's constants."""
        with np.errstate(all="ignore"):
            constants = self._graph.constants
            planned = _plan(nodes, wanted, constants, Uses(), self._propagation.lower_bound)
            found = self._follow(planned, _joined(given, constants), {}, wanted)
            return {name: [self._propagation.stored(each) for each in found[name]] for name in wanted}

    def _follow(
        self,
        planned: _Plan,
        exact: Tensors,
        live: dict[str, Choices],
        wanted: Collection[str],
        carried: Collection[str] = (),
    ) -> dict[str, Choices]:
        """The nodes read from `live`, or else from `exact`."""
        last_reader = {name: node for node, _, _ in planned for name in node.inputs}

        def read(name: str) -> Choices:
            if name not in live:
                live[name] = [self._keep(name, Estimate(exact[name]))]
            return live[name]

        for node, rule, uses in planned:
            inputs = {slot: read(name) for slot, name in enumerate(node.inputs) if name}
            needed = [name for name in node.outputs if name and (name in last_reader or name in wanted)]
            if (inside := self._inside(node, inputs, needed, uses)) is not None:
                live |= inside
            else:
                _hand_on(self._generic, node, str(node) if rule is GENERIC else None)
                _hand_on(self._remarks, node, self._quantizing.get(node.outputs[0]))
                for slot, results in self._each_way(node, rule, inputs, uses).items():
                    if (name := node.outputs[slot]) in needed:
                        kept = map(self._by_samples, results) if name in carried else results
                        live[name] = [self._keep(name, each) for each in kept]
            for name in node.inputs:
                if last_reader[name] is node and name not in wanted:
                    live.pop(name, None)
        return {name: read(name) for name in wanted}

    def _inside(
        self, node: Node, inputs: Mapping[int, Choices], needed: Sequence[str], uses: Uses
    ) -> dict[str, Choices] | None:
        """A conditional's or a loop's outputs by its own nodes, unless rounding may change which ones run."""
        if node.semantics.function is not Function.CONTROL_FLOW:
            return None
        body = unrolled(self._graph, node, {slot: each[0].value for slot, each in inputs.items()})
        if body is None:
            return None
        wanted, constants = [*needed, *body.conditions], _joined(body.constants, self._graph.constants)
        planned = _plan(
            body.nodes,
            wanted,
            constants,
            replace(uses, mixed=uses.mixed or bool(body.carried)),
            self._propagation.lower_bound,
        )
        outer = {node.inputs[slot]: each for slot, each in inputs.items()}
        found = self._follow(planned, body.constants, outer, wanted, body.carried)
        if any(len(found[name]) > 1 or found[name][0].noisy for name in body.conditions):
            return None
        return {name: found[name] for name in needed}

    def _by_samples(self, estimate: Estimate) -> Estimate:
        """Intervals grow with each step of a recurrence, also of one that converges. Samples do not."""
        radius = estimate.radius
        if radius is None or estimate.samples is None or estimate.ends or not rounds(estimate.value.dtype):
            return estimate
        reach = self._propagation.reach(estimate)
        return replace(
            estimate, radius=np.where(np.isfinite(radius) & (reach > 0), np.fmin(radius, reach), radius)
        )

    def _keep(self, name: str, estimate: Estimate) -> Estimate:
        radius = estimate.radius
        if radius is None or (radius.dtype.kind != "O" and not radius.any()):
            estimate = Estimate(estimate.value)
        estimate.seed = next(self._propagation.seeds)
        return self._store(name, estimate)

    def _in_working_type(self, node: Node) -> Propagation:
        if node.semantics.working_type and self._propagation.narrowed is None:
            return replace(self._propagation, narrowed=as_dtype(node.semantics.working_type))
        return self._propagation

    def _each_way(self, node: Node, rule: Rule, inputs: Mapping[int, Choices], uses: Uses) -> Results:
        samples, found = self._propagation.sampling.count, list[Results]()

        def operation_on(way: Estimates) -> Operation:
            values = {slot: estimate.value for slot, estimate in way.items()}
            return Operation(self._graph, node, values, evaluate(self._graph, node, values))

        def apply(way: Estimates) -> Results:
            return self._apply(operation_on(way), rule, way, uses)

        for way in ways(node, rule, inputs, samples):
            try:
                operation = operation_on(way)
            except CannotEvaluate:
                if not found:
                    raise
                _log.debug("%s rejects an alternative, which then gives no answer", node, exc_info=True)
                continue
            found += [self._apply(operation, rule, way, uses), *around_nan(operation, way, apply)]
        return {slot: settled([each for one in found for each in one[slot]], samples) for slot in found[0]}

    def _apply(self, operation: Operation, rule: Rule, inputs: Estimates, uses: Uses) -> Results:
        node = operation.node
        random = random_values.is_random(operation, rule)
        if random or not self.random.isdisjoint(node.inputs):
            self.random.update(filter(None, node.outputs))
        if random:
            return {slot: [each] for slot, each in random_values.ranges(operation).items()}
        pinned = rule.pinned + node.semantics.pinned
        movable = {slot: estimate for slot, estimate in inputs.items() if slot not in pinned}
        if Quantized.ON_ARRIVAL in node.semantics.quantized or node.outputs[0] in self._quantizing:
            first = next((slot for slot, each in movable.items() if rounds(each.value.dtype)), 0)
            movable[first] = _quantized_on_arrival(self._propagation, movable[first])
        context = self._in_working_type(node)
        if rule.kind is Kind.RANK:
            return self._in_order(operation, ranked(context, operation, movable, uses))
        results = _through(context, operation, rule, movable, uses)
        self.rounded |= rule.inexact and any(
            rounds(each.dtype) or is_sequence(each) for each in operation.outputs.values()
        )
        if (mask := undefined_elements(operation)) is not None:
            results[0] = _allowing(results[0], np.where(mask, np.inf, 0))
        for slot, result in results.items():
            if rule.inexact and (extra := _beyond_floats(operation, slot, uses)) is not None:
                results[slot] = _allowing(result, extra)
        choices = {slot: [result] for slot, result in results.items()}
        if node.semantics.window:
            choices |= pooled_indices(context, operation, inputs[0])
        if node.semantics.open and 0 in results:
            if other := other_reading(operation, inputs[0], results[0]):
                self.forks += [] if node in self.forks else [node]
                choices[0] = [other if node in self._reading.forks else results[0]]
            choices[0] += around_infinity(operation, results[0]) + around_activation(operation, results[0])
        return choices

    def _in_order(self, operation: Operation, results: Results) -> Results:
        if Open.ORDER not in operation.semantics.open or not operation.outputs[0].size:
            return results
        (axis,), shuffle = operation.axes(), self._reading.shuffle
        length = operation.outputs[0].shape[axis]
        self.unordered |= length > 1
        if shuffle is not None:
            return {
                slot: [any_order.shuffled(each, axis, shuffle) for each in choices]
                for slot, choices in results.items()
            }
        turns = range(length if self._reading.every_order else 1)
        return {
            slot: [any_order.turned(each, axis, turn) for turn in turns for each in choices]
            for slot, choices in results.items()
        }


def _joined(inner: Tensors, outer: Tensors) -> Tensors:
    return ChainMap(*(typing.cast(dict[str, Array], each) for each in (inner, outer)))  # Only ever read.


def _hand_on(marks: dict[str, frozenset[str]], node: Node, own: str | None) -> None:
    """Marks the node's results with what marks its inputs, and with its own mark."""
    if found := frozenset([own] if own else []).union(*(marks.get(name, ()) for name in node.inputs)):
        marks.update(dict.fromkeys(filter(None, node.outputs), found))


def _through(
    context: Propagation, operation: Operation, rule: Rule, inputs: Estimates, uses: Uses
) -> Estimates:
    """`inputs` leaves out the pinned ones."""
    if context.lower_bound and (results := lower_bounds.through(context, operation, rule, inputs, uses)):
        return results
    opaque = any(value.dtype.kind == "O" for value in operation.outputs.values())
    match rule.kind:
        case Kind.SUM | Kind.FUSED:
            return mix(context, operation, rule, inputs, uses)
        case _ if opaque:
            return mix(context, operation, Rule(Kind.FUSED), inputs, uses)
        case Kind.MOVE:
            return move(context, operation, inputs, uses)
        case Kind.CAST if rounds(operation.outputs[0].dtype):
            return {0: cast(context, operation, inputs[0], uses)}
        case Kind.STEP | Kind.CAST:
            return step(context, operation, rule, inputs, uses)
        case _:
            return elementwise(context, operation, rule, inputs, uses)


def _quantized_on_arrival(context: Propagation, estimate: Estimate) -> Estimate:
    """One kernel may round its input to 8 bits symmetrically, and another with a zero point or not at all."""
    value = estimate.value
    if not rounds(value.dtype):
        return estimate
    step = np.where(value == 0, 0, magnitude(value).max(initial=0) / 127)
    seed, amplitude = next(context.seeds), step * context.sampling.amplitude(6**-0.5)
    samples = [
        jitter(estimate.sample(number), amplitude, seed, number) for number in range(context.sampling.count)
    ]
    return Estimate(value, step if estimate.radius is None else estimate.radius + step, samples)


def _beyond_floats(operation: Operation, slot: int, uses: Uses) -> Array | None:
    """What inexact arithmetic may do besides rounding a float."""
    value = operation.outputs[slot]
    if value.dtype.kind in "iu" and operation.function is Function.DYNAMIC_QUANTIZE:
        return near_ties(operation, slot)
    if value.dtype.kind in "iu":
        # Rescaling and interpolating may be done in floating or in fixed point.
        rescaled = Quantized.RESULTS in operation.semantics.quantized
        return np.ones(value.shape) if rescaled or operation.function is Function.INTERPOLATE else None
    if not (uses.computed and is_narrow(value.dtype)):
        return None
    # A target that keeps this tensor in a wider type neither underflows nor overflows here.
    extra = np.where(underflowed(operation, slot), arithmetic_of(value.dtype).smallest, 0).astype(np.float32)
    if np.isinf(value).any() and all(
        np.isfinite(each).all() for each in operation.inputs.values() if rounds(each.dtype)
    ):
        extra = np.where(np.isinf(value), np.inf, extra)
    return extra if extra.any() else None


def _allowing(estimate: Estimate, error: Array) -> Estimate:
    """With this error on top. Samples are then drawn from the edges wherever it is most of the bound."""
    radius = np.asarray(error if estimate.radius is None else estimate.radius + error)
    widened = Estimate(estimate.value, radius)
    ruling = (error > 0) & (2 * error >= radius if rounds(estimate.value.dtype) else True)
    if estimate.samples is not None and not ruling.any():
        widened.samples = estimate.samples
    elif estimate.samples is not None:
        low, high = widened.edges()[:2]
        extreme = Estimate(estimate.value, radius, ends=(low, high))
        widened.samples = [
            np.where(ruling, extreme.sample(number), sample) for number, sample in enumerate(estimate.samples)
        ]
    elif estimate.amplitude is not None and np.isfinite(error).all():
        widened.amplitude = estimate.amplitude + error
    return widened


def _plan(
    nodes: Sequence[Node], wanted: Collection[str], constants: Tensors, later: Uses, lower_bound: bool = False
) -> _Plan:
    """The nodes that the wanted tensors need, each with what becomes of its outputs. `later` is theirs."""
    needed = set(wanted)
    producers = {name: node for node in nodes for name in node.outputs if name}
    mixed, stepped, computed = (set(wanted if reaches else ()) for reaches in astuple(later))
    planned = []
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs):
            continue
        rule = rule_for(node, producers, constants)
        uses = Uses(*(not reached.isdisjoint(node.outputs) for reached in (mixed, stepped, computed)))
        planned.append((node, rule, uses))
        inputs = [name for name in node.inputs if name]
        needed.update(inputs)
        if lower_bound and rule.kind in (Kind.SUM, Kind.FUSED):
            mixed.update(inputs if lower_bounds.needs_samples(node.semantics.function, rule) else ())
        elif uses.mixed or rule.kind in (Kind.SUM, Kind.FUSED):
            mixed.update(inputs)
        if rule.kind in (Kind.STEP, Kind.CAST, Kind.RANK) or (
            uses.stepped and rule.kind in (Kind.MOVE, Kind.ELEMENTWISE)
        ):
            stepped.update(inputs)
        if node.semantics.coordinates:
            stepped.add(node.inputs[node.semantics.coordinates.position])
        if uses.computed or rule.kind is not Kind.MOVE:
            computed.update(inputs)
    return planned[::-1]
