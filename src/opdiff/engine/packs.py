"""Converts many independent cases as one model. Only a pass is taken from a pack; all else reruns alone."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from opdiff.core.result import Result, Verdict
from opdiff.core.target import Target
from opdiff.engine import first_pass, packing, registry
from opdiff.engine.executor import Executor
from opdiff.engine.failure import Failure
from opdiff.engine.first_pass import Ready
from opdiff.engine.sandbox import Overdue
from opdiff.engine.steps import CaseRef

Member: TypeAlias = tuple[CaseRef, Ready]

_log = logging.getLogger(__name__)

_SMALLEST = 2
# A pack that fails costs one or two conversions, so it is worth a failure for so many members.
_MEMBERS_FOR_A_FAILURE = 3


def may_pack(case: CaseRef, target: Target) -> bool:
    route = None if case.inspects else registry.route(case.info.formats[0], target)
    return route is not None and route.packs


def passes(executor: Executor, members: Sequence[Member], target: Target) -> Iterator[Result]:
    """The results of those that pass in a pack."""
    for pack in _form_packs([each for each in members if may_pack(each[0], target)], target):
        yield from _attempt(executor, pack, target)


def _form_packs(members: Sequence[Member], target: Target) -> list[list[Member]]:
    packs: dict[object, list[tuple[list[Member], set[bytes]]]] = defaultdict(list)
    for case, ready in members:
        if (traits := ready.traits) is None or not (route := registry.route(case.info.formats[0], target)):
            continue
        alike, largest = packs[traits.kind, registry.for_case(target, case.info)], route.largest_pack
        # A converter merges equal constants, and then declines to fuse what has a second user.
        fitting = (pack for pack in alike if len(pack[0]) < largest and pack[1].isdisjoint(traits.constants))
        if (chosen := next(fitting, None)) is None:
            alike.append(chosen := ([], set()))
        chosen[0].append((case, ready))
        chosen[1].update(traits.constants)
    return [members for alike in packs.values() for members, _ in alike]


def _attempt(executor: Executor, whole: Sequence[Member], target: Target) -> Iterator[Result]:
    waiting, failures_left = [whole], len(whole) // _MEMBERS_FOR_A_FAILURE
    while waiting and failures_left >= 0:
        if len(members := waiting.pop(0)) < _SMALLEST:
            continue
        try:
            passed = executor.call(
                first_pass.run_pack, [case for case, _ in members], target, executor.settings
            )
        except Failure as failure:
            _log.info("a pack of %d failed on %s: %s", len(members), target, failure)
            waiting += _after_failure(members, failure)
            failures_left -= 1
        else:
            _log.debug("a pack of %d ran on %s, and %d passed", len(members), target, len(passed))
            yield from passed


def _after_failure(members: Sequence[Member], failure: Failure) -> list[Sequence[Member]]:
    """Smaller packs that may work."""
    if failure.verdict is Verdict.TIMEOUT:
        # Each part that holds the culprit costs the wait again.
        return _cut(members, 4) if isinstance(failure, Overdue) and len(members) > 8 else []
    kinds = [(ready.ops, ready.dtypes) for _, ready in members]
    # The rest of a log may show the whole model.
    errors = "\n".join([failure.message, *re.findall(r"(?i)\berror:.{,200}", failure.log)])
    found = re.findall(packing.PREFIX_PATTERN, errors) or re.findall(packing.PREFIX_PATTERN, failure.log)
    named = set(map(int, found))
    blamed = [kinds[index] for index in named if index < len(members)]
    # Both "add" and "aten.add" are in "torch.aten.add".
    words = {
        word
        for pattern in (r"\w+", r"\b(?=(\w+\.\w+))")
        for word in re.findall(pattern, failure.message.replace("::", "."))
    }
    blamed = blamed or [kind for kind in kinds if words.intersection(kind[0])]
    if blamed:
        return [[each for each, kind in zip(members, kinds, strict=True) if kind not in blamed]]
    return _cut(members, 2)


def _cut(members: Sequence[Member], parts: int) -> list[Sequence[Member]]:
    size = -(-len(members) // parts)
    return [members[at : at + size] for at in range(0, len(members), size)]
