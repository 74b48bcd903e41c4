"""The summary of a run, which fits a screen unless all of it is asked for."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from rich.text import Text

from opdiff.cli.terminal import console, plain, print_table
from opdiff.core.result import Result, Severity, Verdict
from opdiff.report.findings import Finding, group_findings
from opdiff.report.messages import count, first_line, listed, shorten
from opdiff.report.subjects import is_model
from opdiff.report.tally import VERDICTS

_MOST_LINES = 48
_MOST_FINDINGS = 10
_MOST_SUITES = 12
_LOG_LINES = 4
_LONGEST_LINE = 160
_STYLES = {
    Verdict.PASS: "green",
    Verdict.UNSUPPORTED: "yellow",
    Verdict.INCONCLUSIVE: "yellow",
    Verdict.INVALID: "yellow",
    Verdict.INTERNAL: "bold magenta",
}
_SEVERITY_STYLES = {Severity.WRONG: "bold red", Severity.CRASH: "bold red", Severity.REFUSED: "dim"}


def show(
    results: Sequence[Result], notes: Sequence[str] = (), way_back: Callable[[], str] | None = None
) -> None:
    """With `way_back`, which gives a command that shows the results again, a long summary is cut."""
    screen, findings = console(), group_findings(results)
    lengths = itertools.accumulate(len(_shown(finding, brief=False)) for finding in findings)
    # A model has one finding for each target, and its reader wants all of that.
    cut = (
        way_back is not None
        and any(each > _MOST_LINES for each in lengths)
        and not all(map(is_model, results))
    )
    whole = [] if cut else [_shown(finding, brief=False) for finding in findings]
    if way_back and len({result.suite for result in results}) > (1 if cut else _MOST_SUITES):
        _print_by_target(results, findings)
    elif results:
        _print_by_suite(results)
    shown = [[Text()], *(_shown(each, brief=True) for each in findings[:_MOST_FINDINGS])] if cut else whole
    for lines in [*shown, [Text()]]:
        screen.print(Text("\n").join(lines), soft_wrap=True)
    for note in [*notes, *(_the_rest(findings[_MOST_FINDINGS:], way_back()) if cut and way_back else ())]:
        screen.print(plain(note), soft_wrap=True)
    closing = Text.assemble(
        f"{count(len(results), 'result')}: ", _tally(results), f"; {count(len(findings), 'finding')}"
    )
    screen.print(closing if results else "No results", soft_wrap=True)


def _the_rest(findings: Sequence[Finding], command: str) -> Iterator[str]:
    counts = Counter(finding.severity for finding in findings)
    kinds = ", ".join(f"{number:,} {severity}" for severity, number in counts.items())
    yield from [f"Not shown: {count(len(findings), 'more finding')} ({kinds})"] if findings else []
    yield f"For every finding in full, add --all or --html FILE{f' to: {command}' * bool(command)}"


def _tally(results: Sequence[Result]) -> Text:
    counts = Counter(
        "known" if result.known is not None else "rejected" if result.declared else result.verdict
        for result in results
    )
    order = dict.fromkeys([Verdict.PASS, *VERDICTS, "known", "rejected"])
    parts = [
        Text(f"{counts[name]} {name}", _STYLES.get(name, "red") if isinstance(name, Verdict) else "dim")
        for name in order
        if counts[name]
    ]
    return Text(", ").join(parts) if parts else Text("-", "dim")


def _print_by_suite(results: Sequence[Result]) -> None:
    cells: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in results:
        cells[result.suite, result.target].append(result)
    suites, targets = (list(dict.fromkeys(names)) for names in zip(*cells, strict=True))
    print_table(
        ["suite", *targets], [[suite, *(_tally(cells[suite, each]) for each in targets)] for suite in suites]
    )


def _print_by_target(results: Sequence[Result], findings: Sequence[Finding]) -> None:
    ran = Counter(result.target for result in results)
    passed = Counter(result.target for result in results if result.verdict is Verdict.PASS)
    found = Counter((finding.target, finding.severity) for finding in findings)
    rows = [
        [target, f"{passed[target]:,} of {total:,}", *(str(found[target, each] or "-") for each in Severity)]
        for target, total in ran.items()
    ]
    first, *others = Severity
    print_table(["target", "cases that pass", f"findings: {first}", *others], rows)


def _details(finding: Finding) -> Iterator[str]:
    result = finding.example
    yield _message(result)
    if finding.is_widespread:
        yield f"operators: {listed(finding.ops, 30)}"
    if result.suspect:
        yield f"suspect: {result.suspect}" + (f" ({result.evidence})" if result.evidence else "")
    for culprit in result.culprits:
        where = f"culprit: {culprit}"
        yield (
            f"{where}: {culprit.message}" if culprit.message and culprit.message != result.message else where
        )
        yield from (f"  {shorten(line, _LONGEST_LINE)}" for line in culprit.code)
    if result.verdict in (Verdict.CRASH, Verdict.TIMEOUT, Verdict.INTERNAL):
        # Python's own stack dump follows the native words, and says less.
        native = result.log.partition("Fatal Python error")[0].strip().splitlines()
        shown = native[-_LOG_LINES:] if result.verdict is Verdict.INTERNAL else native[:_LOG_LINES]
        yield from (f"log: {line[:200]}" for line in shown if line.strip())
    if result.advice:
        yield f"advice: {result.advice}"
    if result.reproducer:
        yield f"reproducer: {result.reproducer}"


def _message(result: Result) -> str:
    return result.message if result.verdict is Verdict.MISMATCH else f"{result.stage}: {result.message}"


def _shown(finding: Finding, *, brief: bool) -> list[Text]:
    example = finding.example
    severity = Text(f"[{finding.severity}]", _SEVERITY_STYLES.get(finding.severity, "yellow"))
    lines = [Text.assemble(severity, " ", plain(f"{finding.target}, {finding.headline}", "bold"))]
    suspect = f"{example.suspect}: " if example.suspect else ""
    details = (
        [shorten(suspect + first_line(_message(example)), _LONGEST_LINE)] if brief else _details(finding)
    )
    lines[0].append(" (on opdiff's faults pages)" * (brief and finding.is_listed), "dim")
    lines += [plain(f"  {line}") for line in (details if brief else (*details, *finding.on_faults_pages))]
    lines += [plain(f"  {example.command}", "cyan")] if example.command else []
    return lines if brief else [Text(), *lines]
