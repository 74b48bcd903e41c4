"""Errors of C++ runtimes, without the source paths and signatures that come before the reason."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from opdiff.core.errors import ToolError, Unsupported, UsageError

NOISE = re.compile(
    "|".join(
        (
            r"\[ONNXRuntimeError\] : \d+ : (?:FAIL : |RUNTIME_EXCEPTION : )?",
            # A place in the source, and the signature of the function there or just its name.
            r"/\S+\.(?:cc|cpp|h):\d+ (?:[^()\n]*?\w::[^\s(]+(?:\(\))?(?:\((?:[^()\n]|\([^()\n]*\))*\)"
            r"(?:::<lambda[^\n]*?\)>)?(?: const\b)?)+(?: \[with [^\]\n]*\])? |\w+ )?",
            # IREE's status, which Python raises as any of several built-in exceptions.
            r"\S+\.(?:c|cc|h):\d+: (?=[A-Z_]+\b)",
            r"Exception from \S+:\d+:|Check 'false' failed|(?<=failed) at \S+:\d+| at src/\S+:\d+:",
            r"FrontEnd API failed with \w+:|Model wasn't fully converted\.|Summary:",
            r"To facilitate the conversion[^\n]*|Encountered unconverted operation\(s\) for which[^\n]*",
        )
    )
)


@contextmanager
def captured_log() -> Iterator[Callable[[], str]]:
    """Gives a function for what native code has printed in the block, which a worker keeps in a file."""
    start = os.fstat(2).st_size

    def printed() -> str:
        try:
            with Path("/dev/fd/2").open("rb") as log:
                log.seek(start)
                return log.read().decode(errors="replace")
        except OSError:  # It is a terminal or a pipe.
            return ""

    yield printed


@contextmanager
def plainly() -> Iterator[None]:
    """Turns what the runtime raises into a ToolError with the reason first, and the whole text as its log."""
    try:
        yield
    except (Unsupported, UsageError, ToolError):
        raise
    except Exception as error:
        if not NOISE.search(str(error)):
            raise
        raise ToolError(" ".join(NOISE.sub("", str(error)).split()).lstrip(":- "), str(error)) from error
