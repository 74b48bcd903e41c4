"""The cheapest lower bound of a budget: what an output's last operator may round, which needs no run."""

import numpy as np

from opdiff.core.expectation import Expectation, Expectations
from opdiff.core.graph import Graph, Node
from opdiff.core.semantics import Function
from opdiff.core.tensors import Tensors, is_float
from opdiff.judge.compare import BUDGET
from opdiff.judge.operators import RULES, Kind
from opdiff.judge.precision import arithmetic_of, is_narrow

# In units of the result. `sum_error` is at least the hypotenuse of 3 and 2, and gets doubled, plus an ulp.
_OF_A_SUM = 9
# The magnitudes of their terms add up to no less than the result.
_PLAIN_SUMS = (Function.SUM, Function.MATMUL, Function.AVERAGE_POOL)
_KEEPING = (Function.IDENTITY, Function.RESHAPE)


def lower_bound(graph: Graph, outputs: Tensors) -> Expectations | None:
    """None if it would allow nothing."""
    producers = {name: node for node in graph.nodes for name in node.outputs}
    found = {name: Expectation(value, lower_bound=True) for name, value in outputs.items()}
    for spec in (each for each in graph.signature.outputs if each.name in outputs):
        value, node = outputs[spec.name], producers.get(spec.tensor)
        while node and (node.semantics.function in _KEEPING or node.semantics.rearranges):
            node = producers.get(node.inputs[0])
        if node and is_float(value.dtype) and not is_narrow(value.dtype) and (units := _units(node)):
            size = np.where(np.isfinite(value), np.abs(value), 0)
            allowed = np.asarray(size * (units * arithmetic_of(value.dtype).unit))
            found[spec.name] = Expectation(value, allowed, BUDGET, lower_bound=True)
    return found if any(each.allowed is not None for each in found.values()) else None


def _units(node: Node) -> float:
    semantics = node.semantics
    rule = RULES[semantics.function]
    if semantics.quantized or semantics.activation or semantics.function is Function.CONTROL_FLOW:
        return 0
    if semantics.function in _PLAIN_SUMS:
        return _OF_A_SUM
    return 2 * rule.ulps if rule.kind is Kind.FUSED else 0
