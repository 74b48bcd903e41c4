"""A rule selects cases on targets, and says how they fail."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from opdiff.core.result import Result, Verdict
from opdiff.report.subjects import blamed_ops, is_model

if TYPE_CHECKING:
    from packaging.specifiers import SpecifierSet

# Parameters, each with the values that it may have.
Box: TypeAlias = Mapping[str, frozenset[str]]

# The verdicts for which culprits are sought.
DIAGNOSED = (Verdict.MISMATCH, Verdict.CRASH)

_WILDCARD = re.compile(r"(?<!\\)\*")


def literal(text: str) -> str:
    """The pattern that matches this text alone."""
    return text.replace("*", r"\*")


class Patterns:
    """Texts in which only `*` is special, since case ids are full of brackets. None at all match anything."""

    def __init__(self, patterns: Iterable[str] = ()) -> None:
        pieces = [[part.replace(r"\*", "*") for part in _WILDCARD.split(each.strip())] for each in patterns]
        self.exact = frozenset(parts[0] for parts in pieces if len(parts) == 1)
        self.wild = [parts for parts in pieces if len(parts) > 1]

    def __bool__(self) -> bool:
        return bool(self.exact or self.wild)

    @property
    def are_exact(self) -> bool:
        return bool(self.exact) and not self.wild

    def match(self, text: str) -> bool:
        text = text.strip()
        return not self or text in self.exact or any(_fits(parts, text) for parts in self.wild)


def _fits(parts: list[str], text: str) -> bool:
    """One pass from left to right; a regular expression could take exponential time."""
    if not text.startswith(parts[0]):
        return False
    at = len(parts[0])
    for part in parts[1:-1]:
        if (at := text.find(part, at)) < 0:
            return False
        at += len(part)
    return text.endswith(parts[-1], at)


def canonical_target(target: str) -> str:
    """Neither letter case nor the order of options makes another target."""
    runtime, *options = (part.strip() for part in target.casefold().split(":"))
    return ":".join([runtime, *(options if _WILDCARD.search(target) else sorted(options))])


@dataclass(frozen=True, eq=False)
class Rule:
    """`line` is that of its header in the file. A rule that is not `strict` lets its cases pass too."""

    line: int
    reason: str
    targets: Patterns
    verdicts: frozenset[str]
    suites: Patterns = field(default_factory=Patterns)
    cases: Patterns = field(default_factory=Patterns)
    ops: frozenset[str] = frozenset()
    params: tuple[Box, ...] = ()
    versions: Mapping[str, "SpecifierSet"] = field(default_factory=dict)
    stages: frozenset[str] = frozenset()
    symptoms: frozenset[str] = frozenset()
    messages: Patterns = field(default_factory=Patterns)
    culprits: frozenset[str] = frozenset()
    culprit_ops: frozenset[str] = frozenset()
    strict: bool = True

    def is_for(self, target: str) -> bool:
        return self.targets.match(canonical_target(target)) or self.targets.match(target.casefold())

    def holds_for(self, versions: Mapping[str, str]) -> bool:
        from packaging.version import InvalidVersion, Version

        try:
            return all(
                wanted.contains(Version(versions.get(name, "")), prereleases=True)
                for name, wanted in self.versions.items()
            )
        except InvalidVersion:
            return False

    def selects(self, result: Result) -> bool:
        """Given that the target and the suite are this rule's."""
        return (
            self.cases.match(result.case)
            and (not self.ops or any(op.casefold() in self.ops for op in result.ops))
            and (not self.params or any(inside(box, result.params) for box in self.params))
        )

    def expects(self, result: Result) -> bool:
        symptom = result.difference.symptom if result.difference else None
        return (
            result.verdict in self.verdicts
            and (not self.stages or result.stage in self.stages)
            and (not self.symptoms or symptom in self.symptoms)
            and self._explains(result)
            and self.messages.match(result.message)
        )

    def _explains(self, result: Result) -> bool:
        """Whether all that is at fault is what the rule was written for."""
        nodes = {node for culprit in result.culprits for node in culprit.nodes}
        groups = {frozenset(op.casefold() for op in culprit.ops) for culprit in result.culprits}
        unlocated = is_model(result) and result.verdict in DIAGNOSED and not nodes
        if self.culprits and (unlocated or not nodes <= self.culprits):
            return False
        if self.culprit_ops:
            return {op.casefold() for op in blamed_ops(result)} <= self.culprit_ops
        if self.ops:
            return all(group & self.ops for group in groups)
        # A model's path says nothing of its faults, so a rule that names none stands for one.
        return bool(self.culprits) or not is_model(result) or len(groups) <= 1


def inside(box: Box, params: Mapping[str, str]) -> bool:
    return all(name in params and squeezed(params[name]) in values for name, values in box.items())


def squeezed(value: str) -> str:
    """People type a shape as "(2, 3)", and ids spell it "(2,3)"."""
    return value.replace(", ", ",")
