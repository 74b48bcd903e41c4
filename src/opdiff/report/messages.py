"""What two messages with one cause have in common."""

import re

_LONGEST = 300
# What differs between two runs or cases: paths, addresses, shapes, and numbers that are no part of a name.
_VARYING = re.compile(
    r"(?<![\w.])(?:[A-Za-z]:)?(?:[/\\][\w.+-]+){2,}"
    r"|\b0x[0-9a-fA-F]+"
    r"|<(?:[\d?]+x)+"
    r"|[\[({][-\d?, ]*[\])}]"
    r"|(?<![A-Za-z\d])-?\d+(?:\.\d+)*(?:e[-+]?\d+)?"
)


def first_line(message: str) -> str:
    return message.strip().partition("\n")[0].strip()


def stable_parts(message: str) -> list[str]:
    """The pieces of its first line that lie between paths, numbers and the like."""
    return _VARYING.split(first_line(message)[:_LONGEST])


def normalized(message: str) -> str:
    return "#".join(stable_parts(message))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
