"""Several runs' results as one."""

from collections import defaultdict
from collections.abc import Iterable

from opdiff.core.result import Result
from opdiff.report.known.rules import canonical_target
from opdiff.report.results_file import Results


def identity(result: Result) -> tuple[str, str]:
    """Equal for the same case on the same target, in any run."""
    return result.case, canonical_target(result.target)


def merged(runs: Iterable[Results]) -> Results:
    """A later result replaces an earlier one. A package that ran in several versions lists them all."""
    results: dict[tuple[str, str], Result] = {}
    versions: dict[str, dict[str, None]] = defaultdict(dict)
    complete = True
    for run in runs:
        results.update((identity(result), result) for result in run.results)
        for name, version in run.versions.items():
            versions[name][version] = None
        complete &= run.complete
    return Results(
        list(results.values()), {name: ", ".join(each) for name, each in versions.items()}, complete
    )
