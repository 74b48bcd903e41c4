"""Carrying values and their errors through a graph, node by node."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opdiff.core.graph import Graph, Node
from opdiff.core.semantics import Function, Quantized
from opdiff.core.tensors import Array, as_dtype, is_sequence
from opdiff.judge import random_values
from opdiff.judge.discontinuities import ranked, step
from opdiff.judge.estimate import Estimate, jitter, magnitude
from opdiff.judge.intervals import cast, elementwise, move
from opdiff.judge.mixing import mix
from opdiff.judge.operators import GENERIC, Kind, Rule, rule_for
from opdiff.judge.precision import is_narrow, rounds
from opdiff.judge.probing import Estimates, Operation, evaluate
from opdiff.judge.propagation import Propagation, Uses
from opdiff.judge.unspecified import open_elements


class Walk:
    """`store` adds the error of holding a tensor, given its name; a quantized model has one."""

    def __init__(
        self,
        graph: Graph,
        propagation: Propagation,
        store: Callable[[str, Estimate], Estimate] = lambda name, estimate: estimate,
    ) -> None:
        self._graph = graph
        self._propagation = propagation
        self._store = store
        self.rounded = False
        self.random: set[str] = set()
        # By tensor, the operators on the way to it that got the generic rule.
        self._generic: dict[str, frozenset[str]] = {}

    def notes(self, tensor: str) -> tuple[str, ...]:
        operators = ", ".join(sorted(self._generic.get(tensor, ())))
        return (f"budget: the generic rule was used for {operators}",) if operators else ()

    def run(
        self, nodes: Sequence[Node], given: Mapping[str, Array], wanted: Collection[str]
    ) -> dict[str, Estimate]:
        """Tensors that are neither given nor computed are the graph's constants."""
        planned = _plan(nodes, wanted)
        last_reader = {name: node for node, _, _ in planned for name in node.inputs}
        live: dict[str, Estimate] = {}

        def read(name: str) -> Estimate:
            if name not in live:
                live[name] = self._keep(
                    name, Estimate(given[name] if name in given else self._graph.constants[name])
                )
            return live[name]

        with np.errstate(all="ignore"):
            for node, rule, uses in planned:
                inputs = {slot: read(name) for slot, name in enumerate(node.inputs) if name}
                for slot, result in self._apply(node, rule, inputs, uses).items():
                    name = node.outputs[slot]
                    if name in last_reader or name in wanted:
                        live[name] = self._keep(name, result)
                for name in node.inputs:
                    if last_reader[name] is node and name not in wanted:
                        live.pop(name, None)
            return {name: self._propagation.stored(read(name)) for name in wanted}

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

    def _apply(self, node: Node, rule: Rule, inputs: Estimates, uses: Uses) -> Estimates:
        values = {slot: estimate.value for slot, estimate in inputs.items()}
        operation = Operation(self._graph, node, values, evaluate(self._graph, node, values))
        random = random_values.is_random(operation, rule)
        if random or not self.random.isdisjoint(node.inputs):
            self.random.update(filter(None, node.outputs))
        generic = frozenset([str(node)] if rule is GENERIC else []).union(
            *(self._generic.get(name, ()) for name in node.inputs)
        )
        if generic:
            self._generic.update(dict.fromkeys(filter(None, node.outputs), generic))
        if random:
            return random_values.ranges(operation)
        pinned = rule.pinned + node.semantics.pinned
        movable = {slot: estimate for slot, estimate in inputs.items() if slot not in pinned}
        if Quantized.ON_ARRIVAL in node.semantics.quantized:
            movable = {
                slot: _quantized_on_arrival(self._propagation, each) if slot == 0 else each
                for slot, each in movable.items()
            }
        results = _through(self._in_working_type(node), operation, rule, movable, uses)
        self.rounded |= rule.inexact and any(
            rounds(each.dtype) or is_sequence(each) for each in operation.outputs.values()
        )
        for slot, mask in open_elements(operation).items():
            results[slot] = _allowing(results[slot], np.where(mask, np.inf, 0))
        for slot, result in results.items():
            if rule.inexact and (extra := _beyond_floats(operation, slot, uses)) is not None:
                results[slot] = _allowing(result, extra)
        return results


def _through(
    context: Propagation, operation: Operation, rule: Rule, inputs: Estimates, uses: Uses
) -> Estimates:
    """`inputs` leaves out the pinned ones."""
    opaque = any(value.dtype.kind == "O" for value in operation.outputs.values())
    match rule.kind:
        case Kind.SUM | Kind.FUSED:
            return mix(context, operation, rule, inputs, uses)
        case _ if opaque:
            return mix(context, operation, Rule(Kind.FUSED), inputs, uses)
        case Kind.MOVE:
            return move(context, operation, inputs, uses)
        case Kind.RANK:
            return ranked(context, operation, inputs, uses)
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
    if value.dtype.kind in "iu":
        # Rescaling and interpolating may be done in floating or in fixed point.
        rescaled = Quantized.RESULTS in operation.semantics.quantized
        return np.ones(value.shape) if rescaled or operation.function is Function.INTERPOLATE else None
    if uses.computed and is_narrow(value.dtype) and np.isinf(value).any():
        # A target that keeps this tensor in a wider type does not overflow here.
        finite = all(np.isfinite(each).all() for each in operation.inputs.values() if rounds(each.dtype))
        return np.where(np.isinf(value), np.inf, 0) if finite else None
    return None


def _allowing(estimate: Estimate, error: Array) -> Estimate:
    """With this error on top. Samples are then drawn from the edges wherever it applies."""
    widened = Estimate(
        estimate.value, np.asarray(error if estimate.radius is None else estimate.radius + error)
    )
    if estimate.samples is not None:
        widened.samples = [
            np.where(error > 0, widened.sample(number), sample)
            for number, sample in enumerate(estimate.samples)
        ]
    return widened


def _plan(nodes: Sequence[Node], wanted: Collection[str]) -> list[tuple[Node, Rule, Uses]]:
    """The nodes that the wanted tensors need, each with what becomes of its outputs."""
    needed = set(wanted)
    producers = {name: node for node in nodes for name in node.outputs if name}
    mixed: set[str] = set()
    stepped: set[str] = set()
    computed: set[str] = set()
    planned = []
    for node in reversed(nodes):
        if needed.isdisjoint(node.outputs):
            continue
        rule = rule_for(node, producers)
        uses = Uses(*(not reached.isdisjoint(node.outputs) for reached in (mixed, stepped, computed)))
        planned.append((node, rule, uses))
        inputs = [name for name in node.inputs if name]
        needed.update(inputs)
        if uses.mixed or rule.kind in (Kind.SUM, Kind.FUSED):
            mixed.update(inputs)
        if rule.kind in (Kind.STEP, Kind.CAST, Kind.RANK) or (
            uses.stepped and rule.kind in (Kind.MOVE, Kind.ELEMENTWISE)
        ):
            stepped.update(inputs)
        if uses.computed or rule.kind is not Kind.MOVE:
            computed.update(inputs)
    return planned[::-1]
