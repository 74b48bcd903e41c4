"""How far a correct implementation may be from the reference, for each element of each output."""

from collections.abc import Sequence

import numpy as np

from opdiff.core.expectation import Expectation, Expectations
from opdiff.core.graph import Graph, Node
from opdiff.core.semantics import Quantized
from opdiff.core.tensors import Array, DType, Tensors, as_dtype, as_sequence, is_float, is_sequence
from opdiff.judge.compare import BUDGET, RANGE, UNSPECIFIED
from opdiff.judge.distance import gap, measuring_dtype
from opdiff.judge.estimate import Estimate, magnitude
from opdiff.judge.fallback import by_precision
from opdiff.judge.precision import FEW_SAMPLES, MANY_SAMPLES, arithmetic_of, is_narrow, rounds
from opdiff.judge.probing import CannotEvaluate
from opdiff.judge.propagation import Propagation
from opdiff.judge.walk import Walk

__all__ = ["CannotEvaluate", "for_graph", "for_nodes"]

# Stored values with fewer decimals than the first are meant as exact, and with more than the second are.
FEWEST_DECIMALS, MOST_DECIMALS = 4, 8


def for_graph(graph: Graph, inputs: Tensors, outputs: Tensors, precision: str | None = None) -> Expectations:
    """Around `outputs`, for the inputs of the graph's entry point. Both go by name."""
    tensors = {spec.name: spec.tensor for spec in graph.signature.outputs if spec.name in outputs}
    given = {spec.tensor: inputs[spec.name] for spec in graph.signature.inputs if spec.name in inputs}
    walk, estimates = _walk(
        graph, graph.nodes, given, {tensors[name]: outputs[name] for name in tensors}, precision
    )
    return {
        name: _expectation(walk, tensors[name], estimates[tensors[name]], value, precision)
        if name in tensors
        else by_precision(value, precision)
        for name, value in outputs.items()
    }


def for_nodes(
    graph: Graph, nodes: Sequence[Node], values: Tensors, outputs: Sequence[str], precision: str | None = None
) -> Expectations:
    """For some nodes alone, by tensor name. `values` holds their outputs and all they read but constants."""
    computed = {name for node in nodes for name in node.outputs}
    given = {
        name: values[name]
        for node in nodes
        for name in node.inputs
        if name in values and name not in computed
    }
    walk, estimates = _walk(graph, nodes, given, {name: values[name] for name in outputs}, precision)
    return {name: _expectation(walk, name, estimates[name], values[name], precision) for name in outputs}


def _walk(
    graph: Graph, nodes: Sequence[Node], given: Tensors, outputs: Tensors, precision: str | None
) -> tuple[Walk, dict[str, Estimate]]:
    narrow = precision or any(is_narrow(value.dtype) for value in (*given.values(), *outputs.values()))
    quantized = any(Quantized.OPERANDS in node.semantics.quantized for node in nodes)
    walk = Walk(
        graph, Propagation(MANY_SAMPLES if narrow or quantized else FEW_SAMPLES, _narrowed(precision))
    )
    return walk, walk.run(nodes, given, outputs.keys())


def _narrowed(precision: str | None) -> DType | None:
    return as_dtype(precision) if precision else None


def _expectation(
    walk: Walk, tensor: str, estimate: Estimate, value: Array, precision: str | None
) -> Expectation:
    if not _same_form(estimate.value, value):
        # The given value contradicts the reference, so nothing is known of its elements.
        return by_precision(value, precision)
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
    if stored.tobytes() == computed.tobytes():
        return 0.0
    written = stored.astype(np.float64)
    for decimals in range(MOST_DECIMALS + 1):
        if np.array_equal(np.round(written, decimals).astype(stored.dtype), stored, equal_nan=True):
            distance = gap(stored, computed)
            return np.where(distance <= 10.0 ** -max(decimals, FEWEST_DECIMALS), distance, 0)
    return 0.0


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
    arithmetic = arithmetic_of(value.dtype, _narrowed(precision))
    # float16's smallest normal number is 6e-5, which is too much to give to every element.
    least = arithmetic.smallest_normal if arithmetic.smallest_normal < 1e-30 else 2 * arithmetic.smallest
    tiny = magnitude(value) < arithmetic.smallest_normal
    with np.errstate(all="ignore"):
        allowed = np.where(np.isnan(radius), np.inf, radius)
        allowed = np.where(tiny | (allowed > 0), np.maximum(allowed, least), 0)
        return allowed.astype(np.abs(np.zeros((), measuring_dtype(value.dtype))).dtype)
