"""The exceptions that carry a meaning across layers."""

import difflib
import traceback
from collections.abc import Iterable
from pathlib import Path

_LONGEST_MESSAGE = 500
PACKAGE = Path(__file__).parents[1]
# Raised by a line of ours, these are slips in our code. Native code reports by other types.
_SLIPS = (AssertionError, AttributeError, LookupError, NameError, StopIteration, TypeError)


class UsageError(Exception):
    """Bad usage or input. The command line prints it as one line and exits with status 2."""


class Unsupported(Exception):
    """A converter or runtime declines the model."""


class ToolError(Exception):
    """A converter or runtime failed, and `log` holds what it printed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


class ToolCrash(ToolError):
    """A child process of a converter or runtime died."""


def is_slip(error: BaseException) -> bool:
    if not isinstance(error, _SLIPS):
        return False
    return Path(traceback.extract_tb(error.__traceback__)[-1].filename).is_relative_to(PACKAGE)


def unknown(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is none of the known ones, with the nearest as a suggestion."""
    by_folded = {choice.casefold(): choice for choice in sorted(known)}
    if nearest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return UsageError(f"unknown {kind} {name!r}; did you mean {by_folded[nearest[0]]!r}?")
    if 0 < len(by_folded) <= 12:
        return UsageError(f"unknown {kind} {name!r}; choose from {', '.join(by_folded.values())}")
    return UsageError(f"unknown {kind} {name!r}")


def one_line(text: str) -> str:
    line = " ".join(text.encode(errors="replace").decode().split())
    return line if len(line) <= _LONGEST_MESSAGE else f"{line[:_LONGEST_MESSAGE]}…"
