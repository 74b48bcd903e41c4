"""Failing results grouped by likely cause, so that one fault is one line however many cases show it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

from opdiff.core.result import Result, Verdict
from opdiff.core.target import QUANTIZED_MODES
from opdiff.report.conditions import Params, narrowing, operand_trait, separating
from opdiff.report.messages import count, gist, listed, opening

_MOST_NAMED = 3
# When this many operators are refused in the same words, the cause is not in any one of them.
_WIDESPREAD = 3
# Likewise when this many lose the same bits. Fewer may each have a narrow kernel of their own.
_WIDELY_NARROWED = 8
_TOLD_BY_MESSAGE = (Verdict.UNSUPPORTED, Verdict.ERROR, Verdict.INVALID, Verdict.INTERNAL)
# Each comparison reads a suite's passing cases again, so a limit keeps the whole linear.
_MOST_COMPARISONS = 24

_SYMPTOMS = {
    "values": "wrong",
    "non-finite": "wrong NaN or infinity",
    "shape": "wrong shape",
    "dtype": "wrong dtype",
    "structure": "wrong outputs",
}


@dataclass(frozen=True, slots=True)
class Finding:
    """`subject` names the operators, or else the suite. `summary` starts with it and omits the target.

    `total` counts the cases that test the same thing on the target, the failing ones among them.
    """

    target: str
    verdict: Verdict
    ops: tuple[str, ...]
    results: tuple[Result, ...]
    example: Result
    subject: str
    summary: str
    total: int

    is_widespread = False
    on_faults_pages = ()

    @property
    def severity(self):
        return self.example.severity

    @property
    def headline(self) -> str:
        share = f"; {len(self.results):,} of {self.total:,} cases" if self.total > 1 else ""
        if is_generated(self.example):
            share = f"; {count(len(self.results), 'case')}"
        return self.summary + share


class _Cause(NamedTuple):
    target: str
    verdict: Verdict
    signature: tuple[str, ...]
    known: str | None
    quantized: bool
    narrowing: str
    subject: str = ""


def group_findings(results: Sequence[Result], *, known: bool = False) -> list[Finding]:
    """The findings among results that are not ok, gravest first; with `known`, among known failures."""
    failing = (each for each in results if (each.known is not None if known else not each.ok))
    peers = _Peers(results)
    groups = sorted(_groups(failing), key=len, reverse=True)
    findings = [_finding(group, peers) for group in groups]
    return sorted(findings, key=lambda each: (each.severity.rank, each.target, each.subject))


def _groups(failing: Iterable[Result]) -> list[list[Result]]:
    by_cause: dict[_Cause, list[Result]] = defaultdict(list)
    for result in failing:
        # A quantized operator has a kernel of its own.
        quantized = result.verdict is Verdict.MISMATCH and result.params.get("quantize") in QUANTIZED_MODES
        cause = _Cause(
            result.target, result.verdict, signature(result), result.known, quantized, narrowing(result)
        )
        by_cause[cause._replace(subject=_blamed(result))].append(result)
    spread = Counter(cause._replace(subject="") for cause in by_cause)
    merged: dict[_Cause, list[Result]] = defaultdict(list)
    for cause, group in by_cause.items():
        general = cause._replace(subject="")
        by_message = (
            cause.verdict is Verdict.UNSUPPORTED
            if is_generated(group[0])
            else cause.verdict in _TOLD_BY_MESSAGE
        )
        refused = by_message and spread[general] >= _WIDESPREAD
        narrowed = cause.narrowing and spread[general] >= _WIDELY_NARROWED
        merged[general if refused or narrowed else cause._replace(narrowing="")].extend(group)
    return [sorted(group, key=lambda result: result.case) for group in merged.values()]


def signature(result: Result) -> tuple[str, ...]:
    """Equal for two results of one verdict that fail in the same way: the symptom, or stage and gist."""
    if result.difference:
        return (result.difference.symptom,)
    if is_generated(result) and result.culprits and result.verdict is not Verdict.UNSUPPORTED:
        # The rest of a message is about the graph around the cause.
        return (result.stage, *opening(result.culprits[0].message))
    if result.verdict in (Verdict.INCONCLUSIVE, Verdict.TIMEOUT):
        return (result.stage,)
    return (result.stage, *gist(result))


def blamed_ops(result: Result) -> tuple[str, ...]:
    """The culprits' operators where they were found, or else all of the case's."""
    return tuple(dict.fromkeys(op for culprit in result.culprits for op in culprit.ops)) or result.ops


def _name(ops: Sequence[str], result: Result) -> str:
    if 0 < len(ops) <= _MOST_NAMED:
        return " + ".join(ops)
    return PurePath(result.case).name or result.case if is_model(result) else result.suite


def is_model(result: Result) -> bool:
    """Whether it is of a checked model, and not of a suite's case."""
    return result.case == result.source and result.suite == "check"


