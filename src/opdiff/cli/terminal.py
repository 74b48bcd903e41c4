"""Progress and the summary of a run. Piped output has no colour and no wrapped line."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from opdiff.core.result import Result, Verdict
from opdiff.report.findings import SEVERITY, Finding, group_findings
from opdiff.report.messages import count, shorten

if TYPE_CHECKING:
    from rich.progress import Progress, ProgressColumn

_UNWRAPPED = 10_000
_LOG_LINES = 4
_LONGEST_CODE = 160
_STYLES = {
    Verdict.PASS: "green",
    Verdict.UNSUPPORTED: "yellow",
    Verdict.INCONCLUSIVE: "yellow",
    Verdict.INVALID: "yellow",
    Verdict.INTERNAL: "bold magenta",
}
# A name or a log must not be able to move the cursor.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(9), *range(10, 32), *range(127, 160))}


def console() -> Console:
    return Console(
        highlight=False, markup=False, emoji=False, width=None if sys.stdout.isatty() else _UNWRAPPED
    )


def plain(text: str, style: str = "") -> Text:
    return Text(text.translate(_CONTROLS), style)


def print_table(header: Sequence[str], rows: Sequence[Sequence[str | Text]]) -> None:
    table = Table(box=box.SIMPLE_HEAD if sys.stdout.isatty() else None, show_edge=False, pad_edge=False)
    for title in header:
        table.add_column(plain(title), overflow="fold")
    for row in rows:
        table.add_row(*(plain(cell) if isinstance(cell, str) else cell for cell in row))
    screen = console()
    with screen.capture() as captured:
        screen.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _bar(*columns: "ProgressColumn") -> "Progress":
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    described = (BarColumn(), MofNCompleteColumn(), *columns, TextColumn("{task.description}", markup=False))
    return Progress(*described, console=Console(stderr=True), transient=True)


@contextmanager
def progress(total: int | None, done: int = 0) -> Iterator[Callable[[Result], None]]:
    """Yields the function to call with each result. It shows nothing unless stderr is a terminal."""
    if not sys.stderr.isatty():
        yield lambda result: None
        return
    from rich.progress import TimeRemainingColumn

    bar = _bar(TimeRemainingColumn())
    task = bar.add_task("", total=total, completed=done)
    failing = 0

    def advance(result: Result) -> None:
        nonlocal failing
        failing += not result.ok
        bar.update(task, advance=1, description=f"{failing} not passing" if failing else "")

    with bar:
        yield advance


@contextmanager
def activity(total: int, done: Sized) -> Iterator[Callable[[str], None]]:
    """Like `progress`, for a few long jobs. It yields the function to call with what goes on."""
    if not sys.stderr.isatty():
        yield lambda text: None
        return
    from rich.progress import TimeElapsedColumn

    with _bar(TimeElapsedColumn()) as bar:
        task = bar.add_task("", total=total)
        yield lambda text: bar.update(task, completed=len(done), description=text.translate(_CONTROLS))


def _tally(results: Sequence[Result]) -> Text:
    counts = Counter(
        "known" if result.known is not None else "rejected" if result.declared else result.verdict
        for result in results
    )
    order = dict.fromkeys([Verdict.PASS, *SEVERITY, "known", "rejected"])
    parts = [
        Text(f"{counts[name]} {name}", _STYLES.get(name, "red") if isinstance(name, Verdict) else "dim")
        for name in order
        if counts[name]
    ]
    return Text(", ").join(parts) if parts else Text("-", "dim")


def _print_grid(results: Sequence[Result]) -> None:
    cells: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        cells[result.suite, result.target].append(result)
    suites, targets = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    print_table(
        ["suite", *targets], [[suite, *(_tally(cells[suite, each]) for each in targets)] for suite in suites]
    )


def _details(result: Result) -> Iterator[str]:
    yield f"{result.stage}: {result.message}" if result.verdict is not Verdict.MISMATCH else result.message
    if result.suspect:
        yield f"suspect: {result.suspect}" + (f" ({result.evidence})" if result.evidence else "")
    for culprit in result.culprits:
        where = f"culprit: {culprit}"
        yield (
            f"{where}: {culprit.message}" if culprit.message and culprit.message != result.message else where
        )
        yield from (f"  {shorten(line, _LONGEST_CODE)}" for line in culprit.code)
    if result.verdict in (Verdict.CRASH, Verdict.TIMEOUT, Verdict.INTERNAL):
        # Python's own stack dump follows the native words, and says less.
        native = result.log.partition("Fatal Python error")[0].strip().splitlines()
        shown = native[-_LOG_LINES:] if result.verdict is Verdict.INTERNAL else native[:_LOG_LINES]
        yield from (f"log: {line[:200]}" for line in shown if line.strip())
    if result.advice:
        yield f"advice: {result.advice}"
    if result.reproducer:
        yield f"reproducer: {result.reproducer}"


def _print_finding(screen: Console, finding: Finding) -> None:
    verdict = Text(finding.verdict, _STYLES.get(finding.verdict, "bold red"))
    lines = [Text.assemble(verdict, " ", plain(f"{finding.target}, {finding.headline}", "bold"))]
    lines += [plain(f"  {line}") for line in _details(finding.example)]
    lines += [plain(f"  {finding.example.command}", "cyan")] if finding.example.command else []
    screen.print(Text("\n").join([Text(), *lines]), soft_wrap=True)


def summarize(results: Sequence[Result], notes: Sequence[str] = ()) -> None:
    screen = console()
    findings = group_findings(results)
    if results:
        _print_grid(results)
    for finding in findings:
        _print_finding(screen, finding)
    screen.print()
    for note in notes:
        screen.print(plain(note), soft_wrap=True)
    closing = Text.assemble(
        f"{count(len(results), 'result')}: ", _tally(results), f"; {count(len(findings), 'finding')}"
    )
    screen.print(closing if results else "No results", soft_wrap=True)
