"""Telling which findings are on the faults pages."""

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from opdiff import catalog
from opdiff.catalog import support
from opdiff.catalog.support import KnownFinding
from opdiff.core.result import Severity
from opdiff.report.diagnosed import Diagnosed
from opdiff.report.subjects import framework_of

SAME = "On opdiff's faults pages"
_CATALOG = tuple(f"{each}/" for each in catalog.FRAMEWORKS)


def manner_of(each: Diagnosed) -> str:
    """All that must be equal for two failures on one runtime to be taken for the same."""
    result = each.result
    how = each.difference.symptom if each.difference else result.stage
    kinds = sorted({dtype.rstrip("0123456789") for dtype in each.dtypes})
    parts = (
        framework_of(result),
        "+".join(each.ops),
        result.verdict,
        result.suspect or "",
        how,
        each.edge,
        *kinds,
    )
    return " ".join(parts)


@functools.cache
def _listed() -> Mapping[tuple[str, str], Sequence[KnownFinding]]:
    """By runtime and manner."""
    found = defaultdict(list)
    for finding in (each for each in support.load().findings if each.faults):
        for manner in finding.manners:
            found[_runtime(finding.target), manner].append(finding)
    return dict(found)


def _runtime(target: str) -> str:
    return target.partition(":")[0].strip().casefold()


def remarks_on(members: Sequence[Diagnosed]) -> tuple[str, ...]:
    """A listed case that fails as it did is that fault. Any other failure can only be like it."""
    same: dict[str, None] = {}
    alike: dict[str, None] = {}
    for each in members:
        case = each.result.case
        for finding in _listed().get((_runtime(each.result.target), manner_of(each)), ()):
            if case in finding.faults:
                same[finding.faults[case]] = None
            elif case in finding.cases and len(finding.faults) == 1:
                same |= dict.fromkeys(finding.faults.values())
            elif each.result.severity is not Severity.REFUSED and not each.result.suite.startswith(_CATALOG):
                alike |= dict.fromkeys(finding.faults.values())
    if same:
        return tuple(f"{SAME}: {text}" for text in same)
    return tuple(f"Like a fault on opdiff's pages: {text}" for text in list(alike)[:2])
