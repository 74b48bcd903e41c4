"""Finding the parts of a model that are wrong alone, and the smallest groups that are wrong together."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from opdiff.core.graph import culprit_of
from opdiff.core.result import Culprit, Result, Verdict
from opdiff.diagnose.probe import Outcome, Probe
from opdiff.diagnose.trace import Part
from opdiff.engine.failure import Failure
from opdiff.judge.fallback import only_moves

T = TypeVar("T")

PACK_PARTS = 96
PACK_BYTES = 16 << 20
# In budgets. Sampling an operator's error through the next one widens its bound by a few times.
JUST_WRONG = 8
MOST_MOVES = 4


@dataclass(frozen=True, slots=True)
class Fault:
    probe: Probe
    group: tuple[Part, ...]
    outcome: Outcome

    @property
    def culprit(self) -> Culprit:
        nodes = {node.name: node for part in self.group for node in part.named}
        message, steps = self.outcome.message, self.outcome.steps
        if steps and self.group[0].quantized:
            message = f"{steps:g} steps from the reference kernel; {message}"
        elif len(self.group) > 1:
            message = f"each is right alone; together, {message}"
        return replace(culprit_of(list(nodes.values()), message), difference=self.outcome.difference)


def packs(parts: Sequence[Part]) -> list[list[Part]]:
    """Sets of parts of which none reads another's outputs, so that one model can run each alone."""
    found: list[list[Part]] = []
    for part in parts:
        home = next((pack for pack in found[-4:] if _has_room(pack, part)), None)
        if home is None:
            found.append([part])
        else:
            home.append(part)
    return found


def _has_room(pack: Sequence[Part], part: Part) -> bool:
    if len(pack) >= PACK_PARTS or part.size + sum(each.size for each in pack) > PACK_BYTES:
        return False
    return not any(part.reads.intersection(each.writes) for each in pack)


def each_alone(probe: Probe, among: Sequence[Part] | None = None) -> dict[Part, Outcome]:
    parts = [part for part in (probe.parts if among is None else among) if part.names]
    outcomes: dict[Part, Outcome] = {}
    any_fault = False
    for pack in packs(parts):
        probe.tell(f"operator {len(outcomes) + 1} of {len(parts)} alone")
        for part, outcome in zip(pack, probe.each(pack), strict=True):
            # Only the first is cross-checked, and an evaluation holds all its tensors.
            outcomes[part] = replace(outcome, evaluation=None) if any_fault else outcome
            any_fault |= outcome.is_fault
    outcomes = {part: outcomes[part] for part in parts}
    if probe.trace.against:
        for group, outcome in _namesakes(probe, outcomes):
            whole = _fuse(probe, group)
            if outcome.is_fault:
                outcomes = {part: each for part, each in outcomes.items() if part not in group} | {
                    whole: outcome
                }
            else:
                outcomes.update({part: outcome for part in group if part in outcomes})
    return outcomes


def _namesakes(probe: Probe, outcomes: dict[Part, Outcome]) -> Iterator[tuple[list[Part], Outcome]]:
    """Neighbours that are wrong apart but right together: the graphs mean different things by a tensor."""
    wrong = [part for part, outcome in outcomes.items() if outcome.verdict is Verdict.MISMATCH]
    groups = [{part} for part in wrong]

    def is_wrong(part: Part) -> bool:
        return (outcomes.get(part) or probe.together([part])).verdict is not Verdict.PASS

    for part in wrong:
        for reader in _readers(probe, part):
            if _may_be_another_tensor(part, outcomes[part]) or not reader.names or is_wrong(reader):
                # A factor that a converter moved may be made up for only after a change of layout.
                linked = {part, reader}
                for way in _ways_through_moves(probe, reader) if part.guess else ():
                    linked.update(way if way[-1].names and is_wrong(way[-1]) else ())
                joined = [group for group in groups if linked & group]
                groups = [*(group for group in groups if group not in joined), linked.union(*joined)]
    for members in (each for each in groups if len(each) > 1):
        group = [part for part in probe.parts if part in members]
        outcome = probe.together(group)
        if outcome.verdict is Verdict.PASS or (outcome.is_fault and _make_up_for_each_other(probe, group)):
            yield group, outcome


