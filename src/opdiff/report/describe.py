"""One result as plain text, for a test runner's failure message."""

from collections.abc import Iterator

from opdiff.core.result import Result
from opdiff.report.messages import log_excerpt

_LONGEST_MESSAGE = 4000


def describe(result: Result) -> str:
    return "\n".join(_lines(result))


def _lines(result: Result) -> Iterator[str]:
    yield f"{result.case} on {result.target}: {result.verdict} at {result.stage}"
    if result.message:
        yield log_excerpt(result.message, _LONGEST_MESSAGE)
    for element in result.difference.elements if result.difference else ():
        operands = "".join(f", {name} = {value}" for name, value in element.operands.items())
        yield (
            f"  at {list(element.index)}: expected {element.expected}, got {element.actual}, "
            f"allowed {element.allowed}{operands}"
        )
    for culprit in result.culprits:
        yield f"culprit: {culprit}"
    labelled = {
        "severity": result.severity,
        "suspect": result.suspect,
        "evidence": result.evidence,
        "advice": result.advice,
        "reproducer": result.reproducer,
        "rerun": result.command,
    }
    yield from (f"{label}: {text}" for label, text in labelled.items() if text)
