"""Putting the page together from its template, style, scripts and data."""

import base64
import gzip
import html
import json
from collections.abc import Sequence
from importlib.resources import files
from string import Template

from opdiff.report.findings import Finding, group_findings
from opdiff.report.messages import count, shorten
from opdiff.report.page.data import Room, page_data
from opdiff.report.results_file import Results

# Each script uses only those before it.
_SCRIPTS = ("dom.js", "charts.js", "detail.js", "grid.js", "lists.js", "main.js")
# The first that fits is used, so only a huge run with long, unlike logs loses anything.
_ROOMS = (Room(12_000_000, 240), Room(3_000_000, 80), Room(1_000_000, 0), Room(500_000, 0, 80))
_MOST_DATA = 9_000_000
_MOST_WITHOUT_SCRIPT = 300


def html_report(results: Results, remarks: Sequence[str] = ()) -> bytes:
    findings = group_findings(results.results)
    with_known = [*findings, *group_findings(results.results, known=True)]
    for room in _ROOMS:
        text = json.dumps(
            page_data(results, with_known, remarks, room), separators=(",", ":"), allow_nan=False
        )
        packed = base64.b64encode(gzip.compress(text.encode(), compresslevel=6, mtime=0))
        if len(packed) <= _MOST_DATA:
            break
    page = Template(_source("page.html")).substitute(
        title=f"{count(len(findings), 'finding')} in {count(len(results.results), 'result')}",
        style=_source("page.css"),
        script="\n".join(map(_source, _SCRIPTS)),
        data=packed.decode(),
        plain="\n".join(map(_plain_item, findings[:_MOST_WITHOUT_SCRIPT])),
    )
    return page.encode(errors="replace")


def _source(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _plain_item(finding: Finding) -> str:
    """For CI servers that serve artifacts with scripts turned off."""
    lines = (f"{finding.target}, {finding.headline}", finding.example.case, finding.example.message)
    return f"<li>{'<br>'.join(html.escape(shorten(line, 200)) for line in lines)}</li>"