def _make_up_for_each_other(probe: Probe, group: Sequence[Part]) -> bool:
    """Whether the last is much less wrong after the others than alone. They then hold one fault."""
    if not group[0].guess:
        return False
    try:
        together, alone = (max(probe.errors(each).values(), default=0) for each in (group, group[-1:]))
    except Failure:
        return False
    return 4 * together < alone


def _readers(probe: Probe, part: Part) -> list[Part]:
    return [each for each in probe.parts if each.reads.intersection(part.writes)]


def _ways_through_moves(probe: Probe, part: Part, most: int = MOST_MOVES) -> Iterator[list[Part]]:
    """From the part to each first one that does more than move elements."""
    if not most or not only_moves({node.semantics.function for node in part.named}):
        yield [part]
        return
    for reader in _readers(probe, part):
        yield from ([part, *way] for way in _ways_through_moves(probe, reader, most - 1))


def _may_be_another_tensor(part: Part, outcome: Outcome) -> bool:
    """Whether a reader that is right alone can clear it, as a softmax does a shift of its scores.

    One operator that is only just wrong would be cleared by nothing but the wider budget of the two.
    """
    one_for_one = len(part.nodes) == len(part.names) == 1
    return part.guess and not (one_for_one and (outcome.budget_used or math.inf) < JUST_WRONG)


def _fuse(probe: Probe, group: Sequence[Part]) -> Part:
    """Makes one part of the group, so that no later cut goes through it."""
    writes = tuple(name for part in group for name in part.writes)
    whole = replace(
        group[-1],
        named=tuple(node for part in group for node in part.named),
        nodes=frozenset().union(*(part.nodes for part in group)),
        reads=frozenset().union(*(part.reads for part in group)).difference(writes),
        writes=writes,
    )
    probe.parts = [whole if part is group[-1] else part for part in probe.parts if part not in group[:-1]]
    return whole


def groups_at_fault(probe: Probe, known: Sequence[Fault], failed: Result) -> Iterator[Fault]:
    """The faults that remain when the known ones are cut out, each as small as it can be made."""
    probe.tell("seeking operators that fail together")
    accused = {part for fault in known for part in fault.group}
    rest = [part for part in probe.parts if part not in accused]
    while any(part.names for part in rest):
        first = probe.together(rest)
        if first.verdict is not Verdict.MISMATCH and not first.is_like(failed):
            return

        def fails(group: Sequence[Part], first: Outcome = first) -> bool:
            return probe.together(group).is_like(first)

        group = smallest_failing(rest, fails)
        if not any(part.names for part in group):
            # A mere copy fails where the target cannot hold a value, which is no operator's fault.
            return
        yield Fault(probe, tuple(group), probe.together(group))
        rest = [part for part in rest if part not in group]


def smallest_failing(items: Sequence[T], fails: Callable[[Sequence[T]], bool]) -> list[T]:
    """A sublist that fails, and no longer does without any one item. The whole must fail.

    Trimming both ends by bisection comes first, since a fused pattern's nodes lie close together.
    """
    kept = _shortest_start(list(items), fails)
    kept = _shortest_start(kept[::-1], lambda some: fails(some[::-1]))[::-1]
    width = max(len(kept) // 2, 1)
    while True:
        before, at = len(kept), 0
        while at < len(kept):
            candidate = kept[:at] + kept[at + width :]
            if candidate and fails(candidate):
                kept = candidate
            else:
                at += width
        if width == 1 and len(kept) == before:
            return kept
        width = max(width // 2, 1)


def _shortest_start(items: list[T], fails: Callable[[Sequence[T]], bool]) -> list[T]:
    passing, failing = 0, len(items)
    while failing - passing > 1:
        middle = (passing + failing) // 2
        passing, failing = (passing, middle) if fails(items[:middle]) else (middle, failing)
    return items[:failing]
