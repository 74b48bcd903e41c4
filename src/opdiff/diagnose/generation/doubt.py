"""Whether generated inputs can tell a right model from a wrong one."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np

from opdiff.core.graph import Graph
from opdiff.core.semantics import Function
from opdiff.core.tensors import Array, Tensors, is_float, is_inexact
from opdiff.diagnose.generation.attempts import Attempt, Reference
from opdiff.judge.estimate import widen

_log = logging.getLogger(__name__)

VANISHED = 1e-8
SATURATED = 1e-6
# 32 units in the last place of float32, which right implementations may differ by.
UNMOVED = 2.0**-19
OTHER_DRAWS = 4
SQUASHING = (Function.SIGMOID, Function.SOFTMAX, Function.TANH, Function.HARD_SIGMOID)
KEEPING_VALUES = (Function.IDENTITY, Function.RESHAPE, Function.DEQUANTIZE_FROM_RANGE)
# Enough of a large output to see whether it moves.
GLANCE = 1 << 16


def why_nothing_shows(attempt: Attempt, others: Sequence[Attempt], reference: Reference) -> str:
    """Empty if at least one output shows something."""
    outputs = attempt.outputs
    if not outputs or not reference.signature.inputs:
        return ""
    reasons = {n: _vanishes(value) or _saturates(n, value, reference.graph) for n, value in outputs.items()}
    shown = [name for name, reason in reasons.items() if not reason]
    if any(_is_richer_than_the_weights(outputs[name], reference.graph) for name in shown):
        return ""
    try:
        for other in _other_outputs(attempt, others, reference) if shown else ():
            if any(_moved(outputs[name], other[name]) for name in shown):
                return ""
    except Exception as error:  # Each framework has its own exceptions.
        _log.info("cannot tell whether the outputs follow the inputs, as the reference failed: %s", error)
        return ""
    name, reason = next(iter(reasons.items()))
    return f"{name} {reason or 'never changes'}"


def _is_richer_than_the_weights(value: Array, graph: Graph | None) -> bool:
    """Whether it has more distinct values than the model has constants, so that the inputs gave them."""
    if graph is None or value.size <= GLANCE or not is_float(value.dtype):
        return False
    constants = sum(graph.constants[name].size for name in graph.constants) + GLANCE
    return (
        constants < value.size
        and np.unique(value.ravel()[:: max(value.size // constants // 4, 1)]).size > constants
    )


def _other_outputs(attempt: Attempt, others: Sequence[Attempt], reference: Reference) -> Iterator[Tensors]:
    """A costly model's other calls save a run, though other sizes alone might move its outputs."""
    graph = reference.graph
    if graph and graph.before_tails(attempt.recipe.inputs) is not None:
        yield from (each.outputs for each in others if each.outputs and each is not attempt)
    yield from (reference.run(attempt.recipe.draw(number), None) for number in range(1, OTHER_DRAWS + 1))


def _vanishes(value: Array) -> str:
    if not is_inexact(value.dtype) or not value.size:
        return ""
    if not np.isfinite(value).any():
        return "is NaN or infinite throughout"
    largest = float(np.abs(value).max())
    return f"vanishes (largest magnitude {largest:.2g})" if largest < VANISHED else ""


def _saturates(name: str, value: Array, graph: Graph | None) -> str:
    if graph is None or not is_float(value.dtype) or not value.size:
        return ""
    tensor = next(spec.tensor for spec in graph.signature.outputs if spec.name == name)
    for node in reversed(graph.nodes):
        if tensor not in node.outputs:
            continue
        if (function := node.semantics.function) not in KEEPING_VALUES:
            sizes = np.abs(value.astype(np.float64))
            flat = function in SQUASHING and (np.minimum(sizes, abs(sizes - 1)) < SATURATED).all()
            return f"is a saturated {node}" if flat else ""
        tensor = node.inputs[node.outputs.index(tensor)]
    return ""


def _moved(first: Array, second: Array) -> bool:
    """Where they overlap."""
    if first.ndim != second.ndim or first.dtype.kind == "O":
        return str(first.tolist()) != str(second.tolist())
    overlap = tuple(map(slice, np.minimum(first.shape, second.shape, dtype=int, casting="unsafe")))
    one, other = (np.ravel(each[overlap]) for each in (first, second))
    if not one.size:
        return first.shape != second.shape
    if not is_inexact(first.dtype):
        return not np.array_equal(one, other)
    return not all(
        np.allclose(widen(one[part]), widen(other[part]), UNMOVED, 0, equal_nan=True)
        for part in (slice(GLANCE), slice(GLANCE, None))
    )
