"""The arguments that choose cases, for `run`, `list` and `export`."""

import argparse
import functools
import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from opdiff import catalog, sources
from opdiff.cli.main import complain
from opdiff.core.case import Source
from opdiff.core.errors import UsageError, unknown
from opdiff.core.result import Result, Stage, Verdict
from opdiff.core.target import Target
from opdiff.engine import selection
from opdiff.engine.plan import Plan, list_cases, make_plan, with_ops
from opdiff.engine.settings import Settings
from opdiff.engine.steps import CaseRef
from opdiff.report.known.rules import Patterns
from opdiff.report.messages import count
from opdiff.report.results_file import RunPart


@dataclass(frozen=True)
class Selection:
    """`listed` are all the cases of the suites, and `chosen` those that the filters keep, in all shards.

    `named` holds the sources of each name that was given, and `problems` why some did not load.
    """

    listed: list[CaseRef]
    chosen: list[CaseRef]
    shard: tuple[int, int]
    named: Mapping[str, Sequence[Source]]
    notes: list[str]
    problems: Mapping[str, str]

    @functools.cached_property
    def cases(self) -> list[CaseRef]:
        return selection.shard(self.chosen, *self.shard)

    @property
    def whole(self) -> bool:
        """Whether no case of the suites is missing from it."""
        return len(self.cases) == len(self.listed) and not self.problems

    def parts(self, targets: Sequence[str], *, finished: bool) -> tuple[RunPart, ...]:
        ids = "\0".join(sorted({case.info.id for case in self.chosen}))
        digest = hashlib.sha256(ids.encode(errors="replace")).hexdigest()[:16]
        return tuple(RunPart(target, digest, *self.shard, finished) for target in targets)

    def unloaded(self, targets: Sequence[str]) -> list[Result]:
        return [
            gap(name, target, Verdict.INVALID, message)
            for name, message in self.problems.items()
            for target in targets
        ]


def gap(name: str, target: str, verdict: Verdict, message: str) -> Result:
    """Stands for cases that should have run."""
    return Result(name, name, target, verdict, Stage.COLLECT, message)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def add_selection_options(parser: argparse.ArgumentParser, also: str = "") -> None:
    parser.add_argument(
        "suites",
        nargs="*",
        metavar="SUITE",
        help=f"{also}a catalog name, a Python file, a folder or a bundle (default: the whole catalog)",
    )
    parser.set_defaults(file_flags=())
    parser.epilog = "Flags after -- go to test files written for another harness."
    group = parser.add_argument_group("choosing cases")
    add = group.add_argument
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
    add(
        "--exclude",
        action="append",
        metavar="NAME",
        help="leave out this suite, catalog name or case id, in which * is any text (repeatable)",
    )
    add(
        "--exclude-op",
        action="append",
        metavar="NAME",
        help="leave out cases with this operator (repeatable)",
    )
    add("--quick", action="store_true", help="a sample that touches every operator")
    add_shard_option(group)


def add_shard_option(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--shard", type=_shard, metavar="I/N", help="the I-th of N even parts, counting from 1"
    )


def select(args: argparse.Namespace, settings: Settings) -> Selection:
    """Says at once which suites did not load. Raises UsageError if no case is chosen for another reason."""
    resolved = sources.resolve(args.suites, args.file_flags, args.ids or ())
    notes = [
        f"Left out {count(number, 'suite')}: to add, run {how}" for how, number in resolved.left_out.items()
    ]
    listing = list_cases(resolved.found, settings)
    for name, meant in resolved.named.items():
        if not meant:
            listing.problems[name] = f"{name} cannot run; run {' and '.join(resolved.left_out)}"
    for problem in listing.problems.values():
        complain(problem)
    if not listing.cases and not listing.problems:
        raise UsageError("; ".join(["these suites have no case to run", *notes]))
    cases = _filtered(args, listing.cases, settings, notes) if listing.cases else []
    chosen = Selection(listing.cases, cases, args.shard or (1, 1), resolved.named, notes, listing.problems)
    if cases and not chosen.cases:
        raise UsageError("shard {}/{} has no case; use fewer shards".format(*args.shard))
    return chosen


