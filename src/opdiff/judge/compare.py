"""The one judge: structure, dtype, shape, non-finite values, then values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from opdiff.core.case import Call
from opdiff.core.expectation import Answer, Expectation, Expectations
from opdiff.core.result import Difference, Judgement, Severity, Symptom, Verdict
from opdiff.core.tensors import Array, Tensors, dtype_name, is_inexact, is_nothing, is_sequence, same_bits
from opdiff.judge.any_order import lined_up
from opdiff.judge.difference import aligned_operands, is_non_finite, other_answers, picture, worst_elements
from opdiff.judge.distance import gap, least_used, open_elements
from opdiff.judge.forms import form_of_shape, form_of_values
from opdiff.judge.sensitivity import sensitivity
from opdiff.judge.severity import severity_of, typical_magnitude

EXACT = "exact"
UNSPECIFIED = "exact where specified"
RANGE = "range"
IDENTICAL = "identical"
DECLARED_NAN = "NaN, as the suite declares"
# Rules that opdiff derived start with this word. Only they can be inconclusive: a fixed one was asked for.
BUDGET = "budget"
# JSON holds no infinity, so this stands for an error where none is allowed.
MOST_BUDGETS = 1e9

_SYMPTOMS: tuple[Symptom, ...] = get_args(Symptom)
# The form of an error in more elements is not sought, since that sorts them.
_MOST_FOR_A_FORM = 1 << 20


@dataclass(frozen=True, slots=True)
class _Output:
    name: str
    call: int
    label: str
    expectation: Expectation
    actual: Array


@dataclass(frozen=True, slots=True)
class _Flaw:
    message: str
    difference: Difference
    rule: str = EXACT
    used: float = MOST_BUDGETS


def judge(calls: Sequence[Call], expected: Sequence[Expectations], actual: Sequence[Tensors]) -> Judgement:
    """The verdict on one case's outputs, call by call."""
    if len(actual) != len(expected):
        return _mismatch(
            [_Flaw(f"expected {len(expected)} answers, got {len(actual)}", Difference("structure"))]
        )
    flaws: list[_Flaw] = []
    passed: list[tuple[_Output, float]] = []
    for number, (call, wanted, got) in enumerate(zip(calls, expected, actual, strict=True)):
        prefix = f"call {number + 1} ({call.entry}): " if len(calls) > 1 else ""
        if wanted.keys() != got.keys():
            message = f"{prefix}expected outputs {sorted(wanted)}, got {sorted(got)}"
            flaws.append(_Flaw(message, Difference("structure", call=number)))
            continue
        arranged = lined_up(wanted, got)
        for name, expectation in wanted.items():
            for output in _tensors(_Output(name, number, prefix + name, expectation, arranged[name])):
                outcome = _check_form(output, call.inputs) or _check_values(output, call.inputs)
                if isinstance(outcome, _Flaw):
                    flaws.append(outcome)
                else:
                    passed.append((output, outcome))
    if flaws:
        return _mismatch(flaws)
    coarsest = max((sensitivity(output.expectation) for output, _ in passed), default=None)
    return replace(_agreement(passed), sensitivity=coarsest)


def fits(expectation: Expectation, actual: Array) -> bool:
    """Whether a tensor of the right shape and type is within the expectation."""
    if same_bits(expectation.value, actual):
        return True
    (arranged,) = lined_up({"": expectation}, {"": actual}).values()
    return bool(least_used(expectation, arranged).max(initial=0) <= 1)


def if_identical(right: Sequence[Tensors], actual: Sequence[Tensors]) -> list[Expectations] | None:
    """Expectations without a budget, if `actual` has the very bits of `right`."""
    if [each.keys() for each in right] != [each.keys() for each in actual]:
        return None
    if not all(
        same_bits(value, got[name])
        for each, got in zip(right, actual, strict=True)
        for name, value in each.items()
    ):
        return None
    return [{name: Expectation(value, rule=IDENTICAL) for name, value in each.items()} for each in right]


def with_nan_declared(expected: Expectations) -> Expectations:
    """For a case that tests whether an answer is NaN throughout."""
    return {
        name: replace(each, rule=DECLARED_NAN) if _is_nan_throughout(each.value) else each
        for name, each in expected.items()
    }


def with_choices_of(right: Expectation, other: Expectation) -> Expectation:
    """`other`, which also accepts every right answer for the elements that have several."""
    several = open_elements(right) if right.alternatives else None
    answers = (
        Answer(
            np.where(several, each.value, other.value),
            None if each.allowed is None else np.where(several, each.allowed, 0),
        )
        for each in right.answers
        if several is not None
    )
    return replace(other, alternatives=tuple(answers), any_order=right.any_order)


def _tensors(output: _Output) -> Iterator[_Output]:
    """The output itself, or its items if both sides are sequences of one length."""
    want, got = output.expectation, output.actual
    if not (is_sequence(want.value) and is_sequence(got) and want.value.shape == got.shape):
        yield output
        return
    for index, item in enumerate(want.value):
        part = Expectation(item, None if want.allowed is None else want.allowed[index], want.rule)
        yield from _tensors(_Output(output.name, output.call, f"{output.label}[{index}]", part, got[index]))


def _kind(array: Array) -> str:
    if is_sequence(array):
        return f"a sequence of {len(array)}"
    return "an empty optional" if is_nothing(array) else "a tensor"


