"""Whether a model's outputs say too little of its operators, which are then judged one by one."""

from collections.abc import Sequence

from opdiff.core.expectation import Expectations
from opdiff.core.graph import Node
from opdiff.core.result import Result
from opdiff.core.semantics import Function
from opdiff.core.tensors import is_inexact
from opdiff.judge.compare import BUDGET
from opdiff.judge.sensitivity import percent, sensitivity_of_large_elements

COARSEST = 1e-3


def why_too_wide(result: Result, expected: Sequence[Expectations]) -> str:
    """Empty if the budget is tight. A tolerance that was asked for is never too wide."""
    derived = [each for outputs in expected for each in outputs.values() if each.rule.startswith(BUDGET)]
    if not derived or result.sensitivity is None:
        return ""
    if result.sensitivity > COARSEST:
        return f"the outputs would hide a fault of {percent(result.sensitivity)}"
    large = max(map(sensitivity_of_large_elements, derived))
    return f"the outputs' large elements would hide a fault of {percent(large)}" if large > COARSEST else ""


def has_no_floats(expected: Sequence[Expectations]) -> bool:
    return any(not any(is_inexact(each.value.dtype) for each in outputs.values()) for outputs in expected)


def why_ranks_hide(nodes: Sequence[Node]) -> str:
    """A class's index stays the same under most faults in its score."""
    computed = {name for node in nodes for name in node.outputs}
    ranking = (node for node in nodes if node.semantics.function in (Function.ARG_EXTREMUM, Function.TOP_K))
    return next((f"{node} hides the scores" for node in ranking if node.inputs[0] in computed), "")
