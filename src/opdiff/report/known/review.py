"""Holding rules against a run: which failures are known, and which rules no longer tell the truth."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.utils import canonicalize_name

from opdiff.core.result import Result, Stage, Verdict
from opdiff.engine import target_text
from opdiff.report.known.file import KnownFile
from opdiff.report.known.index import RuleIndex
from opdiff.report.known.rules import Rule, canonical_target
from opdiff.report.messages import count, first_line, shorten


@dataclass
class Usage:
    """The results that one rule selected: failing as it expects, passing, and failing as no rule expects."""

    expected: list[Result] = field(default_factory=list)
    passing: list[Result] = field(default_factory=list)
    different: list[Result] = field(default_factory=list)


@dataclass
class _TargetRun:
    versions: Mapping[str, str]
    suites: set[str] = field(default_factory=set)
    suite_of_case: dict[str, str] = field(default_factory=dict)
    applies: dict[Rule, bool] = field(default_factory=dict)


class Review:
    """`whole` says that no case of the run's suites was left out."""

    def __init__(self, known: KnownFile, versions: Mapping[str, str], *, whole: bool = False) -> None:
        self.known = known
        self.whole = whole
        self.usage = {rule: Usage() for rule in known.rules}
        self._versions = versions
        self._runs: dict[str, _TargetRun] = {}
        self._misspellings: dict[str, str] = {}
        self._index = RuleIndex(known.rules)

    def selecting(self, result: Result) -> list[Rule]:
        """Those that name the case come first."""
        run, found = self._run_on(result.target), []
        for rule in self._index.candidates(result):
            if rule not in run.applies:
                run.applies[rule] = rule.is_for(result.target) and rule.holds_for(run.versions)
            if run.applies[rule] and rule.suites.match(result.suite) and rule.selects(result):
                found.append(rule)
        return sorted(found, key=lambda rule: (not rule.cases.are_exact, rule.line))

    def _run_on(self, target: str) -> _TargetRun:
        if target not in self._runs:
            # A target in an environment of its own has its versions recorded as "package (target)".
            names = sorted(self._versions, key=lambda name: name.endswith(f" ({target})"))
            self._runs[target] = _TargetRun(
                {canonicalize_name(name.removesuffix(f" ({target})")): self._versions[name] for name in names}
            )
        return self._runs[target]

    def mark(self, result: Result) -> Result:
        """The result, with the reason if it is a known failure."""
        run = self._run_on(result.target)
        run.suites.add(result.suite)
        run.suite_of_case[result.case.strip()] = result.suite
        rules = [] if result.declared or result.stage is Stage.COLLECT else self.selecting(result)
        expecting = [rule for rule in rules if rule.expects(result)]
        for rule in expecting:
            self.usage[rule].expected.append(result)
        for rule in () if expecting else rules:
            usage = self.usage[rule]
            (usage.passing if result.verdict is Verdict.PASS else usage.different).append(result)
        reason = expecting[0].reason if expecting else None
        return result if reason == result.known else replace(result, known=reason)

    def _runs_of(self, rule: Rule) -> dict[str, _TargetRun]:
        return {target: run for target, run in self._runs.items() if rule.is_for(target)}

    def saw_all_of(self, rule: Rule) -> bool:
        """Whether every case that the rule could select was run, on every target that it could."""
        runs = self._runs_of(rule)
        if rule.targets.wild or not rule.targets.exact <= set(map(canonical_target, runs)):
            return False
        return all(rule.holds_for(run.versions) and self._held_all_of(rule, run) for run in runs.values())

    def _held_all_of(self, rule: Rule, run: _TargetRun) -> bool:
        if rule.cases.are_exact and rule.cases.exact <= run.suite_of_case.keys():
            return True
        suites = _named_suites(rule, run)
        return self.whole and bool(suites) and suites <= run.suites

    def remarks(self) -> list[str]:
        """A line for each rule that the run contradicts."""
        return [
            f"{self.known.path}, line {rule.line}: {remark} ({shorten(rule.reason, 100)})"
            for rule in self.known.rules
            for remark in self._remarks_on(rule)
        ]

    def _remarks_on(self, rule: Rule) -> Iterator[str]:
        usage = self.usage[rule]
        yield from filter(None, map(self._misspelling, _named_targets(rule)))
        if usage.passing and rule.strict:
            yield _now_passing(usage)
        if usage.different:
            other = usage.different[0]
            yield (
                f"{count(len(usage.different), 'case')} failed in another way, such as {other.case} "
                f"with {other.verdict}: {shorten(first_line(other.message), 100)}"
            )
        if self.whole and usage == Usage():
            yield from self._why_idle(rule)

    def _misspelling(self, target: str) -> str:
        """A rule for such a target would never hold, and never be found outdated."""
        if target not in self._misspellings:
            # The results may be those of another machine, with plug-ins of its own.
            ran = any(f"{canonical_target(each)}:".startswith(f"{target}:") for each in self._runs)
            self._misspellings[target] = "" if ran else target_text.misspelling(target)
        return self._misspellings[target]

    def _why_idle(self, rule: Rule) -> Iterator[str]:
        """Nothing, if the rule is for other targets or versions."""
        runs = self._runs_of(rule).values()
        if self.saw_all_of(rule):
            yield "this rule matches nothing"
        elif any(rule.holds_for(run.versions) for run in runs):
            if not rule.suites.are_exact or any(rule.suites.exact & run.suites for run in runs):
                yield "this rule matches nothing in this run"
        elif absent := {name for run in runs for name in rule.versions.keys() - run.versions.keys()}:
            yield f"not applied, since this run records no version of {min(absent)}"

    def unseen_suites(self) -> list[str]:
        """Suites that rules for these targets name and that did not run: left out, renamed or misspelt."""
        ran = {suite for run in self._runs.values() for suite in run.suites}
        named = {suite for rule in self.known.rules if self._runs_of(rule) for suite in rule.suites.exact}
        return sorted(named - ran) if self.whole else []


def _named_targets(rule: Rule) -> list[str]:
    """Of a pattern, the runtime's name if no wildcard is in it."""
    starts = (parts[0] for parts in rule.targets.wild)
    return sorted({*rule.targets.exact, *(each.partition(":")[0] for each in starts if ":" in each)})


def _named_suites(rule: Rule, run: _TargetRun) -> frozenset[str]:
    """Empty if a wildcard leaves them open."""
    if rule.suites.are_exact:
        return rule.suites.exact
    if not all("[" in parts[0] for parts in rule.cases.wild):
        return frozenset()
    starts = [*rule.cases.exact, *(parts[0] for parts in rule.cases.wild)]
    return frozenset(run.suite_of_case.get(start, start.partition("[")[0]) for start in starts)


def _now_passing(usage: Usage) -> str:
    passing = len(usage.passing)
    if not usage.expected and not usage.different:
        return f"this rule now passes, in {count(passing, 'case')}"
    total = passing + len(usage.expected) + len(usage.different)
    return f"this rule now passes in {passing:,} of its {total:,} cases, such as {usage.passing[0].case}"


def review_run(
    known: KnownFile, results: Sequence[Result], versions: Mapping[str, str], *, whole: bool
) -> tuple[list[Result], Review]:
    review = Review(known, versions, whole=whole)
    return [review.mark(result) for result in results], review
