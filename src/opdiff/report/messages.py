"""Messages and logs: what two with one cause have in common, and how to cut them to size."""

import re
from collections.abc import Sequence

from opdiff.core.result import Result, Stage, Verdict
from opdiff.report.subjects import is_generated

_LONGEST = 300
_OPENING_WORDS = 6
_NAMES = re.compile(r"""\([^()]*\)|'[^']*'|\w*[\d_]\w*""")
# What differs between two runs or cases: paths, addresses, shapes, and numbers that are no part of a name.
_VARYING = re.compile(
    r"\n|(?<![\w.])(?:[A-Za-z]:)?(?:[/\\][\w.+-]+){2,}"
    r"|\b0x[0-9a-fA-F]+"
    r"|<(?:[\d?]+x)+"
    r"|[\[({][-\d?, ]*[\])}]"
    r"|(?<![A-Za-z\d])-?\d+(?:\.\d+)*(?:e[-+]?\d+)?"
)
_WORD = re.compile(r"[A-Za-z][A-Za-z\d]*")
_NAME_OR_DTYPE = re.compile(r"(?i)(?<=name )'[^']*'|\b(?:b?float|u?int|complex|bf|f|[us]?i)\d+\b")


def first_line(message: str) -> str:
    return message.strip().partition("\n")[0].strip()


def gist(result: Result) -> tuple[str, ...]:
    """The pieces of the message's first line that lie between paths, numbers and the like."""
    line = first_line(result.message)[:_LONGEST]
    if result.verdict is Verdict.UNSUPPORTED:
        # A refusal is the same one whichever operator or dtype it names.
        own = {*result.ops, *result.named_ops, result.params.get("dtype")}
        line = _WORD.sub(lambda word: "\n" if word[0] in own else word[0], _NAME_OR_DTYPE.sub("\n", line))
    return tuple(_VARYING.split(line))


def signature(result: Result) -> tuple[str, ...]:
    """Equal for two results of one verdict that fail in the same way: the symptom, or stage and gist."""
    if result.difference:
        return (result.difference.symptom,)
    if is_generated(result) and result.culprits and result.verdict is not Verdict.UNSUPPORTED:
        # The rest of a message is about the graph around the cause.
        return (result.stage, *opening(result.culprits[0].message))
    if result.verdict in (Verdict.INCONCLUSIVE, Verdict.TIMEOUT):
        return (result.stage,)
    return (result.stage, *gist(result))


def opening(message: str) -> tuple[str, ...]:
    """Its first words, without the names and numbers that another graph would change."""
    return tuple(_WORD.findall(_NAMES.sub(" ", first_line(message)[:_LONGEST]))[:_OPENING_WORDS])


def way_of(result: Result) -> object:
    """Equal where a smaller graph or another release fails alike. Their messages agree only at the start."""
    if result.difference:
        return result.verdict, result.difference.symptom.replace("non-finite", "values")
    words = opening(result.message) if result.verdict in (Verdict.ERROR, Verdict.INTERNAL) else None
    return result.verdict, result.stage is Stage.CONVERT, words


def shorten(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def log_excerpt(log: str, most: int) -> str:
    """Without colour codes. A log's cause is at its start or at its end, so the middle gives way."""
    if len(log) > most:
        log = f"{log[: most // 2]}\n[{len(log) - most:,} characters left out]\n{log[-most // 2 :]}"
    return re.sub(r"\x1b\[[\d;]*m", "", log)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 3) -> str:
    if len(names) > most + 1:
        return f"{', '.join(names[:most])} and {len(names) - most} more"
    return ", ".join(names)
