"""Finds the few rules that may select a result, in a time that does not grow with the others."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from opdiff.core.result import Result
from opdiff.report.known.rules import Box, Patterns, Rule, squeezed

# Something that holds for a result, such as ("param", "dtype", "int8").
Feature: TypeAlias = tuple[str, str, str]
# Met by a result that has all the features of any one way.
Condition: TypeAlias = Sequence[tuple[Feature, ...]]

_WORD = re.compile(r"\w+")
# A rule is filed under combinations of its values, but at most so many for each value that it lists.
_MOST_PATHS = 8


@dataclass(slots=True)
class _Branch:
    rules: list[Rule] = field(default_factory=list)
    branches: dict[Feature, "_Branch"] = field(default_factory=dict)


class RuleIndex:
    """A tree of features. A rule lies at the end of each path that a result of its own could take."""

    def __init__(self, rules: Iterable[Rule]) -> None:
        self._root = _Branch()
        # By field, the lengths of the texts that its patterns start with.
        self._starts: dict[str, set[int]] = {}
        for rule in rules:
            for path in _paths(rule):
                branch = self._root
                for feature in sorted(set(path)):
                    branch = branch.branches.setdefault(feature, _Branch())
                    if feature[1] == "start" and feature[0] != "param":
                        self._starts.setdefault(feature[0], set()).add(len(feature[2]))
                branch.rules.append(rule)

    def candidates(self, result: Result) -> set[Rule]:
        """Among them are all that select it."""
        features = {
            *self._of_text("case", result.case.strip()),
            *self._of_text("suite", result.suite.strip()),
            *(("op", "", op.casefold()) for op in result.ops),
            *(("param", name, squeezed(value)) for name, value in result.params.items()),
        }
        reached = [self._root]
        for branch in reached:
            reached += (branch.branches[each] for each in branch.branches.keys() & features)
        return {rule for branch in reached for rule in branch.rules}

    def _of_text(self, name: str, text: str) -> Iterator[Feature]:
        yield name, "is", text
        if name in self._starts:
            yield from ((name, "start", text[:length]) for length in self._starts[name])
            yield from ((name, "word", word) for word in _WORD.findall(text))


def _paths(rule: Rule) -> Iterator[tuple[Feature, ...]]:
    shared = [_of_patterns("case", rule.cases), _of_patterns("suite", rule.suites)]
    ops = [(("op", "", op),) for op in rule.ops]
    for box in rule.params or [{}]:
        conditions = [each for each in (*shared, *_of_box(box), ops) if each]
        room, kept = _MOST_PATHS * sum(map(len, conditions)), list[Condition]()
        for condition in conditions:
            if len(condition) * math.prod(map(len, kept)) <= room:
                kept.append(condition)
        yield from (sum(ways, ()) for ways in itertools.product(*kept))


def _of_box(box: Box) -> list[Condition]:
    return sorted(([(("param", name, each),) for each in values] for name, values in box.items()), key=len)


def _of_patterns(name: str, patterns: Patterns) -> Condition:
    def of_wild(parts: Sequence[str]) -> tuple[Feature, ...]:
        # A word beside a wildcard may go on, so the wildcard becomes a letter that marks it.
        words = (word for word in _WORD.findall("ǂ".join(parts)) if "ǂ" not in word)
        return (name, "start", parts[0]), *((name, "word", word) for word in words)

    return [*(((name, "is", text),) for text in patterns.exact), *map(of_wild, patterns.wild)]
