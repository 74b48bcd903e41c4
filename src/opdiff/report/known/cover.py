"""Short selectors that pick some failing cases and no other case of the run."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from opdiff.core.result import Result
from opdiff.report.conditions import Params
from opdiff.report.known.rules import Box, inside, literal, squeezed

# So few cases are clearer by name.
_FEW = 2
_MOST_BOXES = 12


class Selectors:
    """With `whole`, the results hold every case of their suites, so what they do not show does not exist."""

    def __init__(self, results: Sequence[Result], *, whole: bool) -> None:
        self._whole = whole
        self._suites: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in results:
            if not result.declared:
                self._suites[result.target, result.suite].append(result)

    def cover(self, failing: Sequence[Result]) -> list[dict[str, Any]]:
        """The keys target, suite, and case or params, for as few rules as will do."""
        by_suite: dict[tuple[str, str], list[Result]] = defaultdict(list)
        for result in failing:
            by_suite[result.target, result.suite].append(result)
        merged: dict[tuple[str, str], dict[str, Any]] = {}
        for (target, suite), group in sorted(by_suite.items()):
            params = self._params(group, self._suites[target, suite])
            start = {
                "target": literal(target),
                "suite": [],
                **({"params": params} if params else {"case": []}),
            }
            selector = merged.setdefault((target, repr(params)), start)
            selector["suite"].append(literal(suite))
            if not params:
                selector["case"].extend(sorted({literal(result.case) for result in group}))
        return list(merged.values())

    def _params(self, group: Sequence[Result], suite: Sequence[Result]) -> list[dict[str, list[str]]] | None:
        """None where a list of ids is shorter, or nothing else is exact."""
        if len(group) <= _FEW or not all(result.params for result in group):
            return None
        chosen = {result.case for result in group}
        failing = [result.params for result in group]
        others = [result.params for result in suite if result.case not in chosen]
        boxes = list(islice(_split(failing, others), _MOST_BOXES + 1))
        if len(boxes) > _MOST_BOXES or any(inside(box, params) for box in boxes for params in others):
            return None
        if self._whole:
            boxes = [_loosened(box, others) for box in boxes]
        # A partial run says nothing of the combinations that it left out.
        elif sum(map(_volume, boxes)) > len(group):
            return None
        tables = [
            {name: sorted(values, key=lambda v: (len(v), v)) for name, values in box.items()} for box in boxes
        ]
        return tables if all(tables) and len(repr(tables)) < len(repr(chosen)) else None


def _volume(box: Box) -> int:
    return math.prod(map(len, box.values()))


def _hull(failing: Sequence[Params]) -> Box:
    shared = [name for name in failing[0] if all(name in params for params in failing)]
    return {name: frozenset(squeezed(params[name]) for params in failing) for name in shared}


def _split(failing: Sequence[Params], others: Sequence[Params], depth: int = 0) -> Iterator[Box]:
    """Boxes around the failing cases, cut in two until they hold no other, as far as parameters allow."""
    box = _hull(failing)
    others = [params for params in others if inside(box, params)]
    halves = _halves(failing, others) if others and depth < _MOST_BOXES else None
    if halves is None:
        yield box
        return
    for half in halves:
        yield from _split(half, others, depth + 1)


def _halves(failing: Sequence[Params], others: Sequence[Params]) -> list[list[Params]] | None:
    """Best is to set apart the most cases by values that only they have; next, by the commonest value."""
    cuts: list[tuple[bool, list[Params], list[Params]]] = []
    for name in dict.fromkeys(name for params in failing for name in params):
        tally = Counter(params.get(name) for params in failing)
        if len(tally) > 1:
            pure = tally.keys() - {params.get(name) for params in others} - {None}
            chosen = pure if 0 < len(pure) < len(tally) else {tally.most_common(1)[0][0]}
            within = [params for params in failing if params.get(name) in chosen]
            cuts.append(
                (bool(pure), within, [params for params in failing if params.get(name) not in chosen])
            )
    if not cuts:
        return None
    _, within, rest = max(cuts, key=lambda cut: (cut[0], len(cut[1])))
    return [within, rest]


def _loosened(box: Box, others: Sequence[Params]) -> Box:
    """Without the lists of values that exclude no case. A single value stays: it is short, and safer."""
    for name in sorted(box, key=lambda name: -len(box[name])):
        wider = {other: values for other, values in box.items() if other != name}
        if wider and len(box[name]) > 1 and not any(inside(wider, params) for params in others):
            box = wider
    return box
