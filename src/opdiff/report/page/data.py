"""What the page's script is given."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from opdiff.core.result import Result, Verdict
from opdiff.report.findings import Finding, blamed_ops, tested
from opdiff.report.messages import first_line, log_excerpt, shorten
from opdiff.report.results_file import Results
from opdiff.report.tally import STATES, state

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


def page_data(
    results: Results, findings: Sequence[Finding], remarks: Sequence[str], room: Room
) -> dict[str, Any]:
    # Equal texts compress best when they are near each other.
    ordered = sorted(results.results, key=lambda result: (result.suite, result.case))
    place = {id(result): number for number, result in enumerate(ordered)}
    targets = _numbered(result.target for result in results.results)
    subjects = _numbered(map(tested, ordered))
    contexts = _numbered(_context(result) for result in ordered)
    return {
        "states": STATES,
        "targets": list(targets),
        "subjects": list(subjects),
        "contexts": list(contexts),
        "rows": [
            (
                shorten(result.case, room.case),
                targets[result.target],
                subjects[tested(result)],
                contexts[_context(result)],
                STATES.index(state(result)),
                None if result.budget_used is None else _plain(result.budget_used),
                shorten(first_line(result.message), room.line) if room.line else "",
                result.command if room.line and result.verdict is not Verdict.PASS else "",
            )
            for result in ordered
        ],
        "findings": [
            {
                "subject": finding.subject,
                "headline": finding.headline.removeprefix(f"{finding.subject}: "),
                "rows": [place[id(result)] for result in _example_first(finding)],
            }
            for finding in findings
        ],
        "details": {
            place[id(result)]: detail for result, detail in _details(ordered, findings, room.details)
        },
        "versions": dict(sorted(results.versions.items())),
        "complete": results.complete,
        "remarks": remarks,
    }


def _numbered(names: Iterator[str]) -> dict[str, int]:
    return {name: number for number, name in enumerate(dict.fromkeys(names))}


def _context(result: Result) -> str:
    """Further words by which a search finds the result."""
    return " ".join(dict.fromkeys([result.suite, *blamed_ops(result), *result.ops]))


def _example_first(finding: Finding) -> list[Result]:
    return [finding.example, *(result for result in finding.results if result is not finding.example)]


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
    for name in ("layers", "quantization", "losses"):
        if records := msgspec.to_builtins(getattr(result, name)):
            detail[name] = [{key: _plain(value) for key, value in record.items()} for record in records]
    return detail


def _plain(value: object) -> object:
    """JSON holds no infinity, which is the SQNR of two equal tensors; the script reads it from text."""
    if not isinstance(value, float):
        return value
    return float(f"{value:.5g}") if math.isfinite(value) else str(value).replace("inf", "Infinity")
