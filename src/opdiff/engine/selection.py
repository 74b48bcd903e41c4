"""Narrowing down the cases of a run."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Sequence

from opdiff.core.errors import UsageError, unknown
from opdiff.engine.steps import CaseRef


def _stable_hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8])


def by_text(cases: Sequence[CaseRef], texts: Sequence[str]) -> list[CaseRef]:
    """Those whose id holds any of the texts, in any letter case."""
    ids = [case.info.id.casefold() for case in cases]
    wanted = {text.casefold(): text for text in texts}
    # One mistyped text among several would drop its cases without a word.
    if absent := [text for folded, text in wanted.items() if not any(folded in each for each in ids)]:
        raise UsageError(f"no case's id holds {absent[0]!r}")
    return [case for case, each in zip(cases, ids, strict=True) if any(text in each for text in wanted)]


def by_id(cases: Sequence[CaseRef], ids: Sequence[str]) -> list[CaseRef]:
    wanted = set(ids)
    chosen = [case for case in cases if case.info.id in wanted]
    if absent := wanted - {case.info.id for case in chosen}:
        raise UsageError(f"no case has the id {min(absent)!r}; `opdiff list --cases` shows them")
    return chosen


def by_op(cases: Sequence[CaseRef], names: Sequence[str]) -> list[CaseRef]:
    """Also those that could not be built, which may hold any operator and so must not vanish."""
    known = {op for case in cases for op in case.info.ops}
    wanted = {name.casefold(): name for name in names}
    if absent := wanted.keys() - {op.casefold() for op in known}:
        raise unknown("operator", wanted[min(absent)], known)
    return [
        case
        for case in cases
        if any(op.casefold() in wanted for op in case.info.ops) or not (case.info.ops or case.is_script)
    ]


def quick_sample(cases: Sequence[CaseRef]) -> list[CaseRef]:
    """The first case for each set of operators, and one of each suite that the hash of its id picks."""
    firsts: dict[object, str] = {}
    suites: dict[str, list[str]] = defaultdict(list)
    for info in (case.info for case in cases):
        firsts.setdefault((info.formats, info.ops or info.suite), info.id)
        suites[info.suite].append(info.id)
    chosen = {*firsts.values(), *(min(ids, key=_stable_hash) for ids in suites.values())}
    return [case for case in cases if case.info.id in chosen]


def shard(cases: Sequence[CaseRef], index: int, count: int) -> list[CaseRef]:
    """Deals each suite's cases out in turn, from a start that its name gives. `index` counts from 1.

    So each shard gets its share of slow and quick suites, and a change to one suite moves no other.
    """
    turns = {suite: itertools.count(_stable_hash(suite)) for suite in {case.info.suite for case in cases}}
    return [case for case in cases if next(turns[case.info.suite]) % count == index - 1]
