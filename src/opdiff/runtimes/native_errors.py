"""Errors of C++ runtimes, without the source paths and signatures that come before the reason."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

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
