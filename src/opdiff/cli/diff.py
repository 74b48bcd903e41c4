"""`opdiff diff`."""

import argparse
import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from opdiff.cli import terminal
from opdiff.core.errors import UsageError
from opdiff.core.files import require_writable, write_atomically
from opdiff.core.result import Result, Verdict
from opdiff.report.changes import Change, Changes, changed_versions, compare_runs
from opdiff.report.messages import count, first_line, shorten
from opdiff.report.page.build import html_changes
from opdiff.report.results_file import read_results
from opdiff.report.subjects import tested
from opdiff.report.tally import VERDICTS, state, tally

_CASES_SHOWN = 3
_LONGEST_MESSAGE = 200


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", type=Path, metavar="OLD", help="the earlier results, as --json wrote them")
    parser.add_argument("new", type=Path, metavar="NEW", help="the later results")
    parser.add_argument(
        "--all", action="store_true", help=f"name every case, not {_CASES_SHOWN} of each group"
    )
    parser.add_argument("--allow-gone", action="store_true", help="accept that NEW lacks cases of OLD")
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="write a page of what is new, fixed and changed"
    )
    parser.epilog = (
        "The exit status is 1 if a case broke, is new and fails, or is gone, or if a run is incomplete."
    )


def run(args: argparse.Namespace) -> int:
    if args.html:
        if os.path.realpath(args.html) in map(os.path.realpath, (args.old, args.new)):
            raise UsageError(f"--html {args.html} would overwrite an input")
        require_writable(args.html)
    old, new = read_results(args.old), read_results(args.new)
    changes = compare_runs(old.results, new.results)
    if args.html:
        write_atomically(args.html, html_changes(old, new, changes, _closing(changes)))
    most = None if args.all else _CASES_SHOWN
    versions = changed_versions(old.versions, new.versions)
    sections = {
        "Versions": [f"{name}: {was} -> {now}" for name, (was, now) in versions.items()],
        "Broke": _changed(changes.broke, most),
        "Mended": _changed(changes.mended, most),
        "Fails in another way": _changed(changes.altered, most),
        "Uses much more of its budget": _changed(changes.grew, most),
        "New": _unpaired(changes.new, most),
        "Gone": _unpaired(changes.gone, most),
    }
    screen = terminal.console()
    for title, lines in sections.items():
        if body := "\n".join(f"  {terminal.plain(line)}" for line in lines):
            screen.print(terminal.plain(title, "bold"))
            screen.out(body, end="\n\n")
    for path, results in ((args.old, old), (args.new, new)):
        if not results.complete:
            screen.out(f"{terminal.plain(str(path))} is of a run that was cut short, or lacks a part")
    screen.out(_closing(changes))
    whole = old.complete and new.complete and new.results and (args.allow_gone or not changes.gone)
    return 0 if whole and not changes.regressions else 1


def _changed(changes: Sequence[Change], most: int | None) -> Iterator[str]:
    groups: dict[str, list[Change]] = defaultdict(list)
    for old, new in sorted(changes, key=lambda change: VERDICTS.index(change.new.verdict)):
        step = "" if old.verdict is new.verdict is Verdict.PASS else f": {_state(old)} -> {_state(new)}"
        groups[f"{new.target}, {tested(new)}{step}"].append(Change(old, new))
    for title, group in groups.items():
        yield f"{title}; {count(len(group), 'case')}"
        group.sort(key=lambda change: -(change.new.budget_used or 0))
        yield from (f"  {change.new.case}{_evidence(change)}" for change in group[:most])
        yield from _more(len(group), most)
        if command := group[0].new.command:
            yield f"  {command}"


def _state(result: Result) -> str:
    return state(result) if result.known is None else f"{result.verdict} (known)"


def _evidence(change: Change) -> str:
    old, new = change
    if old.verdict is new.verdict is Verdict.PASS:
        return f": {old.budget_used:.2g} -> {new.budget_used:.2g} of the budget"
    if new.verdict is Verdict.PASS or not new.message:
        return ""
    return f": {shorten(first_line(new.message), _LONGEST_MESSAGE)}"


def _unpaired(results: Sequence[Result], most: int | None) -> Iterator[str]:
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in sorted(results, key=lambda result: (result.ok, VERDICTS.index(result.verdict))):
        groups[f"{result.target}, {result.suite}"].append(result)
    for title, group in groups.items():
        yield f"{title}: {', '.join(f'{number:,} {name}' for name, number in tally(group).items())}"
        yield from (f"  {result.case}: {_state(result)}" for result in group[:most])
        yield from _more(len(group), most)


def _more(total: int, most: int | None) -> list[str]:
    return [f"  and {total - most:,} more"] if most and total > most else []


def _closing(changes: Changes) -> str:
    numbers = {
        "broke but known": sum(change.new.known is not None for change in changes.broke),
        "mended": len(changes.mended),
        "failing in another way": len(changes.altered),
        "nearer the budget": len(changes.grew),
        "new": len(changes.new),
        "gone": len(changes.gone),
        "unchanged": len(changes.same),
    }
    verdict = count(changes.regressions, "regression") if changes.regressions else "No regression"
    return ", ".join([verdict, *(f"{number:,} {name}" for name, number in numbers.items() if number)])
