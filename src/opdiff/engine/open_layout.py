"""Outputs whose converter does not say in which of two orders it left their axes."""

from collections.abc import Sequence
from dataclasses import replace

from opdiff.core.case import Call
from opdiff.core.expectation import Expectations
from opdiff.core.model import Model
from opdiff.core.result import Judgement, Verdict
from opdiff.core.tensors import Tensors
from opdiff.judge.compare import judge


def judge_in_either_layout(
    calls: Sequence[Call],
    expected: Sequence[Expectations],
    actual: Sequence[Tensors],
    loaded: Sequence[Model],
) -> Judgement:
    """Such an output is a mismatch if wrong both ways, and never a pass: one way is a wrong transpose."""
    orders = {
        (signature.name, spec.name): spec.other_order
        for model in loaded
        for signature in model.signatures
        for spec in signature.outputs
        if spec.other_order
    }
    nearest, undecided = [dict(outputs) for outputs in actual], []
    for call, wanted, got in zip(calls, expected, nearest, strict=False):
        for name in wanted.keys() & got.keys():
            if (order := orders.get((call.entry, name))) and len(order) == got[name].ndim:
                undecided.append(name)
                other = got[name].transpose(order)
                if judge([call], [{name: wanted[name]}], [{name: other}]).verdict is not Verdict.MISMATCH:
                    got[name] = other
    judgement = judge(calls, expected, nearest)
    if not undecided or judgement.verdict is Verdict.MISMATCH:
        return judgement
    message = f"{min(undecided)}: right in one layout, but the converter does not say which one it has"
    return replace(judgement, verdict=Verdict.INCONCLUSIVE, message=message, sensitivity=None)
