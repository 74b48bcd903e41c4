"""Reading a known-failure file, with the line of each mistake."""

import re
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, get_args

import msgspec
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from opdiff.core.errors import UsageError, unknown
from opdiff.core.result import Stage, Symptom, Verdict
from opdiff.report.known.rules import Box, Patterns, Rule, canonical_target, squeezed
from opdiff.suites.grid import spell

FORMAT = 1
MOST_BYTES = 20 * 2**20

_HEADER = re.compile(r"""[ \t]*\[\[\s*["']?known["']?\s*\]\]""")
_STRING_OR_COMMENT = re.compile(
    r'"""(?:\\.|[^\\])*?"{3,5}' r"|'''.*?'{3,5}" r'|"(?:\\.|[^\\"])*"' r"|'[^']*'|#[^\n]*", re.DOTALL
)


_Text = Annotated[str, msgspec.Meta(pattern=r"\S")]
_Texts = _Text | Annotated[list[_Text], msgspec.Meta(min_length=1)]
_Value = str | int | float | bool | dict[str, Any] | Annotated[list[Any], msgspec.Meta(min_length=1)]
_Params = Annotated[dict[str, _Value], msgspec.Meta(min_length=1)]
_RANGE = 'as in { onnxruntime = ">=1.30,<1.33" }'
_WANTED = {
    "params": 'must give parameters their values, as in { dtype = ["uint8", "uint16"] }',
    "versions": f"must give packages a range, {_RANGE}",
    "strict": "must be true or false, without quotes",
}


class _Table(msgspec.Struct, forbid_unknown_fields=True):
    """A [[known]] table."""

    target: _Texts
    verdict: _Texts
    reason: _Texts = []
    link: _Texts = []
    versions: dict[str, str] = {}
    suite: _Texts = []
    case: _Texts = []
    op: _Texts = []
    params: _Params | Annotated[list[_Params], msgspec.Meta(min_length=1)] = []
    stage: _Texts = []
    symptom: _Texts = []
    message: _Texts = []
    culprits: _Texts = []
    culprit_ops: _Texts = []
    strict: bool = True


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


def _validated(content: Mapping[str, Any]) -> _Table:
    """msgspec finds the mistake, and this says it in the words of someone who edits the file."""
    try:
        return msgspec.convert(content, _Table)
    except msgspec.ValidationError as error:
        said = str(error)
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", said, re.DOTALL):
        key, keys = found[1], _Table.__struct_fields__
        cased = key.casefold() in keys
        raise _Mistake(
            key, f"keys are in lower case: write {key.casefold()}" if cased else unknown("key", key, keys)
        )
    key = re.findall(r"`(?:\$\.)?(\w+)[^`]*`$", said)[0]
    if key not in content:
        raise _Mistake("known", f"this rule needs the key {key}")
    wanted = "must be text in quotes, or a list of such" if ", got " in said else "is empty"
    raise _Mistake(key, f"{key} {_WANTED.get(key, wanted)}")


def _rule(content: Mapping[str, Any], line: int) -> Rule:
    table = _validated(content)
    for needed in (("reason", "link"), ("suite", "case", "op", "params")):
        if not any(key in content for key in needed):
            raise _Mistake("known", f"this rule needs the key {' or '.join(needed)}")
    return Rule(
        line=line,
        reason=" ".join(" ".join([*_listed(table.reason), *_listed(table.link)]).split()),
        targets=Patterns(map(canonical_target, _listed(table.target))),
        verdicts=_choices("verdict", table.verdict, set(Verdict) - {Verdict.PASS}),
        suites=Patterns(_listed(table.suite)),
        cases=Patterns(_listed(table.case)),
        ops=_folded(table.op),
        params=tuple(map(_box, _listed(table.params))),
        versions=_versions(table.versions),
        stages=_choices("stage", table.stage, set(Stage) - {Stage.COLLECT}),
        symptoms=_choices("symptom", table.symptom, get_args(Symptom)),
        # A backslash at the end would escape the wildcard.
        messages=Patterns("*" + text.strip().rstrip("\\") + "*" for text in _listed(table.message)),
        culprits=frozenset(_listed(table.culprits)),
        culprit_ops=_folded(table.culprit_ops),
        strict=table.strict,
    )


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _folded(texts: _Texts) -> frozenset[str]:
    return frozenset(text.strip().casefold() for text in _listed(texts))


def _choices(key: str, texts: _Texts, allowed: Iterable[str]) -> frozenset[str]:
    chosen, names = _folded(texts), set(map(str, allowed))
    if stray := chosen - names:
        raise _Mistake(key, f"{key} cannot be {min(stray)!r}; choose from {', '.join(sorted(names))}")
    return chosen


def _box(params: Mapping[str, Any]) -> Box:
    return {
        name: frozenset(squeezed(spell(each)) for each in _listed(values)) for name, values in params.items()
    }


def _versions(ranges: Mapping[str, str]) -> dict[str, SpecifierSet]:
    try:
        return {canonicalize_name(name): SpecifierSet(wanted) for name, wanted in ranges.items()}
    except InvalidSpecifier as error:
        raise _Mistake("versions", f"{error}; write a range {_RANGE}") from None
