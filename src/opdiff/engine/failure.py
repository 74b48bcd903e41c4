"""A step that gave no answer, and whose fault that is."""

import re
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from opdiff.core.errors import PACKAGE, ToolCrash, ToolError, Unsupported, is_slip, one_line
from opdiff.core.model import Model
from opdiff.core.plugins import Tool
from opdiff.core.result import Stage, Verdict

LONGEST_LOG = 4000
_NEVER_REJECTIONS = (
    NameError,
    AttributeError,
    ImportError,
    SyntaxError,
    OSError,
    MemoryError,
    RecursionError,
)
_MISCALLED = re.compile(
    r"unexpected keyword argument|multiple values for|required (positional|keyword-only) argument"
    r"|positional arguments? but|object is not callable|data type .* not understood"
)


@dataclass
class Failure(Exception):
    verdict: Verdict
    stage: Stage
    message: str
    log: str = ""
    declared: bool = False  # an invalid case that its own test foresaw
    rejected: bool = False  # a case that its framework would not build, through no slip of its suite

    def __str__(self) -> str:
        return self.message

    def __reduce__(self) -> tuple[Any, ...]:
        return Failure, (self.verdict, self.stage, self.message, self.log, self.declared, self.rejected)


def shorten(log: str) -> str:
    """Keeps both ends: a tool's first complaint and its last words."""
    log = log.encode(errors="replace").decode().strip()
    half = LONGEST_LOG // 2
    return log if len(log) <= LONGEST_LOG else f"{log[:half]}\n…\n{log[-half:]}"


def read_log(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(LONGEST_LOG)
        file.seek(max(path.stat().st_size - LONGEST_LOG, len(head)))
        return shorten((head + file.read(LONGEST_LOG)).decode(errors="replace"))


def with_log(failure: Failure, log: Path) -> Failure:
    """Adds what the worker wrote during the last step."""
    return replace(failure, log=shorten(f"{failure.log}\n{read_log(log)}"))


def describe(error: BaseException) -> str:
    plain = isinstance(error, Unsupported | ToolError)
    return one_line(str(error) if plain else f"{type(error).__name__}: {error}".removesuffix(": "))


def raised(verdict: Verdict, stage: Stage, error: BaseException) -> Failure:
    return Failure(verdict, stage, describe(error), shorten("".join(traceback.format_exception(error))))


def is_rejection(error: Exception, suite: Path) -> bool:
    """Whether building a case raised this because the framework refused it, and not through a typo."""
    if isinstance(error, _NEVER_REJECTIONS) or (
        isinstance(error, TypeError) and _MISCALLED.search(str(error))
    ):
        return False
    frame = traceback.extract_tb(error.__traceback__)[-1]
    innermost = Path(frame.filename).resolve()
    if innermost.is_relative_to(PACKAGE):
        # A framework's native code has no frame of its own, but has its own exceptions.
        return type(error).__module__ != "builtins"
    in_suite = innermost.is_relative_to(suite.resolve().parent) and "site-packages" not in innermost.parts
    return not in_suite or (frame.line or "").startswith("raise ")


def _declines(tool: Tool, error: Exception, said: str, model: Model) -> bool:
    """Whether the tool refuses in its own words, and does not merely quote a path or a name in the model."""
    said = tool.reason(error) or said
    found = [match for pattern in tool.declines for match in re.finditer(pattern, said)]
    content = _content(model) if found else b""
    for match in found:
        before, after = (
            re.search(r"[\w/.-]*$", said[max(match.start() - 200, 0) : match.start()]),
            re.match(r"[\w/.-]*", said[match.end() :]),
        )
        assert before and after
        word = (before[0] + match[0] + after[0]).rstrip(".")
        named = re.search(
            rb"(?<![A-Za-z_/.-])" + re.escape(word.encode(errors="replace")) + rb"(?![a-z_/.-])", content
        )
        if not named and "/" not in before[0] + after[0]:
            return True
    return False


def _content(model: Model) -> bytes:
    if isinstance(model.content, Path) and model.content.is_dir():
        return b"".join(path.read_bytes() for path in model.content.iterdir() if path.is_file())
    return model.read()


def blame(error: Exception, stage: Stage, name: str, tool: Tool, model: Model) -> Failure:
    """The failure for what a converter or runtime raised."""
    if isinstance(error.__cause__, StopIteration):  # Python wraps one that leaves a generator.
        error = error.__cause__
    if is_slip(error):
        return raised(Verdict.INTERNAL, stage, error)
    said = f"{error}\n{error.log}" if isinstance(error, ToolError) else f"{type(error).__name__}: {error}"
    if isinstance(error, ToolCrash):
        verdict = Verdict.CRASH
    elif isinstance(error, Unsupported) or _declines(tool, error, said, model):
        verdict = Verdict.UNSUPPORTED
    else:
        verdict = Verdict.ERROR
    message = describe(error)
    if not message.startswith(name):
        message = f"{name}: {message}"
    return Failure(verdict, stage, message, "" if one_line(said) in message else shorten(said))
