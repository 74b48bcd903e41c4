"""Counting results the way every report shows them."""

from collections import Counter
from collections.abc import Iterable

from opdiff.core.result import Result, Verdict

# From the verdict that most needs a reader's attention to the one that needs none.
VERDICTS = (
    Verdict.MISMATCH,
    Verdict.CRASH,
    Verdict.INTERNAL,
    Verdict.TIMEOUT,
    Verdict.ERROR,
    Verdict.INVALID,
    Verdict.INCONCLUSIVE,
    Verdict.UNSUPPORTED,
    Verdict.PASS,
)


# A failure that was foreseen is counted apart from its verdict.
_STATES = (*map(str, VERDICTS[:-1]), "known", "rejected", "pass")


def state(result: Result) -> str:
    if result.known is not None:
        return "known"
    return "rejected" if result.declared else str(result.verdict)


def tally(results: Iterable[Result]) -> dict[str, int]:
    """The states that occur, gravest first."""
    counts = Counter(map(state, results))
    return {name: counts[name] for name in _STATES if counts[name]}
