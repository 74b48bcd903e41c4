"""Suites that declare how many of their cases the reference rejects, but not which."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from opdiff.core.case import CaseInfo, RejectionCount
from opdiff.core.result import Result, Stage, Verdict
from opdiff.engine import first_pass
from opdiff.engine.executor import Executor
from opdiff.engine.pool import in_parallel, in_parts
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef


def count_id(info: CaseInfo) -> str | None:
    """The id of the result that says that the case's group is miscounted."""
    return f"{info.rejected.group}[rejections]" if isinstance(info.rejected, RejectionCount) else None


def miscounted(listed: Sequence[CaseRef], results: Sequence[Result], settings: Settings) -> list[Result]:
    """A result for each group and target that has not the declared number of rejections.

    A rejection is foreseen only if the count holds, so the group's cases that did not run are built too.
    """
    groups: dict[str, list[CaseRef]] = defaultdict(list)
    for case in listed:
        if name := count_id(case.info):
            groups[name].append(case)
    names = {case.info.id: name for name, cases in groups.items() for case in cases}
    seen = [result for result in results if result.case in names]
    rejected = {result.case: result.verdict is Verdict.INVALID for result in seen}
    ran = Counter(names[case] for case in rejected)
    due = {name for name, number in ran.items() if number == len(groups[name])}
    due.update(names[result.case] for result in seen if result.declared)
    if unseen := [case for name in due for case in groups[name] if case.info.id not in rejected]:
        rejected.update(in_parallel(_are_rejected, in_parts(unseen), settings))
    pairs = dict.fromkeys((names[result.case], result.target) for result in seen)
    found = (_miscount(name, groups[name], rejected, target) for name, target in pairs if name in due)
    return [result for result in found if result]


def _miscount(
    name: str, group: Sequence[CaseRef], rejected: Mapping[str, bool], target: str
) -> Result | None:
    info, number = group[0].info, sum(rejected[case.info.id] for case in group)
    assert isinstance(info.rejected, RejectionCount)
    if number == (expected := info.rejected.expected):
        return None
    message = f"the suite declares that the reference rejects {expected} cases, but it rejects {number}"
    return Result(
        name, info.suite, target, Verdict.INVALID, Stage.REFERENCE, message, source=group[0].source.location
    )


def _are_rejected(executor: Executor, cases: Sequence[CaseRef]) -> Iterator[tuple[str, bool]]:
    for case, failure in first_pass.each(executor, first_pass.check_reference, cases):
        yield case.info.id, failure is not None and failure.verdict is Verdict.INVALID
