"""Bringing a known-failure file up to date. Rules that still hold are not touched, and comments stay."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import tomlkit

from opdiff.core.result import Result, Stage
from opdiff.report.findings import Finding, group_findings
from opdiff.report.known.cover import Selectors
from opdiff.report.known.file import FORMAT
from opdiff.report.known.review import Review, Usage
from opdiff.report.known.rules import DIAGNOSED, Rule, literal
from opdiff.report.messages import count, signature
from opdiff.report.subjects import blamed_ops, is_generated

_PREAMBLE = f"""\
# Known failures, for `opdiff run --known`. Put the cause or a link in each reason.
format = {FORMAT}
"""
_SELECTING_KEYS = ("target", "suite", "case", "params")
_WIDTH = 100
_LONGEST_MESSAGE = 160


@dataclass(frozen=True, slots=True)
class Update:
    """`removed` has a line for each rule that went, since its reason goes with it."""

    text: str
    summary: str
    removed: list[str]


def updated(review: Review, results: Sequence[Result]) -> Update:
    """`results` are those that the review has marked."""
    known = review.known
    selectors = Selectors(results, whole=review.whole)
    starts = [rule.line - 1 for rule in known.rules]
    pieces = [
        "\n".join(known.lines[: starts[0]]) + "\n" * bool(starts[0]) if starts else "\n".join(known.lines)
    ]
    earlier: dict[tuple[str, str], str] = {}
    removed = []
    narrowed = 0
    for rule, (start, end) in zip(known.rules, pairwise([*starts, len(known.lines)]), strict=True):
        block = "\n".join(known.lines[start:end]) + "\n" * (end < len(known.lines))
        if _is_outdated(rule, review):
            usage = review.usage[rule]
            earlier |= {(result.case, result.target): rule.reason for result in usage.different}
            if usage.expected:
                block = _narrowed(block, known.code[start:end], selectors.cover(usage.expected))
                narrowed += 1
            else:
                block = _comments(known.code[start:end], detached=not pieces[-1].endswith("\n\n"))
                removed.append(f"Removed from {known.path}, line {rule.line}: {rule.reason}")
        pieces.append(block)
    added = [
        _table({"reason": _reason(finding, earlier), **keys})
        for finding in group_findings([result for result in results if result.stage is not Stage.COLLECT])
        for keys in _rules(finding, selectors)
    ]
    text = "".join(pieces) if any(known.lines) else _PREAMBLE
    if added or removed:
        text = "\n".join([text.rstrip("\n") + "\n", *added])
    return Update(
        text, f"{count(len(added), 'rule')} added, {narrowed} narrowed, {len(removed)} removed", removed
    )


def _is_outdated(rule: Rule, review: Review) -> bool:
    if not review.saw_all_of(rule):
        return False
    usage = review.usage[rule]
    if not rule.strict:
        return usage == Usage()
    return bool(usage.passing) or not usage.expected


def _comments(code: Sequence[str], *, detached: bool) -> str:
    """What is left of a removed rule. A blank line keeps the comment above it from heading the next rule."""
    kept = "\n".join(line for line in code if line.lstrip().startswith("#") or not line.strip()).lstrip("\n")
    return "\n" * detached + (f"{kept}\n" if kept else "")


def _narrowed(block: str, code: Sequence[str], selectors: Sequence[Mapping[str, Any]]) -> str:
    """The rule with new selectors. Where one rule cannot hold them, copies of it come after."""
    lines = block.split("\n")
    # Comments at the end belong to the next rule.
    end = max(number for number, line in enumerate(code) if line.strip()[:1] not in ("", "#")) + 1
    document: Any = tomlkit.parse("\n".join(lines[:end]) + "\n")
    table = document["known"][0]
    kept = {key: value for key, value in table.unwrap().items() if key not in _SELECTING_KEYS}
    first, *more = selectors
    for key in _SELECTING_KEYS:
        if key in first:
            table[key] = tomlkit.value(_value(key, first[key]))
        elif key in table:
            del table[key]
    tables = [tomlkit.dumps(document), *(_table({**kept, **selector}) for selector in more)]
    return "\n".join(tables) + "\n".join(lines[end:])


def _reason(finding: Finding, earlier: Mapping[tuple[str, str], str]) -> str:
    before = dict.fromkeys(earlier.get((result.case, result.target)) for result in finding.results)
    return "; ".join([finding.summary, *(f"earlier: {text}" for text in before if text)])


def _rules(finding: Finding, selectors: Selectors) -> Iterator[dict[str, Any]]:
    """A cause may show in several ways, and a rule expects only one."""
    ways: dict[object, list[Result]] = defaultdict(list)
    for result in finding.results:
        by_culprits = is_generated(result) and bool(result.culprits)
        own = tuple(sorted(blamed_ops(result))) if by_culprits else ()
        ways[result.verdict, signature(result), own].append(result)
    for results in ways.values():
        keys = _expectation(results)
        if not all(is_generated(each) and each.culprits for each in results):
            yield from ({**selector, **keys} for selector in selectors.cover(results))
            continue
        # Another seed gives other cases, so a rule for generated ones goes by their culprits.
        yield {
            "target": literal(finding.target),
            "suite": sorted({each.suite for each in results}),
            **{key: each for key, each in keys.items() if key in ("verdict", "symptom", "stage")},
            "culprit_ops": _blamed(results),
            "strict": False,
        }


def _blamed(results: Sequence[Result]) -> list[str]:
    return sorted({op for result in results for op in blamed_ops(result)})


def _expectation(results: Sequence[Result]) -> dict[str, Any]:
    example = results[0]
    kind, *gist = signature(example)
    keys: dict[str, Any] = {
        "verdict": str(example.verdict),
        "symptom" if example.difference else "stage": str(kind),
    }
    if message := _pattern(gist):
        keys["message"] = message
    # In a model, another operator going wrong is another failure.
    if all(result.culprits and len(result.ops) != 1 for result in results):
        nodes = {node for result in results for culprit in result.culprits for node in culprit.nodes}
        if nodes and all(node.strip() for node in nodes):
            keys["culprits"] = sorted(nodes)
    if example.verdict in DIAGNOSED and (ops := _blamed(results)):
        keys["culprit_ops"] = ops
    return keys


def _pattern(gist: Sequence[str]) -> str:
    pattern = "*".join(literal(part).rstrip("\\") for part in gist if part)
    return pattern[:_LONGEST_MESSAGE].lstrip("* ").rstrip("\\* ").strip()


def _table(keys: Mapping[str, Any]) -> str:
    return "".join(["[[known]]\n", *(f"{key} = {_value(key, value)}\n" for key, value in keys.items())])


def _value(key: str, value: Any) -> str:
    text = _inline(value)
    if len(key) + len(text) > _WIDTH and isinstance(value, list) and len(value) > 1:
        return "".join(["[\n", *(f"    {_inline(item)},\n" for item in value), "]"])
    return text


def _inline(value: Any) -> str:
    if isinstance(value, list):
        return _inline(value[0]) if len(value) == 1 else f"[{', '.join(map(_inline, value))}]"
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(name).as_string()} = {_inline(item)}" for name, item in value.items())
        return f"{{ {', '.join(pairs)} }}"
    # JSON's escapes are TOML's too, but for DEL.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