def _filtered(
    args: argparse.Namespace, cases: list[CaseRef], settings: Settings, notes: list[str]
) -> list[CaseRef]:
    listed = cases
    if args.ids:
        cases = selection.by_id(cases, args.ids)
    if args.texts:
        cases = selection.by_text(cases, args.texts)
    if args.ops:
        try:
            cases = selection.by_op(with_ops(cases, settings), _op_names(args.ops))
        except UsageError as error:
            raise UsageError("; ".join([f"no case matches: {error}", *notes])) from None
    if args.exclude or args.exclude_op:
        unwanted = _excluded(args, listed, settings)
        kept = [case for case in cases if case.info.id not in unwanted]
        if not kept:
            raise UsageError("every case of this selection is excluded")
        notes.append(f"Excluded: {count(len(cases) - len(kept), 'case')}")
        cases = kept
    return selection.quick_sample(cases) if args.quick else cases


def _op_names(given: Sequence[str]) -> list[str]:
    return [name.strip() for each in given for name in each.split(",")]


def _excluded(args: argparse.Namespace, cases: Sequence[CaseRef], settings: Settings) -> set[str]:
    """Their ids. A name that matches none is a mistake, and would let the cases run that it was meant for."""
    found: set[str] = set()
    for name in args.exclude or ():
        patterns = Patterns([name.casefold(), *catalog.names().get(name.strip().casefold(), ())])
        own = {
            case.info.id
            for case in cases
            if any(
                patterns.match(each.casefold())
                for each in (case.info.id, case.info.suite, case.source.location)
            )
        }
        if not own:
            raise UsageError(
                f"--exclude: {unknown('suite or case', name, {case.info.suite for case in cases})}"
            )
        found |= own
    if args.exclude_op:
        try:
            holding = selection.by_op(with_ops(cases, settings), _op_names(args.exclude_op))
        except UsageError as error:
            raise UsageError(f"--exclude-op: {error}") from None
        found.update(case.info.id for case in holding if case.info.ops)
    return found


def plan_for(
    chosen: Selection, targets: Sequence[Target], settings: Settings, *, asked_for: bool
) -> tuple[Plan, list[Result]]:
    """The plan, and a result for each suite, and each target that was `asked_for`, of which nothing can run.

    Says at once which those are. Raises UsageError if nothing can run at all.
    """
    planned = functools.partial(make_plan, targets=targets, settings=settings)
    plan = planned(chosen.cases)
    if not plan.jobs:
        raise UsageError("; ".join(["no case of this selection can run", *left_out(chosen, plan)]))
    # Another shard may hold the cases that this one lacks.
    whole = plan if len(chosen.cases) == len(chosen.chosen) else planned(chosen.chosen)
    gaps = list(_idle_suites(chosen, whole, targets, planned))
    reached = {target for job in whole.jobs for target in job.targets}
    for target in (each for each in targets if asked_for and each not in reached):
        why = "; ".join(make_plan(chosen.chosen, [target], settings).left_out)
        gaps.append(
            gap("all suites", str(target), Verdict.UNSUPPORTED, f"no case can run on {target}: {why}")
        )
    for message in dict.fromkeys(each.message for each in gaps):
        complain(message)
    return plan, gaps


def _idle_suites(
    chosen: Selection, plan: Plan, targets: Sequence[Target], planned: Callable[[Sequence[CaseRef]], Plan]
) -> Iterator[Result]:
    """A user's own suites count one by one, and those of the catalog by the name that was given."""
    names: dict[Source, list[str]] = defaultdict(list)
    for name, meant in chosen.named.items():
        for source in meant:
            names[source].append(name)

    def groups(case: CaseRef) -> list[str]:
        return names[case.source] if case.source.plain else [case.info.suite]

    running = {name for job in plan.jobs for name in groups(job.case)}
    idle: dict[str, list[CaseRef]] = defaultdict(list)
    for case in chosen.chosen:
        for name in set(groups(case)) - running:
            idle[name].append(case)
    for name, cases in idle.items():
        message = f"no case of {name} can run: {'; '.join(planned(cases).left_out)}"
        yield from (gap(name, str(target), Verdict.UNSUPPORTED, message) for target in targets)


def left_out(chosen: Selection, plan: Plan) -> list[str]:
    return [
        *chosen.notes,
        *(f"Left out {count(number, 'result')}: {why}" for why, number in plan.left_out.items()),
    ]
