"""Reading a known-failure file, with the line of each mistake."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from opdiff.core.errors import UsageError, unknown
from opdiff.core.result import Stage, Symptom, Verdict
from opdiff.report.known.rules import Box, Patterns, Rule, canonical_target, squeezed
from opdiff.suites.grid import spell

FORMAT = 1
MOST_BYTES = 20 * 2**20

_KEYS = (
    *("reason", "link", "target", "versions", "suite", "case", "op", "params"),
    *("verdict", "stage", "symptom", "message", "culprits", "culprit_ops", "strict"),
)
_HEADER = re.compile(r"""[ \t]*\[\[\s*["']?known["']?\s*\]\]""")
_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}' r"|'''.*?'{3,5}" r'|"(?:\\.|[^\\"])*"' r"|'[^']*'|#[^\n]*", re.DOTALL
)


@dataclass(frozen=True)
class KnownFile:
    """`code` is `lines` with multi-line strings blanked, so none passes for a header or a comment."""

    path: Path
    rules: tuple[Rule, ...]
    lines: tuple[str, ...]
    code: tuple[str, ...]


class _Mistake(Exception):
    def __init__(self, key: str, problem: object) -> None:
        super().__init__(problem)
        self.key = key


def read_known(path: Path) -> KnownFile:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise UsageError(f"{path} is over the limit of {MOST_BYTES // 2**20} MiB for known failures")
        return parse_known(path.read_text(encoding="utf-8-sig"), path)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8; save the file as UTF-8") from error


def parse_known(text: str, path: Path) -> KnownFile:
    document = _parse_toml(text, path)
    blanked = _STRING_OR_COMMENT.sub(
        lambda found: re.sub(r"[^\n]+", '""', found[0]) if "\n" in found[0] else found[0], text
    )
    code = blanked.split("\n")
    starts = [number for number, line in enumerate(code) if _HEADER.match(line)]
    rules = []
    span = range(len(code))
    try:
        _check_top_level(document, len(starts))
        for table, bounds in zip(document.get("known", ()), pairwise([*starts, len(code)]), strict=True):
            span = range(*bounds)
            rules.append(_rule(table, span.start + 1))
    except _Mistake as mistake:
        assignment = re.compile(rf"""\s*\[*\s*(known\.)?["']?{re.escape(mistake.key)}["']?\s*[=.\]]""")
        line = next((number for number in span if assignment.match(code[number])), span.start)
        raise UsageError(f"{path}, line {line + 1}: {mistake}") from None
    return KnownFile(path, tuple(rules), tuple(text.split("\n")), tuple(code))


def _parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise UsageError(f"{path}: its values are nested too deeply") from None
    except ValueError as error:
        problem, _, place = str(error).partition(" (at ")
        line = re.match(r"line \d+", place)
        where = line[0] if line else f"line {len(text.rstrip().splitlines())}"
        raise UsageError(f"{path}, {where}: not valid TOML: {problem}") from None


def _check_top_level(document: Mapping[str, Any], headers: int) -> None:
    if document.get("format", FORMAT) != FORMAT:
        raise _Mistake("format", f"format is {document['format']!r}, but opdiff reads only format = {FORMAT}")
    for key in document:
        if key not in ("format", "known"):
            raise _Mistake(key, f"unknown key {key!r}; each rule starts with the line [[known]]")
    if ("known" in document or headers) and not (headers and len(document.get("known", ())) == headers):
        raise _Mistake("known", "each rule starts with the line [[known]]")


def _rule(table: Mapping[str, Any], line: int) -> Rule:
    for key in table:
        if key.casefold() != key and key.casefold() in _KEYS:
            raise _Mistake(key, f"keys are in lower case: write {key.casefold()}")
        if key not in _KEYS:
            raise _Mistake(key, unknown("key", key, _KEYS))
    for needed in (("target",), ("verdict",), ("reason", "link"), ("suite", "case", "op", "params")):
        if not any(key in table for key in needed):
            raise _Mistake("known", f"this rule needs the key {' or '.join(needed)}")
    if not isinstance(strict := table.get("strict", True), bool):
        raise _Mistake("strict", "strict must be true or false, without quotes")
    return Rule(
        line=line,
        reason=" ".join(" ".join([*_texts(table, "reason"), *_texts(table, "link")]).split()),
        targets=Patterns(map(canonical_target, _texts(table, "target"))),
        verdicts=_choices(table, "verdict", set(Verdict) - {Verdict.PASS}),
        suites=Patterns(_texts(table, "suite")),
        cases=Patterns(_texts(table, "case")),
        ops=frozenset(op.strip().casefold() for op in _texts(table, "op")),
        params=_boxes(table["params"]) if "params" in table else (),
        versions=_versions(table.get("versions", {})),
        stages=_choices(table, "stage", set(Stage) - {Stage.COLLECT}),
        symptoms=_choices(table, "symptom", get_args(Symptom)),
        # A backslash at the end would escape the wildcard.
        messages=Patterns("*" + text.strip().rstrip("\\") + "*" for text in _texts(table, "message")),
        culprits=frozenset(_texts(table, "culprits")),
        culprit_ops=frozenset(op.strip().casefold() for op in _texts(table, "culprit_ops")),
        strict=strict,
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _texts(table: Mapping[str, Any], key: str) -> list[str]:
    if key not in table:
        return []
    texts = _listed(table[key])
    if not all(isinstance(text, str) for text in texts):
        raise _Mistake(key, f"{key} must be text in quotes, or a list of such")
    if not texts or not all(text.strip() for text in texts):
        raise _Mistake(key, f"{key} is empty")
    return texts


def _choices(table: Mapping[str, Any], key: str, allowed: Iterable[str]) -> frozenset[str]:
    chosen = frozenset(text.strip().casefold() for text in _texts(table, key))
    names = set(map(str, allowed))
    if stray := chosen - names:
        raise _Mistake(key, f"{key} cannot be {min(stray)!r}; choose from {', '.join(sorted(names))}")
    return chosen


def _boxes(value: Any) -> tuple[Box, ...]:
    tables = _listed(value)
    if not tables or not all(
        isinstance(table, dict) and table and [] not in table.values() for table in tables
    ):
        raise _Mistake(
            "params", 'params must give parameters their values, as in { dtype = ["uint8", "uint16"] }'
        )
    return tuple(
        {name: frozenset(squeezed(spell(each)) for each in _listed(values)) for name, values in table.items()}
        for table in tables
    )


def _versions(table: Any) -> dict[str, SpecifierSet]:
    example = 'as in { onnxruntime = ">=1.30,<1.33" }'
    if not isinstance(table, dict) or not all(isinstance(wanted, str) for wanted in table.values()):
        raise _Mistake("versions", f"versions must give packages a range, {example}")
    try:
        return {canonicalize_name(name): SpecifierSet(wanted) for name, wanted in table.items()}
    except InvalidSpecifier as error:
        raise _Mistake("versions", f"{error}; write a range {example}") from None
