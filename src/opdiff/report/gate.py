"""Which results make a run fail."""

from collections import defaultdict
from dataclasses import dataclass

from opdiff.core.result import Result, Severity, Stage, Verdict
from opdiff.report.messages import count, listed
from opdiff.report.results_file import Results


@dataclass(frozen=True)
class Gate:
    """`least` is the mildest severity that fails."""

    least: Severity = Severity.REFUSED

    def fails(self, result: Result) -> bool:
        if result.ok or result.severity is None:
            return False
        # Neither says anything of the target.
        untested = result.verdict is Verdict.INTERNAL or result.stage is Stage.COLLECT
        return untested or result.severity.rank <= self.least.rank

    def passes(self, results: Results) -> bool:
        return results.complete and not any(map(self.fails, results.results)) and not _untested(results)

    def remarks(self, results: Results) -> list[str]:
        """On the failures that it lets through."""
        spared = sum(not (each.ok or self.fails(each)) for each in results.results)
        if not spared:
            return []
        if idle := _untested(results):
            return [f"Every case was refused on {listed(idle)}, which fails whatever --fail-on is"]
        return [f"--fail-on {self.least} lets {count(spared, 'milder failure')} pass"]


def _untested(results: Results) -> list[str]:
    """The targets that gave nothing but refusals, as one does whose installation is broken."""
    by_target = defaultdict(list)
    for result in (each for each in results.results if not each.declared):
        by_target[result.target].append(result)
    return [
        target
        for target, own in by_target.items()
        if all(each.severity is Severity.REFUSED for each in own) and not all(each.ok for each in own)
    ]
