"""What differs between two runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from opdiff.core.result import Result, Verdict
from opdiff.report.merging import identity
from opdiff.report.messages import signature
from opdiff.report.subjects import blamed_ops
from opdiff.report.tally import VERDICTS

# Rounding alone moves the use of a budget severalfold while it is small, so growth must also end high.
_SHARP_GROWTH = 3
_NOTABLE_USE = 0.25

_GRAVITY = {Verdict.CRASH: 3, Verdict.MISMATCH: 2, Verdict.ERROR: 1, Verdict.TIMEOUT: 1, Verdict.INTERNAL: 1}


class Change(NamedTuple):
    old: Result
    new: Result


@dataclass
class Changes:
    """`broke` also holds failures that got graver or spread, and `altered` those that merely differ."""

    broke: list[Change] = field(default_factory=list)
    mended: list[Change] = field(default_factory=list)
    altered: list[Change] = field(default_factory=list)
    grew: list[Change] = field(default_factory=list)
    new: list[Result] = field(default_factory=list)
    gone: list[Result] = field(default_factory=list)
    same: list[Change] = field(default_factory=list)

    @property
    def regressions(self) -> int:
        """A case that passed and now is skipped counts, and so does a new one that fails."""
        broke = sum(change.new.known is None for change in self.broke)
        return broke + sum(not result.ok for result in self.new)


def compare_runs(old: Sequence[Result], new: Sequence[Result]) -> Changes:
    # A merged file may hold several failures of one case, of which the gravest counts.
    before, after = ({identity(result): result for result in sorted(run, key=_concern)} for run in (old, new))
    changes = Changes(gone=[result for key, result in before.items() if key not in after])
    for key, result in after.items():
        if key in before:
            _kind(changes, before[key], result).append(Change(before[key], result))
        else:
            changes.new.append(result)
    return changes


def _concern(result: Result) -> tuple[bool, int]:
    return not result.ok, -VERDICTS.index(result.verdict)


def _kind(changes: Changes, old: Result, new: Result) -> list[Change]:
    if new.verdict is Verdict.PASS and old.verdict is Verdict.PASS:
        was, now = old.budget_used, new.budget_used
        sharp = was is not None and now is not None and now >= max(_NOTABLE_USE, _SHARP_GROWTH * was)
        return changes.grew if sharp else changes.same
    if new.verdict is Verdict.PASS:
        return changes.mended
    if old.declared and new.declared:
        return changes.same
    alike = old.verdict is new.verdict and signature(old) == signature(new)
    graver = _GRAVITY.get(new.verdict, 0) > _GRAVITY.get(old.verdict, 0)
    spread = bool(old.culprits and new.culprits) and not set(blamed_ops(new)) <= set(blamed_ops(old))
    uncovered = old.known is not None and not new.ok and not alike
    if old.verdict is Verdict.PASS or old.declared or graver or spread or uncovered:
        return changes.broke
    return changes.same if alike else changes.altered


def changed_versions(old: Mapping[str, str], new: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    pairs = {name: (old.get(name, "none"), new.get(name, "none")) for name in sorted({*old, *new})}
    return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
