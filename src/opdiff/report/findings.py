"""One finding for each cause, in words, and gravest first."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from opdiff.core.result import Result, Severity, Verdict
from opdiff.judge import special_values
from opdiff.report import faults_pages
from opdiff.report.causes import Cause, by_cause
from opdiff.report.conditions import operand_trait, rare_in_common, separating
from opdiff.report.diagnosed import Diagnosed
from opdiff.report.messages import count, listed, shorten
from opdiff.report.peers import Peers
from opdiff.report.subjects import is_generated
from opdiff.report.tally import VERDICTS

_LONGEST_SUBJECT = 70
_LONGEST_CONDITION = 80
_SYMPTOMS = {
    "values": "wrong",
    "non-finite": "wrong NaN or infinity",
    "shape": "wrong shape",
    "dtype": "wrong dtype",
    "structure": "wrong outputs",
}
_SPECIAL_INPUTS = {
    special_values.EMPTY: "is empty",
    special_values.NAN: "holds NaN or infinity",
    special_values.HUGE: "is huge",
    special_values.TINY: "is tiny",
    special_values.NEGATIVE_ZERO: "is a negative zero",
}
_USUAL_DTYPES = frozenset({"float32", "int32", "int64", "bool"})
# What nearly every network is made of, in any framework's spelling.
_STAPLES = re.compile(
    r"(?i)conv(?!ert)|matmul|gemm|linear$|addmm|dot_general|pool(?!withargmax)|softmax|attention|(?:layer|batch|group)_?norm"
    r"|relu|gelu|resize|upsample|interpolate|(?:^|\.|floor|real)(?:add|sub|mul|div)(?:v2)?$|slice|reshape|transpose|concat|gather"
)


@dataclass(frozen=True)
class Finding:
    """`subject` names the operators, or else the suite. `summary` starts with it and omits the target.

    `example` is its gravest result. `total` counts the cases that test the same thing on the target, the
    failing ones among them. One that `is_widespread` has more operators than its subject names.
    """

    ops: tuple[str, ...]
    results: tuple[Result, ...]
    example: Result
    subject: str
    summary: str
    total: int
    is_widespread: bool
    on_faults_pages: tuple[str, ...]

    @property
    def target(self) -> str:
        return self.example.target

    @cached_property
    def severity(self) -> Severity:
        return min((each.severity or Severity.REFUSED for each in self.results), key=lambda each: each.rank)

    @property
    def is_listed(self) -> bool:
        """Whether it is one of those faults, and not only like one."""
        return any(each.startswith(faults_pages.SAME) for each in self.on_faults_pages)

    @property
    def headline(self) -> str:
        share = f"; {len(self.results):,} of {self.total:,} cases" if self.total > 1 else ""
        if is_generated(self.example):
            share = f"; {count(len(self.results), 'case')}"
        return self.summary + share


def group_findings(
    results: Sequence[Result], *, known: bool = False, peers: Sequence[Result] | None = None
) -> list[Finding]:
    """The findings among results that are not ok, gravest first; with `known`, among known failures.

    `peers` are all the results of their run, if these are only some.
    """
    failing = [each for each in results if (each.known is not None if known else not each.ok)]
    if not failing:
        return []
    others = Peers(results if peers is None else peers)
    causes = sorted(by_cause(failing, others), key=lambda cause: -len(cause.members))
    return sorted((_finding(cause, others) for cause in causes), key=_precedence)


def _precedence(finding: Finding) -> tuple[int, bool, float, str, str]:
    """What may be no fault of the target comes last within its severity."""
    doubtful = finding.example.suspect == "reference"
    return finding.severity.rank, doubtful, -_reach(finding), finding.target, finding.summary


def _reach(finding: Finding) -> float:
    """Higher the more users would meet it, and the more of their output it would spoil."""
    example = Diagnosed(finding.example)
    cases = sum(each.severity is finding.severity for each in finding.results)
    if finding.severity is Severity.REFUSED:
        return math.log2(cases) - 100 * VERDICTS.index(finding.example.verdict)
    reach = 0.75 * math.log2(cases) + 2 * cases / max(finding.total, 8) - 0.4 * len(example.ops[2:])
    reach += 0.6 * math.log2(len({each.ops for each in finding.results}))
    reach += 2 * any(map(_STAPLES.search, example.ops)) + 2 * (example.dtypes <= _USUAL_DTYPES)
    # Wrong values run on into a user's results, where a wrong shape mostly stops at the next operator.
    if (difference := example.difference) and difference.elements:
        reach += 0.5 + 1.5 * difference.wrong / max(math.prod(difference.shape), 1)
    return reach


def _finding(cause: Cause, peers: Peers) -> Finding:
    members = sorted(cause.members, key=lambda each: each.result.case)
    results, example = [each.result for each in members], min(members, key=_obscurity)
    counts = Counter(each.subject for each in members)
    subjects = sorted(counts, key=lambda each: (each != example.subject, -counts[each], each))
    subject = listed(subjects) if len(listed(subjects)) <= _LONGEST_SUBJECT else subjects[0]
    subject += f" and {len(subjects) - 1} more" * (subject == subjects[0] and len(subjects) > 1)
    words = (
        [cause.words] if cause.words else [_what_happened(example, members), *_circumstances(members, peers)]
    )
    return Finding(
        tuple(sorted({op for each in members for op in each.ops})),
        tuple(results),
        example.result,
        subject,
        " ".join([f"{subject}:", *words]),
        peers.total(results),
        subject != ", ".join(subjects),
        faults_pages.remarks_on(members),
    )


def _obscurity(each: Diagnosed) -> tuple[object, ...]:
    """Lowest for the gravest case, and then for one that was diagnosed, shows its operands and is small."""
    result, difference = each.result, each.difference
    return (
        # A shrunk case shows its cause better than a larger one that looks graver.
        each.is_shrunk and not result.culprits[0].code,
        (result.severity or Severity.REFUSED).rank,
        result.reproducer is None and not any(culprit.code for culprit in result.culprits),
        result.suspect is None,
        len(result.culprits) != 1,
        not each.dtypes <= _USUAL_DTYPES,
        any(tensor.special for tensor in each.tensors),
        not (difference and difference.elements and difference.elements[0].operands),
        math.prod(difference.shape) if difference else 0,
        len(result.case),
    )


def _what_happened(example: Diagnosed, members: Sequence[Diagnosed]) -> str:
    result, difference = example.result, example.difference
    if result.verdict is Verdict.MISMATCH:
        symptom = _SYMPTOMS[difference.symptom] if difference else "wrong"
        symptom = "imprecise" if result.severity is Severity.PRECISION else symptom
        if example.is_shrunk:
            members = [example]
        if not example.form or 2 * sum(each.form == example.form for each in members) <= len(members):
            return symptom
        return example.form if difference and difference.elements else f"{symptom} ({example.form})"
    if result.verdict in (Verdict.UNSUPPORTED, Verdict.INVALID, Verdict.INCONCLUSIVE):
        return result.verdict
    return f"{'internal error' if result.verdict is Verdict.INTERNAL else result.verdict} at {result.stage}"


def _circumstances(members: Sequence[Diagnosed], peers: Peers) -> Iterator[str]:
    results = [each.result for each in members]
    if is_generated(results[0]):
        yield from (f"in {mode}" for mode in results[0].params.values() if all(r.params for r in results))
        return
    failing, passing = ([each.params for each in own] for own in (results, peers.passing(results)))
    conditions, preposition = separating(failing, passing), "for"
    if not conditions:
        conditions, preposition = rare_in_common(failing, passing), "with"
    differences = [each.difference for each in members if each.difference]
    trait, edge = len(differences) == len(members) and operand_trait(differences), members[0].edge
    shown = edge and (edge == special_values.EMPTY or all(each.only_with for each in members))
    when = f"an operand {trait}" if trait else f"an input {_SPECIAL_INPUTS[edge]}" if shown else ""
    # A parameter that merely names the operator, or those values, says nothing new.
    ops = {op for result in results for op in result.ops}
    said = [
        _condition(name, values)
        for name, values in conditions.items()
        if not ops.issuperset(values) and not (when and name == "values")
    ]
    yield from [f"{preposition} {' and '.join(said)}"] if said else []
    yield from [f"when {when}"] if when else []


def _condition(name: str, values: Sequence[str]) -> str:
    *others, last = sorted(values, key=lambda value: (len(value), value))
    alternatives = shorten(f"{', '.join(others)} or {last}" if others else last, _LONGEST_CONDITION)
    return alternatives if name == "dtype" else f"{name}={alternatives}"
