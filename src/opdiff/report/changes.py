"""What differs between two runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opdiff.core.result import Result, Verdict
from opdiff.report.findings import signature
from opdiff.report.merging import identity

# Rounding alone moves the use of a budget severalfold while it is small, so growth must also end high.
_SHARP_GROWTH = 3
_NOTABLE_USE = 0.25

_GRAVITY = {Verdict.CRASH: 3, Verdict.MISMATCH: 2, Verdict.ERROR: 1, Verdict.TIMEOUT: 1, Verdict.INTERNAL: 1}


class Change(NamedTuple):
    old: Result
    new: Result


@dataclass
class Changes:
    """`broke` also holds failures that got graver, and `altered` those that are merely different."""

    broke: list[Change] = field(default_factory=list)
    mended: list[Change] = field(default_factory=list)
    altered: list[Change] = field(default_factory=list)
    grew: list[Change] = field(default_factory=list)
    new: list[Result] = field(default_factory=list)
    gone: list[Result] = field(default_factory=list)
    same: list[Change] = field(default_factory=list)

    @property
    def regressions(self) -> int:
        return sum(not change.new.ok for change in self.broke)


def compare_runs(old: Sequence[Result], new: Sequence[Result]) -> Changes:
    before, after = ({identity(result): result for result in run} for run in (old, new))
    changes = Changes(gone=[result for key, result in before.items() if key not in after])
    for key, result in after.items():
        if key in before:
            _kind(changes, before[key], result).append(Change(before[key], result))
        else:
            changes.new.append(result)
    return changes


def _kind(changes: Changes, old: Result, new: Result) -> list[Change]:
    if new.verdict is Verdict.PASS and old.verdict is Verdict.PASS:
        was, now = old.budget_used, new.budget_used
        sharp = was is not None and now is not None and now >= max(_NOTABLE_USE, _SHARP_GROWTH * was)
        return changes.grew if sharp else changes.same
    if new.verdict is Verdict.PASS:
        return changes.mended
    if old.declared and new.declared:
        return changes.same
    was_fine = old.verdict is Verdict.PASS or old.declared
    if not new.declared and (was_fine or _GRAVITY.get(new.verdict, 0) > _GRAVITY.get(old.verdict, 0)):
        return changes.broke
    alike = old.verdict is new.verdict and signature(old) == signature(new)
    return changes.same if alike else changes.altered


def changed_versions(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    pairs = {name: (old.get(name, "none"), new.get(name, "none")) for name in sorted({*old, *new})}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
