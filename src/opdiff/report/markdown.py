"""A summary for a CI job's page or a pull request."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from opdiff.core.result import Result
from opdiff.report.findings import Finding, group_findings
from opdiff.report.messages import count, first_line, shorten
from opdiff.report.results_file import Results
from opdiff.report.tally import tally

# GitHub takes 1 MiB for a job summary but only 65,536 characters for a comment; the parts add up to less.
_TABLE_BYTES, _DETAILED_BYTES, _BRIEF_BYTES, _REMARK_BYTES = 6_000, 25_000, 20_000, 6_000
_MOST_DETAILED = 20
_LONGEST_LINE = 300
_LONGEST_COMMAND = 1000


def markdown_report(results: Results, remarks: Sequence[str] = ()) -> bytes:
    findings = group_findings(results.results)
    failing = sum(len(finding.results) for finding in findings)
    total = count(len(results.results), "result")
    title = (
        f"{count(len(findings), 'finding')} in {failing:,} of {total}"
        if findings
        else f"no findings in {total}"
    )
    parts = [f"## opdiff: {title}\n\n"]
    if not results.complete:
        parts.append("**Cases are missing: a run was cut short, or a part of it is absent.**\n\n")
    parts += [*_within(_TABLE_BYTES, _table(results.results)), "\n"]
    if remarks:
        shown = _within(_REMARK_BYTES, (f"- {_text(remark)}\n" for remark in remarks))
        parts += ["### Known failures to review\n\n", *shown, _rest(len(remarks) - len(shown)), "\n"]
    if findings:
        detailed = _within(_DETAILED_BYTES, map(_detailed, findings[:_MOST_DETAILED]))
        brief = _within(_BRIEF_BYTES, (f"- {_title(finding)}\n" for finding in findings[len(detailed) :]))
        parts += [
            "### Findings\n\n",
            *detailed,
            *brief,
            _rest(len(findings) - len(detailed) - len(brief)),
            "\n",
        ]
    if results.versions:
        versions = ", ".join(f"{name} {version}" for name, version in sorted(results.versions.items()))
        parts.append(f"Versions: {_text(versions, 1000)}\n")
    return "".join(parts).encode(errors="replace")


def _within(size: int, pieces: Iterable[str]) -> list[str]:
    kept = []
    for piece in pieces:
        if (size := size - len(piece.encode(errors="replace"))) < 0:
            break
        kept.append(piece)
    return kept


def _rest(number: int) -> str:
    return f"- and {number:,} more\n" if number else ""


def _table(results: Sequence[Result]) -> Iterator[str]:
    if not results:
        return
    by_target = defaultdict(list)
    for result in results:
        by_target[result.target].append(result)
    states = list(reversed(tally(results)))
    yield f"| Target | {' | '.join(states)} |\n|---|{'--:|' * len(states)}\n"
    for target, group in by_target.items():
        counts = tally(group)
        cells = (f"{counts[name]:,}" if name in counts else "" for name in states)
        yield f"| {_text(target)} | {' | '.join(cells)} |\n"


def _title(finding: Finding) -> str:
    return f"`{finding.severity}` **{_text(finding.target)}**, {_text(finding.headline)}"


def _detailed(finding: Finding) -> str:
    example = finding.example
    lines = [shorten(example.case, _LONGEST_LINE), shorten(first_line(example.message), _LONGEST_LINE)]
    lines += [f"culprit: {shorten(str(each), _LONGEST_LINE)}" for each in example.culprits[:5]]
    lines += [f"  {shorten(line, _LONGEST_LINE)}" for each in example.culprits for line in each.code]
    if finding.is_widespread:
        lines.append(shorten(f"operators: {', '.join(finding.ops)}", _LONGEST_LINE))
    lines += [shorten(each, _LONGEST_LINE) for each in finding.on_faults_pages]
    if example.suspect:
        lines.append(shorten(f"suspect: {example.suspect}; {example.evidence}", _LONGEST_LINE))
    if example.advice:
        lines.append(shorten(f"advice: {example.advice}", _LONGEST_LINE))
    if 0 < len(example.command) <= _LONGEST_COMMAND:
        lines.append(f"$ {example.command}")
    body = "\n".join(_one_line(line) for line in lines if line)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{_title(finding)}\n\n{fence}text\n{body}\n{fence}\n\n"


def _one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _text(text: str, most: int = _LONGEST_LINE) -> str:
    """Nothing in it becomes markup, a link or a formula."""
    line = (
        _one_line(shorten(text, most)).strip().replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    )
    return re.sub(r"[\\`*\[\]|~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+]", r"\\\g<0>", line)