def is_generated(result: Result) -> bool:
    """Whether the fuzzer made its case, whose id is then its source."""
    return result.case == result.source and result.suite.startswith("fuzz/")


def tested(result: Result) -> str:
    """What the case is about: its operators if they are few, or else its suite or model."""
    return _name(result.ops, result)


def _blamed(result: Result) -> str:
    if is_generated(result) and result.culprits:
        return " + ".join(sorted(blamed_ops(result)))
    return _name(blamed_ops(result), result)


class _Peers:
    """The cases that test the same thing as some failing ones, on the same target."""

    def __init__(self, results: Sequence[Result]) -> None:
        self._totals: Counter[tuple[str, str]] = Counter()
        self._passing: dict[tuple[str, str, str], list[Params]] = defaultdict(list)
        self._comparisons: Counter[tuple[str, str, str]] = Counter()
        for result in results:
            if not result.declared:
                self._totals[result.target, tested(result)] += 1
            if result.verdict is Verdict.PASS:
                self._passing[result.target, tested(result), result.suite].append(result.params)

    def total(self, group: Sequence[Result]) -> int:
        return sum(self._totals[key] for key in {(result.target, tested(result)) for result in group})

    def passing(self, group: Sequence[Result]) -> list[Params]:
        """Only from the same suites, since a parameter means nothing in a suite that lacks it."""
        keys = dict.fromkeys((result.target, tested(result), result.suite) for result in group)
        self._comparisons.update(keys.keys())
        if any(self._comparisons[key] > _MOST_COMPARISONS for key in keys):
            return []
        return [params for key in keys for params in self._passing.get(key, ())]


def _finding(group: Sequence[Result], peers: _Peers) -> Finding:
    example = min(group, key=_obscurity)
    subject = listed(sorted(set(map(_blamed, group))))
    words = [f"{subject}:", _what_happened(example)]
    ops = tuple(sorted({op for result in group for op in blamed_ops(result)}))
    widely_narrowed = len(set(map(_blamed, group))) >= _WIDELY_NARROWED and narrowing(example)
    words += [widely_narrowed] if widely_narrowed else _circumstances(group, ops, peers)
    return Finding(
        example.target,
        example.verdict,
        ops,
        tuple(group),
        example,
        subject,
        " ".join(words),
        peers.total(group),
    )


def _circumstances(group: Sequence[Result], ops: Sequence[str], peers: _Peers) -> Iterator[str]:
    if is_generated(group[0]):
        yield from (f"in {mode}" for mode in group[0].params.values() if all(r.params for r in group))
        return
    conditions = separating([result.params for result in group], peers.passing(group))
    # A parameter that merely names the operator says nothing new.
    if conditions := {name: values for name, values in conditions.items() if set(values) != set(ops)}:
        yield f"for {' and '.join(_condition(*each) for each in conditions.items())}"
    if trait := operand_trait(group):
        yield f"when an operand {trait}"


def _obscurity(result: Result) -> tuple[bool, bool, bool, bool, int, int]:
    """Lowest for a case that was diagnosed, shows its operands and is small."""
    difference = result.difference
    return (
        result.reproducer is None and not any(each.code for each in result.culprits),
        result.suspect is None,
        not result.culprits,
        not (difference and difference.elements and difference.elements[0].operands),
        math.prod(difference.shape) if difference else 0,
        len(result.case),
    )


def _what_happened(result: Result) -> str:
    if result.verdict is Verdict.MISMATCH:
        return _SYMPTOMS[result.difference.symptom] if result.difference else "wrong"
    if result.verdict in (Verdict.UNSUPPORTED, Verdict.INVALID, Verdict.INCONCLUSIVE):
        return result.verdict
    return f"{'internal error' if result.verdict is Verdict.INTERNAL else result.verdict} at {result.stage}"


def _condition(name: str, values: Sequence[str]) -> str:
    alternatives = " or ".join(sorted(values, key=lambda value: (len(value), value)))
    return alternatives if name == "dtype" else f"{name}={alternatives}"