def _check_form(output: _Output, inputs: Tensors) -> _Flaw | None:
    want, got = output.expectation.value, output.actual
    symptom: Symptom
    severity, form = Severity.WRONG, ""
    if (want.dtype.kind == "O" or got.dtype.kind == "O") and _kind(want) != _kind(got):
        symptom, problem = "structure", f"expected {_kind(want)}, got {_kind(got)}"
    elif want.dtype != got.dtype:
        symptom, problem = "dtype", f"expected dtype {dtype_name(want.dtype)}, got {dtype_name(got.dtype)}"
        form = f"{dtype_name(got.dtype)} for {dtype_name(want.dtype)}"
    elif want.shape != got.shape:
        symptom, problem = "shape", f"expected shape {list(want.shape)}, got {list(got.shape)}"
        form = form_of_shape(want.shape, got.shape)
    else:
        return None
    difference = Difference(symptom, output.name, output.call, want.shape, dtype_name(want.dtype))
    if symptom != "dtype" and _has_empty(inputs):
        severity = Severity.EDGE
    return _Flaw(f"{output.label}: {problem}", replace(difference, severity=severity, form=form))


def _has_empty(inputs: Tensors) -> bool:
    return any(not each.size for each in inputs.values())


def _check_values(output: _Output, inputs: Tensors) -> _Flaw | float:
    """A flaw, or else the share of the budget that was used."""
    want, allowed, got = output.expectation.value, output.expectation.allowed, output.actual
    if same_bits(want, got):
        return 0.0
    used = least_used(output.expectation, got)
    most = float(used.max(initial=0))
    if most <= 1:
        return most
    wrong = used > 1
    non_finite = wrong & (is_non_finite(want) | is_non_finite(got))
    if non_finite.any():
        badness = non_finite.astype(np.float64)
    elif most == np.inf:
        badness = np.where(used == np.inf, gap(want, got), 0)
    else:
        badness = np.multiply(used, wrong, out=used)
    operands = aligned_operands(inputs, want.shape)
    own = (each[wrong] for each in operands.values())
    severity = severity_of(want[wrong], got[wrong], own, typical_magnitude(want))
    difference = Difference(
        "non-finite" if non_finite.any() else "values",
        output.name,
        output.call,
        want.shape,
        dtype_name(want.dtype),
        int(wrong.sum()),
        worst_elements(want, got, allowed, badness, operands),
        picture(used),
        Severity.EDGE if severity is Severity.WRONG and _has_empty(inputs) else severity,
        form_of_values(want, got, wrong) if want.size <= _MOST_FOR_A_FORM else "",
    )
    worst = difference.elements[0]
    message = (
        f"{output.label}: {difference.wrong} of {want.size} wrong; worst at {list(worst.index)}: "
        f"expected {worst.expected}{other_answers(output.expectation, worst.index)}, "
        f"got {worst.actual}, allowed {worst.allowed}"
    )
    return _Flaw(message, difference, output.expectation.rule, min(most, MOST_BUDGETS))


def _mismatch(flaws: Sequence[_Flaw]) -> Judgement:
    def severity(flaw: _Flaw) -> Severity:
        return flaw.difference.severity or Severity.WRONG

    worst = min(
        flaws, key=lambda flaw: (_SYMPTOMS.index(flaw.difference.symptom), severity(flaw).rank, -flaw.used)
    )
    difference = replace(worst.difference, severity=min(map(severity, flaws), key=lambda each: each.rank))
    others = len(flaws) - 1
    suffix = f" (and {others} more output{'s' * (others > 1)})" if others else ""
    return Judgement(Verdict.MISMATCH, worst.message + suffix, worst.rule, worst.used, difference)


def _agreement(passed: Sequence[tuple[_Output, float]]) -> Judgement:
    if not passed:
        return Judgement(Verdict.INCONCLUSIVE, "the case has no outputs to compare", EXACT, 0.0)
    closest, used = max(passed, key=lambda each: (each[1], each[0].expectation.rule != EXACT))
    rule = closest.expectation.rule
    for output, _ in passed:
        if output.expectation.rule != DECLARED_NAN and _is_nan_throughout(output.expectation.value):
            return Judgement(
                Verdict.INCONCLUSIVE, f"{output.label}: the right answer is NaN throughout", rule, used
            )
    blind = [output for output, _ in passed if _is_blind(output.expectation)]
    for output in blind:
        if output.expectation.rule.startswith((BUDGET, UNSPECIFIED, DECLARED_NAN)):
            return Judgement(Verdict.INCONCLUSIVE, _why_blind(output), output.expectation.rule, used)
    return Judgement(Verdict.PASS, _why_blind(blind[0]) if blind else "", rule, used)


def _is_nan_throughout(value: Array) -> bool:
    return bool(value.size and is_inexact(value.dtype) and np.isnan(value.flat[0]) and np.isnan(value).all())


def _zeros_pass(expectation: Expectation) -> bool:
    value, allowed = expectation.value, expectation.allowed
    if value.dtype.kind == "O":
        return value.size == 0
    return bool((gap(value, np.zeros_like(value)) <= (0 if allowed is None else allowed)).all())


def _is_blind(expectation: Expectation) -> bool:
    """Whether all zeros would pass though the answer is not zero, or anything would."""
    value, allowed = expectation.value, expectation.allowed
    if allowed is None or not value.size or expectation.rule == RANGE or not _zeros_pass(expectation):
        return False
    if np.isposinf(allowed).all():
        return True
    return expectation.rule != UNSPECIFIED and bool((value != np.zeros_like(value)).any())


def _why_blind(output: _Output) -> str:
    value, allowed = output.expectation.value, output.expectation.allowed
    assert allowed is not None
    if np.isposinf(allowed).all():
        return f"{output.label}: any value would be right, since the result is unspecified or overflows"
    sizes = gap(value, np.zeros_like(value)).ravel()
    largest = int(sizes.argmax())
    return (
        f"{output.label}: all zeros would pass too, since the largest magnitude is {sizes[largest]:.3g} "
        f"and a right answer may be off by {allowed.flat[largest]:.3g} there"
    )
