"""The arguments that choose cases, for `run`, `list` and `export`."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass

from opdiff import sources
from opdiff.cli.main import complain
from opdiff.core.errors import UsageError
from opdiff.core.target import Target
from opdiff.engine import selection
from opdiff.engine.plan import Plan, list_cases, make_plan, with_ops
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef
from opdiff.report.messages import count


@dataclass(frozen=True)
class Selection:
    """`whole` is true if no case of the suites was filtered out, and `broken` if a suite did not load."""

    cases: list[CaseRef]
    notes: list[str]
    whole: bool
    broken: bool


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def add_selection_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help="a catalog name, a Python file, a folder or a bundle (default: the whole catalog)",
    )
    parser.set_defaults(file_flags=())
    parser.epilog = "Flags after -- go to test files written for another harness."
    add = parser.add_argument_group("choosing cases").add_argument
    add(
        "-k",
        action="append",
        dest="texts",
        metavar="TEXT",
        help="cases whose id holds this text (repeatable)",
    )
    add(
        "--op", action="append", dest="ops", metavar="NAME", help="cases with this operator type (repeatable)"
    )
    add("--case", action="append", dest="ids", metavar="ID", help="the case with this id (repeatable)")
    add("--quick", action="store_true", help="a sample that touches every operator")
    add("--shard", type=_shard, metavar="I/N", help="the I-th of N even parts, counting from 1")


def select(args: argparse.Namespace, settings: Settings) -> Selection:
    """Says at once which suites did not load. Raises UsageError if no case is chosen."""
    resolved = sources.resolve(args.suites, args.file_flags)
    notes = [
        f"Left out {count(number, 'suite')}: to add, run {how}" for how, number in resolved.left_out.items()
    ]
    listing = list_cases(resolved.found, settings)
    problems = list(listing.problems)
    last_problem = problems.pop() if problems and not listing.cases else None
    for problem in problems:
        complain(problem)
    if not listing.cases:
        raise UsageError(last_problem or "; ".join(["these suites have no case to run", *notes]))
    cases = listing.cases
    if args.ids:
        cases = selection.by_id(cases, args.ids)
    if args.texts and not (cases := selection.by_text(cases, args.texts)):
        raise UsageError(f"no case's id holds {' or '.join(map(repr, args.texts))}")
    if args.ops:
        names = [name.strip() for each in args.ops for name in each.split(",")]
        try:
            cases = selection.by_op(with_ops(cases, settings), names)
        except UsageError as error:
            raise UsageError("; ".join([f"no case matches: {error}", *notes])) from None
    if args.quick:
        cases = selection.quick_sample(cases)
    if args.shard and not (cases := selection.shard(cases, *args.shard)):
        raise UsageError("shard {}/{} has no case; use fewer shards".format(*args.shard))
    return Selection(cases, notes, len(cases) == len(listing.cases), bool(listing.problems))


def plan_for(selection: Selection, targets: Sequence[Target], settings: Settings) -> tuple[Plan, list[str]]:
    """The plan, and a line for each thing that was left out. Raises UsageError if nothing can run."""
    plan = make_plan(selection.cases, targets, settings)
    notes = [
        *selection.notes,
        *(f"Left out {count(number, 'result')}: {why}" for why, number in plan.left_out.items()),
    ]
    if not plan.jobs:
        raise UsageError("; ".join(["no case of this selection can run", *notes]))
    return plan, notes
