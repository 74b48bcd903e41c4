"""Putting the page together from its template, style, scripts and data."""

import base64
import gzip
import html
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from opdiff.core.result import Result, Verdict
from opdiff.report.changes import Change, Changes, changed_versions
from opdiff.report.findings import Finding, group_findings
from opdiff.report.messages import count, first_line, shorten
from opdiff.report.page.data import Content, Room, page_data
from opdiff.report.results_file import Results

# Each script uses only those before it.
_SCRIPTS = ("dom", "legend", "address", "search", "drawing", "charts", "detail", "grid", "lists", "main")
# The first that fits is used, so only a huge run with long, unlike logs loses anything.
_ROOMS = (Room(12_000_000, 240), Room(3_000_000, 80), Room(1_000_000, 0), Room(500_000, 0, 80))
_MOST_DATA = 9_000_000
_MOST_WITHOUT_SCRIPT = 300


def html_report(results: Results, remarks: Sequence[str] = ()) -> bytes:
    findings = group_findings(results.results)
    title = f"{count(len(findings), 'finding')} in {count(len(results.results), 'result')}"
    return _page(Content(title, results, [*findings, *group_findings(results.results, known=True)], remarks))


def html_changes(old: Results, new: Results, changes: Changes, title: str) -> bytes:
    """What is fixed or gone is shown as it failed before, and all else as it is now."""

    def since(change: Change) -> str:
        return f"{_said(change.old)} before, and {_said(change.new)} now"

    worse = [each for each in changes.broke if each.old.verdict is not Verdict.PASS]
    kinds = {
        "new": [
            *((each.new, since(each)) for each in changes.broke if each.old.verdict is Verdict.PASS),
            *((each, "the earlier run lacks this case") for each in changes.new),
        ],
        "fixed": [(each.old, since(each)) for each in changes.mended],
        "changed": [(each.new, since(each)) for each in (*worse, *changes.altered, *changes.grew)],
        "gone": [(each, "the later run lacks this case") for each in changes.gone],
    }
    findings: list[Finding] = []
    for kind, entries in kinds.items():
        own, beside = [result for result, _ in entries], old if kind in ("fixed", "gone") else new
        findings += (
            each for known in (False, True) for each in group_findings(own, known=known, peers=beside.results)
        )
    labels = {id(result): (kind, words) for kind, entries in kinds.items() for result, words in entries}
    shown = [result for entries in kinds.values() for result, _ in entries]
    versions = changed_versions(old.versions, new.versions)
    remarks = [f"{name}: {was} → {now}" for name, (was, now) in versions.items()]
    return _page(
        Content(title, Results(shown, new.versions, old.complete and new.complete), findings, remarks, labels)
    )


def _said(result: Result) -> str:
    if result.verdict is Verdict.PASS:
        return f"pass ({result.budget_used:.2g} of the budget)" if result.budget_used else "pass"
    return f"{result.verdict} ({shorten(first_line(result.message), 120)})"


def _page(content: Content) -> bytes:
    for room in _ROOMS:
        text = json.dumps(page_data(content, room), separators=(",", ":"), allow_nan=False)
        packed = base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0))
        if len(packed) <= _MOST_DATA:
            break
    unknown = [each for each in content.findings if each.example.known is None]
    page = Template(_source("page.html")).substitute(
        title=html.escape(content.title),
        style=_source("page.css"),
        script="\n".join(_source(f"{name}.js") for name in _SCRIPTS),
        data=packed.decode(),
        plain="\n".join(_plain_item(each, content) for each in unknown[:_MOST_WITHOUT_SCRIPT]),
    )
    return page.encode(errors="replace")


def _source(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _plain_item(finding: Finding, content: Content) -> str:
    """For CI servers that serve artifacts with scripts turned off."""
    example = finding.example
    change = f"{content.changes[id(example)][0]}: " if content.changes else ""
    lines = (
        f"{change}[{finding.severity}] {finding.target}, {finding.headline}",
        example.case,
        example.message,
    )
    return f"<li>{'<br>'.join(html.escape(shorten(line, 200)) for line in lines)}</li>"
