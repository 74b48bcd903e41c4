"""What the page's script is given."""

import hashlib
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from opdiff.core.result import Result, Severity, Verdict
from opdiff.report.findings import Finding
from opdiff.report.focus import focus_of
from opdiff.report.messages import first_line, log_excerpt, shorten
from opdiff.report.results_file import Results
from opdiff.report.subjects import blamed_ops, framework_of, tested
from opdiff.report.tally import VERDICTS

Item = TypeVar("Item")

_STATES = (*map(str, Severity), "known", "rejected", "pass")
_LONGEST_LOG = 6000
_LONGEST_MESSAGE = 2000
_DETAILS = (
    "stage",
    "suspect",
    "culprits",
    "evidence",
    "advice",
    "rule",
    "sensitivity",
    "difference",
    "graph",
    "ran",
    "notes",
    "known",
    "reproducer",
)


@dataclass(frozen=True, slots=True)
class Room:
    """Roughly how many characters all details may take, and each result's one line and case id."""

    details: int
    line: int
    case: int = 1000


@dataclass(frozen=True, slots=True)
class Content:
    """`changes` has, by the `id` of each result of a comparison, its kind of change and its history."""

    title: str
    run: Results
    findings: Sequence[Finding]
    remarks: Sequence[str] = ()
    changes: Mapping[int, tuple[str, str]] | None = None


def page_data(content: Content, room: Room) -> dict[str, Any]:
    run, findings, changes = content.run, content.findings, content.changes
    # Equal texts compress best when they are near each other.
    ordered = sorted(run.results, key=lambda result: (result.suite, result.case))
    place = {id(result): number for number, result in enumerate(ordered)}
    targets = _numbered(result.target for result in run.results)
    topics = _numbered(map(_topic, ordered))
    contexts = _numbered(_context(result) for result in ordered)
    return {
        "states": _STATES,
        "verdicts": VERDICTS,
        "targets": list(targets),
        "topics": list(topics),
        "contexts": list(contexts),
        "rows": [
            (
                shorten(result.case, room.case),
                targets[result.target],
                topics[_topic(result)],
                contexts[_context(result)],
                _STATES.index(_state(result)),
                VERDICTS.index(result.verdict),
                None if result.budget_used is None else _plain(result.budget_used),
                shorten(first_line(result.message), room.line) if room.line else "",
                result.command if room.line and result.verdict is not Verdict.PASS else "",
            )
            for result in ordered
        ],
        "findings": [
            {
                "key": _key(finding),
                "subject": finding.subject,
                "headline": finding.headline.removeprefix(f"{finding.subject}: "),
                "ops": finding.ops if finding.is_widespread else (),
                "listed": finding.on_faults_pages,
                "isListed": finding.is_listed,
                "rows": [place[id(result)] for result in _example_first(finding)],
            }
            for finding in findings
        ],
        "details": {
            place[id(result)]: detail for result, detail in _details(ordered, findings, room.details)
        },
        "changes": None if changes is None else [changes[id(result)] for result in ordered],
        "versions": dict(sorted(run.versions.items())),
        "complete": run.complete,
        "remarks": content.remarks,
    }


def _numbered(items: Iterator[Item]) -> dict[Item, int]:
    return {item: number for number, item in enumerate(dict.fromkeys(items))}


def _state(result: Result) -> str:
    if result.known is not None:
        return "known"
    return "rejected" if result.declared else str(result.severity or "pass")


def _topic(result: Result) -> tuple[str, str]:
    return tested(result), framework_of(result)


def _key(finding: Finding) -> str:
    """It names the finding in the address, also of a later run's page while the example stays."""
    example = finding.example
    named = repr((example.target, example.case, example.verdict, finding.subject))
    return hashlib.sha256(named.encode(errors="replace")).hexdigest()[:10]


def _context(result: Result) -> str:
    """Further words by which a search finds the result."""
    return " ".join(dict.fromkeys([result.suite, *blamed_ops(result), *result.named_ops, *result.ops]))


def _example_first(finding: Finding) -> list[Result]:
    others = (result for result in finding.results if result is not finding.example)
    return [finding.example, *sorted(others, key=lambda result: _STATES.index(_state(result)))]


def _details(
    results: Sequence[Result], findings: Sequence[Finding], room: int
) -> Iterator[tuple[Result, dict[str, Any]]]:
    """While there is room: models, then each finding's example, then its second case, and so on."""
    turns = [(turn, result) for finding in findings for turn, result in enumerate(_example_first(finding))]
    models = [result for result in results if result.layers or result.quantization]
    noted = [result for result in results if result.verdict is Verdict.PASS and result.notes]
    queue = [*models, *(result for _, result in sorted(turns, key=lambda turn: turn[0])), *noted]
    for result in {id(result): result for result in queue}.values():
        if room <= 0:
            return
        detail = _detail(result)
        room -= len(repr(detail))
        yield result, detail


def _detail(result: Result) -> dict[str, Any]:
    detail = {name: msgspec.to_builtins(getattr(result, name)) for name in _DETAILS if getattr(result, name)}
    detail["message"] = log_excerpt(result.message, _LONGEST_MESSAGE)
    detail["log"] = log_excerpt(result.log, _LONGEST_LOG)
    detail["command"] = result.command
    if focus := focus_of(result):
        detail["focus"] = msgspec.to_builtins(focus)
    for name in ("layers", "quantization", "losses"):
        if records := msgspec.to_builtins(getattr(result, name)):
            detail[name] = [{key: _plain(value) for key, value in record.items()} for record in records]
    return detail


def _plain(value: object) -> object:
    """JSON holds no infinity, which is the SQNR of two equal tensors; the script reads it from text."""
    if not isinstance(value, float):
        return value
    return float(f"{value:.5g}") if math.isfinite(value) else str(value).replace("inf", "Infinity")
