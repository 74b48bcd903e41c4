"""How far a correct implementation may be from the reference, for each element of each output."""

import numpy as np

from opdiff.core.expectation import Expectation, Expectations
from opdiff.core.graph import Graph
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

__all__ = ["CannotEvaluate", "for_graph"]

# Stored values with fewer decimals than the first are meant as exact, and with more than the second are.
FEWEST_DECIMALS, MOST_DECIMALS = 4, 8


def for_graph(graph: Graph, inputs: Tensors, outputs: Tensors, precision: str | None = None) -> Expectations:
    """Around `outputs`, for the inputs of the graph's entry point. Both go by name."""
    tensors = {spec.name: spec.tensor for spec in graph.signature.outputs if spec.name in outputs}
    given = {spec.tensor: inputs[spec.name] for spec in graph.signature.inputs if spec.name in inputs}
    wanted = {tensors[name]: outputs[name] for name in tensors}
    narrow = precision or any(is_narrow(value.dtype) for value in (*given.values(), *wanted.values()))
    quantized = any(Quantized.OPERANDS in node.semantics.quantized for node in graph.nodes)
    walk = Walk(
        graph, Propagation(MANY_SAMPLES if narrow or quantized else FEW_SAMPLES, _narrowed(precision))
    )
    estimates = walk.run(graph.nodes, given, wanted.keys())

    def around(name: str, value: Array) -> Expectation:
        tensor = tensors.get(name)
        if tensor is None or not _same_form(estimates[tensor].value, value):
            # The given value contradicts the reference, so nothing is known of its elements.
            reason = f"the reference gives no {name} of this shape and type"
            return by_precision(value, precision).noting(f"budget: from the precision alone, since {reason}")
        return _expectation(walk, tensor, estimates[tensor], value, precision).noting(*walk.notes(tensor))

    return {name: around(name, value) for name, value in outputs.items()}


def _narrowed(precision: str | None) -> DType | None:
    return as_dtype(precision) if precision else None


def _expectation(
    walk: Walk, tensor: str, estimate: Estimate, value: Array, precision: str | None
) -> Expectation:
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
