"""The cases that test the same thing as a failing one, on the same target."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from opdiff.core.result import Result, Verdict
from opdiff.report.subjects import tested

Point = tuple[str, frozenset[tuple[str, str]]]

# Parameters that suites vary for every operator. A value may be tried only once, so it proves little.
_GENERAL = frozenset({"dtype", "values", "constant", "shape", "quantize"})
# Each comparison reads a suite's passing cases again, so a limit keeps the whole linear.
_MOST_COMPARISONS = 96


class Peers:
    def __init__(self, results: Sequence[Result]) -> None:
        self._totals: Counter[tuple[str, str]] = Counter()
        self._passing: dict[tuple[str, str, str], list[Result]] = defaultdict(list)
        self._passing_dtypes: set[tuple[str, str, str | None]] = set()
        self._by_suite: dict[str, dict[str, Result]] = defaultdict(dict)
        self._comparisons: Counter[tuple[str, str, str]] = Counter()
        self._naming = cache(self._params_that_name)
        for result in results:
            if not result.declared:
                self._totals[result.target, tested(result)] += 1
            if result.verdict is Verdict.PASS:
                self._passing[result.target, tested(result), result.suite].append(result)
                self._passing_dtypes.add((result.target, tested(result), result.params.get("dtype")))
            self._by_suite[result.suite][result.case] = result

    def total(self, group: Iterable[Result]) -> int:
        return sum(self._totals[key] for key in {(result.target, tested(result)) for result in group})

    def passing(self, group: Iterable[Result]) -> list[Result]:
        """Only from the same suites, since a parameter means nothing in a suite that lacks it."""
        keys = dict.fromkeys((result.target, tested(result), result.suite) for result in group)
        self._comparisons.update(keys.keys())
        if any(self._comparisons[key] > _MOST_COMPARISONS for key in keys):
            return []
        return [result for key in keys for result in self._passing.get(key, ())]

    def never_pass_in_its_dtype(self, result: Result) -> bool:
        return (result.target, tested(result), result.params.get("dtype")) not in self._passing_dtypes

    def triggers(self, group: Sequence[Result]) -> list[set[tuple[str, str]]]:
        """For each result, its parameters at whose value no peer passes, though some pass in its suite."""
        passing = self.passing(group)
        suites = {each.suite for each in passing}
        passed = {(each.suite, *item) for each in passing for item in each.params.items()}
        return [
            {
                item
                for item in self._conditions(each)
                if item[0] not in _GENERAL and (each.suite, *item) not in passed
            }
            if each.suite in suites
            else set()
            for each in group
        ]

    def _conditions(self, result: Result) -> frozenset[tuple[str, str]]:
        """Its parameters, without those that choose the operators."""
        naming = self._naming(result.suite)
        return frozenset(item for item in result.params.items() if item[0] not in naming)

    def point(self, result: Result) -> Point:
        """Equal for cases that put other operators to the same test."""
        return result.suite, self._conditions(result)

    def _params_that_name(self, suite: str) -> frozenset[str]:
        """Those that every case has, and whose value tells its operators."""
        cases = list(self._by_suite[suite].values())
        found = set()
        for name in cases[0].params if cases else ():
            if all(name in each.params for each in cases):
                chosen = {(each.params[name], each.ops) for each in cases}
                decides = (
                    len(chosen) == len({value for value, _ in chosen}) and len({ops for _, ops in chosen}) > 1
                )
                if decides or all(value in ops for value, ops in chosen):
                    found.add(name)
        return frozenset(found)
