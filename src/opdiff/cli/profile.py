"""`--profile`."""

import time
from collections import defaultdict

from opdiff.cli.terminal import print_table
from opdiff.core import entry_points
from opdiff.core.result import Stage
from opdiff.engine import timing
from opdiff.engine.timing import profile

# Parts below this share of the whole are added up in one row.
_LEAST_SHARE = 0.005
_OWNERS = {
    timing.IMPORT: "imports",
    Stage.BUILD: "suite",
    Stage.REFERENCE: "reference",
    Stage.CONVERT: "converter",
}


def _whose(stage: str, owner: str) -> str:
    if owner == timing.OURSELVES or stage == Stage.BUDGET:
        return "ours"
    if stage == timing.DIAGNOSE:
        table = entry_points.table()
        tools = {"converter": entry_points.CONVERTERS, "runtime": entry_points.RUNTIMES}
        return next((kind for kind, group in tools.items() if owner in table[group]), "ours")
    return _OWNERS.get(stage, "runtime")


def show(started: float, jobs: int) -> None:
    """`started` is the time at which the command began, once Python had imported it."""
    rows: dict[tuple[str, str, str], float] = defaultdict(float)
    for (stage, owner), seconds in profile.seconds.items():
        whose = _whose(stage, owner)
        rows[stage, whose, owner if whose in ("converter", "runtime", "reference") else ""] += seconds
    total, owners = sum(rows.values()), defaultdict[str, float](float)
    for (_, whose, _), seconds in rows.items():
        owners[whose] += seconds
    large = sorted(
        (each for each in rows.items() if each[1] >= _LEAST_SHARE * total), key=lambda each: -each[1]
    )
    if len(large) < len(rows):
        large.append((("all else", "", ""), total - sum(seconds for _, seconds in large)))
    print()
    print_table(
        ["stage", "owner", "tool", "seconds", "share"],
        [[*names, f"{seconds:.2f}", f"{seconds / total:.0%}"] for names, seconds in large],
    )
    shares = (
        f"{name} {each / total:.0%}" for name, each in sorted(owners.items(), key=lambda each: -each[1])
    )
    lines = [
        f"By owner: {', '.join(shares)}",
        f"{total:.1f} s of work in {time.time() - started:.1f} s, with -j {jobs}",
        f"From the cache: {sum(profile.cached.values()):,} of {len(profile.cached):,} cases",
    ]
    print(*lines, sep="\n")
