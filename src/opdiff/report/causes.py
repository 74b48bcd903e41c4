"""Failing results by likely cause.

Causes that lie in a dtype are taken out first. The rest go by operator and manner, are split where unrelated
parameters bring them on, and are joined across operators that fail at the same points of a grid. Last, a
plain fault takes in the milder results that it explains.
"""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

from opdiff.core.result import Result, Severity, Verdict
from opdiff.report.diagnosed import Diagnosed
from opdiff.report.peers import Peers, Point
from opdiff.report.subjects import is_generated, plain_name
from opdiff.report.widespread import widespread

Group: TypeAlias = list[Diagnosed]

# When this many operators are refused in the same words, the cause is not in any one of them.
_WIDELY_REFUSED = 3
_TOLD_BY_MESSAGE = (Verdict.UNSUPPORTED, Verdict.ERROR, Verdict.INVALID, Verdict.INTERNAL)
_MOST_CANDIDATES = 8
_MOST_SPLITS = 8


@dataclass(frozen=True)
class Cause:
    """`words` say what it is, if it is one of those that many operators share."""

    members: Group
    words: str = ""


def by_cause(failing: Iterable[Result], peers: Peers) -> list[Cause]:
    every = [Diagnosed(result) for result in failing]
    causes = [Cause(members, words) for words, members in widespread(every, peers)]
    taken = {each for cause in causes for each in cause.members}
    by_manner: dict[Hashable, dict[Hashable, Group]] = defaultdict(lambda: defaultdict(list))
    for each in every:
        if each not in taken:
            by_manner[each.manner][_operator(each)].append(each)
    groups = [group for each in by_manner.values() for group in _regrouped(list(each.values()), peers)]
    return _with_milder_results([*causes, *map(Cause, groups)], peers)


def _with_milder_results(causes: Sequence[Cause], peers: Peers) -> list[Cause]:
    """What is wrong on ordinary values is wrong on special ones too, and on large ones may look slight."""

    def place(each: Diagnosed) -> Hashable:
        result = each.result
        return result.target, result.known, result.suspect, result.framework, each.ops

    plain: dict[Hashable, dict[int, Diagnosed]] = defaultdict(dict)
    for at, cause in enumerate(causes):
        for each in (each for each in cause.members if each.result.severity is Severity.WRONG):
            plain[place(each)].setdefault(at, each)

    def home(each: Diagnosed) -> int | None:
        if each.result.severity not in (Severity.EDGE, Severity.PRECISION):
            return None
        graver = plain.get(place(each), {})
        if each.only_with:
            return next((at for at, other in graver.items() if other.only_with == each.only_with), None)
        alike = [at for at, other in graver.items() if each.form and other.form == each.form]
        never_right = peers.never_pass_in_its_dtype(each.result)
        return next(iter(alike or (graver if never_right and len(graver) == 1 else ())), None)

    kept = []
    for cause in causes:
        homes = set() if cause.words else set(map(home, cause.members))
        if len(homes) == 1 and (other := homes.pop()) is not None:
            causes[other].members.extend(cause.members)
        else:
            kept.append(cause)
    return kept


def _operator(each: Diagnosed) -> Hashable:
    """One kernel may be reached from several frameworks, but a namesake with other attributes is another."""
    result = each.result
    if each.is_shrunk:
        return result.framework, each.ops
    died = result.severity is Severity.CRASH and result.culprits  # Its message names the tool.
    if died or each.edge or (each.gives_nan and result.suspect == "runtime"):
        shared = died or result.suspect in ("runtime", "optimizer")
        return "" if shared else result.framework, tuple(map(_family, each.ops))
    name = " + ".join(each.ops) if result.culprits else each.subject
    # PyTorch has an operator for each rank.
    return result.framework, re.sub(r"\dd(?=_|$)", "", name) if each.form else name


def _family(op: str) -> str:
    """A maximum and a minimum are one kernel with another comparison."""
    name = re.sub(r"^a(?=max|min)", "reduce", plain_name(op))
    return re.sub(r"(?:max|min)(?:imum)?$", "extremum", name)


def _regrouped(groups: Sequence[Group], peers: Peers) -> Iterable[Group]:
    """They all fail in one manner."""
    first = groups[0][0]
    result, whole = first.result, [list(itertools.chain(*groups))]
    if first.place and not first.is_shrunk:
        return whole
    if result.verdict in _TOLD_BY_MESSAGE:
        # Only the first words of a generated case's error are compared, and they may be many errors'.
        vague = is_generated(result) and result.verdict is not Verdict.UNSUPPORTED
        shared = set.intersection(*({*group[0].ops} for group in groups))
        return whole if (shared if vague else len(groups) >= _WIDELY_REFUSED) else groups
    if result.severity is Severity.REFUSED or first.is_shrunk:
        return groups
    if result.severity is Severity.WRONG:
        groups = [part for group in groups for part in _split(group, peers)]
    return _joined(groups, peers)


def _split(group: Group, peers: Peers) -> Iterator[Group]:
    """By the parameters that bring it on. Those that none explains stay together."""
    triggers = peers.triggers([each.result for each in group]) if group[1:] else [set()]
    left = {each: {name for name, _ in own} for each, own in zip(group, triggers, strict=True)}
    for _ in range(_MOST_SPLITS):
        for best, _ in Counter(name for names in left.values() for name in sorted(names)).most_common(1):
            yield [each for each, names in left.items() if best in names]
            left = {each: names for each, names in left.items() if best not in names}
    if left:
        yield list(left)


@dataclass
class _Pattern:
    """The points of their grids at which some operators fail and pass, and the `triggers` of all failures."""

    members: Group
    failing: set[Point]
    passing: set[Point]
    triggers: set[Point]

    @classmethod
    def of(cls, group: Group, peers: Peers) -> Self:
        results = [each.result for each in group]
        failing = {point for point in map(peers.point, results) if {*dict(point[1])} - {"quantize"}}
        if not failing:
            return cls(group, set(), set(), set())
        own = zip(results, peers.triggers(results), strict=True)
        triggers = set.intersection(
            *({(each.suite, frozenset([item])) for item in items} for each, items in own)
        )
        return cls(group, failing, set(map(peers.point, peers.passing(results))), triggers)

    @cached_property
    def form(self) -> str:
        return Counter(re.sub(r" by [-\d].*", "", each.form) for each in self.members).most_common(1)[0][0]

    def agrees_with(self, other: "_Pattern") -> bool:
        if self.form != other.form or self.failing & other.passing or other.failing & self.passing:
            return False
        own, theirs = self.members[0], other.members[0]
        if own.result.severity is Severity.WRONG and self.triggers & other.triggers:
            return True
        # Any function may overflow or die, each in its own way, so this takes operators of one kind.
        same_test = self.failing & other.failing and bool(self.passing) == bool(other.passing)
        return bool(same_test) and _are_kin(own.ops, theirs.ops)


def _are_kin(first: Sequence[str], second: Sequence[str]) -> bool:
    """As ReduceMax and ReduceMin are, or Softmax and LogSoftmax."""
    own, theirs = (
        {word for op in ops for word in re.findall(r"[A-Z][a-z]{3,}", op)} for ops in (first, second)
    )
    return bool(own & theirs)


def _joined(groups: Iterable[Group], peers: Peers) -> list[Group]:
    patterns: list[_Pattern] = []
    at_point: dict[Point, list[_Pattern]] = defaultdict(list)
    for group in sorted(groups, key=len, reverse=True):
        new = _Pattern.of(group, peers)
        points = sorted(
            new.triggers | new.failing, key=lambda point: (len(point[1]), point[0], sorted(point[1]))
        )
        candidates = (each for point in points for each in at_point[point][:_MOST_CANDIDATES])
        home = next((each for each in candidates if each.agrees_with(new)), None)
        if home is None:
            patterns.append(new)
            for point in points:
                at_point[point].append(new)
        else:
            home.members += group
            home.failing |= new.failing
            home.passing |= new.passing
    return [each.members for each in patterns]
